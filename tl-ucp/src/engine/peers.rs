//! Endpoints: opened on first use, closed when they break, and what that says about their peers.

use plenum_components::{Result, error, link::Peer};
use plenum_ucx_sys::UCS_OK;

use super::{Engine, Purpose};
use crate::{
    inbox::News,
    library::hushing,
    worker::{Endpoint, Worker},
};

#[derive(Default)]
pub(super) struct Remote {
    pub(super) identity: u64,
    /// Its worker's address. Empty for a peer that this link was not told about.
    address: Box<[u8]>,
    pub(super) endpoint: Option<Endpoint>,
    /// Endpoints that have failed since one last reached it. One proves nothing: a peer that lives
    /// breaks an endpoint too, by aborting its own.
    failures: u8,
    /// Messages have gone to it since its last receipt.
    pub(super) owes_receipt: bool,
    /// Some message to it was too long for one of the segments of shared memory.
    pub(super) has_had_fragments: bool,
}

impl Engine {
    pub(crate) fn address(&self) -> Result<Vec<u8>> {
        Ok([&self.identity.to_le_bytes()[..], &self.worker.address()?].concat())
    }

    pub(crate) fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let (identity, address) = (address.split_first_chunk())
            .filter(|(_, address)| !address.is_empty())
            .ok_or_else(|| error!(Invalid, "{} bytes are no UCX address", address.len()))?;
        if self.peers.len() <= peer {
            self.peers.resize_with(peer + 1, Remote::default);
        }
        let remote = &mut self.peers[peer];
        (remote.identity, remote.address) = (u64::from_le_bytes(*identity), address.into());
        for (origin, word) in std::mem::take(&mut self.early_words) {
            self.hear(origin, word);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn opened(&mut self, peer: Peer) -> Result<Endpoint> {
        match self.peers.get(peer).and_then(|remote| remote.endpoint) {
            Some(endpoint) => Ok(endpoint),
            None => self.open(peer),
        }
    }

    #[cold]
    fn open(&mut self, peer: Peer) -> Result<Endpoint> {
        let remote = (self.peers.get_mut(peer))
            .filter(|remote| !remote.address.is_empty())
            .ok_or_else(|| error!(Invalid, "UCX has no address for peer {peer}"))?;
        let connect = || self.worker.connect(&remote.address);
        // That a peer which has failed before now refuses is no news.
        let endpoint = if remote.failures > 0 { hushing("", connect) } else { connect() }
            .inspect_err(|_| remote.failures = remote.failures.saturating_add(1))?;
        remote.endpoint = Some(endpoint);
        if remote.failures > 0 {
            // SAFETY: the endpoint has just been opened.
            let flush = |worker: &Worker, it: &mut _| unsafe { worker.flush(Some(endpoint), it) };
            if self.start(Purpose::Probe(peer), flush) == Some(UCS_OK) {
                self.has_answered(peer);
            }
        }
        Ok(endpoint)
    }

    pub(super) fn has_answered(&mut self, peer: Peer) {
        self.peers[peer].failures = 0;
    }

    /// UCX watches only the peers that it has an endpoint to, so asking opens one.
    pub(crate) fn is_gone(&mut self, peer: Peer) -> bool {
        let is_lost = |engine: &Self| engine.peers.get(peer).is_some_and(|it| it.failures > 1);
        hushing("", || {
            // Enough rounds for a refusal from this host to show at once.
            for _ in 0..64 {
                self.progress();
                if is_lost(self) {
                    break;
                }
                let _ = self.opened(peer);
            }
        });
        is_lost(self)
    }

    /// Frees every buffer that is lent for `peer`. An endpoint is closed only if nothing else will do.
    pub(crate) fn abort(&mut self, peer: Peer) {
        let Some(&Remote { identity, .. }) = self.peers.get(peer) else { return };
        hushing("", || {
            // UCX must have finished with any endpoint that it is giving up by itself.
            self.progress();
            while let Some(endpoint) = self.lender(peer, identity) {
                self.close(endpoint);
            }
            self.give_up_sends(peer);
            self.progress();
        });
    }

    /// Returns the tickets of the sends to `peer`, without waiting for UCX. Those in place must have
    /// lost their endpoint: UCX then reads no more, but 1.13 does not say so if a queue is full.
    fn give_up_sends(&mut self, peer: Peer) {
        let inbox = &self.worker.inbox;
        for (key, purpose) in &mut self.running {
            if let Purpose::Send { ticket, to, in_place } = *purpose
                && to == peer
                && !inbox.has_ended(key)
            {
                if !in_place {
                    // SAFETY: its ticket has not been returned yet.
                    unsafe { self.transfers[key].detach() };
                }
                let goes_on = !in_place && self.peers[peer].endpoint.is_some();
                let news = if goes_on { News::Detached(ticket) } else { News::Cancelled(ticket) };
                inbox.news.borrow_mut().push_back(news);
                *purpose = Purpose::Forgotten;
            }
        }
    }

    /// An open endpoint through which UCX has the address of a buffer lent for `peer`, whose link is `identity`.
    fn lender(&self, peer: Peer, identity: u64) -> Option<Endpoint> {
        self.running.iter().find_map(|(key, &purpose)| {
            let endpoint = match purpose {
                Purpose::Send { to, in_place: true, .. } if to == peer => self.peers[peer].endpoint,
                Purpose::Fetch { origin, via, .. } if origin == identity => via,
                _ => None,
            };
            endpoint.filter(|_| !self.worker.inbox.has_ended(key))
        })
    }

    pub(super) fn has_broken(&mut self, endpoint: Endpoint) {
        if let Some(remote) = self.peers.iter_mut().find(|it| it.endpoint == Some(endpoint)) {
            remote.failures = remote.failures.saturating_add(1);
            self.close(endpoint);
        }
    }

    /// Closes an open endpoint at once, and forgets it.
    fn close(&mut self, endpoint: Endpoint) {
        for (_, purpose) in &mut self.running {
            if let Purpose::Fetch { via, .. } = purpose {
                via.take_if(|via| *via == endpoint);
            }
        }
        if let Some(peer) = self.peers.iter().position(|it| it.endpoint == Some(endpoint)) {
            let remote = &mut self.peers[peer];
            (remote.endpoint, remote.owes_receipt) = (None, false);
            self.give_up_sends(peer);
        }
        self.disconnect(endpoint, Purpose::Forgotten);
    }

    pub(super) fn disconnect(&mut self, endpoint: Endpoint, purpose: Purpose) {
        // SAFETY: it was open, and nothing that could use it again has it any more.
        self.start(purpose, |worker, transfer| unsafe { worker.disconnect(endpoint, transfer) });
    }
}
