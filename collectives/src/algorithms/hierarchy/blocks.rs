//! Hierarchical allgather, alltoall, gather and scatter.
//!
//! The ranks of a subgroup need not be consecutive, so blocks are packed in *subgroup order*: all those
//! of the first subgroup, then those of the next. Long blocks go a column at a time, so here a "block" is
//! one column of the caller's.

use super::{
    rooted::Path,
    stages::{SegmentScratch, Stage, pipeline},
};
use crate::{
    Allgather, Alltoall, Bcast, Blocks, Buf, Collective, Gather, Scatter,
    algorithms::slices::{Slice, Slices},
    p2p::{Group, Outcome},
    plan::Hierarchy,
    topology::RankMap,
};

/// Each leader gathers its subgroup's blocks, the leaders allgather, and each broadcasts to its subgroup.
/// Every block enters a subgroup once, instead of once for each rank.
pub(crate) async fn allgather(
    group: Group<'_>,
    hierarchy: &Hierarchy,
    args: &Allgather<'_>,
) -> Outcome {
    let (Hierarchy { map, subgroup, .. }, size) = (hierarchy, group.size());
    let (own_subgroup, _) = map.locate(group.rank());
    let columns = Slices::columns(&args.dst, size, group.tuning.segment, 1);
    let scratch = SegmentScratch::new(group, columns, size * columns.width)?;
    pipeline(group, hierarchy, columns, async |group, stage, column| {
        let (block, packed) = (column.len, scratch.get(column, size * column.len));
        let ours = share(map, own_subgroup, packed, block);
        match (stage, hierarchy.rail(0)) {
            (Stage::Before, leaders) => {
                let dst = leaders.map_or(Blocks::NONE, |_| cut(ours, block));
                let gather = Gather { src: column.of(args.src), dst, root: 0 };
                subgroup.run(group, Collective::Gather(gather)).await
            }
            (Stage::Across, Some(leaders)) => {
                let gather = Allgather { src: ours, dst: shares(map, packed, block) };
                leaders.run(group, Collective::Allgather(gather)).await
            }
            (Stage::Across, None) => Ok(()),
            (Stage::After, _) => {
                subgroup.run(group, Collective::Bcast(Bcast { buf: packed, root: 0 })).await?;
                unpack(group, map, packed, column, &args.dst).await
            }
        }
    })
    .await
}

/// Each leader gathers all that its subgroup has to send, swaps one bundle with each other leader, and
/// scatters what came. Two subgroups exchange one message instead of one for each pair of ranks.
pub(crate) async fn alltoall(
    group: Group<'_>,
    hierarchy: &Hierarchy,
    args: &Alltoall<'_>,
) -> Outcome {
    let (Hierarchy { map, subgroup, .. }, size) = (hierarchy, group.size());
    let limit = group.tuning.segment / hierarchy.largest_subgroup;
    let is_leader = subgroup.rank() == 0;
    for column in Slices::columns(&args.dst, size, limit, 1).iter() {
        let (group, block) = (group.phase(column.index), column.len);
        // A row is all that one rank sends or receives. Only a leader holds more than its own.
        let (count, row) = (if is_leader { subgroup.size() } else { 1 }, size * block);
        let (sent, received) = (group.scratch(count * row)?, group.scratch(count * row)?);
        let rows = |whole| if is_leader { cut(whole, row) } else { Blocks::NONE };
        let (src, dst) = (sent.buf().slice(0, row), received.buf().slice(0, row));
        pack(group, map, src, column, &args.src).await?;

        let gather = Gather { src, dst: rows(sent.buf()), root: 0 };
        subgroup.run(group.phase(0), Collective::Gather(gather)).await?;
        if let Some(leaders) = hierarchy.rail(0) {
            let (outgoing, incoming) = (group.scratch(count * row)?, group.scratch(count * row)?);
            let (outgoing, incoming) = (outgoing.buf(), incoming.buf());
            bundle(sent.buf(), outgoing, count, block);
            let bundles = |whole| shares(map, whole, count * block);
            let swap = Alltoall { src: bundles(outgoing), dst: bundles(incoming) };
            leaders.run(group.phase(1), Collective::Alltoall(swap)).await?;
            unbundle(map, incoming, received.buf(), count, block);
        }
        let scatter = Scatter { src: rows(received.buf()), dst, root: 0 };
        subgroup.run(group.phase(2), Collective::Scatter(scatter)).await?;
        unpack(group, map, dst, column, &args.dst).await?;
    }
    Ok(())
}

/// A phase that no column has.
const BEFORE_COLUMNS: usize = usize::MAX / 4;

/// Each subgroup gathers to its rank on the root's rail, and that rail gathers to the root.
pub(crate) async fn gather(group: Group<'_>, hierarchy: &Hierarchy, args: &Gather<'_>) -> Outcome {
    let (Hierarchy { map, subgroup, .. }, rank) = (hierarchy, group.rank());
    let Roles { path, proxy, held, own } = Roles::new(group, hierarchy, args.root);
    // A root with no rail sends first. If it gives too much room, it must learn the true size before that.
    if args.root != proxy && rank == proxy {
        group.phase(BEFORE_COLUMNS).signal([args.root]).await?;
    } else if args.root != proxy && rank == args.root {
        group.phase(BEFORE_COLUMNS).await_signal(proxy).await?;
    }
    let columns = Slices::new(args.src.len(), group.tuning.segment / group.size(), 1);
    let scratch = SegmentScratch::new(group, columns, held * columns.width)?;
    pipeline(group, hierarchy, columns, async |group, stage, column| {
        let (block, packed) = (column.len, scratch.get(column, held * column.len));
        let ours = packed.slice(own * block, subgroup.size() * block);
        match (stage, hierarchy.rail(path.rail)) {
            (Stage::Before, _) => {
                let gather =
                    Gather { src: column.of(args.src), dst: cut(ours, block), root: path.rail };
                subgroup.run(group, Collective::Gather(gather)).await
            }
            (Stage::Across, Some(rail)) => {
                let gather =
                    Gather { src: ours, dst: shares(map, packed, block), root: path.root_subgroup };
                rail.run(group, Collective::Gather(gather)).await
            }
            (Stage::After, _) if rank == args.root => {
                if rank != proxy {
                    group.recv(proxy, packed).await?;
                }
                unpack(group, map, packed, column, &args.dst).await
            }
            (Stage::After, _) if rank == proxy => group.send([args.root], packed).await,
            _ => Ok(()),
        }
    })
    .await
}

/// The root scatters along its rail, and each rank of that scatters to its subgroup.
pub(crate) async fn scatter(
    group: Group<'_>,
    hierarchy: &Hierarchy,
    args: &Scatter<'_>,
) -> Outcome {
    let (Hierarchy { map, subgroup, .. }, rank) = (hierarchy, group.rank());
    let Roles { path, proxy, held, own } = Roles::new(group, hierarchy, args.root);
    let columns = Slices::new(args.dst.len(), group.tuning.segment / group.size(), 1);
    let scratch = SegmentScratch::new(group, columns, held * columns.width)?;
    pipeline(group, hierarchy, columns, async |group, stage, column| {
        let (block, packed) = (column.len, scratch.get(column, held * column.len));
        let ours = packed.slice(own * block, subgroup.size() * block);
        match (stage, hierarchy.rail(path.rail)) {
            (Stage::Before, _) if rank == args.root => {
                group.copy(column.of(args.dst), column.of(args.src.get(rank))).await?;
                pack(group, map, packed, column, &args.src).await?;
                if rank == proxy { Ok(()) } else { group.send([proxy], packed).await }
            }
            (Stage::Before, _) if rank == proxy => group.recv(args.root, packed).await,
            (Stage::Across, Some(rail)) => {
                let scatter = Scatter {
                    src: shares(map, packed, block),
                    dst: ours,
                    root: path.root_subgroup,
                };
                rail.run(group, Collective::Scatter(scatter)).await
            }
            (Stage::After, _) => {
                // The root has its block already. In place that is part of the input, which may be read-only.
                let src = cut(ours, block);
                let dst =
                    if rank == args.root { src.get(subgroup.rank()) } else { column.of(args.dst) };
                subgroup
                    .run(group, Collective::Scatter(Scatter { src, dst, root: path.rail }))
                    .await
            }
            _ => Ok(()),
        }
    })
    .await
}

/// Who holds what in a gather or scatter.
struct Roles {
    path: Path,
    /// The rank of the root's subgroup that is on the rail: the root itself, unless it has no rail.
    proxy: usize,
    /// How many blocks this rank packs: everybody's, its subgroup's, or none.
    held: usize,
    /// Where its subgroup's begin among those.
    own: usize,
}

impl Roles {
    fn new(group: Group<'_>, hierarchy: &Hierarchy, root: usize) -> Self {
        let path = Path::new(hierarchy, group.rank(), root);
        let proxy = hierarchy.map.rank_at(path.root_subgroup, path.rail);
        let (held, own) = if [root, proxy].contains(&group.rank()) {
            (group.size(), hierarchy.map.start(path.root_subgroup))
        } else {
            (hierarchy.rail(path.rail).map_or(0, |_| hierarchy.subgroup.size()), 0)
        };
        Self { path, proxy, held, own }
    }
}

/// Transposes `count` `rows`, so that the blocks for each receiver, and so for each subgroup, lie together.
fn bundle(rows: Buf<'_>, bundles: Buf<'_>, count: usize, block: usize) {
    let (size, rows, bundles) = (rows.len() / count / block, cut(rows, block), cut(bundles, block));
    for receiver in 0..size {
        for sender in 0..count {
            bundles.get(receiver * count + sender).copy_from(rows.get(sender * size + receiver));
        }
    }
}

/// Sorts the leaders' `bundles` into `count` `rows`. Each bundle holds a stretch of every row.
fn unbundle(map: &RankMap, bundles: Buf<'_>, rows: Buf<'_>, count: usize, block: usize) {
    let rows = cut(rows, rows.len() / count);
    for subgroup in 0..map.subgroups() {
        let bundle = share(map, subgroup, bundles, count * block);
        let stretches = cut(bundle, bundle.len() / count);
        for receiver in 0..count {
            share(map, subgroup, rows.get(receiver), block).copy_from(stretches.get(receiver));
        }
    }
}

/// Copies `column` of each rank's block of `src` to `packed`, in subgroup order.
async fn pack(
    group: Group<'_>,
    map: &RankMap,
    packed: Buf<'_>,
    column: Slice,
    src: &Blocks<'_>,
) -> Outcome {
    for (index, rank) in map.order().enumerate() {
        group.copy(packed.slice(index * column.len, column.len), column.of(src.get(rank))).await?;
    }
    Ok(())
}

/// Copies blocks that are `packed` in subgroup order to `column` of each rank's block of `dst`.
async fn unpack(
    group: Group<'_>,
    map: &RankMap,
    packed: Buf<'_>,
    column: Slice,
    dst: &Blocks<'_>,
) -> Outcome {
    for (index, rank) in map.order().enumerate() {
        group.copy(column.of(dst.get(rank)), packed.slice(index * column.len, column.len)).await?;
    }
    Ok(())
}

fn cut(whole: Buf<'_>, stride: usize) -> Blocks<'_> {
    Blocks::Even { whole, stride }
}

/// What belongs to `subgroup` of `whole`, which has `bytes` for each rank in subgroup order.
fn share<'a>(map: &RankMap, subgroup: usize, whole: Buf<'a>, bytes: usize) -> Buf<'a> {
    whole.slice(map.start(subgroup) * bytes, map.len(subgroup) * bytes)
}

/// The [`share`] of every subgroup.
fn shares<'a>(map: &RankMap, whole: Buf<'a>, bytes: usize) -> Blocks<'a> {
    let subgroups = 0..map.subgroups();
    if subgroups.clone().all(|subgroup| map.len(subgroup) == map.len(0)) {
        cut(whole, map.len(0) * bytes)
    } else {
        Blocks::Varied(subgroups.map(|subgroup| share(map, subgroup, whole, bytes)).collect())
    }
}
