//! Rank 1 ends: in a collective, during set-up, or once it has done its part.

use std::{
    process, thread,
    time::{Duration, Instant, SystemTime},
};

use plenum::{Bootstrap, Library, Machine, Op, Pending, Pod, Result, launch, scope};

const VICTIM: usize = 1;

/// Prints `event` with the time in seconds.
fn stamp(event: &str) {
    println!("{event} {}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
}

fn die() {
    println!("victim rank {VICTIM} (host {}, pid {})", Machine::detect().host, process::id());
    stamp("died");
    // SAFETY: it takes no pointer, and ends the process.
    unsafe { libc::raise(libc::SIGKILL) };
}

/// All repeat one collective, in the midst of which the victim dies. It does so between two polls, since a
/// death inside a send can block UCX's shared memory, which `mid_send.rs` tests.
pub(super) fn in_collective(collective: &str) -> Result<()> {
    let world = super::join()?;
    world.barrier().run()?;
    let (mut data, began) = (vec![0u32; world.size() << 17], Instant::now());
    let die_if_due = || {
        if world.rank() == VICTIM && began.elapsed() > Duration::from_millis(100) {
            die();
        }
    };
    loop {
        let outcome = scope(|scope| match collective {
            "barrier" => poll(world.barrier().start(scope)?, die_if_due),
            "allreduce" => {
                poll(world.allreduce_in_place(&mut data, Op::Max).start(scope)?, die_if_due)
            }
            "alltoall" => poll(world.alltoall_in_place(&mut data).start(scope)?, die_if_due),
            "bcast-from" => poll(world.bcast(&mut data, VICTIM).start(scope)?, die_if_due),
            "bcast-to" => poll(world.bcast(&mut data, 0).start(scope)?, die_if_due),
            _ => panic!("there is no collective {collective}"),
        });
        outcome.inspect_err(|_| stamp("noticed"))?;
    }
}

/// Waits for `call`, and runs `before_each_poll`.
fn poll<T: Pod>(call: Pending<'_, T>, before_each_poll: impl Fn()) -> Result<()> {
    before_each_poll();
    while !call.is_done() {
        before_each_poll();
    }
    call.wait().map(drop)
}

/// Ranks 1 and 2 exit. Once rank 0 has seen the end of rank 1 on another team, it waits for rank 2 alone.
pub(super) fn two_at_once() -> Result<()> {
    let world = super::join()?;
    world.barrier().run()?;
    if world.rank() > 0 {
        process::exit(0);
    }
    _ = world.duplicate()?.bcast(&mut [0u8], VICTIM).run();
    world.bcast(&mut [0u8], 2).run()
}

/// A bootstrap in which the victim dies instead of starting one of the exchanges.
struct Doomed {
    inner: Box<dyn Bootstrap>,
    exchanges_left: usize,
    /// Whether it passes on the launcher's word of a death. MPI's allgather would just wait.
    tells: bool,
}

impl Bootstrap for Doomed {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        if self.rank() == VICTIM {
            self.exchanges_left.checked_sub(1).map_or_else(die, |left| self.exchanges_left = left);
        }
        self.inner.start(mine)
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        self.inner.poll().or_else(|error| if self.tells { Err(error) } else { Ok(None) })
    }
}

pub(super) fn in_set_up(exchanges_left: usize, tells: bool) -> Result<()> {
    let mut bootstrap = Doomed { inner: launch::bootstrap()?, exchanges_left, tells };
    super::join_with(&Library::new()?, &mut bootstrap).map(drop).inspect_err(|_| stamp("noticed"))
}

/// The victim sends its parts and exits with its context open, long before the last rank arrives.
pub(super) fn leave_early() -> Result<()> {
    let world = super::join()?;
    world.barrier().run()?;
    if world.rank() == world.size() - 1 {
        thread::sleep(Duration::from_secs(3));
    }
    let (mut word, mut ranks) = ([world.rank()], vec![0; world.size()]);
    world.bcast(&mut word, VICTIM).run()?;
    world.gather(&[world.rank()], &mut ranks, 0).run()?;
    if world.rank() == VICTIM {
        process::exit(0);
    }
    assert_eq!(word, [VICTIM]);
    assert!(world.rank() != 0 || ranks.into_iter().eq(0..world.size()));
    Ok(())
}

/// Ranks 2 and 1 make a team, in that order. Rank 2 exits without joining its barrier.
pub(super) fn leave_a_team() -> Result<()> {
    let world = super::join()?;
    world.barrier().run()?;
    match world.rank() {
        1 => {
            let error = world.subset(&[2, 1])?.barrier().run().unwrap_err();
            println!("lost {:?} {error}", error.lost_rank());
        }
        2 => process::exit(0),
        _ => {}
    }
    Ok(())
}
