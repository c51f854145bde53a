//! The FIFO of slots from one context to another, and the channel that is a pair of them.
//!
//! Every word of a FIFO has one writer. A slot's sequence flag is stored last, and shares a cache line with the
//! header and the first 32 bytes of payload, so a short message costs its reader one miss. The writer
//! loads the reader's acknowledgement only when the FIFO seems full or it needs credits.
//!
//! While a long payload is being copied to its chunk, the flag may hold a watermark: how many bytes
//! are there so far. A waiting reader can copy those out meanwhile.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use plenum_components::{
    cold_path,
    link::{Header, Patience},
};
use plenum_kernels::{self as kernels, LINE, Store, prefetch};

use crate::primitive::{AtomicU32, UnsafeCell};

/// The longest payload that travels in a slot.
pub(crate) const INLINE: usize = if cfg!(test) { 8 } else { 608 };

/// All that one context writes for one peer. All zeroes is the state before the first message.
#[derive(Clone, Copy)]
pub(crate) struct Fifo {
    control: &'static Control,
    slots: &'static [Slot],
    /// One less than their number, which is a power of two.
    mask: u32,
    /// The doorbell of the context that writes it.
    doorbell: &'static AtomicU32,
}

/// What comes before a FIFO's slots.
#[repr(C)]
struct Control {
    ack: Ack,
    /// The bit of the doorbell that the peer is to set after each message, or zero. The peer loads it
    /// that often, so it is not in the acknowledgement's line.
    ring_with: AtomicU32,
}

impl Fifo {
    /// The bytes of one with so many `slots`.
    pub(crate) fn size(slots: usize) -> usize {
        size_of::<Control>() + slots * size_of::<Slot>()
    }

    /// # Safety
    /// The doorbell, and [`Self::size`] bytes at `start`, must be aligned and stay mapped while it is used.
    pub(crate) unsafe fn at(start: *const u8, slots: usize, doorbell: *const AtomicU32) -> Self {
        assert!(slots.is_power_of_two());
        let (control, mask) = (start.cast::<Control>(), slots as u32 - 1);
        // SAFETY: the caller's promise, and any bytes are valid.
        unsafe {
            let slots = std::slice::from_raw_parts(control.add(1).cast(), slots);
            Self { control: &*control, slots, mask, doorbell: &*doorbell }
        }
    }

    /// The slot of message number `count`.
    #[inline(always)]
    fn slot(&self, count: u32) -> &'static Slot {
        // SAFETY: the mask is less than their number.
        unsafe { self.slots.get_unchecked((count & self.mask) as usize) }
    }
}

/// Acknowledges the messages of the opposite FIFO.
#[repr(C, align(128))]
struct Ack {
    /// How many of them are finished with, so that the peer may write their slots again.
    consumed: AtomicU32,
    /// A bit for each credit, flipped when the chunk that it stands for is no longer read.
    returned: AtomicU32,
}

/// Aligned to a pair of cache lines, which processors fetch together.
#[repr(C, align(128))]
struct Slot {
    /// The sequence flag. From the top: 8 bits of [`sequence`], the [`WATERMARK`] bit, and a length.
    flag: AtomicU32,
    body: UnsafeCell<Body>,
}

/// The header, less its sender and length, and the payload or its descriptor.
#[repr(C, packed(4))]
struct Body {
    type_and_root: u32,
    step: u64,
    call: u64,
    kind_and_bytes: u64,
    inline: [u8; INLINE],
}

impl Body {
    #[inline(always)]
    fn header(&self, sender: u64, len: u32) -> Header {
        let Self { type_and_root, step, call, kind_and_bytes, .. } = *self;
        Header { sender, call, step, kind_and_bytes, type_and_root, len }
    }
}

// SAFETY: the flag and the ack hand each body back and forth between its two users.
unsafe impl Sync for Slot {}

/// The bytes of a slot before its payload.
const HEAD: usize = size_of::<u32>() + std::mem::offset_of!(Body, inline);
const LEN_BITS: u32 = 23;
/// Marks a flag whose length is only that of the part of the payload that is written.
const WATERMARK: u32 = 1 << LEN_BITS;

/// The top bits of the flag of message number `count`. They tell it from the slot's previous message.
#[inline]
fn sequence(count: u32) -> u32 {
    count.wrapping_add(1) << (LEN_BITS + 1)
}

/// One context's end of a pair of FIFOs.
pub(crate) struct Channel {
    /// Not truly static: no reference into either is handed out for longer than a borrow of `self`.
    ours: Fifo,
    theirs: Fifo,
    written: u32,
    /// The slot of message number `written`.
    to_write: &'static Slot,
    /// The first message that has no slot, by the peer's `consumed` when last seen.
    limit: u32,
    read: u32,
    /// Slots are acknowledged a quarter at a time, which spares most reads a store to another page.
    ack_mask: u32,
    /// Our own `returned`.
    returned: u32,
}

impl Channel {
    /// # Safety
    /// Both must stay mapped until the channel is dropped. Nothing else may write `ours`, and only the
    /// peer's channel `theirs`.
    pub(crate) unsafe fn new(ours: Fifo, theirs: Fifo) -> Self {
        Self {
            ours,
            theirs,
            written: 0,
            to_write: ours.slot(0),
            limit: ours.mask + 1,
            read: 0,
            ack_mask: theirs.mask / 4,
            returned: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn has_room(&mut self) -> bool {
        if self.written != self.limit {
            return true;
        }
        cold_path();
        self.limit =
            self.theirs.control.ack.consumed.load(Acquire).wrapping_add(self.ours.mask + 1);
        self.written != self.limit
    }

    /// Writes the next slot, for which there must be room.
    #[inline(always)]
    pub(crate) fn write(&mut self, header: &Header, inline: &[u8]) {
        self.begin(header, inline).finish();
    }

    /// Begins the next slot, for which there must be room.
    #[inline(always)]
    pub(crate) fn begin<'a>(&'a mut self, header: &'a Header, inline: &'a [u8]) -> SlotWriter<'a> {
        assert!(self.written != self.limit);
        assert!(inline.len() <= INLINE);
        SlotWriter { number: self.written, channel: self, header, inline, has_body: false }
    }

    /// Whether the peer has written the next slot.
    #[inline(always)]
    pub(crate) fn has_message(&self) -> bool {
        self.next_len().is_some()
    }

    /// The length of the payload in the next slot, if the peer has written that.
    #[inline(always)]
    pub(crate) fn next_len(&self) -> Option<usize> {
        let len = self.to_read().flag.load(Acquire) ^ sequence(self.read);
        (len >> LEN_BITS == 0).then_some(len as usize)
    }

    #[inline(always)]
    fn to_read(&self) -> &'static Slot {
        self.theirs.slot(self.read)
    }

    /// Waits, while `patience` lasts, until the next slot is complete. Whenever it has a watermark and
    /// `header`, `follow` gets its descriptor and the watermark, and answers whether that was progress.
    #[inline(always)]
    pub(crate) fn follow_watermark(
        &self,
        header: &Header,
        patience: &mut Patience,
        mut follow: impl FnMut(&[u8; INLINE], usize) -> bool,
    ) {
        let slot = self.to_read();
        loop {
            let flag = slot.flag.load(Acquire) ^ sequence(self.read);
            let has_moved = match flag >> LEN_BITS {
                0 => return,
                1 => {
                    // SAFETY: it is written before the first flag, and unchanged until consumed.
                    let body = slot.body.with(|body| unsafe { &*body });
                    body.header(header.sender, header.len) == *header
                        && follow(&body.inline, (flag ^ WATERMARK) as usize)
                }
                _ => false,
            };
            if !has_moved && !patience.lasts() {
                return;
            }
        }
    }

    /// Reads the next slot, if it is written while `patience` lasts and is `wanted`. Only a later read
    /// acknowledges it, so its bytes can be used in place. The lines of the `expected` bytes of payload
    /// are prefetched while the flag is polled, so that their misses overlap.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        sender: u64,
        expected: usize,
        patience: &mut Patience,
        wanted: impl FnOnce(&Header, &[u8; INLINE]) -> bool,
    ) -> Option<(Header, &[u8; INLINE])> {
        let (slot, read) = (self.to_read(), self.read);
        let second_line = std::ptr::from_ref(slot).cast::<u8>().wrapping_add(LINE);
        let len = loop {
            prefetch::for_reading(second_line, (HEAD + expected).saturating_sub(LINE));
            let len = slot.flag.load(Acquire) ^ sequence(read);
            if len >> LEN_BITS == 0 {
                break len;
            } else if !patience.lasts() {
                return None;
            }
        };
        // SAFETY: the flag says it is written, and it stays so until `consumed` passes it.
        let body = slot.body.with(|body| unsafe { &*body });
        let header = body.header(sender, len);
        if !wanted(&header, &body.inline) {
            return None;
        }
        self.count_read(read);
        Some((header, &body.inline))
    }

    /// As [`Self::read`] with no patience, for a message with exactly `header` whose payload is in its slot.
    #[inline(always)]
    pub(crate) fn take(&mut self, header: &Header) -> Option<&[u8; INLINE]> {
        let (slot, read) = (self.to_read(), self.read);
        if slot.flag.load(Acquire) == sequence(read) | header.len
            // SAFETY: as in `read`.
            && let body = slot.body.with(|body| unsafe { &*body })
            && body.call == header.call
            && body.kind_and_bytes == header.kind_and_bytes
            && body.type_and_root == header.type_and_root
            && body.step == header.step
        {
            self.count_read(read);
            return Some(&body.inline);
        }
        cold_path();
        None
    }

    /// Moves on from message number `read`, and now and then acknowledges those before it.
    #[inline(always)]
    fn count_read(&mut self, read: u32) {
        self.read = read.wrapping_add(1);
        if read & self.ack_mask == 0 {
            self.ours.control.ack.consumed.store(read, Release);
        }
    }

    /// How many messages have been read, modulo 2^32.
    pub(crate) fn messages_read(&self) -> u32 {
        self.read
    }

    /// Asks the peer to set `bit` of our doorbell after each message. Zero asks it to stop.
    pub(crate) fn ask_to_ring(&mut self, bit: u32) {
        // A store of the same value would take the line from the peer for nothing.
        if self.ours.control.ring_with.load(Relaxed) != bit {
            self.ours.control.ring_with.store(bit, Relaxed);
        }
    }

    /// Clears our doorbell, which all channels share, and gives the bits that were set.
    #[inline(always)]
    pub(crate) fn take_rings(&self) -> u32 {
        let doorbell = self.ours.doorbell;
        if doorbell.load(Relaxed) == 0 { 0 } else { doorbell.swap(0, Acquire) }
    }

    /// Tells the peer that the chunk with this `credit` bit is no longer read.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, credit: u8) {
        self.returned ^= u32::from(credit);
        self.ours.control.ack.returned.store(self.returned, Release);
    }

    /// The bits that the peer flips with [`Self::return_credit`].
    #[inline(always)]
    pub(crate) fn returned_credits(&self) -> u32 {
        self.theirs.control.ack.returned.load(Acquire)
    }
}

/// A slot that is being written.
#[must_use]
pub(crate) struct SlotWriter<'a> {
    channel: &'a mut Channel,
    number: u32,
    header: &'a Header,
    inline: &'a [u8],
    has_body: bool,
}

impl SlotWriter<'_> {
    /// Lets the reader have the first `bytes` of the long payload that the slot points to.
    #[inline(always)]
    pub(crate) fn set_watermark(&mut self, bytes: usize) {
        self.publish(WATERMARK | bytes as u32);
    }

    #[inline(always)]
    pub(crate) fn finish(mut self) {
        self.publish(self.header.len);
        let channel = self.channel;
        channel.written = self.number.wrapping_add(1);
        channel.to_write = channel.ours.slot(channel.written);
        let next = std::ptr::from_ref(channel.to_write).cast::<u8>();
        if let bit @ 1.. = channel.theirs.control.ring_with.load(Relaxed) {
            channel.theirs.doorbell.fetch_or(bit, Release);
        }
        // The next message is likely as long. With its lines taken from the reader now, it need not wait.
        prefetch::for_writing(next, LINE);
        let mut at = LINE;
        while at < HEAD + self.inline.len() {
            prefetch::for_writing(next.wrapping_add(at), LINE);
            at += LINE;
        }
    }

    /// Stores the flag. The body is written just before the first one, and no earlier, so that the line
    /// is taken from a polling reader once for both.
    #[inline(always)]
    fn publish(&mut self, len: u32) {
        let (slot, header, inline) = (self.channel.to_write, self.header, self.inline);
        if !std::mem::replace(&mut self.has_body, true) {
            slot.body.with_mut(|body| {
                // SAFETY: the peer has consumed this slot's previous message, and waits for a flag.
                let body = unsafe { &mut *body };
                let (to, from) = (body.inline.as_mut_ptr(), inline.as_ptr());
                // SAFETY: it fits, as `Channel::begin` has checked.
                unsafe { kernels::copy(to, from, inline.len(), Store::Cached) };
                (body.call, body.step) = (header.call, header.step);
                (body.kind_and_bytes, body.type_and_root) =
                    (header.kind_and_bytes, header.type_and_root);
            });
        }
        slot.flag.store(sequence(self.number) | len, Release);
    }
}

/// Both ends of a new channel with two slots each way, on the heap.
#[cfg(test)]
pub(crate) fn connected() -> (Channel, Channel) {
    let body = || Body { type_and_root: 0, kind_and_bytes: 0, call: 0, step: 0, inline: [0; _] };
    let slot = |_| Slot { flag: AtomicU32::new(0), body: UnsafeCell::new(body()) };
    let ack = || Ack { consumed: AtomicU32::new(0), returned: AtomicU32::new(0) };
    let fifo = || Fifo {
        control: Box::leak(Box::new(Control { ack: ack(), ring_with: AtomicU32::new(0) })),
        slots: Vec::leak((0..2).map(slot).collect()),
        mask: 1,
        doorbell: Box::leak(Box::new(AtomicU32::new(0))),
    };
    let (one, other) = (fifo(), fifo());
    // SAFETY: they are never freed, and each has one writer.
    unsafe { (Channel::new(one, other), Channel::new(other, one)) }
}
