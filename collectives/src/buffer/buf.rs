//! A region of bytes, and the two things that the host does to one: copying and reducing.

use std::{marker::PhantomData, ops::Range};

use arrayvec::ArrayVec;
use plenum_components::{Result, device::Region};
use plenum_kernels::{Reduction, Store};
use plenum_tl_shm::TINY;

/// The most inputs that one pass of a reduction reads.
pub const MAX_INPUTS: usize = 16;

/// A region of bytes that is valid for `'a`.
///
/// It is not a slice, because the input and output of a call in place are the same bytes, and because
/// the bytes may be on a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Buf<'a> {
    start: *mut u8,
    /// The length, with flags in the top bits, so that a `Buf` travels in two registers.
    bits: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the contract of `Buf::new` covers use from any thread.
unsafe impl Send for Buf<'_> {}

/// Where the bytes of a [`Buf`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// In host memory.
    Host,
    /// Possibly on a GPU. If the process has one, init asks its driver; otherwise it is host memory.
    Unknown,
    /// Where the host cannot load or store, so that the call's `Staging` must: on a GPU, or at made-up
    /// addresses that stand for the packed form of scattered data.
    Staged,
}

const KIND_SHIFT: u32 = 61;
const KINDS: usize = 3 << KIND_SHIFT;
const STREAMING: usize = 1 << 63;

impl<'a> Buf<'a> {
    /// No bytes. It also stands for an argument that this rank's role leaves unused.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), bits: 0, borrow: PhantomData };

    /// The most bytes that one collective may describe.
    pub const MAX_LEN: usize = (1 << 56) - 1;

    /// The `len` bytes of host memory at `start`.
    ///
    /// # Safety
    /// They must be readable from any thread, and writable too if they are used as an output. Nobody
    /// else may write them, or read an output. That must hold for `'a`, and until any collective that
    /// was given them has completed, since a link may still be using them after its algorithm returns.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        assert!(len <= Self::MAX_LEN);
        let start = start.cast_mut();
        if len == 0 { Self::EMPTY } else { Self { start, bits: len, borrow: PhantomData } }
    }

    /// `bytes` as a region, which must only be read.
    #[inline(always)]
    pub(crate) fn of_input(bytes: &'a [u8]) -> Self {
        Self {
            start: bytes.as_ptr().cast_mut(),
            bits: bytes.len() & Self::MAX_LEN,
            borrow: PhantomData,
        }
    }

    /// The address of the first byte.
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    pub fn len(self) -> usize {
        self.bits & Self::MAX_LEN
    }

    /// Whether the length is zero.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The `len` bytes from `offset`, cut short at the end of the region.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len());
        let bits = len.min(self.len() - offset) | self.bits & !Self::MAX_LEN;
        Self { start: self.start.wrapping_add(offset), bits, ..self }
    }

    /// Whether the two regions share a byte.
    #[inline]
    pub fn overlaps(self, other: Buf<'_>) -> bool {
        self.overlaps_addresses(&other.addresses())
    }

    pub(crate) fn addresses(self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.len()
    }

    pub(crate) fn overlaps_addresses(self, other: &Range<usize>) -> bool {
        self.start.addr().max(other.start) < self.addresses().end.min(other.end)
    }

    /// The same region, marked as being in memory of `kind`.
    #[inline]
    pub fn in_memory(self, kind: MemoryKind) -> Self {
        Self { bits: self.bits & !KINDS | (kind as usize) << KIND_SHIFT, ..self }
    }

    /// Whether it is marked as being in memory of `kind`.
    #[inline]
    pub fn is_in(self, kind: MemoryKind) -> bool {
        match kind {
            MemoryKind::Host => self.bits & KINDS == 0,
            _ => self.bits & (kind as usize) << KIND_SHIFT != 0,
        }
    }

    /// The same region, to be written with non-temporal stores.
    pub(crate) fn streaming(self) -> Self {
        Self { bits: self.bits | STREAMING, ..self }
    }

    pub(crate) fn store(self) -> Store {
        if self.bits & STREAMING == 0 { Store::Cached } else { Store::Streaming }
    }

    /// The bytes, which must not be written while the result is in use.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: they are readable by the contract of `new`.
        unsafe { std::slice::from_raw_parts(self.start, self.len()) }
    }

    /// Copies `src`, of the same length, into this region. In place, there is nothing to do.
    #[inline(always)]
    pub(crate) fn copy_from(self, src: Buf<'_>) {
        assert!(self.len() == src.len());
        if self.start == src.start {
        } else if self.len() > TINY && self.overlaps(src) {
            // SAFETY: both are valid for this length by the contract of `new`.
            unsafe { std::ptr::copy(src.start, self.start, self.len()) }
        } else {
            // SAFETY: as above, and they are disjoint or short enough for it not to matter.
            unsafe { plenum_kernels::copy(self.start, src.start, self.len(), self.store()) }
        }
    }

    /// Copies `src`, of the same length, into this region.
    #[inline(always)]
    pub(crate) fn copy_from_slice(self, src: &[u8]) {
        self.copy_from(Buf::of_input(src));
    }

    /// [`Self::reduce`] for two inputs, which are swapped unless they are `in_order`.
    #[inline(always)]
    pub(crate) fn reduce_two(
        self,
        reduction: &Reduction,
        [a, b]: [Buf<'_>; 2],
        in_order: bool,
    ) -> Result<()> {
        assert!(a.len() == b.len() && b.len() == self.len());
        let (first, second) = if in_order { (a.start, b.start) } else { (b.start, a.start) };
        // SAFETY: as in `reduce`.
        unsafe { reduction.reduce_two(self.start, first, second, b.len(), self.store()) }
    }

    /// Reduces up to [`MAX_INPUTS`] `inputs`, in order, into this region, which may be one of them.
    #[inline(always)]
    pub(crate) fn reduce<'b>(
        self,
        reduction: &Reduction,
        inputs: impl Iterator<Item = Buf<'b>>,
    ) -> Result<()> {
        let mut starts = ArrayVec::<_, MAX_INPUTS>::new();
        for input in inputs {
            assert!(input.len() == self.len());
            starts.push(input.start.cast_const());
        }
        // SAFETY: all are valid for this length by the contract of `new`, and `Collective::check`
        // refuses an output that overlaps an input only in part.
        unsafe { reduction.reduce(self.start, &starts, self.len(), self.store()) }
    }
}

impl From<Buf<'_>> for Region {
    fn from(buf: Buf<'_>) -> Self {
        // SAFETY: by the contract of `Buf::new`, the bytes last until their collective has completed.
        unsafe { Self::new(buf.start, buf.len()) }
    }
}
