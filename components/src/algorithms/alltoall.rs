//! Alltoall, with equal or varied blocks.

use std::mem::take;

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
            } else if (first, turn) == (0, 0) {
                // The own block is copied while the first pieces are on their way.
                group.copy(group.output(call.dst.get(rank), total), call.src.get(rank)).await?;
            }
            turn += 1;
        }
        first += window;
    }
    Ok(())
}
