//! The algorithms, each written once for every link, and the list that selection picks from.
//!
//! Costs are per member, with `p` members, `n` bytes in a vector and `b` bytes in a block. `k`
//! is the radix, and `log` without a base is that to base 2, rounded up.
//!
//! An algorithm is an `async fn`. Where its transfers are single messages and speed matters most, it
//! is a plain function of [`steps!`](crate::group::steps), which needs no future unless it must wait.

mod allgather;
mod allreduce;
mod alltoall;
mod barrier;
mod bcast;
mod bruck;
mod circulant;
mod exchange;
mod flat;
mod gather;
mod hierarchy;
mod knomial;
mod reduce;
mod reduce_scatter;
mod ring;
mod slices;
mod tree;

use crate::{
    CallState, Collective, Communicator,
    group::{Group, Started, Work},
    selection::Tuning,
};
use plenum_components::Kind;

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
    pub(crate) start: Start,
}

/// It takes a group in its parts, which travel in registers.
type Start =
    for<'a> fn(&'a CallState, &'a Communicator, &'a Tuning, u64, &'a Collective) -> Started<'a>;

macro_rules! algorithms {
    ($($variant:ident $kinds:tt { $($name:literal => $($part:ident)::+, $about:literal;)* })*) => {
        &[$($(Algorithm {
            kinds: { use Kind::*; &$kinds },
            name: $name,
            about: $about,
            hierarchical: matches!([$(stringify!($part)),+][0].as_bytes(), b"hierarchy"),
            start: |running, comm, tuning, step, collective| {
                let group = Group::new(running, comm, tuning, step);
                let Collective::$variant(call) = collective else { unreachable!("selection goes by kind") };
                Work::begin(group, #[inline(always)] move |group| $($part)::+(group, call))
            },
        },)*)*]
    };
}

/// Every algorithm. A number in a TUNE rule counts among those of one collective, from zero.
pub static ALGORITHMS: &[Algorithm] = algorithms! {
    Barrier [Barrier] {
        "direct" => barrier::direct, "everybody signals everybody";
        "dissemination" => knomial::dissemination, "signals go k times as far in each round";
        "leaders" => hierarchy::barrier, "fan in to each part's leader, a barrier of the leaders, fan out";
    }
    Fanin [Fanin] {
        "direct" => barrier::fanin_direct, "everybody signals the root";
        "knomial" => tree::fanin, "signals go up a k-nomial tree";
    }
    Fanout [Fanout] {
        "direct" => barrier::fanout_direct, "the root signals everybody";
        "knomial" => tree::fanout, "signals go down a k-nomial tree";
    }
    Bcast [Bcast] {
        "direct" => bcast::direct, "the root streams to everybody at once";
        "knomial" => tree::bcast_knomial, "pieces go down a k-nomial tree";
        "circulant" => circulant::bcast, "a scatter by halves, then a circulant allgather";
        "double_tree" => tree::bcast_double, "each half streams down a binary tree of its own";
        "leaders" => hierarchy::bcast, "to one member of each part, then within the parts";
    }
    Allreduce [Allreduce] {
        "direct" => allreduce::direct, "everybody reduces everybody's whole vector";
        "sliced" => allreduce::sliced, "each member reduces one slice and hands it to all";
        "knomial" => knomial::allreduce, "groups of k swap and reduce whole vectors in each round";
        "circulant" => circulant::allreduce, "a reduce-scatter and an allgather, of log p rounds each";
        "ring" => ring::allreduce, "a reduce-scatter and an allgather between neighbours";
        "leaders" => hierarchy::allreduce_leaders, "reduce to each part's leader, allreduce among them, bcast";
        "rails" => hierarchy::allreduce_rails, "each member of a part takes one slice to the other parts";
    }
    Reduce [Reduce] {
        "direct" => reduce::direct, "the root reduces everybody's whole vector";
        "sliced" => reduce::sliced, "each member reduces one slice and hands it to the root";
        "knomial" => tree::reduce_knomial, "pieces go up a k-nomial tree";
        "circulant" => circulant::reduce, "a circulant reduce-scatter, then a gather by halves";
        "double_tree" => tree::reduce_double, "each half streams up a binary tree of its own";
        "leaders" => hierarchy::reduce, "within the parts, then among one member of each";
    }
    ReduceScatter [ReduceScatter, ReduceScatterv] {
        "direct" => reduce_scatter::direct, "each block goes straight to the member that reduces it";
        "circulant" => circulant::reduce_scatter, "each round passes on half of the blocks that are left";
        "ring" => ring::reduce_scatter, "each block goes round the ring, collecting inputs";
    }
    Allgather [Allgather, Allgatherv] {
        "direct" => allgather::direct, "everybody streams to everybody at once";
        "circulant" => circulant::allgather, "each round doubles the blocks that a member has";
        "ring" => ring::allgather, "each block goes round the ring";
    }
    Allgather [Allgather] {
        "leaders" => hierarchy::allgather, "gather to each part's leader, allgather among them, bcast";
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
    Alltoall [Alltoall] {
        "bruck" => bruck::alltoall, "blocks travel in bundles, one round for each bit of their distance";
        "leaders" => hierarchy::alltoall, "the leaders swap all blocks on behalf of their parts";
    }
};

impl Algorithm {
    /// The algorithms for `kind`, in the order that their numbers follow.
    pub fn all_for(kind: Kind) -> impl Iterator<Item = &'static Self> {
        ALGORITHMS.iter().filter(move |algorithm| algorithm.kinds.contains(&kind))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// TUNE rules may name an algorithm by its number, so new ones go at the end.
    #[test]
    fn algorithms_keep_their_numbers() {
        use Kind::*;
        let numbered: [(&[Kind], &str); 10] = [
            (&[Barrier], "direct dissemination leaders"),
            (&[Fanin, Fanout], "direct knomial"),
            (&[Bcast], "direct knomial circulant double_tree leaders"),
            (&[Allreduce], "direct sliced knomial circulant ring leaders rails"),
            (&[Reduce], "direct sliced knomial circulant double_tree leaders"),
            (&[ReduceScatter, ReduceScatterv, Allgatherv], "direct circulant ring"),
            (&[Allgather], "direct circulant ring leaders"),
            (&[Gather, Gatherv, Scatter, Scatterv], "direct"),
            (&[Alltoall], "pairwise bruck leaders"),
            (&[Alltoallv], "pairwise"),
        ];
        for (kinds, names) in numbered {
            for &kind in kinds {
                let found: Vec<_> = Algorithm::all_for(kind).map(|known| known.name).collect();
                assert!(found.join(" ").starts_with(names), "{kind} has {found:?}");
            }
        }
    }
}
