//! A way to a peer's channel that does not lead through the link.
//!
//! Finding the peer and calling through `dyn Link` would cost a tiny message more than its slot does. So the
//! link keeps each channel at a fixed address, and its owner may write and read slots there itself.

use std::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

use plenum_components::link::Header;

use crate::fifo::Channel;

/// The longest payload of a *tiny* message. Such a payload is copied with no call and no loop.
pub const TINY: usize = 64;

/// A channel on the heap. Unlike a `Box`, it may have a [`DirectChannel`] pointing to it.
pub(crate) struct OwnedChannel(NonNull<Channel>);

// SAFETY: a channel is `Send`, and a `DirectChannel` is used only by whoever has the link.
unsafe impl Send for OwnedChannel {}

impl OwnedChannel {
    pub(crate) fn new(channel: Channel) -> Self {
        Self(Box::leak(Box::new(channel)).into())
    }

    pub(crate) fn direct(&self) -> DirectChannel {
        DirectChannel(self.0)
    }
}

impl Deref for OwnedChannel {
    type Target = Channel;

    #[inline]
    fn deref(&self) -> &Channel {
        // SAFETY: it is alive, and no `DirectChannel` is used while the link is borrowed.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for OwnedChannel {
    #[inline]
    fn deref_mut(&mut self) -> &mut Channel {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for OwnedChannel {
    fn drop(&mut self) {
        // SAFETY: `new` boxed it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Sends one peer tiny messages, and takes those of its own that have come. It never waits.
#[derive(Clone, Copy)]
pub struct DirectChannel(NonNull<Channel>);

impl DirectChannel {
    /// Stands for a channel that there is not, and so may not be used.
    pub const DANGLING: Self = Self(NonNull::dangling());

    /// Sends a message that fits a slot, if there is room.
    ///
    /// # Safety
    /// The link that gave this still exists, and is not borrowed. No other thread has it.
    #[inline(always)]
    pub unsafe fn try_send(mut self, header: &Header, payload: &[u8]) -> bool {
        // SAFETY: the caller's promise.
        let channel = unsafe { self.0.as_mut() };
        let has_room = channel.has_room();
        if has_room {
            channel.write(header, payload);
        }
        has_room
    }

    /// The payload of the next message, if that has come and has `header`. Its `len` bytes must fit a slot.
    ///
    /// # Safety
    /// As for [`Self::try_send`]. The payload lasts only until this or the link is used again.
    #[inline(always)]
    pub unsafe fn try_recv<'a>(mut self, header: &Header, len: usize) -> Option<&'a [u8]> {
        // SAFETY: the caller's promise.
        let channel = unsafe { self.0.as_mut() };
        Some(&channel.take(header)?[..len])
    }
}
