//! Sorts keys that are spread over the ranks, so that each rank's are below the next one's.
//!
//!     cargo build --release --example sample_sort
//!     plenum run --ranks 4 target/release/examples/sample_sort
//!
//! Samples of everybody's keys give the boundaries, and one alltoallv takes each key to its rank.

use plenum::{Op, Result, Team};

/// Gives this rank's part of the sorted whole. Every rank brings at least one key.
fn sort(team: &Team, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    let ranks = team.size();
    keys.sort_unstable();
    let own_samples: Vec<_> = (0..ranks).map(|part| keys[part * keys.len() / ranks]).collect();
    let mut samples = vec![0; ranks * ranks];
    team.allgather(&own_samples, &mut samples).run()?;
    samples.sort_unstable();

    let start = |rank: usize| match samples.get(rank * ranks) {
        Some(boundary) => keys.partition_point(|key| key < boundary),
        None => keys.len(),
    };
    let outgoing: Vec<_> = (0..ranks).map(|rank| start(rank + 1) - start(rank)).collect();
    let mut incoming = vec![0; ranks];
    team.alltoall(&outgoing, &mut incoming).run()?;

    let mut mine = vec![0; incoming.iter().sum()];
    team.alltoallv(&keys, &outgoing, &mut mine, &incoming).run()?;
    mine.sort_unstable();
    Ok(mine)
}

/// The number of all ranks' keys, and a checksum of them that ignores their order.
fn census(team: &Team, keys: &[u64]) -> Result<[u64; 2]> {
    let checksum = keys.iter().fold(0, |sum: u64, key| sum.wrapping_add(key.wrapping_mul(*key)));
    let mut totals = [keys.len() as u64, checksum];
    team.allreduce_in_place(&mut totals, Op::Sum).run()?;
    Ok(totals)
}

fn main() -> Result<()> {
    let team = plenum::init()?;
    let mut random = fastrand::Rng::with_seed(team.rank() as u64);
    let keys: Vec<_> = (0..random.usize(50_000..100_000)).map(|_| random.u64(..)).collect();
    let before = census(&team, &keys)?;

    let mine = sort(&team, keys)?;

    assert_eq!(census(&team, &mine)?, before, "keys were lost or changed");
    let ends = team.allgather_value([mine[0], mine[mine.len() - 1]])?;
    assert!(mine.is_sorted() && ends.as_flattened().is_sorted(), "the keys are out of order");
    if team.rank() == 0 {
        println!("{} ranks sorted {} keys", team.size(), before[0]);
    }
    Ok(())
}
