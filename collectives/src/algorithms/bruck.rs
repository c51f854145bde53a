//! Bruck's alltoall, for blocks so small that the number of messages matters more than the bytes.

use super::{
    exchange::{self, Side},
    knomial::distances,
    slices::Slices,
};
use crate::{
    Alltoall, Buf,
    p2p::{Group, Outcome},
};

/// Blocks are laid out by the distance that they must travel. In each round, all those whose
/// distance has one bit set go that far in a single bundle, and take the same places there.
///
/// `log p` rounds for each column; about `(p/2) b` bytes in each.
pub(super) async fn alltoall(group: Group<'_>, args: &Alltoall<'_>) -> Outcome {
    let (rank, size) = (group.rank(), group.size());
    let (ahead, behind) = (|hop| (rank + hop) % size, |hop| (rank + size - hop) % size);
    for column in Slices::columns(&args.dst, size, group.tuning.scratch / 2, 1).iter() {
        let (group, width) = (group.phase(column.index), column.len);
        let scratch = group.scratch(size * width)?;
        let packed = |distance| scratch.buf().slice(distance * width, width);
        for distance in 0..size {
            group.call.copy(packed(distance), column.of(args.src.get(ahead(distance))))?;
        }
        for bit in distances(size, 2) {
            let run = bit * width;
            let bytes = odd_runs(scratch.buf(), run).map(Buf::len).sum();
            let (sent, received) = (group.scratch(bytes)?, group.scratch(bytes)?);
            for (index, blocks) in odd_runs(scratch.buf(), run).enumerate() {
                sent.buf().slice(index * run, run).copy_from(blocks);
            }
            let outgoing = Side::new(ahead(bit), sent.buf());
            let incoming = Side::new(behind(bit), received.buf());
            exchange::copy(group.phase(bit), Some(outgoing), Some(incoming)).await?;
            for (index, blocks) in odd_runs(scratch.buf(), run).enumerate() {
                blocks.copy_from(received.buf().slice(index * run, run));
            }
        }
        for distance in 0..size {
            group.copy(column.of(args.dst.get(behind(distance))), packed(distance)).await?;
        }
    }
    Ok(())
}

/// Every second stretch of `run` bytes in `whole`, starting with the second.
fn odd_runs(whole: Buf<'_>, run: usize) -> impl Iterator<Item = Buf<'_>> {
    (run..whole.len()).step_by(2 * run).map(move |offset| whole.slice(offset, run))
}
