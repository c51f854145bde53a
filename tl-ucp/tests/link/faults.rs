//! Peers that die or stop.

use std::{env, thread, time::Duration};

use plenum_components::link::Link;

use crate::{
    job::{EVERY_SETUP, SHM, TCP, run},
    post::Post,
};

/// Sends more than a stopped peer's buffers take.
fn flood(post: &mut Post, to: usize) {
    (1..400).for_each(|step| _ = post.send(to, step, 60_000));
    assert!(!post.lent.is_empty());
}

#[test]
fn a_death_fails_the_transfers_and_is_reported() {
    run(2, EVERY_SETUP, 1, |job| {
        let mut post = Post::open(&job, "link");
        post.greet(1 - job.rank);
        if job.rank == 1 {
            job.publish("greeted", &[]);
            job.read(0, "never");
        }
        job.read(1, "greeted");
        job.signal(1, libc::SIGSTOP);
        flood(&mut post, 1);
        assert!(!post.link.is_gone(1), "a stopped peer is not gone");
        job.signal(1, libc::SIGKILL);
        post.until(5, |post| post.link.is_gone(1));
        post.until(1, |post| post.lent.is_empty());
        assert!(!post.failed.is_empty());
    });
}

#[test]
fn the_death_of_a_peer_never_sent_to_is_reported() {
    run(2, &[SHM, TCP], 1, |job| {
        let mut post = Post::open(&job, "link");
        if job.rank == 1 {
            job.read(0, "never");
        }
        job.signal(1, libc::SIGKILL);
        post.until(5, |post| post.link.is_gone(1));
    });
}

#[test]
fn abort_returns_sends_to_a_stopped_peer_and_the_pair_can_go_on() {
    run(2, EVERY_SETUP, 1, |job| {
        let (mut post, peer) = (Post::open(&job, "link"), 1 - job.rank);
        post.greet(peer);
        if job.rank == 1 {
            job.publish("greeted", &[]);
            job.read(0, "aborted");
        } else {
            job.read(1, "greeted");
            job.signal(1, libc::SIGSTOP);
            flood(&mut post, 1);
            assert!(!post.lent.is_empty());
            post.link.abort(1);
            // Were UCX still to read a returned buffer, the peer would find wrong bytes.
            post.until(1, |post| post.lent.is_empty());
            post.failed.iter_mut().for_each(|bytes| bytes.fill(0));
            job.signal(1, libc::SIGCONT);
            job.publish("aborted", &[]);
        }
        // A peer's offers may go on being lost, so with rendezvous only short messages are tried.
        let len =
            if env::var("UCX_RNDV_THRESH").is_ok() { 4096 } else { post.link.sizes().largest };
        post.send(peer, 1000, len as usize).unwrap();
        post.until(10, |post| post.received.contains(&(peer, 1000)));
        job.publish("done", &[]);
        post.until(10, |post| !post.link.is_gone(peer) && job.has_published(peer, "done"));
        job.publish("looked", &[]);
        job.read(peer, "looked");
    });
}

#[test]
fn nothing_lands_in_a_buffer_after_its_fetch_is_aborted() {
    run(2, &EVERY_SETUP[2..], 1, |job| {
        let mut post = Post::open(&job, "link");
        if job.rank == 1 {
            post.send(0, 1, 16 << 20).unwrap();
            return post.until(30, |_| job.has_published(0, "checked"));
        }
        post.holds_offers = true;
        post.until(10, |post| !post.offers.is_empty());
        job.signal(1, libc::SIGSTOP);
        let (header, handle) = post.offers[0];
        post.fetch(header, handle);
        post.link.abort(1);
        post.until(1, |post| post.lent.is_empty());
        assert_eq!(post.failed.len(), 1);
        post.failed[0].fill(0xee);
        job.signal(1, libc::SIGCONT);
        thread::sleep(Duration::from_millis(200));
        post.poll();
        assert!(post.failed[0].iter().all(|&byte| byte == 0xee));
        job.publish("checked", &[]);
    });
}
