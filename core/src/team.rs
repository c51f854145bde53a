//! Teams: ordered sets of processes on which collectives run.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Poll, Waker},
};

use plenum_collectives::selection::ScoreMap;
use plenum_components::{error, mix};
use plenum_config::Layout;

use crate::{
    Bootstrap, Context, Result, Settings,
    context::Shared,
    engine::{Engine, TeamId},
    setup::Meeting,
};

/// An ordered set of processes. Members call the same collectives on it in the same order.
pub struct Team {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: TeamId,
    rank: usize,
    size: usize,
}

/// A team whose members are still meeting.
pub struct TeamCreation(Option<Pin<Box<dyn Future<Output = Result<Team>> + Send>>>);

impl Context {
    /// A team of all members of the context. No message is sent.
    pub fn world(&self) -> Result<Team> {
        self.team(0..self.size(), 0)
    }

    /// A team of the context's `ranks`, in that order; only they make the call. No message is sent,
    /// so it works when other ranks have died.
    ///
    /// Teams with the same ranks and `id` are told apart by the order in which they are made.
    pub fn team(&self, ranks: impl IntoIterator<Item = usize>, id: u64) -> Result<Team> {
        // The caller's iterator may call the library, so it runs before the lock is taken.
        let ranks: Vec<_> = ranks.into_iter().collect();
        Team::open(&self.shared, |engine| engine.open_team(None, &ranks, id))
    }

    /// Starts to make a team of the members of `bootstrap`, in which this process is `rank`.
    /// They need not belong to this context.
    pub fn meet(&self, mut bootstrap: Box<dyn Bootstrap>, rank: usize) -> TeamCreation {
        let shared = self.shared.clone();
        TeamCreation(Some(Box::pin(async move {
            let agreement = Meeting::hold(&shared, &mut *bootstrap, rank).await?;
            Team::open(&shared, |engine| engine.open_met_team(agreement, rank))
        })))
    }
}

impl TeamCreation {
    /// Advances the meeting, and gives the team once it is made. It never waits for a peer.
    pub fn poll(&mut self) -> Result<Option<Team>> {
        let meeting =
            self.0.as_mut().ok_or_else(|| error!(Invalid, "the team's creation has ended"))?;
        let Poll::Ready(team) =
            meeting.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop()))
        else {
            return Ok(None);
        };
        self.0 = None;
        team.map(Some)
    }
}

impl Team {
    fn open(
        shared: &Arc<Shared>,
        open: impl FnOnce(&mut Engine) -> Result<TeamId>,
    ) -> Result<Self> {
        let mut engine = shared.engine.lock()?;
        let id = open(&mut engine)?;
        let comm = &engine.teams[id].comm;
        Ok(Self { shared: shared.clone(), id, rank: comm.rank(), size: comm.size() })
    }

    /// This process's rank in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// A team of this team's `ranks`, in that order; only they make the call. No message is sent,
    /// so it works when this team has failed.
    pub fn subset(&self, ranks: &[usize]) -> Result<Team> {
        Self::open(&self.shared, |engine| {
            let id = mix(engine.teams[self.id].key, 0);
            engine.open_team(Some(self.id), ranks, id)
        })
    }

    /// Gives up on the team. Its pending and later collectives fail on every member, with `reason`.
    pub fn abort(&self, reason: &str) {
        if let Ok(mut engine) = self.shared.engine.lock() {
            engine.give_up(self.id, reason);
        }
    }

    /// For each member, its rank in this process's context, if it belongs to that.
    #[doc(hidden)]
    pub fn context_ranks(&self) -> Result<Vec<Option<usize>>> {
        let engine = self.shared.engine.lock()?;
        let members = engine.teams[self.id].comm.members();
        Ok(members.iter().map(|peer| engine.context_rank(peer)).collect())
    }

    /// How its members lie on their hosts.
    #[doc(hidden)]
    pub fn layout(&self) -> Result<Layout> {
        Ok(self.shared.engine.lock()?.teams[self.id].layout())
    }

    /// Shows `look` which transport and algorithm serves which call.
    #[doc(hidden)]
    pub fn with_selection<T: Send>(&self, look: impl FnOnce(&ScoreMap) -> T + Send) -> Result<T> {
        Ok(look(self.shared.engine.lock()?.teams[self.id].comm.score_map()))
    }

    /// Shows `look` the settings that the members agreed on.
    #[doc(hidden)]
    pub fn with_settings<T: Send>(&self, look: impl FnOnce(&Settings) -> T + Send) -> Result<T> {
        Ok(look(self.shared.engine.lock()?.teams[self.id].roster.settings()))
    }

    /// Advances every collective in flight on the team's context.
    #[inline]
    pub fn progress(&self) {
        self.shared.progress();
    }

    /// How many of the team's collectives are in flight.
    pub fn in_flight(&self) -> Result<usize> {
        Ok(self.shared.engine.lock()?.teams[self.id].running)
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.shared.engine.lock() {
            engine.close_team(self.id, &self.shared);
        }
    }
}
