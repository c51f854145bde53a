//! Regions of memory that a collective reads and writes.

use std::{cell::RefCell, mem};

use arrayvec::ArrayVec;

use crate::device::staging;
use plenum_kernels::Store;

/// A region of bytes, owned by the caller or by the library.
///
/// It is a plain address and length because regions may alias (in place), lie at absolute addresses
/// off a null base, or be lent to a transport. Only [`Buf::new`] vouches for one.
#[derive(Clone, Copy, Debug)]
pub struct Buf {
    start: *mut u8,
    /// The length, with flags on top, so that a `Buf` travels in two registers.
    bits: usize,
}

// SAFETY: a `Buf` gives no access by itself; `Buf::new` covers use from any thread.
unsafe impl Send for Buf {}

impl Buf {
    /// No bytes: what stands for a side that this member's role leaves unused.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), bits: 0 };
    /// The most bytes that one collective may describe.
    pub const MAX_LEN: usize = (1 << 56) - 1;
    const STREAMING: usize = 1 << 63;
    const ON_GPU: usize = 1 << 62;
    const ANYWHERE: usize = 1 << 61;

    /// The `len` bytes at `start`.
    ///
    /// # Safety
    /// While a collective that was given this region runs, it must be readable (writable too, for an
    /// output) from any thread, and nobody else may write it, or read an output.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        assert!(len <= Self::MAX_LEN);
        if len == 0 { Self::EMPTY } else { Self { start: start.cast_mut(), bits: len } }
    }

    /// The address of the first byte.
    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.bits & Self::MAX_LEN
    }

    /// Whether the length is zero.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The `len` bytes from `offset`, cut short at the end of the region.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len());
        let flags = self.bits & !Self::MAX_LEN;
        Self { start: self.start.wrapping_add(offset), bits: len.min(self.len() - offset) | flags }
    }

    /// Whether the two regions share a byte.
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        let end = |buf: Self| buf.start.addr() + buf.len();
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }

    /// The same region, which may be in GPU memory. Init asks the driver, if there is one.
    #[inline]
    pub fn anywhere(self) -> Self {
        Self { bits: self.bits | Self::ANYWHERE, ..self }
    }

    pub(crate) fn may_be_on_gpu(self) -> bool {
        self.bits & Self::ANYWHERE != 0
    }

    /// The same region, which the host must not touch.
    pub(crate) fn on_gpu(self) -> Self {
        Self { bits: self.bits | Self::ON_GPU, ..self }
    }

    #[inline]
    pub(crate) fn is_on_gpu(self) -> bool {
        self.bits & Self::ON_GPU != 0
    }

    /// The same region, to be written past the caches.
    pub(crate) fn streaming(self) -> Self {
        Self { bits: self.bits | Self::STREAMING, ..self }
    }

    #[inline]
    pub(crate) fn store(self) -> Store {
        if self.bits & Self::STREAMING == 0 { Store::Cached } else { Store::Streaming }
    }

    /// The bytes, for a link to read during one call to it.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: readable by `new`'s contract, and no algorithm writes during a call to a link.
        unsafe { std::slice::from_raw_parts(self.start, self.len()) }
    }

    /// Copies `from`, of the same length, into this region. In place, that is nothing to do.
    #[inline(always)]
    pub(crate) fn fill(self, from: Self) -> plenum_components::Result<()> {
        if (self.bits | from.bits) & Self::ON_GPU != 0 {
            return staging::copy(self, from);
        }
        self.fill_on_host(from);
        Ok(())
    }

    /// As [`Buf::fill`], for regions that cannot be on a GPU.
    #[inline(always)]
    pub(crate) fn fill_on_host(self, from: Self) {
        assert!(self.len() == from.len());
        if self.start == from.start {
        } else if self.overlaps(from) {
            // SAFETY: both are valid for this length by `new`'s contract.
            unsafe { std::ptr::copy(from.start, self.start, self.len()) }
        } else {
            // SAFETY: as above, and they are disjoint.
            unsafe { plenum_kernels::copy(self.start, from.start, self.len(), self.store()) }
        }
    }

    /// Reduces `inputs`, in order, into this region, which may itself be one of them.
    #[inline(always)]
    pub(crate) fn fold(
        self,
        reduction: &plenum_kernels::Reduction,
        inputs: &[Self],
    ) -> plenum_components::Result<()> {
        self.fold_each(reduction, inputs.iter().copied())
    }

    /// As [`Buf::fold`], for inputs that need not be put in a list first.
    #[inline(always)]
    pub(crate) fn fold_each(
        self,
        reduction: &plenum_kernels::Reduction,
        inputs: impl Iterator<Item = Self> + Clone,
    ) -> plenum_components::Result<()> {
        let mut starts = ArrayVec::<_, MAX_FOLD>::new();
        let mut bits = self.bits;
        for input in inputs.clone() {
            assert!(input.len() == self.len());
            starts.push(input.start.cast_const());
            bits |= input.bits;
        }
        if bits & Self::ON_GPU != 0 {
            return staging::fold(self, reduction, &ArrayVec::<_, MAX_FOLD>::from_iter(inputs));
        }
        // SAFETY: all are valid for this length by `new`'s contract; `Collective::check` refuses an
        // output that overlaps an input only in part.
        unsafe { reduction.fold(self.start, &starts, self.len(), self.store()) }
    }
}

/// The most inputs that one pass of a reduction reads.
pub(crate) const MAX_FOLD: usize = 16;

/// One region for each member of a team.
#[derive(Debug)]
pub enum Blocks {
    /// `whole`, cut every `stride` bytes. The last blocks may be short or empty.
    Even {
        /// All blocks together.
        whole: Buf,
        /// Bytes in a block.
        stride: usize,
    },
    /// Blocks of any size, anywhere: the `v` collectives.
    Varied(BlockList),
}

impl Blocks {
    /// The unused side of a gather or scatter, away from the root.
    pub const NONE: Self = Self::Even { whole: Buf::EMPTY, stride: 0 };

    /// `whole` in `parts` blocks of nearly equal size that split no element of `unit` bytes.
    #[inline]
    pub(crate) fn split(whole: Buf, parts: usize, unit: usize) -> Self {
        Self::Even { whole, stride: whole.len().div_ceil(parts * unit) * unit }
    }

    /// The block of `member`.
    #[inline(always)]
    pub fn get(&self, member: usize) -> Buf {
        match self {
            Self::Even { whole, stride } => whole.slice(member * stride, *stride),
            Self::Varied(list) => list.0[member],
        }
    }

    /// Bytes in all blocks.
    #[inline]
    pub fn total(&self) -> usize {
        match self {
            Self::Even { whole, .. } => whole.len(),
            Self::Varied(list) => {
                list.0.iter().fold(0, |sum, block| block.len().saturating_add(sum))
            }
        }
    }

    /// The regions that the blocks are in.
    pub(crate) fn regions(&mut self) -> &mut [Buf] {
        match self {
            Self::Even { whole, .. } => std::slice::from_mut(whole),
            Self::Varied(list) => &mut list.0,
        }
    }

    /// Bytes in each block, if all `members` have the same.
    #[inline(always)]
    pub(crate) fn stride(&self, members: usize) -> Option<usize> {
        match *self {
            Self::Even { whole, stride } if stride * members == whole.len() => Some(stride),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_varied(&self) -> bool {
        matches!(self, Self::Varied(_))
    }
}

/// A list of regions whose storage is recycled, so that the `v` collectives allocate nothing.
#[derive(Debug)]
pub struct BlockList(Vec<Buf>);

thread_local! {
    static SPARE_LISTS: RefCell<Vec<Vec<Buf>>> = const { RefCell::new(Vec::new()) };
}

impl BlockList {
    const MAX_SPARE: usize = 64;

    /// Adds the next member's block.
    pub fn push(&mut self, block: Buf) {
        self.0.push(block);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Default for BlockList {
    fn default() -> Self {
        Self(
            SPARE_LISTS
                .try_with(|spare| spare.borrow_mut().pop())
                .ok()
                .flatten()
                .unwrap_or_default(),
        )
    }
}

impl FromIterator<Buf> for BlockList {
    fn from_iter<I: IntoIterator<Item = Buf>>(blocks: I) -> Self {
        let mut list = Self::default();
        list.0.extend(blocks);
        list
    }
}

impl Drop for BlockList {
    fn drop(&mut self) {
        self.0.clear();
        // During thread exit there is no spare list any more, and the storage is simply freed.
        let _ = SPARE_LISTS.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < Self::MAX_SPARE {
                spare.push(mem::take(&mut self.0));
            }
        });
    }
}

impl From<Buf> for plenum_components::device::Region {
    fn from(buf: Buf) -> Self {
        // SAFETY: by the contract of `Buf::new`.
        unsafe { Self::new(buf.start, buf.len()) }
    }
}
