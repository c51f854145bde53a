//! The loops that touch a collective's data: copying and reducing.
//!
//! Every built-in reduction rests on one two-input loop, written once as portable code, built for
//! each vector level and chosen at run time. More inputs, averages and 16-bit floats are composed
//! from such loops on blocks that stay in the L1 cache, so memory is passed over once and few loops
//! have to be compiled.
//!
//! - Integers wrap. An average divides the (wrapped) sum and truncates towards zero.
//! - Logical operations take non-zero as true and give 0 or 1.
//! - Float16 and bfloat16 are accumulated in float32 and rounded once for each fold, to nearest even.
//! - Min and max give NaN if any input is NaN, and order -0 below +0.
//! - A complex product is (ac - bd, ad + bc), without C's recovery of infinities from NaN.
//! - Nothing is fused or reordered, so every level gives the same bits, but for the payload of a
//!   NaN that comes out of arithmetic.

mod copy;
mod custom;
#[cfg(target_arch = "x86_64")]
mod f16c;
mod halves;
mod handover;
mod level;
mod loops;
pub mod prefetch;
mod recipe;
mod reduction;
mod rules;
mod table;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x87;

pub use copy::{Store, copy};
pub use custom::Combine;
pub use handover::Handover;
pub use level::vector_level;
pub use reduction::Reduction;

/// Bytes in a cache line.
pub const LINE: usize = 64;

/// A cache line of scratch space.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(std::mem::MaybeUninit<[u8; LINE]>);

impl Line {
    const UNINIT: Self = Self(std::mem::MaybeUninit::uninit());

    fn start(lines: &mut [Line]) -> *mut u8 {
        lines.as_mut_ptr().cast()
    }
}
