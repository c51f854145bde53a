//! Rank 1 ends: in a collective, during set-up, or once it has done its part.

use std::{
    process, thread,
    time::{Duration, SystemTime},
};

use plenum::{Bootstrap, Library, Machine, Op, Result, launch};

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

/// All repeat one collective, in the midst of which another thread kills the victim.
pub(super) fn in_collective(collective: &str) -> Result<()> {
    let world = super::join()?;
    world.barrier().run()?;
    if world.rank() == VICTIM {
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(100));
            die();
        });
    }
    let mut data = vec![0u32; world.size() << 17];
    loop {
        let outcome = match collective {
            "barrier" => world.barrier().run(),
            "allreduce" => world.allreduce_in_place(&mut data, Op::Max).run(),
            "alltoall" => world.alltoall_in_place(&mut data).run(),
            "bcast-from" => world.bcast(&mut data, VICTIM).run(),
            "bcast-to" => world.bcast(&mut data, 0).run(),
            _ => panic!("there is no collective {collective}"),
        };
        outcome.inspect_err(|_| stamp("noticed"))?;
    }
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
