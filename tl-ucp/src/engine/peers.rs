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
    identity: u64,
    /// Its worker's address. Empty for a peer that this link was not told about.
    address: Box<[u8]>,
    pub(super) endpoint: Option<Endpoint>,
    /// Endpoints that have failed since one last reached it. One proves nothing: a peer that lives
    /// breaks an endpoint too, by aborting its own.
    failures: u8,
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
        Ok(())
    }

    #[inline]
    pub(super) fn endpoint(&mut self, peer: Peer) -> Result<Endpoint> {
        self.close_broken();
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
        let endpoint = (self.worker.connect(&remote.address))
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
                let _ = self.endpoint(peer);
            }
        });
        is_lost(self)
    }

    /// Closes the endpoints on which buffers are lent for `peer`: UCX cancels in no other way.
    pub(crate) fn abort(&mut self, peer: Peer) {
        let Some(&Remote { identity, .. }) = self.peers.get(peer) else { return };
        hushing("", || {
            // UCX must have finished with any endpoint that it is giving up by itself.
            self.progress();
            while let Some(endpoint) = self.lender(peer, identity) {
                self.close(endpoint);
            }
            self.progress();
        });
    }

    /// An open endpoint that has a transfer with `peer`, whose link is `identity`.
    fn lender(&self, peer: Peer, identity: u64) -> Option<Endpoint> {
        self.running.iter().find_map(|(key, &purpose)| {
            let endpoint = match purpose {
                Purpose::Send { to, .. } if to == peer => self.peers[peer].endpoint,
                Purpose::Fetch { origin, via, .. } if origin == identity => via,
                _ => None,
            };
            endpoint.filter(|_| !self.worker.inbox.has_ended(key))
        })
    }

    #[inline]
    pub(super) fn close_broken(&mut self) {
        if !self.worker.inbox.broken.borrow().is_empty() {
            self.count_failures();
        }
    }

    #[cold]
    fn count_failures(&mut self) {
        for endpoint in self.worker.inbox.broken.take() {
            if let Some(remote) = self.peers.iter_mut().find(|it| it.endpoint == Some(endpoint)) {
                remote.failures = remote.failures.saturating_add(1);
                self.close(endpoint);
            }
        }
    }

    /// Closes an open endpoint at once, and forgets it.
    fn close(&mut self, endpoint: Endpoint) {
        let peer = self.peers.iter().position(|remote| remote.endpoint == Some(endpoint));
        let inbox = &self.worker.inbox;
        for (key, purpose) in &mut self.running {
            match purpose {
                Purpose::Fetch { via, .. } if *via == Some(endpoint) => *via = None,
                // UCX will read no more of it, but 1.13 does not say so while the peer's queue is full.
                &mut Purpose::Send { ticket, to } if Some(to) == peer && !inbox.has_ended(key) => {
                    inbox.news.borrow_mut().push_back(News::Cancelled(ticket));
                    *purpose = Purpose::Forgotten;
                }
                _ => {}
            }
        }
        if let Some(peer) = peer {
            self.peers[peer].endpoint = None;
        }
        self.disconnect(endpoint, Purpose::Forgotten);
    }

    pub(super) fn disconnect(&mut self, endpoint: Endpoint, purpose: Purpose) {
        // SAFETY: it was open, and nothing that could use it again has it any more.
        self.start(purpose, |worker, transfer| unsafe { worker.disconnect(endpoint, transfer) });
    }
}
