//! The team that serves each communicator.
//!
//! MPI shows no id that a communicator's members share. A duplicate derives one from its parent's, with no
//! message. Any other communicator gets one from its first member, at its first collective.

use std::{
    cell::Cell,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use plenum::{Context, Kind, Team};
use plenum_components::mix;

use crate::{
    abi::Handle,
    attached::{Attached, Attribute},
    link,
    mpi::Mpi,
    reason::Reason,
};

thread_local! {
    /// The communicator that this thread is freeing.
    static BEING_FREED: Cell<Option<Handle>> = const { Cell::new(None) };
}

pub(crate) struct Communicator {
    /// Each member's rank in `MPI_COMM_WORLD`.
    members: Result<Arc<[usize]>, Reason>,
    id: u64,
    duplicates: AtomicU64,
    /// How many of its calls the checking mode has run.
    pub(crate) checked_calls: AtomicU64,
    /// MPICH runs a freed communicator's delete callbacks only once its requests have ended.
    is_freed: AtomicBool,
    /// Whether it duplicates one that has a team, and has no name. Its own team is then quicker to make.
    is_plain_copy: AtomicBool,
    /// Made at its first collective.
    team: OnceLock<Result<Team, Reason>>,
}

impl Communicator {
    fn new(members: Result<Arc<[usize]>, Reason>, id: u64) -> Self {
        let (duplicates, checked_calls, is_freed, is_plain_copy, team) = Default::default();
        Self { members, id, duplicates, checked_calls, is_freed, is_plain_copy, team }
    }
}

impl Attribute for Communicator {
    const IS_FOR_DATATYPES: bool = false;
}

pub(crate) struct Communicators {
    mpi: &'static Mpi,
    /// `None` if the layer stands aside.
    pub(crate) context: Option<Context>,
    known: Attached<Communicator>,
    /// How many ids this rank has given out.
    ids: AtomicU64,
}

impl Communicators {
    pub(crate) fn new(mpi: &'static Mpi, context: Option<Context>) -> Self {
        let all = context.as_ref().map(|context| (0..context.size()).collect());
        let known = Attached::new(mpi);
        known.attach(mpi.abi.comm_world, Communicator::new(all.ok_or(Reason::StandsAside), 0));
        Self { mpi, context, known, ids: AtomicU64::new(0) }
    }

    /// The team of `comm`, for a collective that all its members are calling.
    #[inline(always)]
    pub(crate) fn team(&self, comm: Handle) -> Result<&Team, Reason> {
        match self.known.cached(comm).and_then(|known| known.team.get()) {
            Some(team) => team.as_ref().map_err(|&reason| reason),
            None => self.make_team(comm),
        }
    }

    /// The team of `comm`, if it has one and finding that takes no call to the MPI.
    #[inline(always)]
    pub(crate) fn cached_team(&self, comm: Handle) -> Option<&Team> {
        self.known.cached(comm)?.team.get()?.as_ref().ok()
    }

    #[cold]
    fn make_team(&self, comm: Handle) -> Result<&Team, Reason> {
        let known = self.get(comm)?;
        let team = known.team.get_or_init(|| {
            let (members, context) = (known.members.clone()?, self.context.as_ref());
            let context = context.ok_or(Reason::StandsAside)?;
            let make = || {
                let team = context.team_with_new_id(&members, known.id)?;
                if known.is_plain_copy.load(Relaxed) {
                    return Ok(Some(team));
                }
                team.set_name(&self.mpi.comm_name(comm))?;
                Ok(can_gain(&team)?.then_some(team))
            };
            // Passing the call on would leave the other ranks waiting.
            let failed = |error: plenum::Error| self.mpi.end_job(&error.to_string());
            let team = (members.len() > 1).then(make).ok_or(Reason::OneRank)?;
            team.unwrap_or_else(failed).ok_or(Reason::NoSharedMemory)
        });
        team.as_ref().map_err(|&reason| reason)
    }

    /// What is known of `comm`, for a collective that all its members are calling.
    pub(crate) fn get(&self, comm: Handle) -> Result<&Communicator, Reason> {
        let (mpi, context) = (self.mpi, self.context.as_ref().ok_or(Reason::StandsAside)?);
        if comm == mpi.abi.comm_null || comm == Handle(0) {
            return Err(Reason::Argument);
        }
        if BEING_FREED.get() == Some(comm) {
            return Err(Reason::BeingFreed);
        }
        if let Some(known) = self.known.get(comm).map_err(|_| Reason::Argument)? {
            if known.is_freed.load(Relaxed) {
                self.known.forget(comm);
                return Err(Reason::BeingFreed);
            }
            return Ok(known);
        }
        // A member of another job may not have the layer, so that is found out with no message.
        let members = match mpi.remote_size(comm) {
            Some(_) => Err(Reason::Intercommunicator),
            None => mpi.world_ranks(comm).ok_or(Reason::OtherJob),
        };
        let mut id = mix(mix(context.rank() as u64, 2), self.ids.fetch_add(1, Relaxed));
        if members.as_ref().is_ok_and(|members| members.len() > 1) {
            id = mpi.bcast(comm, id, &mut self.stall_warning(comm, "the first collective"));
        }
        Ok(self.known.attach(comm, Communicator::new(members.map(Arc::from), id)))
    }

    /// Warns once if a wait inside the MPI, for `what` on `comm`, lasts as long as a stall.
    pub(crate) fn stall_warning(&self, comm: Handle, what: &str) -> impl FnMut(Duration) {
        let mut limit = self.context.as_ref().map(|context| context.settings().stall_time);
        move |waited| {
            if let Some(limit) = limit.take_if(|limit| waited >= *limit) {
                let (rank, name) =
                    (self.mpi.rank(self.mpi.abi.comm_world), self.mpi.comm_name(comm));
                let name = if name.is_empty() { "a communicator with no name" } else { &name };
                log::warn!(
                    "stall: rank {rank} has waited {limit:?} for other members to begin {what} on {name}"
                );
            }
        }
    }

    fn if_known(&self, comm: Handle) -> Option<&Communicator> {
        (comm != self.mpi.abi.comm_null && comm != Handle(0))
            .then(|| self.known.get(comm).ok())??
    }

    /// Notes that all members have just made `copy` from `original`. `sees_free` says whether the layer is sure
    /// to be told when it is freed.
    pub(crate) fn note_duplicate(&self, original: Handle, copy: Handle, sees_free: bool) {
        let Some(parent) = self.if_known(original) else { return };
        let number = parent.duplicates.fetch_add(1, Relaxed);
        let child = Communicator::new(parent.members.clone(), mix(mix(parent.id, 1), number));
        child.is_plain_copy.store(matches!(parent.team.get(), Some(Ok(_))), Relaxed);
        match sees_free && self.mpi.abi.frees_at_once {
            true => self.known.keep(copy, child),
            false => _ = self.known.attach(copy, child),
        }
    }

    /// Tells the team of `comm` the name that the program has just given it.
    pub(crate) fn rename(&self, comm: Handle) {
        let Some(known) = self.if_known(comm) else { return };
        known.is_plain_copy.store(false, Relaxed);
        if let Some(Ok(team)) = known.team.get() {
            _ = team.set_name(&self.mpi.comm_name(comm));
        }
    }

    /// Runs `free`, which frees `comm`. The program's delete callbacks may call collectives on it, before
    /// the layer's attribute is deleted on one rank and after it on another, so none of them is served.
    pub(crate) fn while_freeing<T>(&self, comm: Handle, free: impl FnOnce() -> T) -> T {
        // Freeing a predefined one is an error that leaves it as it is.
        if comm != self.mpi.abi.comm_world {
            self.if_known(comm).inspect(|known| known.is_freed.store(true, Relaxed));
        }
        self.known.forget(comm);
        let outer = BEING_FREED.replace(Some(comm));
        let result = free();
        BEING_FREED.set(outer);
        result
    }
}

/// Whether Plenum has anything to add: ranks that share memory, or a transport that the user has asked for.
/// The MPI's own algorithms know its network better, and may run in the switches.
fn can_gain(team: &Team) -> plenum::Result<bool> {
    let (layout, name) = (team.layout()?, link::name());
    let is_all_mpi = team.with_selection(|plans| {
        plans.lookup(Kind::Alltoallv, 0).is_some_and(|plan| &*plan.transport == name)
    })?;
    let shares_memory = layout.max_ppn > 1 && (layout.hosts > 1 || !is_all_mpi);
    Ok(shares_memory
        || team.with_settings(|agreed| {
            agreed.tls.names_explicitly(name) || !agreed.tls.allows(name)
        })?)
}
