//! A rank is killed in the middle of a job. The others make a team without it and finish the work.
//!
//!     cargo build --release --example survivors
//!     plenum run --ranks 4 --keep-going target/release/examples/survivors
//!
//! The error names the lost rank, and reaches every member. `Team::subset` sends no message, so it
//! works although the old team has failed.

use plenum::{Op, Result, Team};

const BATCHES: usize = 20;
const BATCH_LEN: u64 = 1000;
const VICTIM: usize = 1;

/// Adds the sum of squares of each remaining batch of numbers to `sums`.
fn work(team: &Team, sums: &mut Vec<u64>, is_victim: bool) -> Result<()> {
    // A collective may succeed on some members and fail on others, so all go back to what all have.
    sums.truncate(team.allreduce_value(sums.len(), Op::Min)?);
    while sums.len() < BATCHES {
        if is_victim && sums.len() == BATCHES / 2 {
            // SAFETY: it takes no pointer, and ends the process.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        let first = sums.len() as u64 * BATCH_LEN;
        let share = (first..first + BATCH_LEN).skip(team.rank()).step_by(team.size());
        sums.push(team.allreduce_value(share.map(|number| number * number).sum(), Op::Sum)?);
    }
    Ok(())
}

fn main() -> Result<()> {
    let world = plenum::init()?;
    let (mut alive, mut sums) = (Vec::from_iter(0..world.size()), Vec::new());
    // Each team is cut from the world, so survivors that know of the same deaths make the same team.
    while let Err(error) = work(&world.subset(&alive)?, &mut sums, world.rank() == VICTIM) {
        let Some(lost) = error.lost_rank() else { return Err(error) };
        println!("rank {} goes on without rank {}", world.rank(), alive.remove(lost));
    }

    let n = BATCHES as u64 * BATCH_LEN;
    assert_eq!(sums.iter().sum::<u64>(), (n - 1) * n * (2 * n - 1) / 6, "the sum is wrong");
    if world.rank() == alive[0] {
        println!("{} of {} ranks finished the sum", alive.len(), world.size());
    }
    Ok(())
}
