//! Allgather, with equal or varied blocks.

use super::{flat, slices::longest};
use crate::{
    Allgather, Outcome,
    group::{Group, Started, steps},
};

/// Everybody streams its block to everybody at once.
///
/// One round; `(p-1) b` bytes, of which shared memory copies only `b` in.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, call: &'a Allgather) -> Started<'a> {
    if group.only_piece(longest(&call.dst, group.size())).is_none() {
        return group.later(move || direct_in_pieces(group, call));
    }
    steps! {
        group.send(group.others(), call.src);
        group.copy(call.dst.get(group.rank()), call.src);
        for peer in (group.others()) { group.recv(peer, call.dst.get(peer)) }
    }
}

async fn direct_in_pieces(group: Group<'_>, call: &Allgather) -> Outcome {
    let total = call.dst.total();
    let own = group.output(call.dst.get(group.rank()), total);
    let pieces = group.pieces(own.len(), 1);
    for turn in 0..flat::turns(group, &call.dst, 1) + 1 {
        if let Some(piece) = pieces.get(turn) {
            group.send_piece(group.others(), piece, call.src).await?;
            group.copy(piece.of(own), piece.of(call.src)).await?;
        }
        if let Some(turn) = turn.checked_sub(1) {
            flat::gather(group, turn, &call.dst, 1, total).await?;
        }
    }
    Ok(())
}
