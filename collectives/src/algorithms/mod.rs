//! The algorithms, each written once for every transport, and the list that selection picks from.
//!
//! Costs are per rank, with `p` ranks, `n` bytes in a vector and `b` bytes in a block. `k` is the radix,
//! and `log` without a base is that to base 2, rounded up.
//!
//! An algorithm takes a [`Group`] and the collective's arguments. Most are an `async fn`, polled by the
//! context's progress with no runtime. Those that serve short calls on few ranks are written with
//! [`steps!`](crate::p2p::steps) instead, which reads alike but builds no future unless it must wait.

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
mod put;
mod reduce;
mod reduce_scatter;
mod ring;
mod scan;
mod slices;
mod tree;

use plenum_components::{Kind, outlined};

use crate::{
    Algorithm, Collective,
    p2p::{Group, Outcome, Started},
};

/// Calls an algorithm. Those in `hierarchy` get the communicator's hierarchy too.
macro_rules! invoke {
    (hierarchy::$function:ident, $group:ident, $comm:ident, $args:ident) => {{
        let hierarchy = $comm.hierarchy.as_deref().expect("it is selected only where there is one");
        hierarchy::$function($group, hierarchy, $args)
    }};
    ($module:ident::$function:ident, $group:ident, $comm:ident, $args:ident) => {
        $module::$function($group, $args)
    };
}

/// Makes the list of [`Algorithm`]s from entries `Variant [kinds] { "name" => function, "idea"; }`.
macro_rules! algorithms {
    ($($variant:ident $kinds:tt { $($name:literal => $module:ident::$function:ident, $about:literal;)* })*) => {
        &[$($(Algorithm {
            kinds: { use Kind::*; &$kinds },
            name: $name,
            about: $about,
            hierarchical: matches!(stringify!($module).as_bytes(), b"hierarchy"),
            start: |call, comm, tuning, phase, collective| {
                let group = Group::new(call, &comm.topology, tuning, phase);
                let Collective::$variant(args) = collective else { unreachable!("selection goes by kind") };
                Startable::start(group, #[inline(always)] move |group| invoke!($module::$function, group, comm, args))
            },
        },)*)*]
    };
}

/// Every algorithm. A TUNE rule may name one by its number among those of its collective, so a new one
/// goes after the others of that collective.
pub static ALGORITHMS: &[Algorithm] = algorithms! {
    Barrier [Barrier] {
        "direct" => barrier::direct, "everybody signals everybody";
        "dissemination" => knomial::dissemination, "signals go k times as far in each round";
        "leaders" => hierarchy::barrier, "fan in to each subgroup's leader, a barrier of the leaders, fan out";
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
        "knomial" => tree::bcast_knomial, "fragments go down a k-nomial tree";
        "circulant" => circulant::bcast, "a scatter by halves, then a circulant allgather";
        "double_tree" => tree::bcast_double, "each half streams down a binary tree of its own";
        "leaders" => hierarchy::bcast, "to one rank of each subgroup, then within the subgroups";
    }
    Allreduce [Allreduce] {
        "direct" => allreduce::direct, "everybody reduces everybody's whole vector";
        "sliced" => allreduce::sliced, "each rank reduces one slice and hands it to all";
        "knomial" => knomial::allreduce, "groups of k swap and reduce whole vectors in each round";
        "circulant" => circulant::allreduce, "a reduce-scatter and an allgather, of log p rounds each";
        "ring" => ring::allreduce, "a reduce-scatter and an allgather between neighbours";
        "leaders" => hierarchy::allreduce_leaders, "reduce to each subgroup's leader, allreduce among them, bcast";
        "rails" => hierarchy::allreduce_rails, "each rank of a subgroup takes one slice to the other subgroups";
    }
    Reduce [Reduce] {
        "direct" => reduce::direct, "the root reduces everybody's whole vector";
        "sliced" => reduce::sliced, "each rank reduces one slice and hands it to the root";
        "knomial" => tree::reduce_knomial, "fragments go up a k-nomial tree";
        "circulant" => circulant::reduce, "a circulant reduce-scatter, then a gather by halves";
        "double_tree" => tree::reduce_double, "each half streams up a binary tree of its own";
        "leaders" => hierarchy::reduce, "within the subgroups, then among one rank of each";
    }
    ReduceScatter [ReduceScatter, ReduceScatterv] {
        "direct" => reduce_scatter::direct, "each block goes straight to the rank that reduces it";
        "circulant" => circulant::reduce_scatter, "each round passes on half of the blocks that are left";
        "ring" => ring::reduce_scatter, "each block goes round the ring, collecting inputs";
    }
    Allgather [Allgather, Allgatherv] {
        "direct" => allgather::direct, "everybody streams to everybody at once";
        "circulant" => circulant::allgather, "each round doubles the blocks that a rank has";
        "ring" => ring::allgather, "each block goes round the ring";
    }
    Allgather [Allgather] {
        "leaders" => hierarchy::allgather, "gather to each subgroup's leader, allgather among them, bcast";
    }
    Gather [Gather, Gatherv] {
        "direct" => gather::direct, "everybody streams to the root";
    }
    Gather [Gather] {
        "knomial" => gather::knomial, "blocks go up a k-nomial tree, each subtree's as one";
        "leaders" => hierarchy::gather, "within the subgroups, then from one rank of each";
    }
    Scatter [Scatter, Scatterv] {
        "direct" => gather::scatter_direct, "the root streams to everybody";
    }
    Scatter [Scatter] {
        "knomial" => gather::scatter_knomial, "blocks go down a k-nomial tree, each subtree's as one";
        "leaders" => hierarchy::scatter, "to one rank of each subgroup, then within the subgroups";
    }
    Alltoall [Alltoall, Alltoallv] {
        "pairwise" => alltoall::pairwise, "each pair swaps its blocks, a window of peers at a time";
    }
    Alltoall [Alltoall] {
        "bruck" => bruck::alltoall, "blocks travel in bundles, one round for each bit of their distance";
        "leaders" => hierarchy::alltoall, "the leaders swap all blocks on behalf of their subgroups";
    }
    Scan [Scan, Exscan] {
        "direct" => scan::direct, "everybody sends its vector to all later ranks";
        "knomial" => scan::knomial, "sums reach k times as far back in each round";
        "doubling" => scan::doubling, "sums reach twice as far back in each round";
        "chain" => scan::chain, "each rank adds its input to a fragment and passes it on";
    }
};

/// Runs a [`Put`](crate::Put), whatever selection has chosen for an ordinary alltoallv.
pub static PUT: &Algorithm = &algorithms! {
    Put [Alltoallv] {
        "onesided" => put::pairwise, "the senders say where their blocks go, then each pair swaps them";
    }
}[0];

impl Algorithm {
    /// The algorithms for `kind`, in the order that their numbers follow.
    pub fn all_for(kind: Kind) -> impl Iterator<Item = &'static Self> {
        ALGORITHMS.iter().filter(move |algorithm| algorithm.kinds.contains(&kind))
    }
}

/// What an algorithm's function returns: [`Started`] work, or a future that has yet to run.
trait Startable<'a>: Sized {
    fn start(group: Group<'a>, algorithm: impl FnOnce(Group<'a>) -> Self) -> Started<'a>;
}

impl<'a> Startable<'a> for Started<'a> {
    #[inline(always)]
    fn start(group: Group<'a>, algorithm: impl FnOnce(Group<'a>) -> Self) -> Self {
        // Two ranks on shared memory get a copy of the code from which the compiler drops the loops over
        // ranks, and the look-ups of the peer.
        match group.as_pair() {
            Some(pair) => algorithm(pair),
            None => outlined(move || algorithm(group)),
        }
    }
}

impl<'a, F: Future<Output = Outcome> + 'a> Startable<'a> for F {
    #[inline(always)]
    fn start(group: Group<'a>, algorithm: impl FnOnce(Group<'a>) -> Self) -> Started<'a> {
        Started::new(
            group.call,
            #[inline(always)]
            || algorithm(group),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// TUNE rules may name an algorithm by its number, so new ones go at the end.
    #[test]
    fn algorithms_keep_their_numbers() {
        use Kind::*;
        let numbered: [(&[Kind], &str); _] = [
            (&[Barrier], "direct dissemination leaders"),
            (&[Fanin, Fanout], "direct knomial"),
            (&[Bcast], "direct knomial circulant double_tree leaders"),
            (&[Allreduce], "direct sliced knomial circulant ring leaders rails"),
            (&[Reduce], "direct sliced knomial circulant double_tree leaders"),
            (&[ReduceScatter, ReduceScatterv, Allgatherv], "direct circulant ring"),
            (&[Allgather], "direct circulant ring leaders"),
            (&[Gather, Scatter], "direct knomial leaders"),
            (&[Gatherv, Scatterv], "direct"),
            (&[Alltoall], "pairwise bruck leaders"),
            (&[Alltoallv], "pairwise"),
            (&[Scan, Exscan], "direct knomial doubling chain"),
        ];
        for (kinds, names) in numbered {
            for &kind in kinds {
                let found: Vec<_> = Algorithm::all_for(kind).map(|known| known.name).collect();
                assert!(found.join(" ").starts_with(names), "{kind} has {found:?}");
            }
        }
    }
}
