//! The end of a link: what it has sent must arrive, though peers may be slow, stopped or gone.
//!
//! On shared memory and RDMA, a flush leaves everything in the peer's memory. On TCP it may leave it
//! in a socket, where a reset would destroy it. So there the link asks each peer for a receipt, which
//! follows its messages, and waits until that comes or the connection ends. A peer that is busy
//! elsewhere answers from its keeper. It does the same after a message that shared memory took in
//! fragments, which UCX drops if it notices the sender's exit before it has put them together.

use std::{
    thread,
    time::{Duration, Instant},
};

use bytemuck::Zeroable;
use plenum_components::link::{Header, Peer};
use plenum_ucx_sys::UCS_OK;

use super::{Engine, Purpose};
use crate::library::hushing;

/// How long to wait for a peer that neither answers nor is known to be gone.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long UCX gets to tidy up after endpoints are closed, which needs no peer.
const TIDYING: Duration = Duration::from_millis(100);

/// The words that links have for each other.
const RECEIPT_PLEASE: u64 = 1;
const RECEIPT: u64 = 2;

impl Engine {
    /// Waits, for a bounded time, until what has been sent no longer needs this process.
    pub(crate) fn flush(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        let is_flushed = hushing("", || {
            // SAFETY: `start` keeps the transfer in place.
            self.start(Purpose::Closing, |worker, transfer| unsafe {
                worker.flush(None, transfer)
            });
            self.wait(deadline, Self::is_closing) && {
                (0..self.peers.len()).for_each(|peer| self.ask_for_receipt(peer));
                self.wait(deadline, |engine| engine.peers.iter().any(|peer| peer.owes_receipt))
            }
        });
        if !is_flushed {
            log::warn!("a peer has not taken its last messages in {PATIENCE:?}; closing anyway");
        }
    }

    fn ask_for_receipt(&mut self, peer: Peer) {
        let remote = &mut self.peers[peer];
        // SAFETY: a peer's endpoint is open.
        let uses_tcp = |endpoint| unsafe { self.worker.uses_tcp(endpoint) };
        if remote.owes_receipt {
            let is_needed = remote
                .endpoint
                .is_some_and(|endpoint| remote.has_had_fragments || uses_tcp(endpoint));
            self.peers[peer].owes_receipt = is_needed && self.say(peer, RECEIPT_PLEASE);
        }
    }

    /// Says whether the word is on its way.
    fn say(&mut self, peer: Peer, word: u64) -> bool {
        let Ok(endpoint) = self.opened(peer) else { return false };
        let started = self.start(Purpose::Forgotten, |worker, transfer| {
            transfer.envelope.header = Header { step: word, ..Header::zeroed() };
            // SAFETY: the endpoint is open, and `start` keeps the transfer in place.
            unsafe { worker.send_envelope(endpoint, transfer) }
        });
        started.is_none_or(|status| status == UCS_OK)
    }

    pub(super) fn hear(&mut self, origin: u64, word: u64) {
        match (self.peers.iter().position(|peer| peer.identity == origin), word) {
            (Some(peer), RECEIPT) => self.peers[peer].owes_receipt = false,
            (Some(peer), _) => _ = hushing("", || self.say(peer, RECEIPT)),
            (None, _) => self.early_words.push((origin, word)),
        }
    }

    fn is_closing(&self) -> bool {
        self.running.iter().any(|(key, purpose)| {
            matches!(purpose, Purpose::Closing) && !self.worker.inbox.has_ended(key)
        })
    }

    /// Drives UCX while `is_waiting`. Says whether that ended before `deadline`.
    fn wait(&mut self, deadline: Instant, is_waiting: impl Fn(&Self) -> bool) -> bool {
        let start = Instant::now();
        while is_waiting(self) {
            match (self.progress(), Instant::now()) {
                (_, now) if now > deadline => return false,
                (true, _) => {}
                (false, now) if now - start < Duration::from_millis(1) => thread::yield_now(),
                (false, _) => thread::sleep(Duration::from_micros(200)),
            }
        }
        true
    }

    /// Gives every payload back to UCX, which also frees the senders of offers.
    fn discard_all(&mut self) {
        while !self.worker.inbox.news.borrow().is_empty() {
            // SAFETY: the payload is not used.
            unsafe { self.poll() };
        }
        self.end_borrow();
        for (_, parcel) in std::mem::take(&mut self.parcels) {
            self.discard(parcel);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        hushing("", || {
            self.discard_all();
            self.flush();
            self.discard_all();
            for peer in 0..self.peers.len() {
                if let Some(endpoint) = self.peers[peer].endpoint.take() {
                    self.disconnect(endpoint, Purpose::Closing);
                }
            }
            self.wait(Instant::now() + TIDYING, Self::is_closing);
            self.discard_all();
        });
    }
}
