//! One random job after another, whose ranks are stopped and killed from outside.
//!
//! `PLENUM_SOAK_SECONDS` says for how long (10). `PLENUM_SOAK_SEED` is the first job's seed (0), and
//! each later job takes the next number.

use std::{
    env,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use plenum_conformance::pick;
use plenum_faults::{Running, Transport};

#[derive(Debug, Default)]
struct Counts {
    jobs: u64,
    stops: usize,
    kills: usize,
    results_checked: usize,
    calls_failed_by_a_kill: usize,
    jobs_lost_to_ucx: usize,
}

fn variable(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    env::var(name).map_or(default, parse)
}

#[test]
fn soak() {
    let (first, seconds) = (variable("PLENUM_SOAK_SEED", 0), variable("PLENUM_SOAK_SECONDS", 10));
    let (transports, began, mut counts) = (Transport::all(), Instant::now(), Counts::default());
    while began.elapsed().as_secs() < seconds || counts.jobs < transports.len() as u64 {
        let seed = first + counts.jobs;
        job(seed, transports[seed as usize % transports.len()], &mut counts);
    }
    println!("from seed {first}, in {:.0?}: {counts:?}", began.elapsed());
}

fn job(seed: u64, transport: Transport, counts: &mut Counts) {
    let rng = &mut Rng::with_seed(seed);
    let ranks = pick(rng, &[2, 3, 3, 4, 5, 7]);
    let victim = seed.is_multiple_of(2).then(|| rng.usize(..ranks));
    println!("seed {seed}: {ranks} ranks on {transport:?}, victim {victim:?}");
    let job = Running::start(ranks, |_| {
        let mut rank = Command::new(env!("CARGO_BIN_EXE_plenum-faults"));
        rank.args(["soak", &seed.to_string(), &victim.map_or("none".into(), |v| v.to_string())]);
        // A hang should end with the library's own account of it, before the watchdog's.
        transport.choose(rank.env("UCC_STALL_TIME", "60s").env("UCC_STALL_ACTION", "error"));
        rank
    });
    job.await_text(&format!("ready on {}", transport.name()), ranks);
    for _ in 0..rng.usize(..4) {
        let (rank, longest) = (rng.usize(..ranks), pick(rng, &[20, 20, 200, 1500]));
        sleep(Duration::from_millis(rng.u64(..200)));
        job.signal(rank, libc::SIGSTOP);
        sleep(Duration::from_millis(rng.u64(..longest)));
        job.signal(rank, libc::SIGCONT);
        counts.stops += 1;
    }
    if let Some(victim) = victim {
        sleep(Duration::from_millis(rng.u64(..500)));
        job.signal(victim, libc::SIGKILL);
        counts.kills += 1;
    }
    let ended = job.wait_for_any_end();
    counts.jobs += 1;
    if let Some(sign) = limit_of_ucx(transport).filter(|_| victim.is_some())
        && let Some(line) = ended.log.lines().find(|line| line.contains(sign))
    {
        println!("lost to a limit of UCX: {line}");
        assert!(!ended.log.contains(" is wrong"), "{}", ended.log);
        if transport != Transport::UcxTcp {
            ended.assert_no_crash();
        }
        counts.jobs_lost_to_ucx += 1;
        return;
    }
    ended.assert_no_crash();
    ended.assert_finished(ranks - usize::from(victim.is_some()));
    assert_eq!(ended.complaints().is_empty(), victim.is_none(), "{}", ended.log);
    for (checked, failed) in ended.after("counts").iter().filter_map(|line| line.split_once(' ')) {
        counts.results_checked += checked.parse::<usize>().unwrap();
        counts.calls_failed_by_a_kill += failed.parse::<usize>().unwrap();
    }
}

/// What a job prints if a kill has taken the survivors along, in a way that docs/ucx.md lists.
fn limit_of_ucx(transport: Transport) -> Option<&'static str> {
    match transport {
        Transport::Shm => None,
        Transport::UcxShm => Some("plenum ERROR blocked link"),
        Transport::UcxTcp => Some("Assertion `wireup_ep->pending_count == 0' failed"),
    }
}
