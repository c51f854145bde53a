//! Reduce-scatter, with equal or varied blocks.

use super::flat;
use crate::{
    Outcome, ReduceScatter,
    group::{Group, Started, steps},
};

/// Each block goes straight to the member that owns it, which reduces all `p` of them.
///
/// One round; `(p-1) b` bytes.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, call: &'a ReduceScatter) -> Started<'a> {
    let Some(piece) = call.src.stride(group.size()).and_then(|stride| group.only_piece(stride))
    else {
        return group.later(move || direct_in_pieces(group, call));
    };
    steps! {
        for peer in (group.others()) { group.send_as_piece([peer], piece, call.src.get(peer)) }
        flat::fold(group, &call.reduction, piece, call.src.get(group.rank()), call.dst);
    }
}

async fn direct_in_pieces(group: Group<'_>, call: &ReduceScatter) -> Outcome {
    let unit = call.reduction.element_size();
    let (own, dst) = (call.src.get(group.rank()), group.output(call.dst, call.dst.len()));
    let pieces = group.pieces(own.len(), unit);
    for turn in 0..flat::turns(group, &call.src, unit) + 1 {
        flat::scatter(group, turn, &call.src, unit).await?;
        if let Some(piece) = pieces.due(turn, 1) {
            flat::fold(group, &call.reduction, piece, own, piece.of(dst)).await?;
        }
    }
    Ok(())
}
