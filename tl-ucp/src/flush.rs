//! Waits, before a link closes, until what it has sent has arrived. Peers may be slow, stopped or gone.
//!
//! On shared memory, UCX's flush leaves everything in the peer's memory. On TCP it may leave
//! it in a socket, where a reset would destroy it. So there the link asks each peer for an
//! acknowledgement, and waits until that comes or the connection ends. A busy peer answers from its
//! progress thread. The link also asks after a message that took several segments of shared memory,
//! which UCX drops if it notices the sender's exit before it has reassembled them.
//!
//! An RDMA adapter takes many seconds to learn that a peer's queue pair has gone, and a flush to it takes
//! as long. So there every link that closes first tells the peers that it has sent to or been greeted by,
//! and they no longer flush to it. This stands in for a barrier, which the caller may not be able to give.

#![forbid(unsafe_code)]

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{context::quietly, peers::Peers};

/// How long to wait for a peer that neither answers nor is known to be gone.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// How long UCX gets to send the last control messages, and to close the endpoints.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// An adapter still needs the queue pair for a moment after UCX has called a send complete.
const LINGER: Duration = Duration::from_millis(2);

/// Waits, for a bounded time, until what has been sent no longer needs this process.
pub(crate) fn flush(peers: &mut Peers) {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    let is_flushed = quietly("", || {
        peers.start_flushes();
        wait(peers, deadline, Peers::is_flushing) && {
            peers.request_acks();
            wait(peers, deadline, Peers::awaits_ack)
        }
    });
    quietly("", || {
        wait(peers, Instant::now() + CLOSE_TIMEOUT, |peers| peers.worker.is_shutting_down());
        wait(peers, Instant::now() + LINGER, |peers| peers.protocols.rdma);
    });
    if !is_flushed {
        log::warn!("a peer has not taken its last messages in {FLUSH_TIMEOUT:?}; closing anyway");
    }
}

pub(crate) fn close_endpoints(peers: &mut Peers) {
    peers.worker.close_all();
    wait(peers, Instant::now() + CLOSE_TIMEOUT, |peers| peers.worker.is_shutting_down());
}

/// Progresses UCX while `is_waiting`. Says whether that ended before `deadline`.
fn wait(peers: &mut Peers, deadline: Instant, is_waiting: impl Fn(&Peers) -> bool) -> bool {
    let start = Instant::now();
    while is_waiting(peers) {
        match (peers.progress(), Instant::now()) {
            (_, now) if now > deadline => return false,
            (true, _) => {}
            (false, now) if now - start < Duration::from_millis(1) => thread::yield_now(),
            (false, _) => thread::sleep(Duration::from_micros(200)),
        }
    }
    true
}
