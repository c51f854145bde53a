//! What a context keeps for each peer.

use std::cell::Cell;

use plenum_tl_shm::DirectChannel;

/// One peer. The matcher has them all, and a communicator of one host has those of its ranks too, so that a
/// tiny message needs no look-up.
pub(crate) struct Endpoint {
    pub(crate) identity: u64,
    /// The messages of calls exchanged with it, modulo 2^32. By comparing counts with the peer,
    /// diagnosis can tell a message that was never sent from one that is on its way.
    pub(crate) sent: Count,
    pub(crate) received: Count,
    /// The number of the shared-memory link that `channel` belongs to, or [`NO_LINK`].
    link: Cell<usize>,
    channel: Cell<DirectChannel>,
}

const NO_LINK: usize = usize::MAX;

impl Endpoint {
    pub(crate) fn new(identity: u64) -> Self {
        let (sent, received) = Default::default();
        Self {
            identity,
            sent,
            received,
            link: NO_LINK.into(),
            channel: DirectChannel::DANGLING.into(),
        }
    }

    /// Whether `link` is shared memory, and still open.
    #[inline]
    pub(crate) fn has_channel_on(&self, link: usize) -> bool {
        self.link.get() == link
    }

    /// The channel to it, which dangles unless it [has one](Self::has_channel_on).
    #[inline]
    pub(crate) fn channel(&self) -> DirectChannel {
        self.channel.get()
    }

    pub(crate) fn set_channel(&self, link: usize, channel: DirectChannel) {
        self.link.set(link);
        self.channel.set(channel);
    }

    /// Forgets the channel if it belongs to `link`, which is about to close.
    pub(crate) fn forget_channel(&self, link: usize) {
        self.link.update(|own| if own == link { NO_LINK } else { own });
    }
}

/// A count that wraps.
#[derive(Default)]
pub(crate) struct Count(Cell<u32>);

impl Count {
    pub(crate) fn get(&self) -> u32 {
        self.0.get()
    }

    #[inline]
    pub(crate) fn add(&self, change: i32) {
        self.0.set(self.get().wrapping_add_signed(change));
    }
}
