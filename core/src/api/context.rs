//! A process's connection to the others of its job.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Poll, Waker},
};

use plenum_components::error;
use plenum_config::{StandardDescriptors, run_report};

use super::team::Team;
use crate::{
    Bootstrap, Library, Result, Settings,
    context::Shared,
    team::Parent,
    wireup::{Alone, wire_up},
};

/// This process's part in a job. Clones share it; it ends with the last clone and the last team.
#[derive(Clone)]
pub struct Context {
    shared: Arc<Shared>,
    rank: usize,
    size: usize,
}

/// A team whose members are still in wire-up, started by [`Context::meet`].
pub struct TeamCreation(Option<Pin<Box<dyn Future<Output = Result<Team>> + Send>>>);

impl Context {
    /// Connects to the other members of `bootstrap`, who all make this call, and agrees on transports.
    pub fn new(library: &Library, bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        Self::wire_up(Shared::new(library, library.settings().clone()), bootstrap)
    }

    /// A context with no other member. Its teams bring their own [`Bootstrap`].
    pub fn alone(library: &Library) -> Result<Self> {
        Self::new(library, &mut Alone)
    }

    pub(crate) fn wire_up(shared: Shared, bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        let _reserved = StandardDescriptors::reserve();
        let (rank, size) = (bootstrap.rank(), bootstrap.size());
        let membership = {
            let mut wiring = pin!(wire_up(&shared, bootstrap, rank));
            loop {
                match poll_once(wiring.as_mut()) {
                    Poll::Ready(membership) => break membership?,
                    Poll::Pending => std::thread::yield_now(),
                }
            }
        };
        shared.lock()?.join(membership, rank);
        if rank == 0 {
            run_report::note_use();
        }
        Ok(Self { shared: Arc::new(shared), rank, size })
    }

    /// This process's rank in the bootstrap.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members in the bootstrap.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The settings that this process asked for. Where they steer selection, rank 0's are used.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Advances every collective in flight. It never waits for a peer or for another thread.
    #[inline]
    pub fn progress(&self) {
        self.shared.progress();
    }

    /// Closes the transports now, whoever still holds the context. Its teams then refuse all calls.
    pub fn close(&self) -> Result<()> {
        self.shared.lock()?.close()
    }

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
        Team::open(&self.shared, |state| state.add_subset(Parent::Context, &ranks, id))
    }

    /// As [`Context::team`], for an `id` that no team of these ranks has had. The context then need not
    /// count such teams, and keeps nothing of this one once it is dropped.
    #[doc(hidden)]
    pub fn team_with_new_id(&self, ranks: &[usize], id: u64) -> Result<Team> {
        Team::open(&self.shared, |state| state.add_subset(Parent::ContextWithNewId, ranks, id))
    }

    /// Starts to make a team of the members of `bootstrap`, in which this process is `rank`.
    /// They need not belong to this context.
    pub fn meet(&self, mut bootstrap: Box<dyn Bootstrap>, rank: usize) -> TeamCreation {
        let shared = self.shared.clone();
        TeamCreation(Some(Box::pin(async move {
            let _reserved = StandardDescriptors::reserve();
            let membership = wire_up(&shared, &mut *bootstrap, rank).await?;
            Team::open(&shared, |state| state.add_wired_team(membership, rank))
        })))
    }
}

impl TeamCreation {
    /// Advances the wire-up, and gives the team once it is made. It never waits for a peer.
    pub fn poll(&mut self) -> Result<Option<Team>> {
        let wiring =
            self.0.as_mut().ok_or_else(|| error!(Invalid, "the team's creation has ended"))?;
        let Poll::Ready(team) = poll_once(wiring.as_mut()) else {
            return Ok(None);
        };
        self.0 = None;
        team.map(Some)
    }
}

fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut std::task::Context::from_waker(Waker::noop()))
}
