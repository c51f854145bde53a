//! Bruck's alltoall, for blocks so small that the number of messages matters more than the bytes.

use super::{
    exchange::{self, Side},
    knomial::distances,
    slices::Slices,
};
use crate::{Alltoall, Buf, Outcome, group::Group};

/// Blocks are laid out by the distance that they must travel. In each round, all those whose
/// distance has one bit set go that far in a single bundle, and take the same places there.
///
/// `log p` rounds for each column; about `(p/2) b` bytes in each.
pub(super) async fn alltoall(group: Group<'_>, call: &Alltoall) -> Outcome {
    let (rank, size) = (group.rank(), group.size());
    let (ahead, behind) = (|hop| (rank + hop) % size, |hop| (rank + size - hop) % size);
    for column in Slices::columns(&call.dst, size, group.tuning().scratch / 2, 1).iter() {
        let (group, width) = (group.step(column.index), column.len);
        let scratch = group.scratch(size * width);
        let place = |distance| scratch.buf().slice(distance * width, width);
        for distance in 0..size {
            place(distance).fill(column.of(call.src.get(ahead(distance))))?;
        }
        for bit in distances(size, 2) {
            let run = bit * width;
            let bytes = odd_runs(scratch.buf(), run).map(Buf::len).sum();
            let (sent, received) = (group.scratch(bytes), group.scratch(bytes));
            for (index, blocks) in odd_runs(scratch.buf(), run).enumerate() {
                sent.buf().slice(index * run, run).fill(blocks)?;
            }
            let outgoing = Side::new(ahead(bit), sent.buf());
            let incoming = Side::new(behind(bit), received.buf());
            exchange::copy(group.step(bit), Some(outgoing), Some(incoming)).await?;
            for (index, blocks) in odd_runs(scratch.buf(), run).enumerate() {
                blocks.fill(received.buf().slice(index * run, run))?;
            }
        }
        for distance in 0..size {
            group.copy(column.of(call.dst.get(behind(distance))), place(distance)).await?;
        }
    }
    Ok(())
}

/// Every second stretch of `run` bytes in `whole`, starting with the second.
fn odd_runs(whole: Buf, run: usize) -> impl Iterator<Item = Buf> {
    (run..whole.len()).step_by(2 * run).map(move |offset| whole.slice(offset, run))
}
