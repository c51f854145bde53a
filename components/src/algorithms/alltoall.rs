//! Alltoall, with equal or varied blocks.

use std::mem::take;

use crate::{
    Alltoall, Buf, Outcome,
    group::{Eager, Group, steps},
    selection::Tuning,
};

/// In round `r`, the members whose ranks add up to `r` (modulo `p`) swap blocks. A window of rounds
/// runs at once, a piece at a time. A piece is sent before its counterpart is received, so the swap
/// works in place. Empty blocks cost no message.
///
/// `p / window` rounds; `(p-1) b` bytes.
#[inline(always)]
pub(super) fn pairwise<'a>(group: Group<'a>, call: &'a Alltoall) -> Eager<'a> {
    let (Alltoall { src, dst }, rank, size) = (call, group.rank(), group.size());
    let Tuning { window, window_bytes, .. } = *group.tuning();
    let stride =
        dst.stride(size).filter(|stride| size <= window && (size - 1) * stride <= window_bytes);
    let Some(piece) = stride.and_then(|stride| group.only_piece(stride)) else {
        return group.later(move || pairwise_in_pieces(group, call));
    };
    steps! {
        for peer in (group.others()) { group.send_as_piece([peer], piece, src.get(peer)) }
        group.copy(dst.get(rank), src.get(rank));
        // In place, a block is free only once its peer has taken it. So both ends of every pair
        // must come to it in one order that all share.
        for peer in ((0..size).filter(move |&peer| peer != rank)) {
            group.recv_as_piece(peer, piece, dst.get(peer))
        }
    }
}

async fn pairwise_in_pieces(group: Group<'_>, call: &Alltoall) -> Outcome {
    let (rank, size, tuning) = (group.rank(), group.size(), group.tuning());
    let fitting = call.dst.stride(size).and_then(|stride| tuning.window_bytes.checked_div(stride));
    let window = fitting.unwrap_or(usize::MAX).clamp(1, tuning.window);
    let total = call.dst.total();
    let partner = |round: usize| if round >= rank { round - rank } else { round + size - rank };
    let piece =
        |block: Buf, turn| group.pieces(block.len(), 1).get(turn).filter(|_| !block.is_empty());
    // It has no partner in one round, which it spends on its own block.
    let own_round = 2 * rank % size;
    let mut first = 0;
    while first < size {
        let partners = (first..size.min(first + window)).map(partner).filter(|&peer| peer != rank);
        let (mut turn, mut sending, mut receiving) = (0, true, true);
        while sending || receiving {
            if take(&mut sending) {
                for peer in partners.clone() {
                    let src = call.src.get(peer);
                    if let Some(piece) = piece(src, turn) {
                        group.send_piece([peer], piece, src).await?;
                        sending |= piece.is_followed();
                    }
                }
            }
            if turn > 0 && take(&mut receiving) {
                for peer in partners.clone() {
                    let dst = group.output(call.dst.get(peer), total);
                    if let Some(piece) = piece(dst, turn - 1) {
                        group.recv_piece(peer, piece, dst).await?;
                        receiving |= piece.is_followed();
                    }
                }
            } else if turn == 0 && (first..first + window).contains(&own_round) {
                // The own block is copied while the first pieces are on their way.
                group.copy(group.output(call.dst.get(rank), total), call.src.get(rank)).await?;
            }
            turn += 1;
        }
        first += window;
    }
    Ok(())
}
