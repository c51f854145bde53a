//! Peers that die or stop.

use std::{env, thread, time::Duration};

use plenum_components::link::Link;

use crate::{
    job::{EVERY_SETUP, SHM, TCP, run},
    test_link::TestLink,
};

/// Sends more than a stopped peer's buffers take.
fn flood(end: &mut TestLink, to: usize) {
    (1..400).for_each(|step| _ = end.send(to, step, 60_000));
    assert!(!end.lent.is_empty());
}

#[test]
fn a_death_fails_the_transfers_and_is_reported() {
    run(2, EVERY_SETUP, 1, |job| {
        let mut end = TestLink::open(&job, "link");
        end.wire_up(1 - job.rank);
        if job.rank == 1 {
            job.publish("connected", &[]);
            job.read(0, "never");
        }
        job.read(1, "connected");
        job.signal(1, libc::SIGSTOP);
        flood(&mut end, 1);
        assert!(!end.link.is_gone(1), "a stopped peer is not gone");
        job.signal(1, libc::SIGKILL);
        end.until(5, |end| end.link.is_gone(1));
        end.until(1, |end| end.lent.is_empty());
        assert!(!end.failed.is_empty());
    });
}

#[test]
fn the_death_of_a_peer_never_sent_to_is_reported() {
    run(2, &[SHM, TCP], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        if job.rank == 1 {
            job.read(0, "never");
        }
        job.signal(1, libc::SIGKILL);
        end.until(5, |end| end.link.is_gone(1));
    });
}

#[test]
fn abort_returns_sends_to_a_stopped_peer_and_the_pair_can_go_on() {
    run(2, EVERY_SETUP, 1, |job| {
        let (mut end, peer) = (TestLink::open(&job, "link"), 1 - job.rank);
        end.wire_up(peer);
        if job.rank == 1 {
            job.publish("connected", &[]);
            job.read(0, "aborted");
        } else {
            job.read(1, "connected");
            job.signal(1, libc::SIGSTOP);
            flood(&mut end, 1);
            assert!(!end.lent.is_empty());
            end.link.abort(1);
            // Were UCX still to read a returned buffer, the peer would find wrong bytes.
            end.until(1, |end| end.lent.is_empty());
            end.failed.iter_mut().for_each(|bytes| bytes.fill(0));
            job.signal(1, libc::SIGCONT);
            job.publish("aborted", &[]);
        }
        // A peer's rendezvous requests may go on being lost, so with rendezvous only short messages are tried.
        let len = if env::var("UCX_RNDV_THRESH").is_ok() { 4096 } else { end.link.sizes().largest };
        end.send(peer, 1000, len as usize).unwrap();
        end.until(10, |end| end.received.contains(&(peer, 1000)));
        job.publish("done", &[]);
        end.until(10, |end| !end.link.is_gone(peer) && job.has_published(peer, "done"));
        job.publish("looked", &[]);
        job.read(peer, "looked");
    });
}

#[test]
fn nothing_lands_in_a_buffer_after_its_fetch_is_aborted() {
    run(2, &EVERY_SETUP[2..], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        if job.rank == 1 {
            end.send(0, 1, 16 << 20).unwrap();
            return end.until(30, |_| job.has_published(0, "checked"));
        }
        end.defers_fetch = true;
        end.until(10, |end| !end.unfetched.is_empty());
        job.signal(1, libc::SIGSTOP);
        let (header, handle) = end.unfetched[0];
        end.fetch(header, handle);
        end.link.abort(1);
        end.until(1, |end| end.lent.is_empty());
        assert_eq!(end.failed.len(), 1);
        end.failed[0].fill(0xee);
        job.signal(1, libc::SIGCONT);
        thread::sleep(Duration::from_millis(200));
        end.poll();
        assert!(end.failed[0].iter().all(|&byte| byte == 0xee));
        job.publish("checked", &[]);
    });
}
