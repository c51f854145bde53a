//! Verdicts, and the wording of their errors: each names the call, and the ranks with their hosts.

use std::collections::BTreeSet;

use plenum_collectives::{
    Signature,
    p2p::{Fault, Task},
};
use plenum_components::{error, link::Peer, memory};

use super::view::View;
use crate::{
    Error, ErrorKind,
    flight_recorder::Record,
    team::{CallId, TeamId},
};

/// The finding that a team must fail with an error.
pub(crate) struct Verdict {
    pub(crate) team: TeamId,
    pub(crate) error: Error,
    /// Whether another rank found the error, and so has printed it.
    pub(super) from_peer: bool,
}

impl Verdict {
    fn on_team(team: TeamId, error: Error) -> Self {
        Self { team, error, from_peer: false }
    }

    /// The team of `task` fails with `error`.
    pub(super) fn new(view: &View, task: Task, error: Error) -> Self {
        Self::on_team(view.requests[task].team, error)
    }

    /// The program has given up on `team`.
    pub(crate) fn aborted(view: &View, team: TeamId, reason: &str) -> Self {
        Self::on_team(team, error!(Aborted, "{} aborted the team: {reason}", view.own_name(team)))
    }

    /// Members leave a broken team without making its pending calls, so they count as lost.
    pub(crate) fn broken(view: &View) -> Vec<Self> {
        let verdict = |(team, cause)| {
            let label = view.teams[team].label;
            Self::on_team(team, error!(PeerLost, "broken communicator: team {label} {cause}"))
        };
        view.teams.broken().map(verdict).collect()
    }

    /// Memory has run out, so each team fails that holds some: for a call in flight, or an unexpected message.
    pub(crate) fn out_of_memory(view: &View, cause: &Error) -> Vec<Self> {
        let unexpected =
            view.matcher.unexpected().into_iter().filter_map(|(_, id, _)| view.teams.of_call(id));
        let holders = BTreeSet::from_iter(
            unexpected.chain(view.requests.running().map(|(_, request)| request.team)),
        );
        let verdict =
            |team| Self::on_team(team, error!(NoMemory, "{}: {cause}", view.own_name(team)));
        holders.into_iter().map(verdict).collect()
    }

    /// `peer` is dead. A link may have given a `cause`.
    pub(super) fn peer_lost(view: &View, task: Task, peer: Peer, cause: Option<Error>) -> Self {
        let (name, call) = (view.name(view.requests[task].team, peer), view.name_call(task));
        let cause = cause.map_or(String::new(), |cause| format!(" ({cause})"));
        // It may only have left because another had died, and its notice of that may have been lost.
        let others = match view.name_others_ended(task, peer, 4) {
            names if names.is_empty() => names,
            names => format!(". Also ended, perhaps first: {names}"),
        };
        let error = error!(
            PeerLost,
            "dead rank: {name} has ended or cannot be reached, but {call} needs it{cause}{others}"
        );
        Self::new(view, task, error.with_lost_rank(Some(view.team_of(task).rank_of(peer))))
    }

    /// The team has failed at `peer`, but no notice of that has come.
    pub(super) fn failed_in_silence(view: &View, task: Task, peer: Peer) -> Self {
        let (call, name) = (view.name_call(task), view.name(view.requests[task].team, peer));
        let error = error!(
            Transport,
            "transport error: {call} waits for {name}, where the team has failed and no message \
             gets out; that rank's log says why"
        );
        Self::new(view, task, error)
    }

    /// In `call`, this rank did what `ours` says, but `peer` did what `theirs` says.
    pub(super) fn mismatch(
        view: &View,
        call: Record,
        ours: &str,
        peer: Peer,
        theirs: &str,
    ) -> Self {
        let team = view.teams.of_call(call.key).expect("a team outlives its calls");
        let (place, own, other) = (view.place(call), view.own_name(team), view.name(team, peer));
        let error = error!(Mismatch, "mismatch in {place}: {own} {ours}, but {other} {theirs}");
        Self::on_team(team, error)
    }

    /// `peer` called `theirs` where this rank called `ours`.
    pub(super) fn other_call(view: &View, ours: Record, peer: Peer, theirs: Signature) -> Self {
        let called = |signature| format!("called {signature}");
        Self::mismatch(view, ours, &called(ours.signature), peer, &called(theirs))
    }

    /// An unexpected message for a call that has ended here shows that its sender made another call.
    pub(crate) fn stray_messages(view: &View) -> Vec<Self> {
        let (unexpected, mut verdicts) = (view.matcher.unexpected(), Vec::<Self>::new());
        if unexpected.is_empty() {
            return verdicts;
        }
        let has_finished = view.finished_calls();
        for (sender, id, theirs) in unexpected {
            if let Some((team, peer)) = view.teams.of_call(id).zip(view.peers.peer_of(sender))
                && has_finished(team, id)
                && verdicts.iter().all(|verdict| verdict.team != team)
            {
                let (call, state) = (CallId { id, seed: 0 }, &view.teams[team]);
                let record = Record::new(1, call, theirs, state.key, state.label);
                let ours = view.recorder.find(call);
                let ours =
                    ours.map_or("made a call".into(), |ours| format!("called {}", ours.signature));
                let ours = format!("{ours} that expected no such message");
                let theirs = format!("sent one for {theirs}");
                verdicts.push(Self::mismatch(view, record, &ours, peer, &theirs));
            }
        }
        verdicts
    }

    /// The algorithm of `task` has stopped with `fault`.
    pub(crate) fn fault(view: &View, task: Task, fault: Fault) -> Self {
        let (record, call) = (view.record_of(task), view.name_call(task));
        match fault {
            Fault::Mismatch { peer, ours, theirs } => {
                Self::other_call(view, Record { signature: ours, ..record }, peer, theirs)
            }
            Fault::Length { peer, expected, found } => {
                let signature = record.signature;
                let ours = format!("called {signature} and expected a message of {expected} bytes");
                let theirs = format!("sent {found}: their counts differ");
                Self::mismatch(view, record, &ours, peer, &theirs)
            }
            Fault::Link(peer, cause) if view.is_exiting_or_gone(peer) => {
                Self::peer_lost(view, task, peer, Some(cause))
            }
            Fault::Link(peer, cause) => {
                let name = view.name(view.requests[task].team, peer);
                let message = format!("transport error: {call} cannot reach {name}: {cause}");
                // A plug-in's error has no kind of its own.
                let kind = if memory::has_run_out() { ErrorKind::NoMemory } else { cause.kind() };
                Self::new(view, task, Error::new(kind, message))
            }
            Fault::Local(cause) => {
                Self::new(view, task, Error::new(cause.kind(), format!("{call} failed: {cause}")))
            }
        }
    }
}
