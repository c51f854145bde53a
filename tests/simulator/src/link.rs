//! A simulated [`Link`]. When the network is adversarial it does, at random, all that the trait allows.

use std::{
    slice,
    sync::{Arc, Mutex},
};

use plenum_components::{
    Result,
    link::{
        Audience, Event, Header, Held, Link, Outgoing, Patience, Payload, Peer, Sent, Sizes, Ticket,
    },
};

use crate::{
    meter,
    network::{End, Network, Packet, SHARED, Scheduled},
    send_pool::Chunk,
};

/// For each link. Those of shared memory are the real transport's.
pub(crate) const SIZES: [Sizes; 2] = [
    Sizes { least: 32 << 10, usual: 128 << 10, ..Sizes::all(256 << 10) },
    Sizes { least: 16 << 10, ..Sizes::all(64 << 10) },
];

/// What an orderly link delivers, whatever was sent.
static BLANK: [u8; SIZES[SHARED].largest as usize] = [0; _];

/// Written over memory that must not be read, to spoil any result that depends on it.
const POISON: u8 = 0xdb;

/// A payload on its way.
#[derive(Default)]
pub(crate) struct InFlight {
    /// What it was when it was sent.
    bytes: Vec<u8>,
    loan: Option<Loan>,
    /// On an orderly link's shared memory: its sender, and its place there unless it must be copied.
    shared: Option<(usize, Option<Chunk>)>,
}

struct Loan {
    lender: End,
    address: usize,
    ticket: Ticket,
}

impl InFlight {
    /// Reads a lent buffer at the last moment, and returns it.
    fn return_loan(&mut self, network: &mut Network, reader: usize) {
        let Some(Loan { lender, address, ticket }) = self.loan.take() else { return };
        // SAFETY: a lent buffer stays valid until it is returned, which happens below.
        let present = unsafe { slice::from_raw_parts(address as *const u8, self.bytes.len()) };
        assert!(present == self.bytes, "member {} wrote to a lent buffer", lender.member);
        network.soon(reader, lender, Scheduled::Returned(ticket));
    }

    /// Ends a fetch to the address `into`.
    fn end_fetch(mut self, network: &mut Network, reader: usize, into: usize) {
        self.return_loan(network, reader);
        // SAFETY: the caller of `Link::fetch` keeps it writable until it is told of this.
        unsafe { (into as *mut u8).copy_from(self.bytes.as_ptr(), self.bytes.len()) }
    }
}

pub(crate) struct SimulatedLink {
    end: End,
    network: Arc<Mutex<Network>>,
    /// The payload of the last event, if it was borrowed.
    borrowed: Vec<u8>,
}

impl SimulatedLink {
    pub(crate) fn new(end: End, network: Arc<Mutex<Network>>) -> Self {
        Self { end, network, borrowed: Vec::new() }
    }
}

/// Works on the network, whose allocations are not the library's.
pub(crate) fn with<T>(network: &Mutex<Network>, work: impl FnOnce(&mut Network) -> T) -> T {
    // After a failed assertion, the links are still called while the members are dropped.
    meter::exempt(|| work(&mut network.lock().unwrap_or_else(|poisoned| poisoned.into_inner())))
}

impl Link for SimulatedLink {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, _: Outgoing<'_>) -> Result<Sent> {
        unreachable!("the matcher sends with `send_zcopy`")
    }

    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let (end, Outgoing { to, header, payload, ticket, audience, .. }) = (self.end, message);
        assert!(payload.len() <= SIZES[end.link].largest as usize && to != end.member);
        Ok(with(&self.network, |network| {
            if network.members[end.member].is_full[end.link] {
                return Sent::Full;
            }
            if network.random_below(12) == 1 {
                network.members[end.member].is_full[end.link] = true;
                network.soon(end.member, end, Scheduled::Room);
                return Sent::Full;
            }
            let is_lent = network.random_below(3) > 0;
            let repeated = audience == Audience::Further;
            let shared = (end.link == SHARED && !network.is_adversarial()).then(|| {
                let pool = &mut network.members[end.member].send_pool;
                (end.member, pool.hold(to, payload.len(), repeated))
            });
            let data = InFlight {
                shared,
                bytes: if network.is_adversarial() { payload.to_vec() } else { Vec::new() },
                loan: is_lent.then_some(Loan {
                    lender: end,
                    address: payload.as_ptr() as usize,
                    ticket,
                }),
            };
            network.transmit(to, Packet { from: end, header: *header, data }, repeated);
            if is_lent { Sent::Lent } else { Sent::Done }
        }))
    }

    fn has_room(&mut self, _: Peer) -> bool {
        with(&self.network, |network| !network.members[self.end.member].is_full[self.end.link])
    }

    fn poll(&mut self, _: Option<Peer>) -> Option<Event<'_>> {
        let Self { end: End { member, link }, network, borrowed } = self;
        borrowed.fill(POISON);
        borrowed.clear();
        with(network, |network| {
            Some(match network.members[*member].inboxes[*link].pop_front()? {
                Scheduled::Arrival(Packet { header, data, .. }) => {
                    Event::Arrived(header, present(network, *member, header, data, borrowed))
                }
                Scheduled::Fetched { data, into, ticket } => {
                    data.end_fetch(network, *member, into);
                    Event::Returned(ticket, Ok(()))
                }
                Scheduled::Returned(ticket) => Event::Returned(ticket, Ok(())),
                _ => unreachable!("the network handles the rest itself"),
            })
        })
    }

    fn expect<'a>(
        &'a mut self,
        _: Peer,
        header: &Header,
        room: &'a mut [u8],
        _: &mut Patience,
    ) -> Option<&'a [u8]> {
        let Self { end: End { member, link }, network, borrowed } = self;
        borrowed.fill(POISON);
        with(network, |network| {
            let is_willing = network.random_below(4) > 0;
            let is_it = |next: &Scheduled| matches!(next, Scheduled::Arrival(packet) if packet.header == *header);
            let inbox = &mut network.members[*member].inboxes[*link];
            inbox.front().filter(|next| is_willing && is_it(next))?;
            let Some(Scheduled::Arrival(Packet { mut data, .. })) = inbox.pop_front() else {
                unreachable!()
            };
            data.return_loan(network, *member);
            if !room.is_empty() && network.random_below(2) == 1 {
                room.copy_from_slice(&data.bytes);
                return Some(&*room);
            }
            *borrowed = data.bytes;
            Some(&borrowed[..])
        })
    }

    fn release(&mut self, handle: u64) {
        with(&self.network, |network| {
            let mut data = network.handed_out.remove(handle as usize);
            data.return_loan(network, self.end.member);
            if let Some((sender, Some(chunk))) = data.shared {
                network.members[sender].send_pool.release(chunk);
            }
            data.bytes.fill(POISON);
            std::hint::black_box(&data.bytes);
        });
    }

    unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        let end = self.end;
        Ok(with(&self.network, |network| {
            let data = network.handed_out.remove(handle as usize);
            assert_eq!(len, data.bytes.len());
            if network.random_below(4) == 0 {
                data.end_fetch(network, end.member, into as usize);
                return Sent::Done;
            }
            // SAFETY: the caller's promise.
            unsafe { into.write_bytes(POISON, len) };
            network.soon(end.member, end, Scheduled::Fetched { data, into: into as usize, ticket });
            Sent::Lent
        }))
    }
}

/// Picks one of the three forms in which a payload may arrive.
fn present<'a>(
    network: &mut Network,
    reader: usize,
    header: Header,
    mut data: InFlight,
    borrowed: &'a mut Vec<u8>,
) -> Payload<'a> {
    if let Some((_, None)) = data.shared {
        return Payload::Borrowed(&BLANK[..header.len as usize]);
    }
    if data.loan.is_some() && !data.bytes.is_empty() && network.random_below(2) == 1 {
        return Payload::Remote(network.handed_out.insert(data) as u64);
    }
    data.return_loan(network, reader);
    if network.random_below(2) == 1 {
        *borrowed = data.bytes;
        return Payload::Borrowed(borrowed);
    }
    let start = if network.is_adversarial() { data.bytes.as_ptr() } else { BLANK.as_ptr() };
    // SAFETY: the bytes are static, or stay in `handed_out` until they are released.
    Payload::Held(unsafe { Held::new(start, network.handed_out.insert(data) as u64) })
}
