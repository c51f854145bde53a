//! Stalls, and what a late or stopped peer can do after an error.

use std::time::{Duration, Instant};

use plenum_faults::{Ended, Transport};

use crate::{assert_says, on_each_transport, start, start_with};

const HINT: &str = "derived datatype";

/// Runs a job that stalls, and gives it with the one message, which is checked.
fn stall(transport: Transport, prefix: &str, action: &str) -> (Ended, String) {
    let job = start_with(
        transport,
        5,
        &["stall", prefix],
        &[("UCC_STALL_TIME", "3s"), ("UCC_STALL_ACTION", action)],
    );
    job.await_stop(3);
    job.await_text("stall:", 1);
    // Time for a second report, if there were to be one.
    std::thread::sleep(Duration::from_secs(4));
    job.signal(3, libc::SIGCONT);
    let ended = job.wait();
    ended.assert_ready_on(transport.name());
    let [message] = ended.complaints()[..] else { panic!("not one message:\n{}", ended.log) };
    let (call, absent) = message.split_once("Not arrived: ").expect(message);
    assert_says(call, &["stall: allreduce(4 bytes, int32, sum), call 2 of team 0"]);
    assert_eq!(absent.matches("(host").count(), 2, "{message}");
    for rank in [3, 4] {
        let last = format!("pid {}), whose last call was barrier(), call 1", ended.pids[rank]);
        assert_says(absent, &[&format!("rank {rank} (host"), &last]);
    }
    let message = message.to_owned();
    (ended, message)
}

#[test]
fn a_stall_gets_one_warning_and_the_job_goes_on() {
    on_each_transport(|transport| {
        let (ended, message) = stall(transport, "", "warn");
        assert!(message.contains("WARN") && !message.contains(HINT), "{message}");
        ended.assert_finished(5);
    });
}

#[test]
fn a_call_that_has_just_moved_is_not_reported() {
    let job = start_with(Transport::Shm, 3, &["move-during-report"], &[("UCC_STALL_TIME", "2s")]);
    let ended = job.wait();
    ended.assert_finished(3);
    assert!(!ended.complaints().is_empty(), "rank 2 was late enough for a report");
    for message in ended.complaints() {
        let seconds = message.split_once("has not moved for ").expect(message).1.split(' ').next();
        assert!(seconds.unwrap().parse::<f64>().unwrap() >= 2.0, "{message}");
    }
}

#[test]
fn a_failed_team_ends_all_of_many_calls() {
    on_each_transport(|transport| {
        let ended = start(transport, 2, &["abort-many", "40000"]).wait();
        ended.assert_finished(2);
        assert_eq!(ended.after("aborted "), ["40000"]);
    });
}

#[test]
fn under_open_mpi_the_warning_has_a_hint() {
    assert_says(&stall(Transport::Shm, "OMPI", "warn").1, &[HINT]);
}

#[test]
fn a_setting_makes_a_stall_an_error_on_every_member() {
    on_each_transport(|transport| {
        let (ended, _) = stall(transport, "", "error");
        assert_eq!(ended.after("failed TimedOut stall:").len(), 5, "{}", ended.log);
    });
}

#[test]
fn a_late_peer_cannot_reach_the_buffers_of_failed_calls() {
    on_each_transport(|transport| {
        let job = start(transport, 3, &["stop-midway", "go-on"]);
        job.await_stop(1);
        job.await_text("sealed", 2);
        job.signal(1, libc::SIGCONT);
        job.wait().assert_finished(3);
    });
}

#[test]
fn teardown_does_not_wait_for_ever_for_a_stopped_peer() {
    on_each_transport(|transport| {
        let job = start(transport, 3, &["stop-midway", "end"]);
        job.await_text("sealed", 2);
        let began = Instant::now();
        job.await_text("finished", 2);
        println!("teardown on {transport:?} took {:.1?}", began.elapsed());
        assert!(began.elapsed() < Duration::from_secs(30));
        job.signal(1, libc::SIGKILL);
        job.wait().assert_finished(2);
    });
}

#[test]
fn ranks_that_stay_away_with_all_chunks_do_not_stop_another_team() {
    let job = start_with(Transport::Shm, 16, &["stay-away"], &[("UCC_CROWDED", "no")]);
    let ended = job.wait();
    ended.assert_ready_on("shm");
    ended.assert_finished(16);
}
