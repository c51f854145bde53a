//! Alltoall, with equal or varied blocks.

use std::mem::take;

use crate::{
    Alltoall, Buf, Outcome,
    group::{Group, Started, steps},
    selection::Tuning,
};

/// In round `r`, the members whose ranks add up to `r` (modulo `p`) swap blocks. A window of rounds
/// runs at once, a piece at a time. A piece is sent before its counterpart is received, so the swap
/// works in place. Empty blocks cost no message.
///
/// `p / window` rounds; `(p-1) b` bytes.
#[inline(always)]
pub(super) fn pairwise<'a>(group: Group<'a>, call: &'a Alltoall) -> Started<'a> {
    let (Alltoall { src, dst }, rank, size) = (call, group.rank(), group.size());
    let stride = dst.stride(size).filter(|_| size <= window(group, call));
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

/// How many rounds run at once.
#[inline(always)]
fn window(group: Group<'_>, call: &Alltoall) -> usize {
    let Tuning { window, window_bytes, .. } = *group.tuning();
    match call.dst.stride(group.size()) {
        Some(stride) if (group.size() - 1) * stride > window_bytes => {
            (window_bytes / stride).clamp(1, window)
        }
        _ => window,
    }
}

async fn pairwise_in_pieces(group: Group<'_>, call: &Alltoall) -> Outcome {
    let (rank, size, window) = (group.rank(), group.size(), window(group, call));
    let (lead, total) = (group.tuning().lead, call.dst.total());
    let partner = |round: usize| if round >= rank { round - rank } else { round + size - rank };
    let piece = |block: Buf, turn, lag| {
        group.pieces(block.len(), 1).due(turn, lag).filter(|_| !block.is_empty())
    };
    // It has no partner in one round, which it spends on its own block.
    let own_round = 2 * rank % size;
    for first in (0..size).step_by(window) {
        let partners = (first..size.min(first + window)).map(partner).filter(|&peer| peer != rank);
        let (mut turn, mut goes_on) = (0, true);
        while take(&mut goes_on) || turn <= lead {
            for peer in partners.clone() {
                let (src, dst) = (call.src.get(peer), group.output(call.dst.get(peer), total));
                if let Some(piece) = piece(dst, turn, lead) {
                    group.recv_piece(peer, piece, dst).await?;
                    goes_on |= piece.is_followed();
                }
                // It follows at once, so that shared memory can reuse the lines that were just read.
                if let Some(piece) = piece(src, turn, 0) {
                    group.send_piece([peer], piece, src).await?;
                    goes_on |= piece.is_followed();
                }
            }
            if turn == 0 && (first..first + window).contains(&own_round) {
                // The own block is copied while the first pieces are on their way.
                group.copy(group.output(call.dst.get(rank), total), call.src.get(rank)).await?;
            }
            turn += 1;
        }
    }
    Ok(())
}
