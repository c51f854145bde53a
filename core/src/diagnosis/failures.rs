//! How a team's first error reaches all its members, and what they remember of it.

use std::{collections::VecDeque, time::Duration};

use rustc_hash::FxHashSet;

use super::{notices::Notice, timers::PERIOD, verdict::Verdict, view::View};
use crate::{
    Error, ErrorKind, Settings,
    sys::now,
    team::{CallId, TeamId},
};

/// How many failed teams are remembered, to drop their late messages.
const REMEMBERED: usize = 256;

pub(crate) struct Failures {
    /// Whether a member's death ends the process, and whether any other failure does.
    aborts_on_death: bool,
    aborts_otherwise: bool,
    /// The latest failed teams by key, which may be destroyed or not yet made here.
    recent: VecDeque<(u64, Error)>,
    /// Deaths that peers have reported: when each takes effect, the team's key, and the error.
    deferred: Vec<(Duration, u64, Error)>,
}

impl Failures {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            aborts_on_death: settings.aborts_on(ErrorKind::PeerLost),
            aborts_otherwise: settings.aborts_on(ErrorKind::Mismatch),
            recent: VecDeque::new(),
            deferred: Vec::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.recent.is_empty()
    }

    /// The error of the team with `key`, if that has failed.
    pub(crate) fn find(&self, key: u64) -> Option<Error> {
        self.recent.iter().find(|(known, _)| *known == key).map(|(_, error)| error.clone())
    }

    /// Whether the call `id` belongs to a failed team.
    pub(crate) fn covers(&self, id: u64) -> bool {
        self.recent.iter().any(|&(key, _)| CallId::is_of(id, key))
    }

    /// Logs a team's first error, forwards it to the other members, and aborts if the settings say so.
    pub(crate) fn announce(&mut self, view: &View, verdict: &Verdict) {
        let Verdict { team, error, from_peer } = verdict;
        let is_death = error.kind() == ErrorKind::PeerLost;
        let aborts = if is_death { self.aborts_on_death } else { self.aborts_otherwise };
        // The rank that found it has printed it, but an abort must not look unexplained.
        let level = if *from_peer && !aborts { log::Level::Info } else { log::Level::Error };
        log::log!(level, "{error}");
        forward(view, *team, error);
        if aborts {
            log::error!(
                "ending the job, since the caller would hang or go on with wrong data (UCC_ON_ERROR=return goes on)"
            );
            std::process::abort();
        }
        self.remember(view.teams[*team].key, error.clone());
    }

    /// Handles a peer's notice that the team with `key` has failed. A death is deferred: the rank may
    /// have died right after finishing a call, which those still in it can then finish too.
    pub(super) fn receive(&mut self, view: &View, key: u64, error: Error) -> Option<Verdict> {
        let busy = view.teams.of_call(key).filter(|&team| view.teams[team].running > 0);
        let Some(team) = busy.filter(|_| error.kind() == ErrorKind::PeerLost) else {
            return self.accept(view, key, error);
        };
        if self.deferred.iter().all(|&(_, known, _)| known != key) {
            forward(view, team, &error);
            self.deferred.push((now() + PERIOD, key, error));
        }
        None
    }

    /// `verdict`, unless a peer has reported a death in its team. That came first, and is the likely cause:
    /// members that know of it leave.
    pub(crate) fn or_deferred(&self, view: &View, verdict: Verdict) -> Verdict {
        let (team, key) = (verdict.team, view.teams[verdict.team].key);
        match self.deferred.iter().find(|(_, known, _)| *known == key) {
            Some((.., error)) => Verdict { team, error: error.clone(), from_peer: true },
            None => verdict,
        }
    }

    /// The deferred failures whose time has come.
    pub(crate) fn take_due(&mut self, view: &View, now: Duration) -> Vec<Verdict> {
        let due = Vec::from_iter(self.deferred.extract_if(.., |(time, ..)| *time <= now));
        due.into_iter().filter_map(|(_, key, error)| self.accept(view, key, error)).collect()
    }

    fn accept(&mut self, view: &View, key: u64, error: Error) -> Option<Verdict> {
        let Some(team) = view.teams.of_call(key) else {
            self.remember(key, error);
            return None;
        };
        Some(Verdict { team, error, from_peer: true })
    }

    fn remember(&mut self, key: u64, error: Error) {
        if self.find(key).is_none() {
            self.recent.truncate(REMEMBERED - 1);
            self.recent.push_front((key, error));
        }
    }
}

/// Tells the members at distances 1, 2, 4 and so on, who do the same: that reaches everybody.
fn forward(view: &View, team: TeamId, error: &Error) {
    let (comm, key) = (&view.teams[team].comm, view.teams[team].key);
    let (rank, size) = (comm.rank(), comm.size());
    let ranks = std::iter::successors(Some(1), |distance| Some(distance * 2))
        .take_while(|&distance| distance < size)
        .flat_map(|distance| [(rank + distance) % size, (rank + size - distance) % size]);
    for rank in FxHashSet::from_iter(ranks) {
        Notice::send_failure(view, comm.members().get(rank), key, error);
    }
}
