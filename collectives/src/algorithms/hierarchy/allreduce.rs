//! Hierarchical allreduce.

use super::{Slices, Stage, pipeline, split};
use crate::{
    Allgather, Allreduce, Bcast, Blocks, Buf, Collective, Outcome, Reduce, ReduceScatter,
    group::Group,
};

/// Each part reduces to its leader, the leaders allreduce, and each tells its part. It sends the
/// fewest messages between parts, which is best for short vectors.
pub(crate) async fn leaders(group: Group<'_>, call: &Allreduce) -> Outcome {
    let split = split(group);
    pipeline(group, segments(group, call), async |group, stage, segment| {
        let (src, buf) = (segment.of(call.src), segment.of(call.dst));
        match (stage, split.rail(0)) {
            (Stage::Before, leaders) => {
                let dst = if leaders.is_some() { buf } else { Buf::EMPTY };
                let reduce = Reduce { src, dst, reduction: call.reduction.partial(), root: 0 };
                group.stage(&split.part, Collective::Reduce(reduce)).await
            }
            (Stage::Across, Some(leaders)) => group.stage(leaders, in_place(call, buf)).await,
            (Stage::Across, None) => Ok(()),
            (Stage::After, _) => {
                group.stage(&split.part, Collective::Bcast(Bcast { buf, root: 0 })).await
            }
        }
    })
    .await
}

/// Each part reduce-scatters over its rails, each rail allreduces its slice, and each part
/// allgathers. So all the members that have a rail share the reducing and the network's work.
pub(crate) async fn rails(group: Group<'_>, call: &Allreduce) -> Outcome {
    let split = split(group);
    if split.rails == 1 {
        return group.boxed(|| leaders(group, call)).await;
    }
    let (part, unit) = (&split.part, call.reduction.element_size());
    let shares = |whole| match Blocks::split(whole, split.rails, unit) {
        even @ Blocks::Even { stride, .. } if stride * part.size() == whole.len() => even,
        ragged => Blocks::Varied((0..part.size()).map(|member| ragged.get(member)).collect()),
    };
    pipeline(group, segments(group, call), async |group, stage, segment| {
        let (src, dst) = (segment.of(call.src), segment.of(call.dst));
        let own = Blocks::split(dst, split.rails, unit).get(part.rank());
        match stage {
            Stage::Before => {
                let reduction = call.reduction.partial();
                let scatter = ReduceScatter { src: shares(src), dst: own, reduction };
                group.stage(part, Collective::ReduceScatter(scatter)).await
            }
            Stage::Across => match split.rail(part.rank()) {
                Some(rail) if !own.is_empty() => {
                    group.stage_abreast(split.rails, rail, in_place(call, own)).await
                }
                _ => Ok(()),
            },
            Stage::After => {
                let gather = Allgather { src: own, dst: shares(dst) };
                group.stage(part, Collective::Allgather(gather)).await
            }
        }
    })
    .await
}

fn segments(group: Group<'_>, call: &Allreduce) -> Slices {
    Slices::new(call.src.len(), group.tuning().segment, call.reduction.element_size())
}

/// The last reduction of `buf`, which is the one that divides an average.
fn in_place(call: &Allreduce, buf: Buf) -> Collective {
    Collective::Allreduce(Allreduce { src: buf, dst: buf, reduction: call.reduction.clone() })
}
