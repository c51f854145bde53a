//! A link's state, and the way of a message through it.

mod closing;
mod peers;

use plenum_components::{
    Result, error,
    link::{Event, Header, Held, Patience, Payload, Peer, Sent, Ticket},
};
use plenum_ucx_sys::{UCS_OK, ucs_status_t};
use slab::Slab;

use crate::{
    inbox::{Chore, News, Parcel, SHORT},
    transfer::Transfer,
    tuning::SHARED_PIECE,
    worker::{Endpoint, Started, Worker},
};
use peers::Remote;

/// Up to this size, no protocol beats a copy.
const ALWAYS_EAGER: usize = 4096;
const _: () = assert!(plenum_components::link::MAX_NOTICE <= ALWAYS_EAGER);

pub(crate) struct Engine {
    /// First, so that UCX is gone before anything that it points at.
    worker: Worker,
    /// The number by which other links know this one.
    identity: u64,
    rendezvous: bool,
    peers: Vec<Remote>,
    /// The operations that UCX is working on.
    running: Slab<Purpose>,
    /// What UCX points at for each key of `running`. They are reused, and never move.
    #[expect(clippy::vec_box)]
    transfers: Vec<Box<Transfer>>,
    /// The payloads that the caller has a handle for.
    parcels: Slab<Parcel>,
    /// The payload that the caller has borrowed until its next look.
    borrowed: Option<Parcel>,
    /// Where a short message that is expected lands, if its caller has no room for it.
    landing: Box<[u8]>,
    /// What links have said whose addresses are not known yet.
    early_words: Vec<(u64, u64)>,
}

// SAFETY: the worker allows any thread, one at a time, and every clone of the inbox moves with it.
unsafe impl Send for Engine {}

/// Why an operation was started.
#[derive(Clone, Copy)]
enum Purpose {
    Send {
        ticket: Ticket,
        to: Peer,
        /// UCX has the payload's address, so only closing the endpoint frees it.
        in_place: bool,
    },
    Fetch {
        ticket: Ticket,
        origin: u64,
        via: Option<Endpoint>,
    },
    /// To learn whether a new endpoint reaches the peer.
    Probe(Peer),
    Closing,
    /// Nothing waits for it.
    Forgotten,
}

impl Engine {
    pub(crate) fn new(worker: Worker, identity: u64, rendezvous: bool) -> Self {
        let (peers, running, transfers, parcels, early_words) = Default::default();
        Self {
            worker,
            identity,
            rendezvous,
            peers,
            running,
            transfers,
            parcels,
            borrowed: None,
            landing: [0; SHORT].into(),
            early_words,
        }
    }

    /// Starts an operation, and remembers its `purpose` if it goes on.
    #[inline]
    fn start(
        &mut self,
        purpose: Purpose,
        operation: impl FnOnce(&Worker, &mut Transfer) -> Started,
    ) -> Started {
        let key = self.running.vacant_key();
        if key == self.transfers.len() {
            let transfer = Transfer::new(key, self.identity, self.worker.inbox.clone());
            self.transfers.push(Box::new(transfer));
        }
        let started = operation(&self.worker, &mut self.transfers[key]);
        if started.is_none() {
            self.running.insert(purpose);
        }
        started
    }

    #[inline]
    fn sent(&self, action: &str, started: Started) -> Result<Sent> {
        started
            .map_or(Ok(Sent::Lent), |status| self.worker.check(action, status).map(|()| Sent::Done))
    }

    /// Whether UCX is given the address of a payload of `len` bytes.
    #[inline]
    fn lends(&self, len: usize) -> bool {
        self.rendezvous && len > ALWAYS_EAGER
    }

    pub(crate) fn reaches_gpu(&self, len: usize) -> bool {
        self.worker.has_cuda && self.lends(len)
    }

    /// # Safety
    /// The payload is at `start`. With `COPY` it is on the host. Without, it stays there if the answer is
    /// `Sent::Lent`, and is on the host unless [`Self::reaches_gpu`].
    #[inline]
    pub(crate) unsafe fn send<const COPY: bool>(
        &mut self,
        to: Peer,
        header: &Header,
        start: *const u8,
        ticket: Ticket,
    ) -> Result<Sent> {
        self.do_chores();
        let endpoint = self.opened(to)?;
        self.peers[to].owes_receipt = true;
        let in_place = self.lends(header.len as usize);
        self.peers[to].has_had_fragments |= !in_place && header.len > SHARED_PIECE;
        // SAFETY: the endpoint is open, and the caller keeps the payload.
        let started = unsafe {
            let at_once = (!in_place).then(|| self.worker.try_send(endpoint, header, start));
            at_once.flatten().or_else(|| {
                self.start(Purpose::Send { ticket, to, in_place }, |worker, transfer| {
                    transfer.envelope.header = *header;
                    transfer.source.set(start);
                    if COPY {
                        transfer.detach();
                    }
                    let started = if in_place {
                        worker.send_in_place(endpoint, transfer)
                    } else {
                        worker.send_packed(endpoint, transfer)
                    };
                    if COPY && started.is_some() {
                        transfer.clear();
                    }
                    started
                })
            })
        };
        self.sent("send", started)
    }

    /// Lets UCX work. Says whether it had anything to do.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        let worked = self.worker.progress();
        self.do_chores();
        worked
    }

    #[inline]
    fn do_chores(&mut self) {
        if !self.worker.inbox.chores.borrow().is_empty() {
            self.do_waiting_chores();
        }
    }

    #[cold]
    fn do_waiting_chores(&mut self) {
        for chore in self.worker.inbox.chores.take() {
            match chore {
                Chore::Broken(endpoint) => self.has_broken(endpoint),
                Chore::Word { origin, word } => self.hear(origin, word),
            }
        }
    }

    /// As `Link::expect`.
    ///
    /// # Safety
    /// The payload is used only until the next call of this or of `poll`, while the engine lives.
    #[inline]
    pub(crate) unsafe fn expect<'a>(
        &mut self,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        self.end_borrow();
        let (inbox, len) = (&self.worker.inbox, header.len as usize);
        if inbox.news.borrow().is_empty() {
            let room = if room.len() == len { Some(room) } else { self.landing.get_mut(..len) };
            let room = room.map(|room| room.as_mut_ptr());
            inbox.awaited.set(room.map(|room| (header.into(), room)));
            let is_waiting = || {
                inbox.awaited.get().is_some() == room.is_some() && inbox.news.borrow().is_empty()
            };
            loop {
                self.worker.progress();
                if !is_waiting() || !patience.lasts() {
                    break;
                }
            }
            if let (None, Some(room)) = (inbox.awaited.take(), room) {
                // SAFETY: it is the caller's room or ours, which only the next call writes.
                return Some(unsafe { std::slice::from_raw_parts(room, len) });
            }
        }
        let parcel = inbox.take(header)?;
        // SAFETY: the caller's promise.
        Some(unsafe { self.lend(parcel, header) })
    }

    /// # Safety
    /// As for [`Self::expect`].
    #[inline]
    unsafe fn lend<'a>(&mut self, parcel: Parcel, header: &Header) -> &'a [u8] {
        let start = self.borrowed.insert(parcel).start().expect("only an offer has no bytes");
        // SAFETY: the bytes stay where they are until `end_borrow`.
        unsafe { std::slice::from_raw_parts(start, header.len as usize) }
    }

    #[inline]
    fn end_borrow(&mut self) {
        if let Some(parcel) = self.borrowed.take() {
            self.discard(parcel);
        }
    }

    /// The next event.
    ///
    /// # Safety
    /// As for [`Self::expect`].
    #[inline]
    pub(crate) unsafe fn poll<'a>(&mut self) -> Option<Event<'a>> {
        self.end_borrow();
        if self.worker.inbox.news.borrow().is_empty() {
            self.progress();
        }
        loop {
            let news = self.worker.inbox.news.borrow_mut().pop_front()?;
            match news {
                News::Arrived(header, parcel)
                    if header.len as usize <= SHORT && parcel.start().is_some() =>
                {
                    // SAFETY: the caller's promise.
                    let payload = unsafe { self.lend(parcel, &header) };
                    return Some(Event::Arrived(header, Payload::Borrowed(payload)));
                }
                News::Arrived(header, parcel) => {
                    return Some(Event::Arrived(header, self.hand_out(parcel)));
                }
                News::Detached(ticket) => return Some(Event::Returned(ticket, Ok(()))),
                News::Cancelled(ticket) => {
                    let error = error!(Transport, "the send was broken off");
                    return Some(Event::Returned(ticket, Err(error)));
                }
                News::Ended { key, request, status } => {
                    // SAFETY: this is the one piece of news about the request.
                    unsafe { self.worker.free(request) };
                    if let Some(event) = self.end(key, status) {
                        return Some(event);
                    }
                }
            }
        }
    }

    fn hand_out(&mut self, parcel: Parcel) -> Payload<'static> {
        let start = parcel.start();
        let handle = self.parcels.insert(parcel) as u64;
        start.map_or(Payload::Remote(handle), |start| {
            // SAFETY: the bytes stay where they are until `release` takes the parcel out.
            Payload::Held(unsafe { Held::new(start, handle) })
        })
    }

    fn end(&mut self, key: usize, status: ucs_status_t) -> Option<Event<'static>> {
        self.transfers[key].clear();
        let (ticket, action) = match self.running.remove(key) {
            Purpose::Send { ticket, .. } => (ticket, "send"),
            Purpose::Fetch { ticket, .. } => (ticket, "receive"),
            Purpose::Probe(peer) if status == UCS_OK => {
                self.has_answered(peer);
                return None;
            }
            Purpose::Probe(_) | Purpose::Closing | Purpose::Forgotten => return None,
        };
        Some(Event::Returned(ticket, self.worker.check(action, status)))
    }

    #[inline]
    pub(crate) fn release(&mut self, handle: u64) {
        if let Some(parcel) = self.parcels.try_remove(handle as usize) {
            self.discard(parcel);
        }
    }

    fn discard(&self, parcel: Parcel) {
        let inbox = &self.worker.inbox;
        let data = match parcel {
            Parcel::Copied(bytes) => return inbox.recycle(bytes),
            Parcel::Offered { offer, .. } => offer,
            Parcel::Kept(data) => {
                inbox.kept.set(inbox.kept.get() - 1);
                data
            }
        };
        // SAFETY: the parcel was its only owner.
        unsafe { self.worker.release(data) }
    }

    /// # Safety
    /// As for `Link::fetch`.
    pub(crate) unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        let Some(&Parcel::Offered { offer, origin, via }) = self.parcels.get(handle as usize)
        else {
            return Err(error!(Invalid, "{handle} is not the handle of a remote payload"));
        };
        self.parcels.remove(handle as usize);
        let started = self.start(Purpose::Fetch { ticket, origin, via }, |worker, transfer| {
            // SAFETY: the offer has just left its parcel, and the caller keeps `into`.
            unsafe { worker.fetch(offer, transfer, into, len) }
        });
        self.sent("receive", started)
    }
}
