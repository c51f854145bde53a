//! Both ends of the payloads that a link has offered or been offered: see `offer.rs` for the protocol.

use std::{slice, sync::Arc, time::Duration};

use bytemuck::{Pod, Zeroable};
use plenum_components::{
    Error, Result, error,
    link::{Event, Header, Held, Outgoing, Payload, Peer, Sent, Ticket},
};
use plenum_kernels::{LINE, Store};
use slab::Slab;

use crate::{
    arena::Arena,
    descriptor::{Buffer, Descriptor},
    heap::{self, LEAST_BLOCK},
    offer::{OFFERS, Offer, Place, Stage},
    peer::LocalPeer,
    remote::Windows,
    segment::Mapping,
};

/// How often a receiver looks whether the sender has finished its half, before it turns to other work.
const LOOKS: usize = 200;
/// How long a peer that has refused an offer gets no other. Its windows may all be in use, and a refusal
/// costs more than a copy.
const PAUSE: Duration = Duration::from_millis(50);

/// What a slot holds for an offer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct InSlot {
    descriptor: [u8; 6],
    padding: [u8; 2],
    source: Place,
}

/// A payload that this end has offered.
#[derive(Clone)]
pub(crate) struct Lent {
    /// The number of its offer, and the index of its receiver.
    offer: usize,
    pub(crate) index: usize,
    to: Peer,
    header: Header,
    payload: *const u8,
    ticket: Ticket,
}

impl Lent {
    /// The message, for as long as the loan lasts.
    pub(crate) fn message(&self) -> Outgoing<'_> {
        // SAFETY: it is lent.
        let payload = unsafe { slice::from_raw_parts(self.payload, self.header.len as usize) };
        Outgoing::new(self.to, &self.header, payload, self.ticket)
    }
}

/// A payload that this end has been offered.
struct Offered {
    offer: usize,
    index: usize,
    header: Header,
    source: Place,
    /// Keeps the payload mapped while it is read in place.
    window: Option<Arc<Mapping>>,
}

/// An offered payload on its way to `into`.
struct Fetch {
    offered: Offered,
    into: *mut u8,
    store: Store,
    ticket: Ticket,
    /// Whether this end could read the first part.
    has_first: bool,
    /// Once it is, the offer is over, and the payload comes as an ordinary message.
    is_refused: bool,
}

#[derive(Default)]
pub(crate) struct Rendezvous {
    /// A bit for each offer that is open, or that was withdrawn while its receiver could still write to it.
    in_use: u64,
    /// The second kind alone.
    withdrawn: u64,
    lent: Vec<Lent>,
    offered: Slab<Offered>,
    fetches: Vec<Fetch>,
    /// The transfers that have ended outside a poll.
    ended: Vec<(Ticket, Result<()>)>,
    /// Whether any of the three lists may have something.
    is_busy: bool,
    pub(crate) windows: Windows,
}

// SAFETY: the pointers are to buffers that are lent to the link, whichever thread calls it.
unsafe impl Send for Rendezvous {}

fn withdrawn() -> Error {
    error!(Transport, "the sender has given up, and taken back its message")
}

/// The part of `len` bytes that the receiver copies, if the sender copies the rest.
fn first_half(len: usize) -> usize {
    len / 2 / LINE * LINE
}

impl Offered {
    fn offer<'a>(&self, peers: &'a [LocalPeer]) -> &'a Offer {
        peers[self.index].arena().offer(self.offer)
    }

    /// The bytes that this end copies without asking.
    fn first_part(&self) -> usize {
        let len = self.header.len as usize;
        if self.source.flag != 0 { first_half(len) } else { len }
    }
}

impl Rendezvous {
    #[inline(always)]
    pub(crate) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Offers the payload to the peer at `index`, whose FIFO has room, if that can reach it.
    ///
    /// # Safety
    /// As for `Link::send_zcopy`.
    pub(crate) unsafe fn lend(
        &mut self,
        own: &Arena,
        peer: &mut LocalPeer,
        index: usize,
        message: &Outgoing<'_>,
    ) -> Option<Sent> {
        if self.in_use == u64::MAX {
            self.reclaim(own);
        }
        peer.refused_at.take_if(|at| at.elapsed() > PAUSE);
        let (payload, allowed, offer) =
            (message.payload, message.single_copy, self.in_use.trailing_ones() as usize);
        (payload.len() >= LEAST_BLOCK
            && payload.len() <= own.geometry.chunk_size()
            && offer < OFFERS
            && peer.refused_at.is_none())
        .then_some(())?;
        let source = Place {
            flag: allowed.sender_writes.into(),
            ..heap::place_of(payload.as_ptr(), payload.len())
        };
        (source.heap >= 0 && peer.access.maps_heap || allowed.by_kernel && peer.access.by_kernel)
            .then_some(())?;
        own.offer(offer).open();
        let descriptor = Descriptor { buffer: Buffer::Offer(offer as u16), line: 0 }.pack();
        peer.channel.write(
            message.header,
            bytemuck::bytes_of(&InSlot { descriptor, padding: [0; 2], source }),
        );
        let (to, header, ticket) = (message.to, *message.header, message.ticket);
        self.lent.push(Lent { offer, index, to, header, payload: payload.as_ptr(), ticket });
        (self.in_use, self.is_busy) = (self.in_use | 1 << offer, true);
        Some(Sent::Lent)
    }

    /// Frees the withdrawn offers that their receivers have since closed.
    #[cold]
    fn reclaim(&mut self, own: &Arena) {
        for offer in 0..OFFERS {
            if self.withdrawn & 1 << offer != 0 && own.offer(offer).stage() == Stage::Done {
                self.withdrawn &= !(1 << offer);
                self.in_use &= !(1 << offer);
            }
        }
    }

    /// Notes offer number `offer` of the peer at `index`, and gives its handle. `inline` is its slot's payload.
    pub(crate) fn note(&mut self, index: usize, offer: u16, header: Header, inline: &[u8]) -> u16 {
        let InSlot { source, .. } = bytemuck::pod_read_unaligned(&inline[..size_of::<InSlot>()]);
        self.offered.insert(Offered {
            offer: usize::from(offer) % OFFERS,
            index,
            header,
            source,
            window: None,
        }) as u16
    }

    /// The payload where it lies, if that is in a heap. [`Self::still_stands`] must follow the reading.
    pub(crate) fn view(&mut self, peers: &[LocalPeer], key: u16, handle: u64) -> Option<Held> {
        let offered = &mut self.offered[key.into()];
        let (window, start) =
            self.windows.find(peers[offered.index].access, offered.source, false)?;
        offered.window = Some(window.clone());
        // SAFETY: it stays mapped until its release. Its sender changes it only after withdrawing it, and then
        // what was read is not used.
        Some(unsafe { Held::new(start, handle) })
    }

    pub(crate) fn still_stands(&self, peers: &[LocalPeer], key: u16) -> Result<()> {
        let stands = self.offered[key.into()].offer(peers).change(Stage::Open, Stage::Open);
        stands.then_some(()).ok_or_else(withdrawn)
    }

    pub(crate) fn release(&mut self, peers: &[LocalPeer], key: u16) {
        self.offered.remove(key.into()).offer(peers).close(Stage::Done);
    }

    /// # Safety
    /// As for `Link::fetch`.
    pub(crate) unsafe fn fetch(
        &mut self,
        peers: &[LocalPeer],
        key: u16,
        (into, len): (*mut u8, usize),
        store: Store,
        ticket: Ticket,
    ) -> Result<Sent> {
        let offered = self.offered.remove(key.into());
        assert_eq!(len, offered.header.len as usize);
        let first = offered.first_part();
        if first < len {
            let target = heap::place_of(into.wrapping_add(first), len - first);
            offered.offer(peers).ask(Place { flag: (store == Store::Streaming).into(), ..target });
        }
        let access = peers[offered.index].access;
        // SAFETY: the caller's promise.
        let has_first =
            unsafe { self.windows.copy(access, offered.source, into, first, false, store) };
        let mut fetch = Fetch { offered, into, store, ticket, has_first, is_refused: false };
        for _ in 0..LOOKS {
            if let Some(result) = fetch.advance(peers, &mut self.windows) {
                return result.map(|()| Sent::Done);
            }
            std::hint::spin_loop();
        }
        self.fetches.push(fetch);
        self.is_busy = true;
        Ok(Sent::Lent)
    }

    /// Moves all transfers on, until one ends.
    pub(crate) fn progress(&mut self, own: &Arena, peers: &[LocalPeer]) -> Option<Event<'static>> {
        if let Some((ticket, result)) = self.ended.pop() {
            return Some(Event::Returned(ticket, result));
        }
        self.is_busy = !(self.lent.is_empty() && self.fetches.is_empty());
        // Helping comes first, since a receiver may be about to take its request back.
        for lent in &self.lent {
            if own.offer(lent.offer).stage() == Stage::Asked {
                own.offer(lent.offer).help(|target| {
                    let (len, store) = (
                        lent.header.len as usize,
                        if target.flag != 0 { Store::Streaming } else { Store::Cached },
                    );
                    let (access, rest) =
                        (peers[lent.index].access, lent.payload.wrapping_add(first_half(len)));
                    // SAFETY: the payload is lent, and is only read. The receiver has asked for this.
                    unsafe {
                        self.windows.copy(
                            access,
                            target,
                            rest.cast_mut(),
                            len - first_half(len),
                            true,
                            store,
                        )
                    }
                });
            }
        }
        if let Some(done) =
            self.lent.iter().position(|lent| own.offer(lent.offer).stage() == Stage::Done)
        {
            return Some(self.end_loan(done, Ok(())));
        }
        let mut fetches = self.fetches.iter_mut().enumerate();
        let (at, result) =
            fetches.find_map(|(at, fetch)| Some((at, fetch.advance(peers, &mut self.windows)?)))?;
        Some(Event::Returned(self.fetches.remove(at).ticket, result))
    }

    /// Ends the loan at `position`, whose receiver is finished with its offer.
    pub(crate) fn end_loan(&mut self, position: usize, result: Result<()>) -> Event<'static> {
        let lent = self.lent.remove(position);
        self.in_use &= !(1 << lent.offer);
        Event::Returned(lent.ticket, result)
    }

    /// The payloads that their receivers could not read, with their positions.
    pub(crate) fn refused(&self, own: &Arena) -> Vec<(usize, Lent)> {
        let refused = self
            .lent
            .iter()
            .enumerate()
            .filter(|(_, lent)| own.offer(lent.offer).stage() == Stage::Refused);
        refused.map(|(position, lent)| (position, lent.clone())).collect()
    }

    /// Whether a message with `header` brings a payload that this end has refused.
    #[inline]
    pub(crate) fn awaits(&self, header: &Header) -> bool {
        self.is_busy && self.fetches.iter().any(|fetch| fetch.offered.header == *header)
    }

    /// Ends the fetch that [awaits](Self::awaits) this message. Gives the payload's handle, if it has one.
    #[cold]
    pub(crate) fn deliver(
        &mut self,
        header: &Header,
        payload: Payload<'_>,
    ) -> (Event<'static>, Option<u64>) {
        let at = self.fetches.iter().position(|fetch| fetch.offered.header == *header);
        let (fetch, len) = (self.fetches.remove(at.expect("it is awaited")), header.len as usize);
        let (start, handle) = match payload {
            Payload::Borrowed(bytes) if bytes.len() == len => (bytes.as_ptr(), None),
            Payload::Held(held) => {
                let (start, handle) = held.into_parts();
                (start, Some(handle))
            }
            _ => {
                return (
                    Event::Returned(fetch.ticket, Err(error!(Transport, "a message is damaged"))),
                    None,
                );
            }
        };
        // SAFETY: the payload is that long, and the destination is lent.
        unsafe { plenum_kernels::copy(fetch.into, start, len, fetch.store) };
        (Event::Returned(fetch.ticket, Ok(())), handle)
    }

    /// Breaks off the transfers that `picks` by their peer's index and their ticket.
    pub(crate) fn abort(
        &mut self,
        own: &Arena,
        peers: &[LocalPeer],
        picks: impl Fn(usize, Ticket) -> bool,
    ) {
        let broken_off = || Err(error!(Transport, "the transfer was broken off"));
        for lent in self.lent.extract_if(.., |lent| picks(lent.index, lent.ticket)) {
            match own.offer(lent.offer).withdraw() {
                true => self.in_use &= !(1 << lent.offer),
                false => self.withdrawn |= 1 << lent.offer,
            }
            self.ended.push((lent.ticket, broken_off()));
        }
        for fetch in self.fetches.extract_if(.., |fetch| picks(fetch.offered.index, fetch.ticket)) {
            if !fetch.is_refused {
                let offer = fetch.offered.offer(peers);
                if offer.end_help().is_none() {
                    // Senders write only in jobs that agree to end in this case.
                    log::error!(
                        "a failed collective cannot return, since a rank has stopped while writing its buffer; ending the job"
                    );
                    std::process::abort();
                }
                offer.close(Stage::Done);
            }
            self.ended.push((fetch.ticket, broken_off()));
        }
    }
}

impl Fetch {
    /// Copies what the sender has not, and closes the offer. `None` while it waits for the sender.
    fn advance(&mut self, peers: &[LocalPeer], windows: &mut Windows) -> Option<Result<()>> {
        let (offered, first) = (&self.offered, self.offered.first_part());
        let is_written = (!self.is_refused).then(|| offered.offer(peers).end_help())??;
        let (source, rest) = (offered.source.after(first), offered.header.len as usize - first);
        let (access, into) = (peers[offered.index].access, self.into.wrapping_add(first));
        // SAFETY: the destination is lent.
        let mut read_rest =
            || unsafe { windows.copy(access, source, into, rest, false, self.store) };
        self.is_refused = !(self.has_first && (is_written || rest == 0 || read_rest()));
        match offered.offer(peers).close(if self.is_refused { Stage::Refused } else { Stage::Done })
        {
            true => (!self.is_refused).then_some(Ok(())),
            false => Some(Err(withdrawn())),
        }
    }
}
