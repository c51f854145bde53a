//! The end of a link: what it has sent must arrive, though peers may be slow, stopped or gone.
//!
//! A flush ends once the peer's UCX has taken everything, or the endpoint has failed. After it, a
//! reset of the connection can lose nothing. A peer that is busy elsewhere answers from its keeper.

use std::{
    thread,
    time::{Duration, Instant},
};

use plenum_components::link::Event;

use super::{Engine, Purpose};
use crate::library::hushing;

/// How long to wait for a peer that neither answers nor is known to be gone.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long UCX gets to tidy up after endpoints are closed, which needs no peer.
const TIDYING: Duration = Duration::from_millis(100);

impl Engine {
    /// Waits, for a bounded time, until what has been sent no longer needs this process.
    pub(crate) fn flush(&mut self) {
        hushing("", || {
            // SAFETY: `start` keeps the transfer in place.
            self.start(Purpose::Closing, |worker, transfer| unsafe {
                worker.flush(None, transfer)
            });
            if !self.finish_closing(PATIENCE) {
                log::warn!(
                    "a peer has not taken its last messages in {PATIENCE:?}; closing anyway"
                );
            }
        });
    }

    fn finish_closing(&mut self, patience: Duration) -> bool {
        let start = Instant::now();
        while (self.running.iter()).any(|(key, purpose)| {
            matches!(purpose, Purpose::Closing) && !self.worker.inbox.has_ended(key)
        }) {
            match (self.progress(), start.elapsed()) {
                (_, waited) if waited > patience => return false,
                (true, _) => {}
                (false, waited) if waited < Duration::from_millis(1) => thread::yield_now(),
                (false, _) => thread::sleep(Duration::from_micros(200)),
            }
        }
        true
    }

    /// Gives every payload back to UCX, which also frees the senders of offers.
    fn discard_all(&mut self) {
        while !self.worker.inbox.news.borrow().is_empty() {
            let _: Option<Event<'_>> = self.poll(&mut vec![]);
        }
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
            self.finish_closing(TIDYING);
            self.discard_all();
        });
    }
}
