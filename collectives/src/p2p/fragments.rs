//! How a long transfer is cut into fragments, and how far its sender may run ahead.
//!
//! The sender is never more than [`WINDOW`] fragments ahead of the receiver, who sends a credit for
//! every second fragment. So a transfer of any size needs only a few fragments' worth of buffers, on any
//! link, and a short one needs no credit at all.

use crate::Buf;

const WINDOW: usize = 4;

/// The bounds on a fragment's size, which all ranks share.
#[derive(Clone, Copy)]
pub(crate) struct FragmentSizes {
    /// A transfer of up to this many bytes is not cut.
    pub(crate) least: usize,
    /// The fragment of a very long transfer.
    pub(crate) largest: usize,
    /// The least and the greatest length of the transfers that the kernel copies between processes, and their
    /// fragment. Those are cut as little as may be, since each fragment costs a system call.
    pub(crate) for_kernel: (u32, usize),
    pub(crate) kernel_fragment: u32,
}

/// A transfer, cut up in the same way by both ends.
#[derive(Clone, Copy)]
pub(crate) struct Fragments {
    size: usize,
    total: usize,
}

/// One message's worth of a transfer.
#[derive(Clone, Copy)]
pub(crate) struct Fragment {
    pub(super) index: usize,
    all: Fragments,
}

impl FragmentSizes {
    pub(crate) const fn new(least: usize, largest: usize) -> Self {
        Self { least, largest, for_kernel: (u32::MAX, 0), kernel_fragment: 0 }
    }

    #[inline(always)]
    pub(super) fn is_for_kernel(self, total: usize) -> bool {
        total >= self.for_kernel.0 as usize && total <= self.for_kernel.1
    }

    /// Lowers the bounds, so that a sender is at most `bytes` ahead of its receiver.
    pub(crate) fn limit_unread(&mut self, bytes: usize) {
        (self.least, self.largest) = (self.least.min(bytes), self.largest.min(bytes / WINDOW));
        self.kernel_fragment = (self.kernel_fragment as usize).min(bytes / WINDOW) as u32;
    }

    /// Cuts `total` bytes into fragments of whole elements of `unit` bytes. An empty transfer has one
    /// empty fragment. One of medium size has four, so that its two ends can work at the same time.
    pub(super) fn cut(self, total: usize, unit: usize) -> Fragments {
        if total <= self.least {
            return Fragments { size: total, total };
        }
        let size = match self.is_for_kernel(total) {
            true => total
                .div_ceil(total.div_ceil(self.kernel_fragment as usize))
                .next_multiple_of(64)
                .min(self.kernel_fragment as usize)
                .min(total),
            false => total.div_ceil(4).next_multiple_of(64).max(self.least).min(self.largest),
        };
        Fragments { size: (size / unit).max(1) * unit, total }
    }
}

impl Fragments {
    pub(crate) fn get(self, index: usize) -> Option<Fragment> {
        (index == 0 || index * self.size < self.total).then_some(Fragment { index, all: self })
    }

    pub(super) fn count(self) -> usize {
        if self.total <= self.size { 1 } else { self.total.div_ceil(self.size) }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Fragment> {
        (0..self.count()).map(move |index| Fragment { index, all: self })
    }
}

impl Fragment {
    /// The only fragment of a transfer that is not cut.
    pub(super) fn whole(total: usize) -> Self {
        Self { index: 0, all: Fragments { size: total, total } }
    }

    /// This fragment of `whole`, a buffer as long as the transfer.
    pub(crate) fn of(self, whole: Buf<'_>) -> Buf<'_> {
        let Fragments { size, total } = self.all;
        if size == total { whole } else { whole.slice(self.index * size, size) }
    }

    pub(crate) fn len(self) -> usize {
        self.all.size.min(self.all.total - self.index * self.all.size)
    }

    /// Bytes in the whole transfer.
    pub(super) fn total(self) -> usize {
        self.all.total
    }

    pub(super) fn is_last(self) -> bool {
        self.all.get(self.index + 1).is_none()
    }

    /// Whether the sender must wait for a credit before this fragment.
    pub(super) fn needs_credit(self) -> bool {
        self.index >= WINDOW && self.index.is_multiple_of(2)
    }

    /// The later fragment for which the receiver sends a credit on taking this one.
    pub(super) fn grants(self) -> Option<Fragment> {
        self.all.get(self.index + WINDOW - 1).filter(|later| later.needs_credit())
    }
}
