//! Rings: a rank only ever sends to the next and receives from the one before.
//!
//! They move the fewest bytes possible, and with consecutive ranks on a host only one rank of it
//! uses the network. The price is `p-1` rounds for each way round.

use super::{
    exchange::{self, Side},
    slices::Slices,
};
use crate::{
    Allgather, Allreduce, Blocks, Buf, ReduceScatter,
    p2p::{Group, Outcome},
};
use plenum_kernels::Reduction;

/// The vector is cut into `p` blocks, which go round once to be reduced and once to be gathered.
///
/// `2 (p-1)` rounds; `2 n (p-1) / p` bytes; no scratch.
pub(super) async fn allreduce(group: Group<'_>, args: &Allreduce<'_>) -> Outcome {
    let unit = args.reduction.element_size();
    let src = Blocks::split(args.src, group.size(), unit);
    let dst = Blocks::split(args.dst, group.size(), unit);
    let (input, subtotal) = (|block| src.get(block), |_, block| dst.get(block));
    let (longest, result) = (src.longest(), dst.get(group.rank()));
    reduce_ring(group.phase(0), &args.reduction, longest, input, subtotal, result).await?;
    gather_ring(group.phase(1), &dst).await
}

/// Each block starts just after its owner and collects everybody's input on the way back to it.
///
/// `p-1` rounds for each column; `(p-1) b` bytes; two columns of scratch.
pub(super) async fn reduce_scatter(group: Group<'_>, args: &ReduceScatter<'_>) -> Outcome {
    let unit = args.reduction.element_size();
    let columns = Slices::new(args.src.longest(), group.tuning.scratch / 2, unit);
    let scratch = [group.scratch(columns.width)?, group.scratch(columns.width)?];
    for column in columns.iter() {
        let input = |block| column.of(args.src.get(block));
        let subtotal = |round: usize, block| scratch[round % 2].buf().slice(0, input(block).len());
        let group = group.phase(column.index);
        reduce_ring(group, &args.reduction, column.len, input, subtotal, column.of(args.dst))
            .await?;
    }
    Ok(())
}

/// Each rank passes on the block that it received in the round before.
///
/// `p-1` rounds; `(p-1) b` bytes; no scratch.
pub(super) async fn allgather(group: Group<'_>, args: &Allgather<'_>) -> Outcome {
    group.copy(args.dst.get(group.rank()), args.src).await?;
    gather_ring(group, &args.dst).await
}

/// The rank `distance` places before this one, for a distance of at most `p`.
fn behind(group: Group<'_>, distance: usize) -> usize {
    (group.rank() + group.size() - distance) % group.size()
}

/// Short blocks need no credits, so a rank could send those of all rounds to a late successor. To prevent
/// that, each tells its predecessor now and then that it has begun a `round`. No block exceeds `longest`.
async fn pace(group: Group<'_>, round: usize, longest: usize) -> Outcome {
    let period = (group.tuning.scratch / 2 / longest.max(1)).max(1);
    if round.is_multiple_of(period) {
        if round + period < group.size() {
            group.phase(round + period).signal([behind(group, 1)]).await?;
        }
        if round > period {
            group.phase(round).await_signal(behind(group, group.size() - 1)).await?;
        }
    }
    Ok(())
}

/// Reduces everybody's `input` for this rank's block into `result`. `subtotal` says where a
/// round keeps a block until the next one sends it.
async fn reduce_ring<'a>(
    group: Group<'_>,
    reduction: &Reduction,
    longest: usize,
    input: impl Fn(usize) -> Buf<'a>,
    subtotal: impl Fn(usize, usize) -> Buf<'a>,
    result: Buf<'a>,
) -> Outcome {
    let (previous, next) = (behind(group, 1), behind(group, group.size() - 1));
    let partial = reduction.partial();
    let mut passing = input(previous);
    for round in 1..group.size() {
        pace(group, round, longest).await?;
        let block = behind(group, round + 1);
        let (reduction, sum) = if block == group.rank() {
            (reduction, result)
        } else {
            (&partial, subtotal(round, block))
        };
        let (outgoing, incoming) = (Side::new(next, passing), Side::new(previous, sum));
        let own = [input(block), Buf::EMPTY];
        exchange::reduce(group.phase(round), reduction, outgoing, incoming, own).await?;
        passing = sum;
    }
    Ok(())
}

/// Fills all `blocks`, of which each rank starts with its own.
async fn gather_ring(group: Group<'_>, blocks: &Blocks<'_>) -> Outcome {
    let (previous, next) = (behind(group, 1), behind(group, group.size() - 1));
    let longest = blocks.longest();
    for round in 1..group.size() {
        pace(group, round, longest).await?;
        let outgoing = Side::new(next, blocks.get(behind(group, round - 1)));
        let incoming = Side::new(previous, blocks.get(behind(group, round)));
        exchange::copy(group.phase(round), Some(outgoing), Some(incoming)).await?;
    }
    Ok(())
}
