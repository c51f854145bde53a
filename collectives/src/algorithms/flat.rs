//! Steps that involve every member at once, from which the direct algorithms are put together.
//!
//! They work a *turn* at a time: in turn `t`, piece `t` of each transfer moves. Receiving lags a turn
//! behind sending, so that a peer's next piece is already there when this member is ready for it.

use arrayvec::ArrayVec;

use crate::{
    Blocks, Buf, Outcome,
    buffer::MAX_FOLD,
    group::{Group, Message, Piece, Started, steps},
};
use plenum_kernels::Reduction;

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
/// piece. The inputs are taken in rank order, so every member gets the same bits.
#[inline(always)]
pub(super) fn fold<'a>(
    group: Group<'a>,
    reduction: &'a Reduction,
    piece: Piece,
    own: Buf,
    dst: Buf,
) -> Started<'a> {
    fold_among(group, 0..group.size(), reduction, piece, own, dst)
}

/// As [`fold`], for some `members` in the order given. This member is one of them.
///
/// The last input to come is read where it arrives. So are the others, unless they are so short that
/// it is quicker to copy them.
#[inline(always)]
pub(super) fn fold_among<'a>(
    group: Group<'a>,
    members: impl Iterator<Item = usize> + Clone + 'a,
    reduction: &'a Reduction,
    piece: Piece,
    own: Buf,
    dst: Buf,
) -> Started<'a> {
    let (count, len, own) = (members.clone().count(), piece.len(), piece.of(own));
    if count == 2 {
        let [first, second] = [0, 1].map(
            #[inline(always)]
            |seat| members.clone().nth(seat).expect("there are two"),
        );
        let is_first = first == group.rank();
        let peer = if is_first { second } else { first };
        return group.use_piece(
            peer,
            piece,
            dst,
            #[inline(always)]
            move |theirs| {
                dst.fold(reduction, &if is_first { [own, theirs] } else { [theirs, own] })
            },
        );
    }
    if len > WORTH_COPYING || !(3..=MAX_FOLD).contains(&count) {
        return group
            .later(move || fold_where_they_lie(group, members, reduction, piece, own, dst));
    }
    let own_seat = members.clone().take_while(|&member| member != group.rank()).count();
    let last_seat = if own_seat == count - 1 { count - 2 } else { count - 1 };
    let last = members.clone().nth(last_seat).expect("it is below the count");
    let earlier = members.take(last_seat).enumerate().filter(move |&(seat, _)| seat != own_seat);
    let scratch = group.scratch(last_seat * len);
    let copies = scratch.buf();
    steps! {
        for (seat, member) in (earlier) {
            group.recv_as_piece(member, piece, copies.slice(seat * len, len))
        }
        group.use_piece(last, piece, dst, #[inline(always)] move |payload| {
            let input = |seat| match seat {
                _ if seat == own_seat => own,
                _ if seat == last_seat => payload,
                _ => scratch.buf().slice(seat * len, len),
            };
            dst.fold_each(reduction, (0..count).map(input))
        });
    }
}

/// Keeps each input where it arrived, for one pass over as many as a pass can read.
async fn fold_where_they_lie(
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
    for member in members {
        if inputs.is_full() {
            let subtotal = subtotal.get_or_insert_with(|| group.scratch(piece.len())).buf();
            group.fold(&reduction.partial(), subtotal, &inputs).await?;
            messages.clear();
            inputs.clear();
            inputs.push(subtotal);
        }
        if member == group.rank() {
            inputs.push(own);
        } else {
            let message = group.view_piece(member, piece).await?;
            inputs.push(message.buf());
            messages.push(message);
        }
    }
    group.fold(reduction, dst, &inputs).await
}
