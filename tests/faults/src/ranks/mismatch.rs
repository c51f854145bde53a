//! Calls in which the last member differs from the rest, each on a team of its own.

use std::time::{Duration, Instant};

use plenum::{Op, Result, Team};

/// Elements enough for other algorithms and protocols than those of a short call.
const LONG: usize = 1 << 18;

/// One member's call. It is told whether it is the odd one.
type Case = fn(&Team, bool) -> Result<()>;

fn either<T>(odd: bool, usual: T, other: T) -> T {
    if odd { other } else { usual }
}

fn sum(team: &Team, count: usize) -> Result<()> {
    team.allreduce_in_place(&mut vec![1i32; count], Op::Sum).run()
}

fn bcast(team: &Team, count: usize, root: usize) -> Result<()> {
    team.bcast(&mut vec![1i32; count], root).run()
}

/// The odd member sends `sent` elements to rank 0, which expects `expected`. Other blocks have 4.
fn alltoallv(team: &Team, odd: bool, sent: usize, expected: usize) -> Result<()> {
    let (mut to, mut from) = (vec![4; team.size()], vec![4; team.size()]);
    to[0] = either(odd, 4, sent);
    from[team.size() - 1] = either(team.rank() == 0, 4, expected);
    let (src, mut dst) = (vec![1i32; to.iter().sum()], vec![0; from.iter().sum()]);
    team.alltoallv(&src, &to, &mut dst, &from).run()
}

/// The odd member gives `sent` elements where the others count on `expected`.
fn gatherv(
    team: &Team,
    odd: bool,
    sent: usize,
    expected: usize,
    root: Option<usize>,
) -> Result<()> {
    let mut counts = vec![4; team.size()];
    counts[team.size() - 1] = either(odd, expected, sent);
    let (src, mut dst) = (vec![1i32; counts[team.rank()]], vec![0; counts.iter().sum()]);
    match root {
        Some(root) => team.gatherv(&src, &mut dst, &counts, root).run(),
        None => team.allgatherv(&src, &mut dst, &counts).run(),
    }
}

const CASES: &[(&str, Case)] = &[
    ("collective", |team, odd| if odd { team.barrier().run() } else { sum(team, 4) }),
    ("one-way", |team, odd| if odd { bcast(team, 4, 0) } else { sum(team, 4) }),
    ("size", |team, odd| sum(team, either(odd, 4, 5))),
    ("algorithm", |team, odd| sum(team, either(odd, 4, LONG))),
    ("long", |team, odd| sum(team, either(odd, LONG, LONG + 1))),
    ("zero", |team, odd| sum(team, either(odd, 4, 0))),
    ("datatype", |team, odd| match odd {
        true => team.allreduce_in_place(&mut [1f32; 4], Op::Sum).run(),
        false => sum(team, 4),
    }),
    ("operation", |team, odd| {
        team.allreduce_in_place(&mut [1i32; 4], either(odd, Op::Sum, Op::Max)).run()
    }),
    ("two-roots", |team, odd| bcast(team, 4, either(odd, 0, team.rank()))),
    ("two-long-roots", |team, odd| bcast(team, LONG, either(odd, 0, team.rank()))),
    ("no-root", |team, _| bcast(team, 4, (team.rank() + 1) % team.size())),
    ("two-sinks", |team, odd| {
        team.reduce_in_place(&mut [1i32; 4], Op::Sum, either(odd, 0, team.rank())).run()
    }),
    ("no-sink", |team, _| {
        team.reduce_in_place(&mut [1i32; 4], Op::Sum, (team.rank() + 1) % team.size()).run()
    }),
    ("scan", |team, odd| match odd {
        true => team.exscan_in_place(&mut [1i32; 4], Op::Sum).run(),
        false => team.scan_in_place(&mut [1i32; 4], Op::Sum).run(),
    }),
    ("scan-size", |team, odd| {
        team.scan_in_place(&mut vec![1; either(odd, 4, LONG)], Op::Sum).run()
    }),
    ("alltoallv", |team, odd| alltoallv(team, odd, 5, 7)),
    ("alltoallv-unsent", |team, odd| alltoallv(team, odd, 0, 7)),
    ("alltoallv-unwanted", |team, odd| alltoallv(team, odd, 5, 0)),
    ("gatherv", |team, odd| gatherv(team, odd, 5, 7, Some(0))),
    ("gatherv-unsent", |team, odd| gatherv(team, odd, 0, 7, Some(0))),
    ("gatherv-unwanted", |team, odd| gatherv(team, odd, 5, 0, Some(0))),
    ("allgatherv", |team, odd| gatherv(team, odd, 5, 7, None)),
    ("allgatherv-unsent", |team, odd| gatherv(team, odd, 0, 7, None)),
];

/// For each case, prints its name, how many calls succeeded before the error, and the error.
pub(super) fn run() -> Result<()> {
    let world = super::join()?;
    for (name, case) in CASES {
        let (team, began) = (world.duplicate()?, Instant::now());
        let (mut outcome, mut succeeded) = (case(&team, team.rank() == team.size() - 1), 0);
        // A member that only sends may be done before anybody knows.
        while outcome.is_ok() {
            assert!(began.elapsed() < Duration::from_secs(20), "{name} went unnoticed");
            (outcome, succeeded) = (team.barrier().run(), succeeded + 1);
        }
        let error = outcome.unwrap_err();
        println!("case {name} {succeeded} {:?} {error}", error.kind());
        assert_eq!(world.allreduce_value(1, Op::Sum)?, world.size(), "other teams go on");
    }
    // Nobody waits in this one, and its team is gone before the next regular look.
    let team = world.duplicate()?;
    let _ = bcast(&team, 9, team.rank());
    world.barrier().run()?;
    Ok(())
}
