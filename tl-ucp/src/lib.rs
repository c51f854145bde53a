//! Plenum's network transport: a [`Link`] on UCX, and so on InfiniBand, RoCE and TCP.
//!
//! Each message is one active message, with the link's header as its own. `engine` holds the state,
//! `worker` calls UCX, `inbox` is called by it, and `keeper` goes on calling when the owner stops.

mod engine;
mod envelope;
mod inbox;
mod keeper;
mod library;
mod transfer;
mod tuning;
mod worker;

use std::{
    ffi::CStr,
    hash::{BuildHasher, RandomState},
};

use plenum_components::{
    Result, export_plugin,
    link::{Event, Header, Link, Outgoing, Patience, Peer, Sent, Sizes, Ticket},
    plugin::Plugin,
};

use crate::{engine::Engine, keeper::Keeper};

/// A UCX worker of its own, and endpoints to the peers that it has sent to.
///
/// Dropping it waits, for a bounded time, until what it has sent no longer needs this process.
pub struct UcpLink {
    keeper: Keeper,
    address: Vec<u8>,
    sizes: Sizes,
}

export_plugin!(UcpLink);

impl Plugin for UcpLink {
    const NAME: &'static CStr = c"ucp";
    const SCORE: u32 = 10;

    fn probe() -> Result<String> {
        let (major, minor, release) = library::version(library::load()?);
        Ok(format!("UCX {major}.{minor}.{release}"))
    }

    fn open(peers: usize) -> Result<Self> {
        let (worker, plan) = tuning::open_worker(peers)?;
        // Forked ranks inherit the hasher's keys.
        let identity = RandomState::new().hash_one(std::process::id());
        let engine = Engine::new(worker, identity, plan.rendezvous);
        let address = engine.address()?;
        Ok(Self { keeper: Keeper::start(engine)?, address, sizes: plan.sizes })
    }
}

impl Link for UcpLink {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn sizes(&self) -> Sizes {
        self.sizes
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.keeper.engine().connect(peer, address)
    }

    /// Never keeps the payload: a send that UCX cannot finish at once goes on from a copy. It still
    /// answers [`Sent::Lent`] then, so that [`Event::Returned`] can report how it ended.
    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let Outgoing { to, header, payload, ticket, .. } = message;
        assert_eq!(header.len as usize, payload.len());
        // SAFETY: the payload is on the host, and is not read after this call.
        unsafe { self.keeper.engine().send::<true>(to, header, payload.as_ptr(), ticket) }
    }

    #[inline]
    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let Outgoing { to, header, payload, ticket, .. } = message;
        assert_eq!(header.len as usize, payload.len());
        // SAFETY: the caller has the same duty.
        unsafe { self.keeper.engine().send::<false>(to, header, payload.as_ptr(), ticket) }
    }

    #[inline]
    fn poll(&mut self, _from: Option<Peer>) -> Option<Event<'_>> {
        // SAFETY: the next call to the engine that ends a loan needs `self`.
        unsafe { self.keeper.engine().poll() }
    }

    #[inline]
    fn expect<'a>(
        &'a mut self,
        _from: Peer,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        // SAFETY: as in `poll`.
        unsafe { self.keeper.engine().expect(header, room, patience) }
    }

    fn release(&mut self, handle: u64) {
        self.keeper.engine().release(handle);
    }

    unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        // SAFETY: the caller has the same duty.
        unsafe { self.keeper.engine().fetch(handle, into, len, ticket) }
    }

    fn reaches_gpu(&self, len: usize) -> bool {
        self.keeper.engine().reaches_gpu(len)
    }

    unsafe fn send_from_gpu(
        &mut self,
        to: Peer,
        header: &Header,
        start: *const u8,
        ticket: Ticket,
    ) -> Result<Sent> {
        // SAFETY: the caller has the same duty.
        unsafe { self.keeper.engine().send::<false>(to, header, start, ticket) }
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        self.keeper.engine().is_gone(peer)
    }

    fn abort(&mut self, peer: Peer) {
        self.keeper.engine().abort(peer);
    }
}
