//! The link between real processes, on the system's UCX and on the one beside Open MPI.

mod closing;
mod faults;
mod job;
mod test_link;

use std::{env, fs, thread, time::Duration};

use job::{EVERY_SETUP, SHM, TCP, UNDER_MPI, run};
use plenum_components::{
    link::{Link, Sent},
    plugin::Plugin,
};
use plenum_tl_ucp::UcpLink;
use test_link::TestLink;

fn exchange(end: &mut TestLink, ranks: usize, lengths: &[usize]) {
    let mut expected = vec![];
    for peer in 0..ranks {
        for (step, &len) in (0..).zip(lengths) {
            end.send(peer, step, len).unwrap();
            expected.push((peer, step));
        }
    }
    end.wait_all(expected.len());
    end.received.sort_unstable();
    assert_eq!(end.received, expected);
}

#[test]
fn every_size_arrives_once_at_every_rank() {
    run(3, &[EVERY_SETUP, UNDER_MPI].concat(), 1, |job| {
        let mut end = TestLink::open(&job, "link");
        let around_powers = (0..21).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        let lengths: Vec<_> = around_powers.chain([end.link.sizes().largest as usize]).collect();
        exchange(&mut end, job.size, &lengths);
    });
}

#[test]
fn the_safe_send_never_keeps_its_buffer() {
    const LENGTHS: [usize; 4] = [200_000, 30_000, 4096, 8];
    const COUNT: usize = 400;
    run(2, EVERY_SETUP, 1, |job| {
        let mut end = TestLink::open(&job, "link");
        end.wire_up(1 - job.rank);
        if job.rank == 1 {
            job.publish("connected", &[]);
            return end.wait_all(COUNT);
        }
        // While the receiver is stopped, UCX has to queue sends and read their payloads later.
        job.read(1, "connected");
        job.signal(1, libc::SIGSTOP);
        let mut queued = vec![];
        for (step, len) in (0..COUNT as u64).zip(LENGTHS.into_iter().cycle()) {
            queued.extend((end.send_and_free(1, step, len) == Sent::Lent).then_some(len));
        }
        job.signal(1, libc::SIGCONT);
        end.wait_all(0);
        // A rendezvous puts too little in a socket to hold up the short messages behind it.
        let must_queue = if env::var("UCX_RNDV_THRESH").is_ok() { &LENGTHS[..2] } else { &LENGTHS };
        assert!(must_queue.iter().all(|len| queued.contains(len)), "{queued:?}");
    });
}

#[test]
fn short_messages_are_done_at_once_and_notices_are_never_remote() {
    run(2, &[SHM, TCP, &[("UCX_TLS", "tcp,self"), ("UCX_RNDV_THRESH", "1")]], 1, |job| {
        let (mut end, peer) = (TestLink::open(&job, "link"), 1 - job.rank);
        end.wire_up(peer);
        job.publish("connected", &[]);
        job.read(peer, "connected");
        end.defers_fetch = true;
        for (step, len) in (0..).zip([0, 8, 200, plenum_components::link::MAX_NOTICE]) {
            assert_eq!(end.send(peer, step, len), Ok(Sent::Done));
        }
        end.wait_all(4);
    });
}

#[test]
fn an_expected_message_is_handed_over_and_the_others_are_left() {
    run(2, &[SHM, TCP], 1, |job| {
        let (mut end, peer) = (TestLink::open(&job, "link"), 1 - job.rank);
        end.wire_up(peer);
        job.publish("connected", &[]);
        job.read(peer, "connected");
        let lengths = [8, 0, 1000, 30_000];
        (0..).zip(lengths).for_each(|(step, len)| _ = end.send(peer, step, len).unwrap());
        for step in [3, 1, 2] {
            assert!(!end.expect(peer, step, lengths[step as usize] + 1));
            // With other events waiting, `expect` does not drive UCX. The progress thread does, in these pauses.
            while !end.expect(peer, step, lengths[step as usize]) {
                thread::sleep(Duration::from_millis(30));
            }
        }
        end.wait_all(1);
        assert_eq!(end.received, [(peer, 0)]);
    });
}

#[test]
fn links_of_one_process_work_side_by_side_and_change_threads() {
    run(2, &[SHM, TCP], 1, |job| {
        let ends = ["a", "b", "c"].map(|name| TestLink::open(&job, name));
        thread::scope(|scope| {
            for mut end in ends {
                scope.spawn(move || exchange(&mut end, 2, &[0, 100, 5000, 300_000]));
            }
        });
    });
}

#[test]
fn one_host_uses_shared_memory_though_tcp_is_there() {
    let sockets = || {
        let files = fs::read_dir("/proc/self/fd").unwrap();
        let targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    run(2, &[&[("UCX_TLS", "sm,tcp,self")]], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        let before = sockets();
        job.publish("counted", &[]);
        job.read(1 - job.rank, "counted");
        exchange(&mut end, 2, &[8, 60_000]);
        assert_eq!(sockets(), before);
    });
}

#[test]
fn the_users_settings_win() {
    const OWN_SIZE: job::Setup = &[("UCX_TLS", "posix"), ("UCX_MM_FIFO_SIZE", "2")];
    const IN_ITS_PREFIX: job::Setup =
        &[("UCX_TLS", "posix"), ("TEST_RELOCATED_CONF", "UCX_MM_FIFO_SIZE=2\n")];
    run(2, &[OWN_SIZE, IN_ITS_PREFIX, &[("UCX_TLS", "posix")]], 1, |job| {
        let mut end = TestLink::open(&job, "link");
        end.wire_up(1 - job.rank);
        if job.rank == 1 {
            job.publish("connected", &[]);
            return end.wait_all(8);
        }
        job.read(1, "connected");
        job.signal(1, libc::SIGSTOP);
        let done = (0..8).filter(|&step| end.send(1, step, 8) == Ok(Sent::Done)).count();
        job.signal(1, libc::SIGCONT);
        let is_set =
            ["UCX_MM_FIFO_SIZE", "TEST_RELOCATED_CONF"].iter().any(|it| env::var(it).is_ok());
        assert_eq!(done < 8, is_set, "{done} found room");
        end.wait_all(0);
    });
}

#[test]
fn bad_input_is_an_error_that_names_the_cause() {
    run(1, &[TCP], 1, |job| {
        assert!(UcpLink::probe().unwrap().starts_with("UCX 1."));
        let mut end = TestLink::open(&job, "link");
        assert!(end.link.connect(1, &[1, 2]).unwrap_err().to_string().contains("no UCX address"));
        assert!(end.send(7, 0, 0).unwrap_err().to_string().contains("no address for peer 7"));
    });
}
