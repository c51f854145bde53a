//! Buffers in the shared heap.

use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use plenum_tl_shm::heap::Block;

/// A slice that the other ranks of this host can read, and reduce, where it lies. Long collectives on it
/// save a copy. It serves any call, whether or not the other ranks use one too.
///
/// One under 32 KiB is ordinary memory, as is any for which there is no shared memory. A forked child's writes
/// never reach its parent, but until it writes a page, it sees what the parent writes there. Once the parent
/// has dropped the buffer, such a page is undefined.
///
/// ```
/// # plenum::launch::threads(2, &Default::default(), |team| {
/// let mut gradients = plenum::SharedBuffer::<f32>::zeroed(1 << 20);
/// gradients.fill(1.0);
/// team.allreduce_in_place(&mut gradients, plenum::Op::Sum).run()?;
/// assert_eq!(gradients[1000], 2.0);
/// # Ok(()) }).unwrap();
/// ```
pub struct SharedBuffer<T>(Storage<T>);

enum Storage<T> {
    /// With the bytes that are in use.
    Shared(Block, usize),
    Ordinary(Vec<T>),
}

impl<T: Pod> SharedBuffer<T> {
    /// `len` elements, whose bytes are all zero. Like a vector, it panics or aborts if there is no memory.
    pub fn zeroed(len: usize) -> Self {
        let bytes = len.checked_mul(size_of::<T>()).filter(|_| align_of::<T>() <= 4096);
        let shared = bytes.and_then(|bytes| Some(Storage::Shared(Block::new(bytes)?, bytes)));
        Self(shared.unwrap_or_else(|| Storage::Ordinary(vec![T::zeroed(); len])))
    }

    /// Whether it is in the shared heap.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Storage::Shared(..))
    }
}

impl<T: Pod> Deref for SharedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.0 {
            Storage::Shared(block, bytes) => bytemuck::cast_slice(&block.bytes()[..*bytes]),
            Storage::Ordinary(vector) => vector,
        }
    }
}

impl<T: Pod> DerefMut for SharedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            Storage::Shared(block, bytes) => {
                bytemuck::cast_slice_mut(&mut block.bytes_mut()[..*bytes])
            }
            Storage::Ordinary(vector) => vector,
        }
    }
}
