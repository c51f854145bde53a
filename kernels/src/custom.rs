//! The interface of a user-defined reduction.

use plenum_components::Result;

/// A user-defined reduction.
pub trait Combine: Send + Sync {
    /// Bytes in one element: above zero, and the same at every call.
    fn element_size(&self) -> usize;

    /// Sets `total[i] = total[i] op next[i]` for each element. The slices are equally long, start
    /// on a multiple of 64 bytes and hold whole elements: at most 8 KiB, or one larger element.
    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()>;
}
