//! Hierarchical allreduce.

use super::stages::{Stage, pipeline};
use crate::{
    Allgather, Allreduce, Bcast, Blocks, Buf, Collective, Reduce, ReduceScatter,
    algorithms::slices::Slices,
    p2p::{Group, Outcome, Started},
    plan::Hierarchy,
};

/// Each subgroup reduces to its leader, the leaders allreduce, and each broadcasts to its subgroup. It
/// sends the fewest messages between subgroups, which is best for short vectors.
pub(crate) async fn leaders(
    group: Group<'_>,
    hierarchy: &Hierarchy,
    args: &Allreduce<'_>,
) -> Outcome {
    let subgroup = &hierarchy.subgroup;
    pipeline(group, hierarchy, segments(group, args), async |group, stage, segment| {
        let (src, buf) = (segment.of(args.src), segment.of(args.dst));
        match (stage, hierarchy.rail(0)) {
            (Stage::Before, leaders) => {
                let dst = if leaders.is_some() { buf } else { Buf::EMPTY };
                let reduce = Reduce { src, dst, reduction: args.reduction.partial(), root: 0 };
                subgroup.run(group, Collective::Reduce(reduce)).await
            }
            (Stage::Across, Some(leaders)) => leaders.run(group, in_place(args, buf)).await,
            (Stage::Across, None) => Ok(()),
            (Stage::After, _) => {
                subgroup.run(group, Collective::Bcast(Bcast { buf, root: 0 })).await
            }
        }
    })
    .await
}

/// Each subgroup reduce-scatters over its rails, each rail allreduces its slice, and each subgroup
/// allgathers. So all the ranks that have a rail share the reducing and the network's work.
pub(crate) async fn rails(
    group: Group<'_>,
    hierarchy: &Hierarchy,
    args: &Allreduce<'_>,
) -> Outcome {
    let Hierarchy { ref subgroup, rails, .. } = *hierarchy;
    if rails == 1 {
        return Started::new(group.call, || leaders(group, hierarchy, args)).await;
    }
    let unit = args.reduction.element_size();
    // A block for each rank of the subgroup, which is empty for those without a rail.
    let slices = |whole| match Blocks::split(whole, rails, unit) {
        even @ Blocks::Even { stride, .. } if stride * subgroup.size() == whole.len() => even,
        ragged => Blocks::Varied((0..subgroup.size()).map(|rank| ragged.get(rank)).collect()),
    };
    pipeline(group, hierarchy, segments(group, args), async |group, stage, segment| {
        let (src, dst) = (segment.of(args.src), segment.of(args.dst));
        let own = Blocks::split(dst, rails, unit).get(subgroup.rank());
        match (stage, hierarchy.rail(subgroup.rank())) {
            (Stage::Before, _) => {
                let reduction = args.reduction.partial();
                let scatter = ReduceScatter { src: slices(src), dst: own, reduction };
                subgroup.run(group, Collective::ReduceScatter(scatter)).await
            }
            (Stage::Across, Some(rail)) if !own.is_empty() => {
                rail.run_one_of(rails, group, in_place(args, own)).await
            }
            (Stage::Across, _) => Ok(()),
            (Stage::After, _) => {
                let gather = Allgather { src: own, dst: slices(dst) };
                subgroup.run(group, Collective::Allgather(gather)).await
            }
        }
    })
    .await
}

fn segments(group: Group<'_>, args: &Allreduce<'_>) -> Slices {
    Slices::new(args.src.len(), group.tuning.segment, args.reduction.element_size())
}

/// The last reduction of `buf`, which is the one that divides an average.
fn in_place<'a>(args: &Allreduce<'_>, buf: Buf<'a>) -> Collective<'a> {
    Collective::Allreduce(Allreduce { src: buf, dst: buf, reduction: args.reduction.clone() })
}
