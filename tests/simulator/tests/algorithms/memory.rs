//! With 256 ranks on a host, no default algorithm takes more than 1.25 MiB a rank, however long the
//! message and however late one rank. That counts scratch, unexpected messages, futures and tables, and
//! all that earlier calls have left for reuse.

use plenum_components::Kind::{self, *};
use plenum_simulator::{Case, Model, Report, Setup};
use strum::VariantArray;

const RANKS: usize = 256;
const BOUND: usize = 1280 << 10;

/// Bytes in the vector or in a block: the most that a slot holds, about the most that goes straight to
/// all, and enough for credits or several slices.
fn lengths(kind: Kind) -> &'static [usize] {
    match kind {
        Barrier | Fanin | Fanout => &[0],
        Bcast => &[600, 8000, 8 << 20],
        Allreduce | Reduce => &[600, 8000, 500 << 10, 2 << 20],
        Scan | Exscan => &[600, 8000, 256 << 10],
        Gather | Gatherv | Scatter | Scatterv => &[256, 600, 160 << 10],
        Alltoall | Alltoallv => &[16, 600, 40 << 10],
        Allgather | Allgatherv | ReduceScatter | ReduceScatterv => &[64, 2000, 16 << 10],
    }
}

fn check(setup: Setup) {
    let job = setup.job();
    for &kind in Kind::VARIANTS {
        // The late rank is one that much is sent to.
        let late = if matches!(kind, Reduce | Gather | Gatherv) { 0 } else { 128 };
        for &bytes in lengths(kind) {
            let Report { peak, choice, .. } =
                job.measure_with(Case::of(kind, bytes), Model::CLUSTER, Some(late));
            assert!(peak <= BOUND, "{kind} of {bytes} bytes by {choice} has taken {peak} bytes");
        }
    }
}

#[test]
fn on_one_host() {
    check(Setup::new(RANKS, |_| 0));
}

#[test]
fn on_a_crowded_host() {
    check(Setup::new(RANKS, |_| 0).crowded());
}

#[test]
fn in_cache_domains() {
    check(Setup::new(RANKS, |_| 0).domains(|member| member / 8));
}

#[test]
fn with_a_rank_on_another_host() {
    check(Setup::new(RANKS + 1, |member| member / RANKS));
}
