//! One round of a ring or a logarithmic algorithm: send to one member while receiving from another.
//!
//! The two directions advance together, a piece at a time, because a sender that ran to its end
//! first would wait for credits from a peer that is doing the same.

use super::flat;
use crate::{
    Buf, Outcome,
    group::{Group, Piece},
};
use plenum_kernels::Reduction;

/// Consecutive blocks of a buffer: one run of bytes, and a second if they wrap round its end.
pub(super) type Runs = [Buf; 2];

/// One direction of an exchange.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub(super) peer: usize,
    pub(super) runs: Runs,
}

impl Side {
    pub(super) fn new(peer: usize, buf: Buf) -> Self {
        Self { peer, runs: [buf, Buf::EMPTY] }
    }

    /// The pieces that move in `turn`, each with its run. The first run is sent even if it is
    /// empty, which keeps the members in step.
    fn due(
        self,
        group: Group<'_>,
        turn: usize,
        unit: usize,
    ) -> impl Iterator<Item = (usize, Piece)> {
        let runs = 0..if self.runs[1].is_empty() { 1 } else { 2 };
        runs.filter_map(move |run| Some((run, group.pieces(self.runs[run].len(), unit).get(turn)?)))
    }
}

/// Sends `outgoing` and receives `incoming`. They must not overlap.
pub(super) fn copy(
    group: Group<'_>,
    outgoing: Option<Side>,
    incoming: Option<Side>,
) -> impl Future<Output = Outcome> {
    exchange(group, outgoing, incoming, None)
}

/// Sends `outgoing`, and sets `incoming` to the reduction of `own` and what its peer sends.
pub(super) fn fold(
    group: Group<'_>,
    reduction: &Reduction,
    outgoing: Side,
    incoming: Side,
    own: Runs,
) -> impl Future<Output = Outcome> {
    exchange(group, Some(outgoing), Some(incoming), Some((reduction, own)))
}

async fn exchange(
    group: Group<'_>,
    outgoing: Option<Side>,
    incoming: Option<Side>,
    folding: Option<(&Reduction, Runs)>,
) -> Outcome {
    let unit = folding.map_or(1, |(reduction, _)| reduction.element_size());
    for turn in 0.. {
        let mut busy = turn == 0;
        if let Some(side) = outgoing {
            for (run, piece) in side.due(group, turn, unit) {
                group.step(run).send_piece([side.peer], piece, side.runs[run]).await?;
                busy |= piece.is_followed();
            }
        }
        if let (Some(side), 1..) = (incoming, turn) {
            for (run, piece) in side.due(group, turn - 1, unit) {
                let (group, dst) = (group.step(run), side.runs[run]);
                if let Some((reduction, own)) = folding {
                    let pair = [side.peer, group.rank()].into_iter();
                    flat::fold_among(group, pair, reduction, piece, own[run], piece.of(dst))
                        .await?;
                } else {
                    group.recv_piece(side.peer, piece, dst).await?;
                }
                busy |= piece.is_followed();
            }
        }
        if !busy {
            break;
        }
    }
    Ok(())
}
