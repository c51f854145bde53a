//! The loops that touch a collective's data: [`copy()`] and [`Reduction`].
//!
//! Every built-in reduction rests on one two-input loop (`loops`), which applies an operation (`ops`).
//! It is portable code, compiled for each instruction set (`level`) and chosen at run time (`table`).
//! More inputs, averages and 16-bit floats are composed from such loops on blocks that stay in the L1
//! cache (`blocks`), so memory is passed over once and few loops have to be compiled.
//!
//! - Integers wrap. An average divides the (wrapped) sum and truncates towards zero.
//! - Logical operations take non-zero as true and give 0 or 1.
//! - Float16 and bfloat16 are accumulated in float32 and rounded once for each call, to nearest even.
//! - Min and max give NaN if any input is NaN, and order -0 below +0.
//! - A complex product is (ac - bd, ad + bc), without C's recovery of infinities from NaN.
//! - Of two NaNs, a sum or product gives the first, made quiet. But bfloat16 gives one fixed NaN, and
//!   `long double` follows the x87's rule.
//! - Nothing is fused or reordered. So the bits depend on the inputs and their order alone, not on
//!   the level, the length, the alignment or the kind of store.

mod adaptive;
mod blocks;
mod copy;
mod custom;
#[cfg(target_arch = "x86_64")]
mod in_order;
mod level;
mod line;
mod loops;
mod ops;
pub mod prefetch;
mod reduction;
mod table;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use adaptive::AdaptiveCopy;
pub use copy::{Store, copy};
pub use custom::Combine;
pub use level::vector_level;
pub use line::LINE;
pub use reduction::Reduction;
