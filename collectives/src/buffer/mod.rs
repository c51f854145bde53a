//! The memory that a collective reads and writes: the caller's buffers, and the library's own.

mod blocks;
mod buf;
mod pool;

pub use blocks::{BlockList, Blocks};
pub use buf::{Buf, MAX_INPUTS, MemoryKind};
pub(crate) use pool::{Allocation, Boxed, Pool};
