//! Reports a call that has not moved for minutes, though nobody is dead or has made another call.
//!
//! One rank reports. It queries every member, which also tells them to leave the report to it.
//! Higher ranks start later, so that on a large team few send queries at all.

use std::{collections::BTreeMap, time::Duration};

use plenum_collectives::p2p::{Task, Wait};
use plenum_components::{error, link::Peer};
use plenum_config::StallAction;

use super::{
    queries::PeerStatus,
    timers::{PERIOD, Timer},
    verdict::Verdict,
    view::View,
};
use crate::{
    Settings,
    team::{CallId, TeamId},
};

/// How long members get to reply.
const REPLY_TIME: Duration = Duration::from_millis(500);
/// The most members that are queried, and the most that are named.
const MAX_QUERIED: usize = 4096;
const MAX_NAMED: usize = 8;

pub(super) struct StallDetector {
    time: Duration,
    action: StallAction,
    under_mpi: bool,
    pending: Option<PendingReport>,
}

/// A report that waits for the members' replies.
struct PendingReport {
    call: CallId,
    team: TeamId,
    due: Duration,
    /// Those who were queried and have not been seen in the call, with what is known of them.
    missing: BTreeMap<Peer, Option<PeerStatus>>,
}

impl StallDetector {
    pub(super) fn new(settings: &Settings) -> Self {
        let (time, action) = (settings.stall_time, settings.stall_action);
        Self { time, action, under_mpi: settings.caller().falls_back_alone(), pending: None }
    }

    /// Begins a report if a call in `waits` has stalled. Gives its request, and the peers to query.
    pub(super) fn begin(
        &mut self,
        view: &View,
        timers: &[Timer],
        waits: &[Wait],
        now: Duration,
    ) -> Option<(Task, Vec<Peer>)> {
        let task = waits.iter().map(|wait| wait.task).find(|&task| {
            let timer = &timers[task as usize];
            let delay = PERIOD * (usize::BITS - view.team_of(task).comm.rank().leading_zeros());
            !timer.reported && now - timer.moved >= self.time.saturating_add(delay)
        });
        let task = task.filter(|_| self.pending.is_none())?;
        let (request, own) = (&view.requests[task], view.peers.own_peer());
        let awaited = waits.iter().filter(|wait| wait.task == task).map(|wait| wait.peer);
        let others =
            awaited.chain(request.run.parts().comm().members().iter()).filter(|&peer| peer != own);
        let missing = others.take(MAX_QUERIED).map(|peer| (peer, None)).collect();
        let report = PendingReport {
            call: request.id(),
            team: request.team,
            due: now + REPLY_TIME,
            missing,
        };
        Some((task, self.pending.insert(report).missing.keys().copied().collect()))
    }

    /// `peer` is about to report the task's call. If this rank is too, only the lower rank goes on.
    pub(super) fn yield_to(&mut self, view: &View, task: Task, peer: Peer) {
        let (call, team) = (view.requests[task].id(), view.team_of(task));
        self.pending.take_if(|report| report.call == call && team.rank_of(peer) < team.comm.rank());
    }

    /// Notes where `peer` stands in `call`, if that is being reported. A mismatch is handed back.
    pub(super) fn note(&mut self, call: CallId, peer: Peer, status: PeerStatus) -> Option<Verdict> {
        match (status, self.pending.as_mut().filter(|report| report.call == call)) {
            (PeerStatus::Mismatched(verdict), _) => return Some(verdict),
            (PeerStatus::Arrived, Some(report)) => _ = report.missing.remove(&peer),
            (absent, Some(report)) => {
                _ = report.missing.entry(peer).and_modify(|known| *known = Some(absent))
            }
            (_, None) => {}
        }
        None
    }

    /// Makes the report if it is due: as a warning, or as a verdict. If the call has moved or ended
    /// meanwhile, there is none, and the team's other calls may be reported instead.
    pub(super) fn report(
        &mut self,
        view: &View,
        timers: &mut [Timer],
        waits: &[Wait],
        now: Duration,
    ) -> Option<Verdict> {
        let PendingReport { call, team, missing, .. } =
            self.pending.take_if(|report| report.due <= now)?;
        let is_still_stalled = |&task: &Task| {
            view.requests[task].id() == call && now - timers[task as usize].moved >= self.time
        };
        let Some(task) = waits.iter().map(|wait| wait.task).find(is_still_stalled) else {
            for ((_, request), timer) in view.requests.iter().zip(timers) {
                timer.reported &= request.team != team;
            }
            return None;
        };
        let describe = |(&peer, status): (&Peer, &Option<PeerStatus>)| {
            let name = view.name(team, peer);
            match status {
                Some(PeerStatus::Absent(Some(last))) => {
                    format!("{name}, whose last call was {}, {}", last.signature, view.place(*last))
                }
                Some(_) => format!("{name}, which has made no call yet"),
                None => format!("{name}, which does not answer"),
            }
        };
        let mut named: Vec<_> = missing.iter().take(MAX_NAMED).map(describe).collect();
        if missing.len() > MAX_NAMED {
            named.push(format!("and {} more", missing.len() - MAX_NAMED));
        }
        let cause = if named.is_empty() {
            let awaited = view.name_awaited(task, waits, MAX_NAMED);
            format!(
                "All ranks have posted it, but it waits for {awaited}, which may not be calling progress"
            )
        } else {
            format!("Not arrived: {}", named.join("; "))
        };
        let hint = if self.under_mpi {
            " One known cause under an MPI is a derived datatype on only some ranks, which keeps those ranks out of this library."
        } else {
            ""
        };
        let (call, waited) = (view.name_call(task), now - timers[task as usize].moved);
        // `UCC_STALL_TIME` may be less than a second.
        let (waited, decimals) = (waited.as_secs_f64(), usize::from(waited.as_secs() == 0));
        let error = error!(
            TimedOut,
            "stall: {call} has not moved for {waited:.decimals$} s. {cause}.{hint}"
        );
        match self.action {
            StallAction::Warn => log::warn!("{error}"),
            StallAction::Error => return Some(Verdict::new(view, task, error)),
        }
        None
    }
}
