//! Hierarchical allgather and alltoall.
//!
//! The members of a part need not be consecutive, so blocks are staged in *seating order*, part
//! after part. A *cell* is one column of one block.

use super::{Slices, Slots, Stage, pipeline, split};
use crate::{
    Allgather, Alltoall, Bcast, Blocks, Buf, Collective, Gather, Outcome, Scatter, group::Group,
    shape::Seating,
};

/// Each leader gathers its part's blocks, the leaders allgather, and each tells its part. Every
/// block enters a part once, instead of once for each member.
pub(crate) async fn allgather(group: Group<'_>, call: &Allgather) -> Outcome {
    let (split, size) = (split(group), group.size());
    let (seating, part) = (&split.seating, &split.part);
    let (own_part, _) = seating.locate(group.rank());
    let columns = Slices::columns(&call.dst, size, group.tuning().segment, 1);
    let slots = Slots::new(group, columns, size * columns.width);
    pipeline(group, columns, async |group, stage, column| {
        let (cell, staged) = (column.len, slots.get(column, size * column.len));
        let ours = share(seating, own_part, staged, cell);
        match (stage, split.rail(0)) {
            (Stage::Before, leaders) => {
                let dst = leaders.map_or(Blocks::NONE, |_| cut(ours, cell));
                let gather = Gather { src: column.of(call.src), dst, root: 0 };
                group.stage(part, Collective::Gather(gather)).await
            }
            (Stage::Across, Some(leaders)) => {
                let gather = Allgather { src: ours, dst: shares(seating, staged, cell) };
                group.stage(leaders, Collective::Allgather(gather)).await
            }
            (Stage::Across, None) => Ok(()),
            (Stage::After, _) => {
                group.stage(part, Collective::Bcast(Bcast { buf: staged, root: 0 })).await?;
                unseat(group, staged, |rank| column.of(call.dst.get(rank))).await
            }
        }
    })
    .await
}

/// Each leader gathers all that its part has to send, swaps one bundle with each other leader, and
/// scatters what came. Two parts exchange one message instead of one for each pair of members.
pub(crate) async fn alltoall(group: Group<'_>, call: &Alltoall) -> Outcome {
    let (split, size) = (split(group), group.size());
    let (seating, part) = (&split.seating, &split.part);
    let limit = group.tuning().segment / split.largest_part;
    for column in Slices::columns(&call.dst, size, limit, 1).iter() {
        let (group, cell) = (group.step(column.index), column.len);
        // A row is all that one member sends or receives. Only a leader holds more than its own.
        let (count, row) = (if part.rank() == 0 { part.size() } else { 1 }, size * cell);
        let (sent, received) = (group.scratch(count * row), group.scratch(count * row));
        let rows = |whole| if part.rank() == 0 { cut(whole, row) } else { Blocks::NONE };
        let (src, dst) = (sent.buf().slice(0, row), received.buf().slice(0, row));
        for (seat, rank) in seating.order().enumerate() {
            src.slice(seat * cell, cell).fill(column.of(call.src.get(rank)))?;
        }
        let gather = Gather { src, dst: rows(sent.buf()), root: 0 };
        group.step(0).stage(part, Collective::Gather(gather)).await?;
        if let Some(leaders) = split.rail(0) {
            let (outgoing, incoming) = (group.scratch(count * row), group.scratch(count * row));
            let (outgoing, incoming) = (outgoing.buf(), incoming.buf());
            bundle(sent.buf(), outgoing, count, cell);
            let by_part = |whole| shares(seating, whole, count * cell);
            let swap = Alltoall { src: by_part(outgoing), dst: by_part(incoming) };
            group.step(1).stage(leaders, Collective::Alltoall(swap)).await?;
            unbundle(seating, incoming, received.buf(), count, cell);
        }
        let scatter = Scatter { src: rows(received.buf()), dst, root: 0 };
        group.step(2).stage(part, Collective::Scatter(scatter)).await?;
        unseat(group, dst, |rank| column.of(call.dst.get(rank))).await?;
    }
    Ok(())
}

/// Transposes `count` `rows`, so that the cells for each receiver, and so for each part, lie together.
fn bundle(rows: Buf, bundles: Buf, count: usize, cell: usize) {
    let (size, rows, bundles) = (rows.len() / count / cell, cut(rows, cell), cut(bundles, cell));
    for receiver in 0..size {
        for sender in 0..count {
            bundles.get(receiver * count + sender).fill_on_host(rows.get(sender * size + receiver));
        }
    }
}

/// Each part's bundle holds a stretch of each of the `count` `rows`.
fn unbundle(seating: &Seating, bundles: Buf, rows: Buf, count: usize, cell: usize) {
    let rows = cut(rows, rows.len() / count);
    for part in 0..seating.parts() {
        let bundle = share(seating, part, bundles, count * cell);
        let stretches = cut(bundle, bundle.len() / count);
        for receiver in 0..count {
            share(seating, part, rows.get(receiver), cell).fill_on_host(stretches.get(receiver));
        }
    }
}

/// Copies cells in seating order to the `output` of each rank.
async fn unseat(group: Group<'_>, staged: Buf, output: impl Fn(usize) -> Buf) -> Outcome {
    let cells = cut(staged, staged.len() / group.size());
    for (seat, rank) in split(group).seating.order().enumerate() {
        group.copy(output(rank), cells.get(seat)).await?;
    }
    Ok(())
}

fn cut(whole: Buf, stride: usize) -> Blocks {
    Blocks::Even { whole, stride }
}

/// What belongs to `part` of `whole`, which has `bytes` for each member in seating order.
fn share(seating: &Seating, part: usize, whole: Buf, bytes: usize) -> Buf {
    whole.slice(seating.start(part) * bytes, seating.len(part) * bytes)
}

/// The [`share`] of every part.
fn shares(seating: &Seating, whole: Buf, bytes: usize) -> Blocks {
    let parts = 0..seating.parts();
    if parts.clone().all(|part| seating.len(part) == seating.len(0)) {
        cut(whole, seating.len(0) * bytes)
    } else {
        Blocks::Varied(parts.map(|part| share(seating, part, whole, bytes)).collect())
    }
}
