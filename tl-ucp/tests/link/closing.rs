//! What has been sent arrives, whatever its sender does next, and closing never hangs.

use std::{
    env, process, thread,
    time::{Duration, Instant},
};

use crate::{
    exchange,
    job::{EVERY_SETUP, SHM, Setup, TCP, UNDER_MPI, run},
    test_link::TestLink,
};

/// `PLENUM_SHORT_RUNS` sets the number of runs, which are shared between the two versions of UCX.
#[test]
fn short_tcp_runs_neither_hang_nor_fail_at_exit() {
    let runs: usize = env::var("PLENUM_SHORT_RUNS").map_or(50, |runs| runs.parse().unwrap());
    run(4, &[TCP, UNDER_MPI[1]], runs.div_ceil(4), |job| {
        let len = [8, 3000, 200_000][process::id() as usize % 3];
        exchange(&mut TestLink::open(&job, "link"), job.size, &[len]);
    });
}

#[test]
fn a_late_reader_gets_everything_from_a_sender_that_has_left() {
    const NEVER_CLOSED: Setup = &[("UCX_TLS", "tcp,self"), ("TEST_NEVER_CLOSES", "y")];
    run(2, &[SHM, TCP, NEVER_CLOSED, UNDER_MPI[0]], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        if job.rank == 0 {
            // The last is too long for one segment of shared memory.
            let len = |step| if step < 199 { 50_000 } else { 200_000 };
            (0..200).for_each(|step| _ = end.send(1, step, len(step)).unwrap());
            end.wait_all(0);
            if env::var("TEST_NEVER_CLOSES").is_ok() {
                job.publish("left", &[]);
                process::exit(0);
            }
            drop(end);
            return job.publish("left", &[]);
        }
        job.read(0, "left");
        thread::sleep(Duration::from_millis(100));
        end.wait_all(200);
    });
}

#[test]
fn a_stopped_reader_with_unread_messages_of_its_own_loses_nothing() {
    run(2, &[SHM, TCP], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        end.wire_up(1 - job.rank);
        if job.rank == 1 {
            job.publish("connected", &[]);
            job.read(0, "sent");
            // Sent to a closed socket, this would draw a reset.
            let _ = end.send(0, 1, 8);
            return end.until(30, |end| end.received.len() == 10);
        }
        job.read(1, "connected");
        job.signal(1, libc::SIGSTOP);
        (0..10).for_each(|step| _ = end.send(1, step, 1000).unwrap());
        end.wait_all(0);
        job.publish("sent", &[]);
        thread::scope(|scope| {
            let closing = scope.spawn(move || drop(end));
            // On shared memory it must end without the reader, however long a loaded machine takes.
            let must_wait = env::var("UCX_TLS").unwrap() == "tcp,self";
            let end = Instant::now() + Duration::from_millis(if must_wait { 300 } else { 5000 });
            while !closing.is_finished() && Instant::now() < end {
                thread::sleep(Duration::from_millis(1));
            }
            let has_waited = !closing.is_finished();
            job.signal(1, libc::SIGCONT);
            assert_eq!(has_waited, must_wait);
        });
    });
}

#[test]
fn closing_is_quick_once_the_peer_has_closed_or_died() {
    run(3, &[EVERY_SETUP, UNDER_MPI].concat(), 1, |job| {
        let mut end = TestLink::open(&job, "link");
        if job.rank > 0 {
            end.wire_up(0);
            job.read(0, "connected");
            let _kept = (job.rank == 2).then_some(end);
            job.publish("ready", &[]);
            return drop(job.read(0, "closed"));
        }
        (1..3).for_each(|peer| _ = end.send(peer, 0, 2000).unwrap());
        end.wait_all(2);
        job.publish("connected", &[]);
        (1..3).for_each(|peer| drop(job.read(peer, "ready")));
        job.signal(2, libc::SIGKILL);
        let start = Instant::now();
        drop(end);
        assert!(start.elapsed().as_secs() < 5, "it waited for the whole timeout");
        job.publish("closed", &[]);
    });
}

/// An adapter would take seconds to learn that the first has gone. `make rdma` runs this on one.
#[test]
fn closing_is_quick_in_any_order_after_messages_in_one_direction() {
    run(2, &[EVERY_SETUP, UNDER_MPI].concat(), 1, |job| {
        for first in 0..2 {
            let mut end = TestLink::open(&job, &format!("link{first}"));
            for (step, len) in [(0, 100_000), (1, 8)].into_iter().filter(|_| job.rank == 0) {
                end.send(1, step, len).unwrap();
            }
            end.wait_all(2 * job.rank);
            job.publish(&format!("done{first}"), &[]);
            job.read(
                1 - job.rank,
                &format!("{}{first}", if job.rank == first { "done" } else { "closed" }),
            );
            let start = Instant::now();
            drop(end);
            assert!(
                start.elapsed().as_secs() < 5,
                "rank {} waited when {first} closed first",
                job.rank
            );
            job.publish(&format!("closed{first}"), &[]);
        }
    });
}

#[test]
fn a_forked_child_leaves_the_link_alone() {
    run(2, &[SHM, TCP], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        end.wire_up(1 - job.rank);
        // SAFETY: the child only drops the link and exits, which is what is tested.
        match unsafe { libc::fork() } {
            0 => {
                drop(end);
                // SAFETY: UCX's own destructors are not for a child to run.
                unsafe { libc::_exit(0) }
            }
            child => {
                let mut status = -1;
                // SAFETY: it writes only `status`.
                unsafe { libc::waitpid(child, &mut status, 0) };
                assert_eq!(status, 0);
            }
        }
        job.publish("forked", &[]);
        job.read(1 - job.rank, "forked");
        exchange(&mut end, 2, &[8, 100_000]);
    });
}
