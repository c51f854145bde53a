//! How a long transfer is cut into pieces, and how far its sender may run ahead.
//!
//! The sender is never more than [`WINDOW`] pieces ahead of the receiver, who sends a credit for
//! every second piece. So a transfer of any size needs only a few pieces' worth of buffers, on any
//! link, and a short one needs no credit at all.

use super::Group;
use crate::Buf;

const WINDOW: usize = 4;

/// A transfer, cut up in the same way by both ends.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    size: usize,
    total: usize,
}

/// One message's worth of a transfer.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(super) index: usize,
    all: Pieces,
}

impl Group<'_> {
    /// The only piece of a transfer of `total` bytes, unless it has more.
    #[inline(always)]
    pub(crate) fn only_piece(self, total: usize) -> Option<Piece> {
        (total <= self.tuning.least_piece).then_some(Pieces::only(total))
    }

    /// Cuts `total` bytes into pieces of whole elements of `unit` bytes. An empty transfer has one
    /// empty piece. A middling one has four, so that its two ends can work at the same time.
    #[inline]
    pub(crate) fn pieces(self, total: usize, unit: usize) -> Pieces {
        let tuning = self.tuning;
        if total <= tuning.least_piece {
            return Pieces { size: total, total };
        }
        let size = (total / 4).next_multiple_of(64).max(tuning.least_piece).min(tuning.piece);
        Pieces { size: (size / unit).max(1) * unit, total }
    }
}

impl Pieces {
    /// A transfer that is one message, whatever the tuning.
    #[inline]
    pub(super) fn only(total: usize) -> Piece {
        Piece { index: 0, all: Self { size: total, total } }
    }

    #[inline]
    pub(crate) fn get(self, index: usize) -> Option<Piece> {
        (index == 0 || index * self.size < self.total).then_some(Piece { index, all: self })
    }

    /// The piece that is due at `turn` for a stage that runs `lag` turns behind the first.
    #[inline]
    pub(crate) fn due(self, turn: usize, lag: usize) -> Option<Piece> {
        self.get(turn.checked_sub(lag)?)
    }

    #[inline]
    pub(crate) fn count(self) -> usize {
        if self.total <= self.size { 1 } else { self.total.div_ceil(self.size) }
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Piece> {
        (0..self.count()).map(move |index| Piece { index, all: self })
    }
}

impl Piece {
    /// This piece of `whole`, a buffer as long as the transfer.
    #[inline]
    pub(crate) fn of(self, whole: Buf) -> Buf {
        whole.slice(self.index * self.all.size, self.all.size)
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        self.all.size.min(self.all.total - self.index * self.all.size)
    }

    /// Whether another piece comes after this one.
    #[inline]
    pub(crate) fn is_followed(self) -> bool {
        self.all.get(self.index + 1).is_some()
    }

    /// Bytes in the whole transfer.
    #[inline]
    pub(super) fn total(self) -> usize {
        self.all.total
    }

    /// Whether the sender must wait for a credit before this piece.
    #[inline]
    pub(super) fn needs_credit(self) -> bool {
        self.index >= WINDOW && self.index.is_multiple_of(2)
    }

    /// The later piece that the receiver grants on taking this one.
    #[inline]
    pub(super) fn grants(self) -> Option<Piece> {
        self.all.get(self.index + WINDOW - 1).filter(|later| later.needs_credit())
    }
}
