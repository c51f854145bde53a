//! Steps that involve every member at once, from which the direct algorithms are put together.
//!
//! They work a *turn* at a time: in turn `t`, piece `t` of each transfer moves. Receiving lags a turn
//! behind sending, so that a peer's next piece is already there when this member is ready for it.

use arrayvec::ArrayVec;

use crate::{
    Blocks, Buf, Outcome, Reduction,
    buffer::MAX_FOLD,
    group::{Group, Message, Piece},
};

/// An input of a reduction up to this size is quicker to copy than to keep where it arrived.
const WORTH_COPYING: usize = 1024;

/// Turns needed for the longest of `blocks`.
#[inline]
pub(super) fn turns(group: Group<'_>, blocks: &Blocks, unit: usize) -> usize {
    let count = |member| group.pieces(blocks.get(member).len(), unit).count();
    (0..group.size()).map(count).max().unwrap_or(1)
}

/// Sends each other member piece `turn` of its block.
#[inline]
pub(super) async fn scatter(group: Group<'_>, turn: usize, src: &Blocks, unit: usize) -> Outcome {
    for member in group.others() {
        let block = src.get(member);
        if let Some(piece) = group.pieces(block.len(), unit).get(turn) {
            group.send_piece([member], piece, block).await?;
        }
    }
    Ok(())
}

/// Receives from each other member piece `turn` of its block.
#[inline]
pub(super) async fn gather(
    group: Group<'_>,
    turn: usize,
    dst: &Blocks,
    unit: usize,
    total: usize,
) -> Outcome {
    for member in group.others() {
        let block = group.output(dst.get(member), total);
        if let Some(piece) = group.pieces(block.len(), unit).get(turn) {
            group.recv_piece(member, piece, block).await?;
        }
    }
    Ok(())
}

/// Reduces `piece` of `own` and of what every other member sends into `dst`, which is as long as the
/// piece. Inputs are read where they arrive, in rank order, so every member gets the same bits.
#[inline]
pub(super) fn fold(
    group: Group<'_>,
    reduction: &Reduction,
    piece: Piece,
    own: Buf,
    dst: Buf,
) -> impl Future<Output = Outcome> {
    fold_among(group, 0..group.size(), reduction, piece, own, dst)
}

/// As [`fold`], for some `members` in the order given. This member is one of them.
#[inline]
pub(super) async fn fold_among(
    group: Group<'_>,
    members: impl Iterator<Item = usize>,
    reduction: &Reduction,
    piece: Piece,
    own: Buf,
    dst: Buf,
) -> Outcome {
    let mut messages = ArrayVec::<Message, MAX_FOLD>::new();
    let mut inputs = ArrayVec::<Buf, MAX_FOLD>::new();
    let mut subtotal = None;
    let len = piece.len();
    let copies = (len <= WORTH_COPYING).then(|| group.scratch(len * group.size().min(MAX_FOLD)));
    for member in members {
        if inputs.is_full() {
            let subtotal = subtotal.get_or_insert_with(|| group.scratch(piece.len())).buf();
            group.fold(&reduction.partial(), subtotal, &inputs).await?;
            messages.clear();
            inputs.clear();
            inputs.push(subtotal);
        }
        if member == group.rank() {
            inputs.push(piece.of(own));
        } else if let Some(copies) = &copies {
            let copy = copies.buf().slice(inputs.len() * len, len);
            group.recv_as_piece(member, piece, copy).await?;
            inputs.push(copy);
        } else {
            let message = group.view_piece(member, piece).await?;
            inputs.push(message.buf());
            messages.push(message);
        }
    }
    group.fold(reduction, dst, &inputs).await
}
