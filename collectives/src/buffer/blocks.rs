//! A buffer with one block for each rank, as in allgather or alltoall.

use std::{cell::RefCell, mem};

use plenum_components::cold_path;

use super::Buf;

/// One region for each rank of a team.
#[derive(Debug)]
pub enum Blocks<'a> {
    /// `whole`, cut every `stride` bytes. The last blocks may be short or empty.
    Even {
        /// All blocks together.
        whole: Buf<'a>,
        /// Bytes in a block.
        stride: usize,
    },
    /// Blocks of any size, anywhere: the `v` collectives.
    Varied(BlockList<'a>),
}

/// It is not derived, so that even blocks can stay in registers.
impl Clone for Blocks<'_> {
    #[inline(always)]
    fn clone(&self) -> Self {
        match *self {
            Self::Even { whole, stride } => Self::Even { whole, stride },
            Self::Varied(ref list) => Self::Varied(BlockList(list.0.as_slice().into())),
        }
    }
}

impl<'a> Blocks<'a> {
    /// The unused argument of a gather or scatter, away from the root.
    pub const NONE: Self = Self::Even { whole: Buf::EMPTY, stride: 0 };

    /// `whole` in `count` blocks of nearly equal size that split no element of `unit` bytes.
    pub(crate) fn split(whole: Buf<'a>, count: usize, unit: usize) -> Self {
        Self::Even { whole, stride: whole.len().div_ceil(count * unit) * unit }
    }

    /// The block of `rank`.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Buf<'a> {
        match self {
            Self::Even { whole, stride } => whole.slice(rank * stride, *stride),
            Self::Varied(list) => {
                cold_path();
                list.0[rank]
            }
        }
    }

    /// The length of each of the `count` blocks.
    #[inline(always)]
    pub(crate) fn lens(&self, count: usize) -> impl Iterator<Item = usize> + Clone {
        (0..count).map(|rank| self.get(rank).len())
    }

    /// Bytes in the longest block.
    #[inline]
    pub(crate) fn longest(&self) -> usize {
        match self {
            Self::Even { stride, .. } => *stride,
            Self::Varied(list) => longest_of(&list.0),
        }
    }

    /// Whether there is a whole block for each of `count` ranks, and nothing more.
    #[inline(always)]
    pub(crate) fn has(&self, count: usize) -> bool {
        match self {
            Self::Even { whole, stride } => stride.checked_mul(count) == Some(whole.len()),
            Self::Varied(list) => list.len() == count,
        }
    }

    /// Shortens the block of `rank` to `len` bytes. Of even blocks there must be only that one.
    pub(crate) fn truncate_block(&mut self, rank: usize, len: usize) {
        match self {
            Self::Even { whole, stride } => (*whole, *stride) = (whole.slice(0, len), len),
            Self::Varied(list) => list.0[rank] = list.0[rank].slice(0, len),
        }
    }

    /// Bytes in all blocks.
    #[inline]
    pub fn total(&self) -> usize {
        match self {
            Self::Even { whole, .. } => whole.len(),
            Self::Varied(list) => total_of(&list.0),
        }
    }

    /// The regions that the blocks are in.
    pub fn regions(&mut self) -> &mut [Buf<'a>] {
        match self {
            Self::Even { whole, .. } => std::slice::from_mut(whole),
            Self::Varied(list) => &mut list.0,
        }
    }

    pub(crate) fn is_varied(&self) -> bool {
        matches!(self, Self::Varied(_))
    }
}

// These two are out of line, so that calls with even blocks need no registers for their loops.
#[cold]
#[inline(never)]
fn longest_of(blocks: &[Buf<'_>]) -> usize {
    blocks.iter().map(|block| block.len()).max().unwrap_or(0)
}

#[cold]
#[inline(never)]
fn total_of(blocks: &[Buf<'_>]) -> usize {
    blocks.iter().fold(0, |sum, block| block.len().saturating_add(sum))
}

/// A list of regions whose storage is recycled, so that the `v` collectives allocate nothing.
#[derive(Clone, Debug)]
pub struct BlockList<'a>(Vec<Buf<'a>>);

const MAX_SPARE_LISTS: usize = 64;

thread_local! {
    /// Empty vectors. While a thread exits this is gone, and lists are allocated and freed as usual.
    static SPARE_LISTS: RefCell<Vec<Vec<Buf<'static>>>> = const { RefCell::new(Vec::new()) };
}

impl<'a> BlockList<'a> {
    /// Adds the next rank's block.
    pub fn push(&mut self, block: Buf<'a>) {
        self.0.push(block);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Default for BlockList<'_> {
    fn default() -> Self {
        let spare = SPARE_LISTS.try_with(|spare| spare.borrow_mut().pop());
        Self(spare.ok().flatten().unwrap_or_default())
    }
}

impl<'a> FromIterator<Buf<'a>> for BlockList<'a> {
    fn from_iter<I: IntoIterator<Item = Buf<'a>>>(blocks: I) -> Self {
        let mut list = Self::default();
        list.0.extend(blocks);
        list
    }
}

impl Drop for BlockList<'_> {
    fn drop(&mut self) {
        self.0.clear();
        // Collecting reuses the vector's storage, and gives it elements of another lifetime.
        let storage = mem::take(&mut self.0).into_iter().map(|_| Buf::EMPTY).collect();
        let _ = SPARE_LISTS.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_SPARE_LISTS {
                spare.push(storage);
            }
        });
    }
}
