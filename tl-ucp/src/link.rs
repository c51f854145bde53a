//! `Link` and `Plugin` for UCX: sends, and hands received payloads to the caller.

use std::{
    ffi::CStr,
    hash::{BuildHasher, RandomState},
    slice,
};

use plenum_components::{
    Result, error,
    link::{Event, Header, Held, Link, Outgoing, Patience, Payload, Peer, Sent, Sizes, Ticket},
    plugin::{Hints, Plugin},
};
use plenum_ucx_sys::UCS_OK;
use slab::Slab;

use crate::{
    caller_thread::protected,
    context::{self, quietly},
    flush::{close_endpoints, flush},
    peers::Peers,
    progress_thread::ProgressThread,
    queues::{RecvData, SHORT, WorkerEvent},
    tuning::{self, Protocols},
    worker::{Operation, Worker},
};

/// A UCX worker of its own, and endpoints to the peers that it has sent to.
///
/// Dropping it waits, for a bounded time, until what it has sent no longer needs this process.
pub struct UcpLink {
    thread: ProgressThread,
    address: Vec<u8>,
    protocols: Protocols,
    received: Received,
    /// Where an expected short message is received if the caller gives no buffer.
    bounce: Box<[u8]>,
}

/// The payloads that the caller has been given. All came from the queues of the link's one worker.
#[derive(Default)]
struct Received {
    /// By the handle of a [`Payload::Held`] or [`Payload::Remote`].
    by_handle: Slab<RecvData>,
    /// The one that is borrowed until the next `poll` or `expect`.
    borrowed: Option<RecvData>,
}

// SAFETY: a receive descriptor is not tied to a thread, and is released under the worker's lock.
unsafe impl Send for Received {}

impl Plugin for UcpLink {
    const NAME: &'static CStr = c"ucp";
    const SCORE: u32 = 10;
    const CONNECTS_LAZILY: bool = true;

    fn probe() -> Result<String> {
        let (major, minor, release) = context::version(protected(context::load)?);
        Ok(format!("UCX {major}.{minor}.{release}"))
    }

    fn open(peers: usize) -> Result<Self> {
        Self::open_with(peers, Hints::default())
    }

    fn open_with(peers: usize, hints: Hints<'_>) -> Result<Self> {
        protected(|| {
            let (context, protocols) = tuning::open_context(peers, hints)?;
            // Forked ranks inherit the hasher's keys, so the process id is what makes this unique.
            let id = RandomState::new().hash_one(std::process::id());
            let worker = Worker::open(context, id, protocols.handles_errors)?;
            let address = worker.address()?;
            let thread = ProgressThread::start(Peers::new(worker, protocols))?;
            let bounce = vec![0; SHORT].into();
            Ok(Self { thread, address, protocols, received: Received::default(), bounce })
        })
    }
}

impl UcpLink {
    /// # Safety
    /// The payload is at `start`. With `COPY` it is on the host. Without, it stays there after
    /// [`Sent::Lent`] until `ticket` is returned, and is on the host unless [`Link::reaches_gpu`].
    #[inline]
    unsafe fn start_send<const COPY: bool>(
        &self,
        to: Peer,
        header: &Header,
        start: *const u8,
        ticket: Ticket,
    ) -> Result<Sent> {
        self.thread.with(|peers| {
            let zcopy = header.len as usize > self.protocols.max_eager;
            let endpoint = peers.prepare_send(to, if zcopy { 0 } else { header.len })?;
            // SAFETY: the endpoint is open, and the rest is the caller's promise.
            unsafe {
                let at_once =
                    if zcopy { None } else { peers.worker.try_send(endpoint, header, start) };
                at_once
                    .unwrap_or_else(|| peers.worker.send::<COPY>(to, header, start, ticket, zcopy))
            }
        })
    }
}

impl Link for UcpLink {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn sizes(&self) -> Sizes {
        self.protocols.sizes
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.thread.with(|peers| peers.add(peer, address))
    }

    /// Never keeps the payload: a send that UCX cannot finish at once goes on from a copy. It still
    /// answers [`Sent::Lent`] then, so that [`Event::Returned`] can report how it ended.
    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let Outgoing { to, header, payload, ticket, .. } = message;
        assert_eq!(header.len as usize, payload.len());
        // SAFETY: the payload is a slice on the host.
        unsafe { self.start_send::<true>(to, header, payload.as_ptr(), ticket) }
    }

    #[inline]
    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let Outgoing { to, header, payload, ticket, .. } = message;
        assert_eq!(header.len as usize, payload.len());
        // SAFETY: the caller's promise.
        unsafe { self.start_send::<false>(to, header, payload.as_ptr(), ticket) }
    }

    #[inline]
    fn poll(&mut self, _from: Option<Peer>) -> Option<Event<'_>> {
        let Self { thread, received, .. } = self;
        thread.with(move |peers| received.poll(peers))
    }

    #[inline]
    fn expect<'a>(
        &'a mut self,
        _from: Peer,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        let Self { thread, received, bounce, .. } = self;
        thread.with(move |Peers { worker, .. }| {
            received.end_borrow(worker);
            let (queues, len) = (&*worker.queues, header.len as usize);
            if !queues.has_events() {
                let mut room = if room.len() == len { Some(room) } else { bounce.get_mut(..len) };
                queues.posted.set(room.as_mut().map(|room| (header.into(), room.as_mut_ptr())));
                loop {
                    worker.progress();
                    let is_matched = queues.posted.get().is_some() != room.is_some();
                    if is_matched || queues.has_events() || !patience.lasts() {
                        break;
                    }
                }
                // UCX must not see these pointers once this call has returned.
                if let (None, Some(room)) = (queues.posted.take(), room) {
                    return Some(&*room);
                }
            }
            Some(received.lend(queues.take(header)?, header))
        })
    }

    fn release(&mut self, handle: u64) {
        if let Some(data) = self.received.by_handle.try_remove(handle as usize) {
            // SAFETY: see `Received`.
            self.thread.with(|peers| unsafe { peers.worker.release(data) });
        }
    }

    unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        let Some(RecvData::Rendezvous { .. }) = self.received.by_handle.get(handle as usize) else {
            return Err(error!(Invalid, "{handle} is not the handle of a remote payload"));
        };
        let data = self.received.by_handle.remove(handle as usize);
        // SAFETY: see `Received`, and the caller's promise.
        self.thread.with(|peers| unsafe { peers.worker.fetch(data, into, len, ticket) })
    }

    fn reaches_gpu(&self, len: usize) -> bool {
        len > self.protocols.max_eager && self.thread.with(|peers| peers.worker.context.has_cuda)
    }

    unsafe fn send_from_gpu(
        &mut self,
        to: Peer,
        header: &Header,
        start: *const u8,
        ticket: Ticket,
    ) -> Result<Sent> {
        // SAFETY: the caller's promise.
        unsafe { self.start_send::<false>(to, header, start, ticket) }
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        self.thread.with(|peers| peers.is_gone(peer))
    }

    fn abort(&mut self, peer: Peer) {
        self.thread.with(|peers| peers.abort(peer));
    }
}

impl Drop for UcpLink {
    fn drop(&mut self) {
        if !self.thread.stop() {
            return;
        }
        self.thread.with(|peers| {
            quietly("", || {
                // Each step may receive more, and a peer's flush waits until its rendezvous is released.
                self.received.release_all(peers);
                flush(peers);
                self.received.release_all(peers);
                close_endpoints(peers);
                self.received.release_all(peers);
            })
        });
    }
}

impl Received {
    #[inline]
    fn poll(&mut self, peers: &mut Peers) -> Option<Event<'_>> {
        self.end_borrow(&peers.worker);
        if !peers.worker.queues.has_events() {
            peers.progress();
        }
        let (ticket, result) = loop {
            let event = peers.worker.queues.events.borrow_mut().pop_front()?;
            match event {
                WorkerEvent::Arrived(header, data) => {
                    return Some(Event::Arrived(header, self.deliver(data, &header)));
                }
                WorkerEvent::Returned(ticket, result) => break (ticket, result),
                WorkerEvent::Completed { key, handle, status } => {
                    // SAFETY: the event has just left this worker's queue.
                    let operation = unsafe { peers.worker.retire(key, handle) };
                    let check = |action| peers.worker.context.check(action, status);
                    match operation {
                        Operation::Send { ticket, .. } => break (ticket, check("send")),
                        Operation::Fetch { ticket, .. } => break (ticket, check("receive")),
                        Operation::Probe(peer) if status == UCS_OK => peers.mark_alive(peer),
                        _ => {}
                    }
                }
            }
        };
        Some(Event::Returned(ticket, result))
    }

    #[inline]
    fn deliver(&mut self, data: RecvData, header: &Header) -> Payload<'_> {
        let start = data.start();
        if header.len as usize <= SHORT && start.is_some() {
            return Payload::Borrowed(self.lend(data, header));
        }
        let handle = self.by_handle.insert(data) as u64;
        // SAFETY: the bytes stay where they are until `release` removes the handle.
        start.map_or(Payload::Remote(handle), |at| Payload::Held(unsafe { Held::new(at, handle) }))
    }

    /// The bytes of the eager message that arrived with `header`.
    #[inline]
    fn lend(&mut self, data: RecvData, header: &Header) -> &[u8] {
        let start = self.borrowed.insert(data).start().expect("it is not a rendezvous");
        // SAFETY: `on_message` checked the length, and only `end_borrow`, which needs `self`, frees them.
        unsafe { slice::from_raw_parts(start, header.len as usize) }
    }

    #[inline]
    fn end_borrow(&mut self, worker: &Worker) {
        if let Some(data) = self.borrowed.take() {
            // SAFETY: see `Received`.
            unsafe { worker.release(data) }
        }
    }

    /// Drops every event, and gives every payload back to UCX.
    fn release_all(&mut self, peers: &mut Peers) {
        while peers.worker.queues.has_events() {
            self.poll(peers);
        }
        for data in self.borrowed.take().into_iter().chain(self.by_handle.drain()) {
            // SAFETY: see `Received`.
            unsafe { peers.worker.release(data) }
        }
    }
}
