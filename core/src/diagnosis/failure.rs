//! What a team's first error does: here, and on the members that hear of it.

use plenum_collectives::matching::Task;
use rustc_hash::FxHashSet;

use super::watch::PERIOD;
use crate::{
    Error, ErrorKind,
    engine::{CallId, Engine, Phase, TeamId, now},
};

/// How many failed teams are remembered, to drop their late messages.
const REMEMBERED: usize = 256;

impl Engine {
    /// Fails a team for an error found here, and prints it.
    pub(super) fn fail(&mut self, team: TeamId, error: Error) {
        if self.teams[team].failure.is_none() {
            log::error!("{error}");
            self.poison(team, error);
        }
    }

    /// Makes `error` the end of every pending and later call of the team, and passes the word on.
    fn poison(&mut self, team: TeamId, error: Error) {
        self.teams[team].failure = Some(error.clone());
        self.spread(team, &error);
        if self.watch.aborts {
            log::error!(
                "ending the job, since the caller would hang or go on with wrong data (UCC_ON_ERROR=return goes on)"
            );
            std::process::abort();
        }
        let key = self.teams[team].key;
        self.remember_failure(key, error);
        for task in 0..self.jobs.len() {
            if self.jobs[task].phase == Phase::Running && self.jobs[task].team == team {
                self.abandon(task as Task);
            }
        }
        self.matcher.discard(|id| CallId::is_of(id, key));
    }

    /// Tells the members at distances 1, 2, 4 and so on, who do the same: that reaches everybody.
    fn spread(&self, team: TeamId, error: &Error) {
        let state = &self.teams[team];
        let (rank, size) = (state.comm.rank(), state.comm.size());
        let distances = std::iter::successors(Some(1), |distance| Some(distance * 2))
            .take_while(|&distance| distance < size);
        let ranks: FxHashSet<_> = distances
            .flat_map(|distance| [(rank + distance) % size, (rank + size - distance) % size])
            .collect();
        ranks
            .into_iter()
            .for_each(|rank| self.tell_failure(state.comm.members().get(rank), state.key, error));
    }

    /// A rank may die right after finishing a call. Those still in that call get a moment to finish too.
    pub(super) fn hear_of_failure(&mut self, key: u64, error: Error) {
        let busy = self.teams.of_call(key).filter(|&team| self.teams[team].running > 0);
        match busy.filter(|_| error.kind() == ErrorKind::PeerLost) {
            None => self.accept_failure(key, error),
            Some(_) if self.watch.obituaries.iter().any(|&(_, known, _)| known == key) => {}
            Some(team) => {
                self.spread(team, &error);
                self.watch.obituaries.push((now() + PERIOD, key, error));
            }
        }
    }

    pub(super) fn accept_failure(&mut self, key: u64, error: Error) {
        match self.teams.of_call(key) {
            None => self.remember_failure(key, error),
            Some(team) if self.teams[team].failure.is_some() => {}
            Some(team) => {
                // The rank that found it has printed it, but an abort must not look unexplained.
                log::log!(
                    if self.watch.aborts { log::Level::Error } else { log::Level::Info },
                    "{error}"
                );
                self.poison(team, error);
            }
        }
    }

    fn remember_failure(&mut self, key: u64, error: Error) {
        if self.watch.failure_of(key).is_none() {
            self.watch.failed.truncate(REMEMBERED - 1);
            self.watch.failed.push_front((key, error));
        }
    }
}
