//! Ranks that end.

use std::{thread, time::Duration};

use plenum_faults::{Ended, Running, Transport};

use crate::{
    OWN_PIDS, assert_dev_shm_is_empty, assert_says, on_each_transport, private_dev_shm, rank,
    start, start_with,
};

/// The library needs under 2 s. The rest is for a machine that runs all these jobs at once.
const SECONDS_TO_NOTICE: f64 = 10.0;

/// All the others must blame the victim by rank, host and pid, and soon.
#[track_caller]
fn judge(what: &str, ended: &Ended) {
    let errors = ended.after("failed ");
    assert_eq!(errors.len(), ended.pids.len() - 1, "{what}:\n{}", ended.log);
    let blame = ended.after("victim ")[0];
    errors.iter().for_each(|error| assert_says(error, &["PeerLost", blame, "ended"]));
    let last = |event| ended.after(event).iter().map(|at| at.parse().unwrap()).fold(0.0, f64::max);
    let seconds = last("noticed ") - last("died ");
    println!("{what}: all knew after {seconds:.2} s, {} printed", ended.complaints().len());
    assert!(seconds < SECONDS_TO_NOTICE, "{what}");
}

#[test]
fn in_a_collective() {
    on_each_transport(|transport| {
        for collective in ["barrier", "allreduce", "alltoall", "bcast-from", "bcast-to"] {
            let ended = start(transport, 4, &["die-in", collective]).wait();
            ended.assert_ready_on(transport.name());
            judge(&format!("{collective} on {transport:?}"), &ended);
        }
    });
}

#[test]
fn while_the_kernel_copies_between_the_ranks() {
    let variables = [("UCC_TL_SHM_SINGLE_COPY", "yes")];
    let ended = start_with(Transport::Shm, 4, &["die-in", "alltoall"], &variables).wait();
    ended.assert_ready_on("shm");
    judge("single copy", &ended);
}

/// A job whose rank 1 gets `signal` while it copies a message into shared memory.
fn signalled_in_a_send(transport: Transport, signal: i32) -> Option<Running> {
    let part = ["signal-in-send", &signal.to_string()];
    (transport != Transport::UcxTcp).then(|| start(transport, 4, &part))
}

#[test]
fn in_a_send_spares_other_teams_or_says_why_not() {
    on_each_transport(|transport| {
        let Some(job) = signalled_in_a_send(transport, libc::SIGKILL) else { return };
        let ended = job.wait();
        ended.assert_ready_on(transport.name());
        if transport == Transport::Shm {
            return ended.assert_finished(3);
        }
        let errors = ended.after("failed ");
        assert_eq!(errors.len(), 2, "{}", ended.log);
        let blame = format!("pids [{}, {}]", ended.pids[1], ended.pids[3]);
        errors.iter().for_each(|error| assert_says(error, &["Transport blocked link", &blame]));
    });
}

#[test]
fn a_stop_in_a_send_is_not_taken_for_one() {
    on_each_transport(|transport| {
        let Some(job) = signalled_in_a_send(transport, libc::SIGSTOP) else { return };
        job.await_stop(1);
        thread::sleep(Duration::from_secs(9));
        job.signal(1, libc::SIGCONT);
        let ended = job.wait();
        ended.assert_ready_on(transport.name());
        ended.assert_finished(4);
    });
}

#[test]
fn a_rank_that_seldom_polls_is_not_taken_for_a_blocked_link() {
    on_each_transport(|transport| start(transport, 8, &["poll-seldom"]).wait().assert_finished(8));
}

#[test]
fn during_set_up() {
    on_each_transport(|transport| {
        // Before the first exchange, only the launcher knows who the members are.
        for (exchange, told) in [("0", "told"), ("1", "told"), ("1", "alone")] {
            let ended = start(transport, 3, &["die-in-exchange", exchange, told]).wait();
            judge(&format!("exchange {exchange} on {transport:?}, {told}"), &ended);
        }
    });
}

#[test]
fn a_dead_member_of_a_smaller_team_is_named_by_both_its_ranks() {
    let ended = start(Transport::Shm, 3, &["leave-a-team"]).wait();
    let [message] = ended.after("lost Some(0) ")[..] else { panic!("{}", ended.log) };
    assert_says(
        message,
        &["dead rank: rank 2 (team rank 0, host", "@2, on rank 1 (team rank 1, host"],
    );
}

#[test]
fn the_other_ranks_that_have_ended_are_named_too() {
    let ended = start(Transport::Shm, 3, &["die-twice"]).wait();
    let [error] = ended.after("failed ")[..] else { panic!("{}", ended.log) };
    assert_says(error, &["dead rank: rank 2 (", "Also ended, perhaps first: rank 1 ("]);
}

#[test]
fn a_rank_that_has_done_its_part_may_exit() {
    on_each_transport(|transport| {
        let ended = start(transport, 3, &["leave-early"]).wait();
        ended.assert_finished(2);
        assert_eq!(ended.complaints(), [""; 0]);
    });
}

#[test]
fn in_another_pid_namespace() {
    if private_dev_shm(c"size=64m") {
        let part = ["die-in", "allreduce"];
        let ended = Running::start(3, |_| rank(Transport::Shm, OWN_PIDS, &part)).wait();
        judge("PID namespaces", &ended);
        assert_dev_shm_is_empty();
    }
}

/// To the library, a host is a name and the processes that it can see.
#[test]
fn on_another_host() {
    if Transport::all().contains(&Transport::UcxTcp) && private_dev_shm(c"size=64m") {
        for collective in ["barrier", "allreduce", "bcast-from", "bcast-to"] {
            let on_host = |number| {
                let name = format!(r#"hostname {} && exec "$@""#, ["a", "b", "a"][number]);
                let wrapper = [&["unshare", "--uts", "sh", "-c", &name, "sh"], OWN_PIDS].concat();
                let mut rank = rank(Transport::UcxTcp, &wrapper, &["die-in", collective]);
                rank.env("UCC_TLS", "all");
                rank
            };
            let ended = Running::start(3, on_host).wait();
            ended.assert_ready_on("hier");
            judge(&format!("{collective} on two hosts"), &ended);
        }
    }
}

#[test]
fn nothing_is_left_in_dev_shm() {
    let named =
        |part: &[&str]| start_with(Transport::Shm, 3, part, &[("UCC_TL_SHM_BACKING", "named")]);
    if private_dev_shm(c"size=64m") {
        let part = ["soak", "0", "0"];
        let others = Transport::all().into_iter().map(|transport| start(transport, 3, &part));
        for job in others.chain([named(&part)]) {
            job.await_text("ready", 3);
            (0..3).for_each(|rank| job.signal(rank, libc::SIGKILL));
            job.wait();
        }
        assert_dev_shm_is_empty();
        // Segments have names only while the ranks connect.
        for exchange in ["1", "2"] {
            judge("named segments", &named(&["die-in-exchange", exchange, "alone"]).wait());
            assert_dev_shm_is_empty();
        }
    }
}
