//! Allreduce.

use super::flat;
use crate::{
    Allreduce, Blocks, Outcome,
    group::{Group, Started, steps},
};

/// Everybody hands its whole vector to everybody, and reduces all `p` of them.
///
/// One round; `(p-1) n` bytes. Best for short vectors, and for two members.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, call: &'a Allreduce) -> Started<'a> {
    let Some(piece) = group.only_piece(call.src.len()) else {
        return group.later(move || direct_in_pieces(group, call));
    };
    steps! {
        group.send_as_piece(group.others(), piece, call.src);
        flat::fold(group, &call.reduction, piece, call.src, call.dst);
    }
}

async fn direct_in_pieces(group: Group<'_>, call: &Allreduce) -> Outcome {
    let dst = group.output(call.dst, call.dst.len());
    let pieces = group.pieces(call.src.len(), call.reduction.element_size());
    for turn in 0..pieces.count() + 1 {
        if let Some(piece) = pieces.get(turn) {
            group.send_piece(group.others(), piece, call.src).await?;
        }
        if let Some(piece) = pieces.due(turn, 1) {
            flat::fold(group, &call.reduction, piece, call.src, piece.of(dst)).await?;
        }
    }
    Ok(())
}

/// The vector is cut into `p` slices. Each member reduces one and hands the result to all, piece by
/// piece, while it is still in the cache.
///
/// Two rounds; `2 n (p-1) / p` bytes.
pub(super) async fn sliced(group: Group<'_>, call: &Allreduce) -> Outcome {
    let unit = call.reduction.element_size();
    let src = Blocks::split(call.src, group.size(), unit);
    let dst = Blocks::split(call.dst, group.size(), unit);
    let (own, result) = (src.get(group.rank()), dst.get(group.rank()));
    let (inputs, results) = (group.step(0), group.step(1));
    let pieces = group.pieces(own.len(), unit);
    for turn in 0..flat::turns(group, &src, unit) + 2 {
        flat::scatter(inputs, turn, &src, unit).await?;
        if let Some(piece) = pieces.due(turn, 1) {
            flat::fold(inputs, &call.reduction, piece, own, piece.of(result)).await?;
            results.send_piece(group.others(), piece, result).await?;
        }
        if let Some(turn) = turn.checked_sub(2) {
            flat::gather(results, turn, &dst, unit, call.dst.len()).await?;
        }
    }
    Ok(())
}
