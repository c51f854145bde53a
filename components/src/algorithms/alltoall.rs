//! Alltoall, with equal or varied blocks.

use crate::{Alltoall, Buf, Outcome, group::Group};

/// In round `r`, the members whose ranks add up to `r` (modulo `p`) swap blocks. A window of rounds
/// runs at once, a piece at a time. A piece is sent before its counterpart is received, so the swap
/// works in place. Empty blocks cost no message.
///
/// `p / window` rounds; `(p-1) b` bytes.
pub(super) async fn pairwise(group: Group<'_>, call: &Alltoall) -> Outcome {
    let (rank, size, window) = (group.rank(), group.size(), group.tuning().window);
    let total = call.dst.total();
    let partner = |round: usize| if round >= rank { round - rank } else { round + size - rank };
    let piece =
        |block: Buf, turn| group.pieces(block.len(), 1).get(turn).filter(|_| !block.is_empty());
    let mut first = 0;
    while first < size {
        let partners = (first..size.min(first + window)).map(partner);
        for turn in 0.. {
            let mut busy = false;
            for peer in partners.clone().filter(|&peer| peer != rank) {
                let src = call.src.get(peer);
                if let Some(piece) = piece(src, turn) {
                    group.send_piece([peer], piece, src).await?;
                    busy = true;
                }
            }
            for peer in partners.clone() {
                let dst = group.output(call.dst.get(peer), total);
                if peer == rank {
                    // The own block is copied while the pieces just sent are on their way.
                    if let Some(piece) = piece(dst, turn) {
                        group.copy(piece.of(dst), piece.of(call.src.get(rank))).await?;
                        busy = true;
                    }
                } else if let Some(piece) = piece(dst, turn.saturating_sub(1)) {
                    if turn > 0 {
                        group.recv_piece(peer, piece, dst).await?;
                    }
                    busy = turn == 0 || busy || piece.is_followed();
                }
            }
            if !busy {
                break;
            }
        }
        first += window;
    }
    Ok(())
}
