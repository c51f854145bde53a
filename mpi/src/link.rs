//! The transport between hosts: the MPI's own sends and receives, on a private copy of `MPI_COMM_WORLD`.
//!
//! Each message starts with an *envelope*, which one of a few wildcard receives takes. A short payload is in
//! the same MPI message. A long one follows with a tag of its own, and is received straight into its place.

use std::{
    ffi::{CStr, c_int},
    mem::transmute,
    sync::OnceLock,
};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use plenum::{Op, Result};
use plenum_components::{
    error,
    link::{Event, Header, Link, Outgoing, Payload, Peer, Sent, Sizes, Ticket},
    plugin::{Imported, Plugin, export},
    with_default_floats,
};
use slab::Slab;

use crate::{
    abi::Handle,
    loader::{self, Symbol},
    mpi::{Mpi, call},
};

/// The longest payload that is copied behind its envelope.
const EAGER: usize = 32 << 10;
const RECEIVES: usize = 4;
/// Envelopes have tag 0. Long payloads use the tags from 1 to this in turn, which every MPI allows.
const PAYLOAD_TAGS: u64 = 32767;

static WORLD: OnceLock<(&'static Mpi, Handle)> = OnceLock::new();

/// The transport, on the private communicator `world`.
pub(crate) fn transport(mpi: &'static Mpi, world: Handle) -> Result<Imported> {
    WORLD.get_or_init(|| (mpi, world));
    // SAFETY: it is a correct table, and the layer is never unloaded.
    unsafe { Imported::new(const { &export::table::<MpiLink>() }) }
}

pub(crate) fn name() -> &'static str {
    MpiLink::NAME.to_str().expect("it is ASCII")
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Envelope {
    header: Header,
    source: c_int,
    /// The tag of the payload, or zero if it is in this message.
    tag: c_int,
}

/// What one of the link's requests is for.
struct Transfer {
    /// The rank at the other end. `None` for a wildcard receive.
    rank: Option<c_int>,
    ticket: Option<Ticket>,
    /// Memory of the link's that the request uses.
    buffer: Vec<u8>,
}

struct MpiLink {
    mpi: &'static Mpi,
    world: Handle,
    rank: c_int,
    /// By peer. It is empty until the link is connected, which it is on all ranks or on none.
    ranks: Vec<c_int>,
    /// The array for `MPI_Testany`, in words of 32 bits, and what each of its requests is for.
    requests: Vec<u32>,
    transfers: Vec<Transfer>,
    /// The buffer of the last envelope to arrive, and others that are free.
    arrived: Vec<u8>,
    spare: Vec<Vec<u8>>,
    /// The envelopes of long payloads that have not been asked for yet.
    offered: Slab<Envelope>,
    /// Counts of envelopes: sent to each rank, and received from all.
    sent: Vec<u64>,
    received: u64,
    /// Open MPI's switch for yielding in its progress. It gives the earlier setting.
    set_yield: Option<SetYield>,
}

type SetYield = extern "C" fn(bool) -> bool;

impl Plugin for MpiLink {
    const NAME: &'static CStr = c"mpi";
    const SCORE: u32 = 5;
    const CONNECTS_LAZILY: bool = true;

    fn probe() -> Result<String> {
        Ok("the MPI's sends and receives".into())
    }

    fn open(_: usize) -> Result<Self> {
        let &(mpi, world) = WORLD.get().expect("`transport` has set it");
        let (rank, sent) = (mpi.rank(world) as c_int, vec![0; mpi.size(world)]);
        let (ranks, requests, transfers, spare, offered) = Default::default();
        // SAFETY: Open MPI declares it so.
        let set_yield = loader::global(c"opal_progress_set_yield_when_idle")
            .map(|set| unsafe { transmute::<Symbol, SetYield>(set) });
        let arrived = vec![0; size_of::<Envelope>() + EAGER];
        Ok(Self {
            mpi,
            world,
            rank,
            ranks,
            requests,
            transfers,
            arrived,
            spare,
            offered,
            sent,
            received: 0,
            set_yield,
        })
    }
}

impl MpiLink {
    /// How many elements of `requests` hold one handle.
    fn words(&self) -> usize {
        self.mpi.abi.handle_size() / size_of::<u32>()
    }

    fn track(&mut self, request: Handle, transfer: Transfer) {
        self.requests.extend(&bytemuck::cast::<usize, [u32; 2]>(request.0)[..self.words()]);
        self.transfers.push(transfer);
    }

    fn request(&self, index: usize) -> Handle {
        let (mut words, len) = ([0; 2], self.words());
        words[..len].copy_from_slice(&self.requests[index * len..][..len]);
        Handle(bytemuck::cast::<[u32; 2], usize>(words))
    }

    fn untrack(&mut self, index: usize) -> Transfer {
        let len = self.words();
        self.requests.drain(index * len..(index + 1) * len);
        self.transfers.remove(index)
    }

    /// # Safety
    /// The `len` bytes at `start` stay as they are until the transfer has ended.
    unsafe fn isend(
        &mut self,
        start: *const u8,
        len: usize,
        tag: c_int,
        transfer: Transfer,
    ) -> Sent {
        let (mpi, mut request, to) =
            (self.mpi, Handle::default(), transfer.rank.expect("a send has a receiver"));
        // SAFETY: the caller's promise.
        unsafe {
            call!(mpi.Isend(start, len as c_int, mpi.abi.byte, to, tag, self.world, &mut request))
        };
        if self.without_yield(|_| mpi.test(&mut request)) {
            self.recycle(transfer.buffer);
            return Sent::Done;
        }
        self.track(request, transfer);
        Sent::Lent
    }

    /// # Safety
    /// The `len` bytes at `start` are the link's to write until the transfer has ended.
    unsafe fn irecv(&mut self, start: *mut u8, len: usize, tag: c_int, transfer: Transfer) {
        let (mpi, mut request) = (self.mpi, Handle::default());
        let from = transfer.rank.unwrap_or(mpi.abi.any_source);
        // SAFETY: the caller's promise.
        unsafe {
            call!(mpi.Irecv(start, len as c_int, mpi.abi.byte, from, tag, self.world, &mut request))
        };
        self.track(request, transfer);
    }

    fn await_envelope(&mut self, mut buffer: Vec<u8>) {
        let (start, len) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the transfer keeps the buffer.
        unsafe { self.irecv(start, len, 0, Transfer { rank: None, ticket: None, buffer }) };
    }

    fn recycle(&mut self, mut buffer: Vec<u8>) {
        if (1..=2 * EAGER).contains(&buffer.capacity()) && self.spare.len() < 16 {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    /// # Safety
    /// The payload lies in `copy`, or stays as it is until the ticket is returned.
    unsafe fn start_send(
        &mut self,
        message: Outgoing<'_>,
        payload: *const u8,
        copy: Vec<u8>,
    ) -> Sent {
        let (to, len, ticket) =
            (self.ranks[message.to], message.payload.len(), Some(message.ticket));
        let count = &mut self.sent[to as usize];
        *count += 1;
        let tag = if len <= EAGER { 0 } else { (1 + *count % PAYLOAD_TAGS) as c_int };
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.extend(bytes_of(&Envelope { header: *message.header, source: self.rank, tag }));
        buffer.extend(if tag == 0 { message.payload } else { &[] });
        let (start, whole, rank) = (buffer.as_ptr(), buffer.len(), Some(to));
        // SAFETY: the transfer keeps the envelope, and the caller answers for the payload.
        unsafe {
            let sent = self.isend(
                start,
                whole,
                0,
                Transfer { rank, ticket: ticket.filter(|_| tag == 0), buffer },
            );
            if tag == 0 {
                sent
            } else {
                self.isend(payload, len, tag, Transfer { rank, ticket, buffer: copy })
            }
        }
    }

    /// Runs `poll` with Open MPI's yielding switched off. Plenum yields between polls itself, and a second
    /// yield inside each would double the time until a message is seen.
    fn without_yield<T>(&mut self, poll: impl FnOnce(&mut Self) -> T) -> T {
        let earlier = self.set_yield.map(|set| (set, set(false)));
        let result = poll(self);
        if let Some((set, was_on)) = earlier {
            set(was_on);
        }
        result
    }

    /// Takes out a transfer that has ended.
    fn next_ended(&mut self) -> Option<Transfer> {
        // The oldest wildcard receive is the next to match. Open MPI's `MPI_Testany` would not look at it
        // again after making progress, and the rank would give up its core with the message there.
        if self.transfers.len() == RECEIVES {
            let mut oldest = self.request(0);
            return self.mpi.test(&mut oldest).then(|| self.untrack(0));
        }
        let (mpi, mut index, mut has_ended) = (self.mpi, 0, 0);
        let (count, requests) = (self.transfers.len() as c_int, self.requests.as_mut_ptr().cast());
        // SAFETY: there are `count` handles, which the allocator has aligned for either width.
        unsafe {
            call!(mpi.Testany(count, requests, &mut index, &mut has_ended, mpi.abi.status_ignore))
        };
        (has_ended != 0 && index >= 0).then(|| self.untrack(index as usize))
    }

    /// Polls, and drops whatever has come.
    fn discard(&mut self) {
        if let Some(Event::Arrived(_, Payload::Remote(handle))) = self.poll(None) {
            self.release(handle);
        }
    }
}

impl Link for MpiLink {
    fn address(&self) -> Vec<u8> {
        self.rank.to_ne_bytes().into()
    }

    fn sizes(&self) -> Sizes {
        // The MPI pipelines a long message itself, and each one costs a rendezvous.
        Sizes { least: 4 << 20, usual: 4 << 20, ..Sizes::all(16 << 20) }
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        if self.ranks.is_empty() {
            (0..RECEIVES).for_each(|_| self.await_envelope(self.arrived.clone()));
        }
        self.ranks.resize(self.ranks.len().max(peer + 1), -1);
        let rank = address.try_into().map_err(|_| error!(Invalid, "the address is no rank"))?;
        self.ranks[peer] = c_int::from_ne_bytes(rank);
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let copy = message.payload.to_vec();
        // SAFETY: the payload is the copy.
        Ok(unsafe { self.start_send(message, copy.as_ptr(), copy) })
    }

    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.start_send(message, message.payload.as_ptr(), Vec::new()) })
    }

    fn poll(&mut self, _: Option<Peer>) -> Option<Event<'_>> {
        let buffer = loop {
            match self.without_yield(Self::next_ended)? {
                Transfer { rank: None, buffer, .. } => break buffer,
                Transfer { ticket, buffer, .. } => {
                    self.recycle(buffer);
                    if let Some(ticket) = ticket {
                        return Some(Event::Returned(ticket, Ok(())));
                    }
                }
            }
        };
        let free = std::mem::replace(&mut self.arrived, buffer);
        self.await_envelope(free);
        self.received += 1;
        let (envelope, rest) = self.arrived.split_at(size_of::<Envelope>());
        let envelope: Envelope = pod_read_unaligned(envelope);
        let payload = match envelope.tag {
            0 => Payload::Borrowed(&rest[..envelope.header.len as usize]),
            _ => Payload::Remote(self.offered.insert(envelope) as u64),
        };
        Some(Event::Arrived(envelope.header, payload))
    }

    /// The sender waits until the payload is received, so it is, into a buffer that is then dropped.
    fn release(&mut self, handle: u64) {
        let Envelope { header, source, tag } = self.offered.remove(handle as usize);
        let mut buffer = vec![0; header.len as usize];
        let (start, len) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the transfer keeps the buffer.
        unsafe {
            self.irecv(start, len, tag, Transfer { rank: Some(source), ticket: None, buffer })
        };
    }

    unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        let Envelope { source, tag, .. } = self.offered.remove(handle as usize);
        let transfer = Transfer { rank: Some(source), ticket: Some(ticket), buffer: Vec::new() };
        // SAFETY: the caller's promise.
        unsafe { self.irecv(into, len, tag, transfer) };
        Ok(Sent::Lent)
    }

    fn abort(&mut self, peer: Peer) {
        let rank = self.ranks[peer];
        self.mpi.end_job(&format!(
            "a failed collective cannot return, since the MPI still uses its buffer for a transfer with rank {rank}"
        ));
    }
}

/// No message may be left in the MPI when it ends. So all ranks learn how many are theirs, and take them.
impl Drop for MpiLink {
    fn drop(&mut self) {
        if self.ranks.is_empty() {
            return;
        }
        Vec::from_iter(self.offered.iter().map(|(handle, _)| handle as u64))
            .into_iter()
            .for_each(|handle| self.release(handle));
        let (mpi, world) = (self.mpi, self.world);
        let due = with_default_floats(|| {
            let sent = Vec::from_iter(self.sent.iter().map(|&count| count as f64));
            mpi.allreduce(world, &sent, Op::Sum, &mut |_| self.discard())[self.rank as usize] as u64
        });
        while self.received < due || self.transfers.len() > RECEIVES {
            self.discard();
            std::thread::yield_now();
        }
        (0..RECEIVES).for_each(|index| mpi.cancel(self.request(index)));
    }
}
