//! What a transport implements: messages between processes.
//!
//! A link knows nothing of teams or collectives. It carries a [`Header`] and a bounded payload to a
//! peer, exactly once, in any order. Matching, flow control and the algorithms are built on top.

use bytemuck::{Pod, Zeroable};

use crate::{Result, error};

/// The number by which this process's context knows another. Numbers are small and never reused.
pub type Peer = usize;

/// Names a transfer that may outlast the call that started it. After [`Sent::Lent`] it is taken until
/// [`Event::Returned`]; after any other answer the next transfer may have the same one.
pub type Ticket = u64;

/// The ticket of no transfer. With an error, [`Event::Returned`] names it if the link itself has failed.
pub const NO_TICKET: Ticket = Ticket::MAX;

/// The longest control message. Such a payload must arrive whole, never as [`Payload::Remote`].
#[doc(hidden)]
pub const MAX_NOTICE: usize = 1024;

/// What travels with each message. A link delivers it unchanged.
// Shared memory copies only `call`, `step`, `type_and_root` and `kind_and_bytes`. The 64-bit ones are not
// adjacent, or the compiler would load two at once just after they were stored singly, which stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// Identifies the team and the collective call on it.
    pub call: u64,
    /// The identity of the sending context.
    pub sender: u64,
    /// Tells this message from the others of the call.
    pub step: u64,
    /// Bytes in the payload.
    pub len: u32,
    /// The sender's datatype, operation and root, by which the receiver detects a mismatched call.
    pub type_and_root: u32,
    /// The sender's collective and size, for the same check.
    pub kind_and_bytes: u64,
}

/// A message to send.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Outgoing<'a> {
    /// A peer given to [`Link::connect`].
    pub to: Peer,
    /// The header.
    pub header: &'a Header,
    /// At most [`Sizes::largest`] bytes.
    pub payload: &'a [u8],
    /// What [`Event::Returned`] must name if the answer is [`Sent::Lent`].
    pub ticket: Ticket,
    /// Who else gets the same header and payload.
    pub audience: Audience,
    #[doc(hidden)]
    pub single_copy: SingleCopy,
}

/// What shared memory may do with a payload, besides copying it in and out or lending it from the shared heap.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct SingleCopy {
    /// The kernel may copy it from one process to the other.
    pub by_kernel: bool,
    /// Its sender has nothing else to do, and may write part of it to its receiver's memory.
    pub sender_writes: bool,
}

/// Where the kernel's copy between processes is quicker than two copies through shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
#[doc(hidden)]
pub struct KernelCopy {
    /// The shortest such transfer.
    pub from: u32,
    /// Not zero if it also wins where the output is too long for the cache.
    pub beats_streaming: u32,
}

impl KernelCopy {
    pub const NEVER: Self = Self { from: u32::MAX, beats_streaming: 0 };
}

impl<'a> Outgoing<'a> {
    /// A message for one peer alone.
    #[inline]
    pub fn new(to: Peer, header: &'a Header, payload: &'a [u8], ticket: Ticket) -> Self {
        Self {
            to,
            header,
            payload,
            ticket,
            audience: Audience::One,
            single_copy: SingleCopy::default(),
        }
    }
}

/// Whether one copy of a payload could serve several peers. A link may ignore it. No variant will
/// be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Audience {
    /// It is for this peer alone.
    One = 0,
    /// The next sends may repeat it for other peers.
    First = 1,
    /// It has just gone to another peer.
    Further = 2,
}

/// How far a transfer got. They are in the order of their numbers in the C table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It is handed over, and will arrive even if this process never calls the link again.
    Done,
    /// The transfer goes on, and [`Event::Returned`] will end it. Until then the link may use the buffer.
    Lent,
    /// Nothing was sent. It is tried again once [`Link::has_room`] says so.
    Full,
}

/// Something that happened on a link.
pub enum Event<'a> {
    /// A message has come.
    Arrived(Header, Payload<'a>),
    /// A lent buffer is free again, and its transfer is done or has failed. With [`NO_TICKET`] and an
    /// error, the link itself has failed: that is reported once, and no event follows.
    Returned(Ticket, Result<()>),
}

/// Where the [`Header::len`] bytes of an arrived message are.
pub enum Payload<'a> {
    /// Here, until the next call to the link.
    Borrowed(&'a [u8]),
    /// In the link's memory, until they are released.
    Held(Held),
    /// Still at the sender. The handle goes to either [`Link::fetch`] or [`Link::release`].
    Remote(u64),
}

/// A payload that stays in a link's memory, so that Plenum can read it without a copy.
pub struct Held {
    pub(crate) start: *const u8,
    pub(crate) handle: u64,
}

impl Held {
    /// The payload at `start`.
    ///
    /// # Safety
    /// The header's `len` bytes there must stay readable and unchanged until [`Link::release`] gets
    /// `handle`.
    #[inline]
    pub unsafe fn new(start: *const u8, handle: u64) -> Self {
        Self { start, handle }
    }

    /// Where the payload starts, and its handle.
    #[doc(hidden)]
    pub fn into_parts(self) -> (*const u8, u64) {
        (self.start, self.handle)
    }
}

/// The sizes of the fragments that long transfers are cut into, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sizes {
    /// Transfers up to this size are not worth cutting.
    pub least: u32,
    /// The fragment of a very long transfer, unless the `CHUNK_SIZE` setting says otherwise.
    pub usual: u32,
    /// The longest payload that the link can carry. At least 4 KiB.
    pub largest: u32,
    /// The longest fragment that suits it between processes of one host. At least 4 KiB.
    pub within_host: u32,
}

impl Sizes {
    /// Fragments of `size` bytes, whatever the transfer.
    pub const fn all(size: u32) -> Self {
        Self { least: size, usual: size, largest: size, within_host: size }
    }
}

/// How long a caller will poll for a message before it turns to other work. In C it is two `uint32_t`:
/// the polls that are left, and whether to yield the core between them.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Patience {
    /// How many polls may follow the first.
    looks: u32,
    /// Non-zero if the thread yields before each of those. It is no `bool`, so that there is no padding.
    yields: u32,
}

impl Patience {
    /// Allows `looks` more polls. `yields` is for a peer that may be waiting to run on the same core.
    pub const fn new(looks: u32, yields: bool) -> Self {
        Self { looks, yields: yields as u32 }
    }

    /// How many polls are left.
    #[inline]
    pub fn looks(self) -> u32 {
        self.looks
    }

    /// Whether the thread yields its core before each poll.
    #[inline]
    pub fn yields(self) -> bool {
        self.yields != 0
    }

    /// Whether another poll is allowed. If so, it first spins or yields once.
    #[inline(always)]
    pub fn lasts(&mut self) -> bool {
        let Some(left) = self.looks.checked_sub(1) else { return false };
        self.looks = left;
        if self.yields() {
            std::thread::yield_now()
        } else {
            std::hint::spin_loop()
        }
        true
    }
}

/// Messages between processes. One thread calls a link at a time, and only `expect` waits for a peer.
pub trait Link: Send {
    /// What peers need in order to reach this link.
    fn address(&self) -> Vec<u8>;

    /// How to cut long transfers. A team uses the least of its members' answers.
    fn sizes(&self) -> Sizes {
        Sizes::all(64 << 10)
    }

    /// Learns a peer's address. A job has many peers, so put off costly work until the first send.
    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()>;

    /// Sends a message, or starts to. The caller may free the payload at once, so a link that goes on
    /// reading it does so from a copy, and implements [`Link::send_zcopy`] to avoid that.
    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent>;

    /// As [`Link::send`], but the link may go on reading the payload if it answers [`Sent::Lent`].
    /// Plenum sends the data of collectives with this.
    ///
    /// # Safety
    /// After that answer, the payload must stay valid and unchanged until [`Event::Returned`].
    #[inline]
    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        self.send(message)
    }

    /// Whether a send to `peer` would now be taken, whatever its size.
    fn has_room(&mut self, _peer: Peer) -> bool {
        true
    }

    /// Makes progress and gives the next event. With `from`, the link may look at that peer alone.
    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>>;

    /// A fast path for a caller that knows what is coming. If a message from `from` with exactly this
    /// `header` has arrived, or is the next to arrive while `patience` lasts, gives its payload. Any
    /// other message is left for [`Link::poll`], so it is always right to give `None`.
    ///
    /// `room` is empty, or is where the caller wants the payload. A link may copy it there and give
    /// that. It may also have written some of it there when it gives `None`.
    fn expect<'a>(
        &'a mut self,
        _from: Peer,
        _header: &Header,
        _room: &'a mut [u8],
        _: &mut Patience,
    ) -> Option<&'a [u8]> {
        None
    }

    /// Takes back a [`Payload::Held`], or drops a [`Payload::Remote`] unread.
    fn release(&mut self, _handle: u64) {}

    /// Brings a [`Payload::Remote`] from its sender to `into`. The answer is [`Sent::Done`] or [`Sent::Lent`].
    ///
    /// # Safety
    /// `into` must be writable for `len` bytes until the transfer is done.
    unsafe fn fetch(
        &mut self,
        _handle: u64,
        _into: *mut u8,
        _len: usize,
        _: Ticket,
    ) -> Result<Sent> {
        Err(error!(Transport, "this link has no remote payloads"))
    }

    /// As [`Link::fetch`], whose contract it has, for an output that should bypass the cache.
    #[doc(hidden)]
    #[allow(clippy::missing_safety_doc, reason = "it is that of `fetch`")]
    unsafe fn fetch_streaming(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        // SAFETY: the caller's promise.
        unsafe { self.fetch(handle, into, len, ticket) }
    }

    /// A [`Payload::Remote`] where it lies, if it can be read there. It keeps its handle.
    #[doc(hidden)]
    fn view(&mut self, _handle: u64) -> Option<Held> {
        None
    }

    /// Fails if the sender has taken back a payload since [`Link::view`]. What was read may then be wrong.
    #[doc(hidden)]
    fn check_view(&mut self, _handle: u64) -> Result<()> {
        Ok(())
    }

    /// The link itself, if it is one that Plenum has built in and knows more about.
    #[doc(hidden)]
    fn as_any(&self) -> Option<&dyn std::any::Any> {
        None
    }

    /// What holds for all the peers that are connected.
    #[doc(hidden)]
    fn kernel_copy(&self) -> KernelCopy {
        KernelCopy::NEVER
    }

    /// Whether payloads of `len` bytes may lie in GPU memory, for [`Link::send_from_gpu`] and as the
    /// destination of [`Link::fetch`]. If not, Plenum copies them through host memory.
    fn reaches_gpu(&self, _len: usize) -> bool {
        false
    }

    /// As [`Link::send`], for a payload that the host cannot read.
    ///
    /// # Safety
    /// The header's `len` bytes of GPU memory at `start` must stay unchanged until the transfer is done.
    unsafe fn send_from_gpu(
        &mut self,
        _to: Peer,
        _header: &Header,
        _start: *const u8,
        _: Ticket,
    ) -> Result<Sent> {
        Err(error!(Transport, "this link does not reach GPU memory"))
    }

    /// Whether the link knows that `peer` has ended or cannot be reached.
    fn is_gone(&mut self, _peer: Peer) -> bool {
        false
    }

    /// Breaks off all transfers with `peer`, so that every buffer lent for them is soon returned.
    fn abort(&mut self, _peer: Peer) {}

    /// As [`Self::abort`], but may spare the transfers with other tickets.
    #[doc(hidden)]
    fn abort_transfer(&mut self, peer: Peer, _ticket: Ticket) {
        self.abort(peer)
    }
}
