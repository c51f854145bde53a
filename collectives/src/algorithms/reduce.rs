//! Reduce.

use super::flat;
use crate::{
    Blocks, Buf, Outcome, Reduce,
    group::{Group, Piece, Started},
};

/// Everybody streams its vector to the root, which reduces all `p` of them.
///
/// One round; the root takes in `(p-1) n` bytes.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, call: &'a Reduce) -> Started<'a> {
    let Some(piece) = group.only_piece(call.src.len()) else {
        return group.later(move || direct_in_pieces(group, call));
    };
    direct_piece(group, call, piece, call.dst)
}

async fn direct_in_pieces(group: Group<'_>, call: &Reduce) -> Outcome {
    let dst = group.output(call.dst, call.dst.len());
    for piece in group.pieces(call.src.len(), call.reduction.element_size()).iter() {
        direct_piece(group, call, piece, piece.of(dst)).await?;
    }
    Ok(())
}

#[inline(always)]
fn direct_piece<'a>(group: Group<'a>, call: &'a Reduce, piece: Piece, dst: Buf) -> Started<'a> {
    if group.rank() == call.root {
        flat::fold(group, &call.reduction, piece, call.src, dst)
    } else {
        group.send_piece([call.root], piece, call.src)
    }
}

/// The vector is cut into `p` slices. Each member reduces one and hands the result to the root.
///
/// Two rounds; the root takes in `2 n (p-1) / p` bytes.
pub(super) async fn sliced(group: Group<'_>, call: &Reduce) -> Outcome {
    let unit = call.reduction.element_size();
    let src = Blocks::split(call.src, group.size(), unit);
    let dst = Blocks::split(call.dst, group.size(), unit);
    let (own, is_root) = (src.get(group.rank()), group.rank() == call.root);
    let (inputs, results) = (group.step(0), group.step(1));
    let pieces = group.pieces(own.len(), unit);
    for turn in 0..flat::turns(group, &src, unit) + 2 {
        flat::scatter(inputs, turn, &src, unit).await?;
        match pieces.due(turn, 1) {
            Some(piece) if is_root => {
                flat::fold(inputs, &call.reduction, piece, own, piece.of(dst.get(call.root)))
                    .await?;
            }
            Some(piece) => {
                let result = group.scratch(piece.len());
                flat::fold(inputs, &call.reduction, piece, own, result.buf()).await?;
                results.send_as_piece([call.root], piece, result.buf()).await?;
            }
            None => {}
        }
        if is_root && let Some(turn) = turn.checked_sub(2) {
            flat::gather(results, turn, &dst, unit, call.dst.len()).await?;
        }
    }
    Ok(())
}
