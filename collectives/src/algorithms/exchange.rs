//! One round of a ring or a logarithmic algorithm: send to one rank while receiving from another, as in
//! `MPI_Sendrecv`.
//!
//! The two directions advance together, a fragment at a time, because a sender that ran to its end
//! first would wait for credits from a peer that is doing the same.

use plenum_kernels::Reduction;

use crate::{
    Buf,
    p2p::{Fragment, Group, Outcome, Step},
};

/// Consecutive blocks of a buffer: one run of bytes, and a second if they wrap round its end.
pub(super) type Runs<'a> = [Buf<'a>; 2];

/// One direction of an exchange.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) peer: usize,
    pub(super) runs: Runs<'a>,
}

impl<'a> Side<'a> {
    pub(super) fn new(peer: usize, buf: Buf<'a>) -> Self {
        Self { peer, runs: [buf, Buf::EMPTY] }
    }

    /// The fragments that move in `step`, each with the index of its run. The first run is sent even if
    /// it is empty, so that no rank gets rounds ahead of its peer.
    fn due(self, step: Step) -> impl Iterator<Item = (usize, Fragment)> {
        let runs = 0..if self.runs[1].is_empty() { 1 } else { 2 };
        runs.filter_map(move |run| Some((run, step.fragment(self.runs[run].len())?)))
    }
}

/// Sends `outgoing` and receives `incoming`. They must be the same bytes, or not overlap.
pub(super) fn copy<'a>(
    group: Group<'a>,
    outgoing: Option<Side<'a>>,
    incoming: Option<Side<'a>>,
) -> impl Future<Output = Outcome> {
    exchange(group, outgoing, incoming, None)
}

/// Sends `outgoing`, and sets `incoming` to the reduction of what its peer sends and `own`.
pub(super) fn reduce<'a>(
    group: Group<'a>,
    reduction: &'a Reduction,
    outgoing: Side<'a>,
    incoming: Side<'a>,
    own: Runs<'a>,
) -> impl Future<Output = Outcome> {
    exchange(group, Some(outgoing), Some(incoming), Some((reduction, own)))
}

async fn exchange(
    group: Group<'_>,
    outgoing: Option<Side<'_>>,
    incoming: Option<Side<'_>>,
    reducing: Option<(&Reduction, Runs<'_>)>,
) -> Outcome {
    let lens = |side: Option<Side>| side.map_or([0; 2], |side| side.runs.map(Buf::len));
    let lens = lens(outgoing).into_iter().chain(lens(incoming));
    for step in group.steps(lens, reducing.map(|(reduction, _)| reduction), 1) {
        if let Some(side) = outgoing {
            for (run, fragment) in side.due(step) {
                let src = fragment.of(side.runs[run]);
                group.phase(run).send_fragment([side.peer], fragment, src).await?;
            }
        }
        let Some(side) = incoming else { continue };
        for (run, fragment) in side.due(step.behind(1)) {
            let (group, dst) = (group.phase(run), fragment.of(side.runs[run]));
            if let Some((reduction, own)) = reducing {
                let pair = [side.peer, group.rank()].into_iter();
                group.recv_reduce(pair, reduction, fragment, fragment.of(own[run]), dst).await?;
            } else {
                group.recv_fragment(side.peer, fragment, dst).await?;
            }
        }
    }
    Ok(())
}
