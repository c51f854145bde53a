//! Rings: a member only ever sends to the next and receives from the one before.
//!
//! They move the fewest bytes possible, and with consecutive ranks on a host only one member of it
//! uses the network. The price is `p-1` rounds for each way round.

use super::{
    exchange::{self, Side},
    slices::{Slices, longest},
};
use crate::{Allgather, Allreduce, Blocks, Buf, Outcome, ReduceScatter, group::Group};
use plenum_kernels::Reduction;

/// The vector is cut into `p` blocks, which go round once to be reduced and once to be handed out.
///
/// `2 (p-1)` rounds; `2 n (p-1) / p` bytes; no scratch.
pub(super) async fn allreduce(group: Group<'_>, call: &Allreduce) -> Outcome {
    let unit = call.reduction.element_size();
    let src = Blocks::split(call.src, group.size(), unit);
    let dst = Blocks::split(call.dst, group.size(), unit);
    let (input, subtotal) = (|block| src.get(block), |_, block| dst.get(block));
    reduce_round(group.step(0), &call.reduction, input, subtotal, dst.get(group.rank())).await?;
    hand_round(group.step(1), &dst).await
}

/// Each block starts just after its owner and collects everybody's input on the way back to it.
///
/// `p-1` rounds for each column; `(p-1) b` bytes; two columns of scratch.
pub(super) async fn reduce_scatter(group: Group<'_>, call: &ReduceScatter) -> Outcome {
    let unit = call.reduction.element_size();
    let columns = Slices::new(longest(&call.src, group.size()), group.tuning().scratch / 2, unit);
    let scratch = [group.scratch(columns.width), group.scratch(columns.width)];
    for column in columns.iter() {
        let input = |block| column.of(call.src.get(block));
        let subtotal = |round: usize, block| scratch[round % 2].buf().slice(0, input(block).len());
        let group = group.step(column.index);
        reduce_round(group, &call.reduction, input, subtotal, column.of(call.dst)).await?;
    }
    Ok(())
}

/// Each member passes on the block that it received in the round before.
///
/// `p-1` rounds; `(p-1) b` bytes; no scratch.
pub(super) async fn allgather(group: Group<'_>, call: &Allgather) -> Outcome {
    group.copy(call.dst.get(group.rank()), call.src).await?;
    hand_round(group, &call.dst).await
}

/// The member `distance` places before this one, for a distance of at most `p`.
fn behind(group: Group<'_>, distance: usize) -> usize {
    (group.rank() + group.size() - distance) % group.size()
}

/// Reduces everybody's `input` for this member's block into `result`. `subtotal` says where a
/// round keeps a block until the next one sends it.
async fn reduce_round(
    group: Group<'_>,
    reduction: &Reduction,
    input: impl Fn(usize) -> Buf,
    subtotal: impl Fn(usize, usize) -> Buf,
    result: Buf,
) -> Outcome {
    let (previous, next) = (behind(group, 1), behind(group, group.size() - 1));
    let partial = reduction.partial();
    let mut passing = input(previous);
    for round in 1..group.size() {
        let block = behind(group, round + 1);
        let (reduction, sum) = if block == group.rank() {
            (reduction, result)
        } else {
            (&partial, subtotal(round, block))
        };
        let (outgoing, incoming) = (Side::new(next, passing), Side::new(previous, sum));
        let own = [input(block), Buf::EMPTY];
        exchange::fold(group.step(round), reduction, outgoing, incoming, own).await?;
        passing = sum;
    }
    Ok(())
}

/// Fills all `blocks`, of which each member starts with its own.
async fn hand_round(group: Group<'_>, blocks: &Blocks) -> Outcome {
    let (previous, next) = (behind(group, 1), behind(group, group.size() - 1));
    for round in 1..group.size() {
        let outgoing = Side::new(next, blocks.get(behind(group, round - 1)));
        let incoming = Side::new(previous, blocks.get(behind(group, round)));
        exchange::copy(group.step(round), Some(outgoing), Some(incoming)).await?;
    }
    Ok(())
}
