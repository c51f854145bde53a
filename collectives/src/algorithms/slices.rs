//! Slices of a long message. An algorithm that needs scratch runs once for each, so that its memory
//! does not grow with the message.

use crate::{Blocks, Buf};

/// A range of bytes: a segment of a vector, or the same column of every block.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub(super) index: usize,
    offset: usize,
    pub(super) len: usize,
}

/// A length, cut up in the same way by all ranks.
#[derive(Clone, Copy)]
pub(crate) struct Slices {
    total: usize,
    /// Bytes in the longest slice.
    pub(super) width: usize,
}

impl Slices {
    /// Cuts `total` bytes into slices of at most `limit`, but at least one element of `unit` bytes.
    pub(super) fn new(total: usize, limit: usize, unit: usize) -> Self {
        Self { total, width: (limit / unit * unit).min(total).max(unit) }
    }

    /// Columns such that one of each of the `count` `blocks` fits in `limit` bytes together.
    pub(super) fn columns(blocks: &Blocks, count: usize, limit: usize, unit: usize) -> Self {
        let share = if blocks.total() <= limit { limit } else { limit / count };
        Self::new(blocks.longest(), share, unit)
    }

    pub(super) fn count(self) -> usize {
        self.total.div_ceil(self.width)
    }

    pub(super) fn get(self, index: usize) -> Option<Slice> {
        let offset = index * self.width;
        (offset < self.total).then(|| Slice {
            index,
            offset,
            len: self.width.min(self.total - offset),
        })
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Slice> {
        (0..).map_while(move |index| self.get(index))
    }
}

impl Slice {
    /// This slice of `whole`. It is short or empty if `whole` ends before it does.
    pub(super) fn of(self, whole: Buf<'_>) -> Buf<'_> {
        whole.slice(self.offset, self.len)
    }

    /// Bytes in this column of the first `count` `blocks`.
    pub(super) fn packed_len(self, blocks: &Blocks, count: usize) -> usize {
        match blocks {
            Blocks::Even { .. } => count * self.len,
            Blocks::Varied(_) => (0..count).map(|block| self.of(blocks.get(block)).len()).sum(),
        }
    }

    /// This column of each of the `count` `blocks`, with its place in `packed`, which has no gaps.
    pub(super) fn packing<'a>(
        self,
        blocks: &Blocks<'a>,
        count: usize,
        packed: Buf<'a>,
    ) -> impl Iterator<Item = (Buf<'a>, Buf<'a>)> {
        (0..count).scan(0, move |offset, block| {
            let column = self.of(blocks.get(block));
            let place = packed.slice(*offset, column.len());
            *offset += column.len();
            Some((column, place))
        })
    }
}
