//! What a link knows of its peers: their addresses, whether they are alive, and whether they have
//! acknowledged its messages. An endpoint is opened on first use, and again after it has failed.

#![forbid(unsafe_code)]

use plenum_components::{Result, error, link::Peer};

use crate::{
    context::quietly,
    queues::{Control, Endpoint},
    tuning::{Protocols, SHM_FRAGMENT},
    worker::{Operation, Worker},
};

// The codes of the control messages.
/// The sender is closing: it wants an `ACK`, and no other message.
const CLOSING: u64 = 1;
const ACK: u64 = 2;
/// The sender has begun to send, and wants `CLOSING` before the receiver goes away.
const GREETING: u64 = 3;

/// A worker and its peers: the state that the link shares with its progress thread.
pub(crate) struct Peers {
    pub(crate) worker: Worker,
    pub(crate) protocols: Protocols,
    peers: Vec<PeerState>,
    /// The origin and code of each control message from a link whose address is not known yet.
    unexpected: Vec<(u64, u64)>,
}

#[derive(Default)]
struct PeerState {
    /// Its link's id.
    id: u64,
    /// Its worker's address. Empty for a peer that this link was not told about.
    address: Box<[u8]>,
    /// How many endpoints have failed since one last reached it. A single failure does not mean that
    /// it is dead: a live peer that aborts its own endpoint makes ours fail too.
    failures: u8,
    /// Messages have gone to it on the present endpoint since it last acknowledged or was closing.
    needs_ack: bool,
    /// It has sent a `GREETING` since then.
    has_greeted: bool,
    /// It has sent `CLOSING`, and no `GREETING` since.
    has_closed: bool,
    /// Some eager message to it was too long for one segment of UCX's shared memory.
    sent_multi_segment: bool,
}

impl Peers {
    pub(crate) fn new(worker: Worker, protocols: Protocols) -> Self {
        Self { worker, protocols, peers: vec![], unexpected: vec![] }
    }

    /// Records the `address` that the peer's [`Worker::address`] gave.
    pub(crate) fn add(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let (&[id @ .., handles_errors], address) = (address.split_first_chunk::<9>())
            .filter(|(_, address)| !address.is_empty())
            .ok_or_else(|| error!(Invalid, "{} bytes are no UCX address", address.len()))?;
        // Wire-up gives all the same mode, so this takes a team that spans contexts of different kinds.
        if (handles_errors != 0) != self.protocols.handles_errors {
            return Err(error!(
                Mismatch,
                "UCX cannot connect contexts that survive a rank's death with those of an MPI that does not: set UCC_ON_ERROR=return on all"
            ));
        }
        if self.peers.len() <= peer {
            self.peers.resize_with(peer + 1, PeerState::default);
        }
        let state = &mut self.peers[peer];
        (state.id, state.address) = (u64::from_le_bytes(id), address.into());
        for (origin, code) in std::mem::take(&mut self.unexpected) {
            self.on_control_message(origin, code);
        }
        Ok(())
    }

    /// Notes that a message is about to go to `peer`, and gives the open endpoint for it. `eager_len`
    /// is its length if it goes eagerly, and otherwise zero.
    #[inline]
    pub(crate) fn prepare_send(&mut self, peer: Peer, eager_len: u32) -> Result<Endpoint> {
        self.handle_control();
        let endpoint = self.endpoint(peer)?;
        let state = &mut self.peers[peer];
        state.sent_multi_segment |= eager_len > SHM_FRAGMENT;
        if !state.needs_ack {
            self.begin_sending(peer);
        }
        Ok(endpoint)
    }

    /// The greeting is needed where an adapter would not notice that the peer has gone, and where the
    /// peer has answers to a rendezvous to flush.
    #[cold]
    fn begin_sending(&mut self, peer: Peer) {
        // A late credit or notice to a peer that has closed must not make this link wait for it.
        if self.protocols.rdma && self.peers[peer].has_closed {
            return;
        }
        self.peers[peer].needs_ack = true;
        if self.protocols.max_eager != usize::MAX {
            self.worker.send_control(peer, GREETING);
        }
    }

    #[inline]
    fn endpoint(&mut self, peer: Peer) -> Result<Endpoint> {
        self.worker.endpoint(peer).map_or_else(|| self.connect(peer), Ok)
    }

    #[cold]
    fn connect(&mut self, peer: Peer) -> Result<Endpoint> {
        let state = (self.peers.get_mut(peer))
            .filter(|state| !state.address.is_empty())
            .ok_or_else(|| error!(Invalid, "UCX has no address for peer {peer}"))?;
        let mut connect = || self.worker.connect(peer, &state.address);
        // A peer that has failed before is likely to refuse, and UCX need not print that.
        let endpoint = if state.failures > 0 { quietly("", connect) } else { connect() }
            .inspect_err(|_| state.failures = state.failures.saturating_add(1))?;
        state.needs_ack = false;
        if state.failures > 0 && self.worker.flush(peer, Operation::Probe) {
            self.mark_alive(peer);
        }
        Ok(endpoint)
    }

    pub(crate) fn mark_alive(&mut self, peer: Peer) {
        self.peers[peer].failures = 0;
    }

    /// Lets UCX work. Says whether it had anything to do.
    #[inline]
    pub(crate) fn progress(&mut self) -> bool {
        let worked = self.worker.progress();
        self.handle_control();
        worked
    }

    #[inline]
    fn handle_control(&mut self) {
        if !self.worker.queues.control.borrow().is_empty() {
            self.drain_control();
        }
    }

    #[cold]
    fn drain_control(&mut self) {
        for control in self.worker.queues.control.take() {
            match control {
                Control::Message { origin, code } => self.on_control_message(origin, code),
                Control::EndpointFailed(endpoint) => {
                    let Some(peer) = self.worker.peer_of(endpoint) else { continue };
                    self.peers[peer].failures = self.peers[peer].failures.saturating_add(1);
                    self.worker.close_endpoint(endpoint);
                }
            }
        }
    }

    fn on_control_message(&mut self, origin: u64, code: u64) {
        let Some(peer) = self.peers.iter().position(|peer| peer.id == origin) else {
            return self.unexpected.push((origin, code));
        };
        let state = &mut self.peers[peer];
        state.has_greeted = code == GREETING;
        state.needs_ack &= code == GREETING;
        state.has_closed = code == CLOSING || code == ACK && state.has_closed;
        if code == CLOSING {
            quietly("", || self.endpoint(peer).is_ok() && self.worker.send_control(peer, ACK));
        }
    }

    /// Starts to flush the endpoints to the peers that this link has talked with, unless they have closed.
    pub(crate) fn start_flushes(&mut self) {
        self.progress();
        for peer in 0..self.peers.len() {
            let PeerState { has_greeted, failures, .. } = self.peers[peer];
            if has_greeted && failures == 0 && self.endpoint(peer).is_ok() {
                self.peers[peer].needs_ack = true;
            }
            if self.peers[peer].needs_ack {
                self.worker.flush(peer, Operation::Flush);
            }
        }
    }

    pub(crate) fn is_flushing(&self) -> bool {
        let mut operations = self.worker.in_progress();
        operations.any(|it| matches!(it, Operation::Flush(peer) if self.peers[peer].needs_ack))
    }

    /// Tells the peers for which a flush is not enough that this link is closing.
    pub(crate) fn request_acks(&mut self) {
        for (peer, state) in self.peers.iter_mut().enumerate() {
            state.needs_ack = state.needs_ack
                && (self.protocols.rdma || state.sent_multi_segment || self.worker.uses_tcp(peer))
                && self.worker.send_control(peer, CLOSING);
        }
    }

    /// Whether an acknowledgement is missing on an endpoint that is still open.
    pub(crate) fn awaits_ack(&self) -> bool {
        let is_open = |peer| self.worker.endpoint(peer).is_some();
        self.peers.iter().enumerate().any(|(peer, state)| state.needs_ack && is_open(peer))
    }

    /// UCX detects a peer's failure only on an endpoint, so this opens one.
    pub(crate) fn is_gone(&mut self, peer: Peer) -> bool {
        let is_lost = |this: &Self| this.peers.get(peer).is_some_and(|it| it.failures > 1);
        quietly("", || {
            // Enough rounds for a refused connection within this host to show in one call.
            for _ in 0..64 {
                self.progress();
                if is_lost(self) {
                    break;
                }
                let _ = self.endpoint(peer);
            }
        });
        is_lost(self)
    }

    /// As `Link::abort`.
    pub(crate) fn abort(&mut self, peer: Peer) {
        let Some(&PeerState { id, .. }) = self.peers.get(peer) else { return };
        quietly("", || {
            // First let UCX finish with any endpoint that it has already found to have failed.
            self.progress();
            self.worker.abort(peer, id);
            self.progress();
        });
    }
}
