//! The algorithms, each written once for every link, and the list that selection picks from.
//!
//! Costs are per member, with `p` members, `n` bytes in a vector and `b` bytes in a block.

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod bcast;
mod flat;
mod gather;
mod reduce;
mod reduce_scatter;

use crate::{Collective, Kind, Outcome, group::Group, pool::Boxed};

/// One way to run one collective.
pub struct Algorithm {
    /// The collectives that it runs.
    pub kinds: &'static [Kind],
    /// Its name in TUNE rules and traces.
    pub name: &'static str,
    /// Its idea, in a line.
    pub about: &'static str,
    /// Whether it works only on a team that is split into hosts or cache groups.
    pub hierarchical: bool,
    pub(crate) start: for<'a> fn(Group<'a>, &'a Collective) -> Boxed<'a, Outcome>,
}

macro_rules! algorithms {
    ($($variant:ident $kinds:tt { $($name:literal => $($part:ident)::+, $about:literal;)* })*) => {
        &[$($(Algorithm {
            kinds: { use Kind::*; &$kinds },
            name: $name,
            about: $about,
            hierarchical: matches!([$(stringify!($part)),+][0].as_bytes(), b"hierarchy"),
            start: |group, collective| {
                let Collective::$variant(call) = collective else { unreachable!("selection goes by kind") };
                group.boxed(|| $($part)::+(group, call))
            },
        },)*)*]
    };
}

/// Every algorithm. A number in a TUNE rule counts among those of one collective, from zero.
pub static ALGORITHMS: &[Algorithm] = algorithms! {
    Barrier [Barrier] {
        "direct" => barrier::direct, "everybody signals everybody";
    }
    Fanin [Fanin] {
        "direct" => barrier::fanin_direct, "everybody signals the root";
    }
    Fanout [Fanout] {
        "direct" => barrier::fanout_direct, "the root signals everybody";
    }
    Bcast [Bcast] {
        "direct" => bcast::direct, "the root streams to everybody at once";
    }
    Allreduce [Allreduce] {
        "direct" => allreduce::direct, "everybody reduces everybody's whole vector";
        "sliced" => allreduce::sliced, "each member reduces one slice and hands it to all";
    }
    Reduce [Reduce] {
        "direct" => reduce::direct, "the root reduces everybody's whole vector";
        "sliced" => reduce::sliced, "each member reduces one slice and hands it to the root";
    }
    ReduceScatter [ReduceScatter, ReduceScatterv] {
        "direct" => reduce_scatter::direct, "each block goes straight to the member that reduces it";
    }
    Allgather [Allgather, Allgatherv] {
        "direct" => allgather::direct, "everybody streams to everybody at once";
    }
    Gather [Gather, Gatherv] {
        "direct" => gather::direct, "everybody streams to the root";
    }
    Scatter [Scatter, Scatterv] {
        "direct" => gather::scatter_direct, "the root streams to everybody";
    }
    Alltoall [Alltoall, Alltoallv] {
        "pairwise" => alltoall::pairwise, "each pair swaps its blocks, a window of peers at a time";
    }
};

impl Algorithm {
    /// The algorithms for `kind`, in the order that their numbers follow.
    pub fn all_for(kind: Kind) -> impl Iterator<Item = &'static Self> {
        ALGORITHMS.iter().filter(move |algorithm| algorithm.kinds.contains(&kind))
    }
}
