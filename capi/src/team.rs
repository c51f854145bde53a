//! `ucc_team_h`: creating, querying and destroying a team.

use std::{
    ptr,
    sync::{Arc, Mutex, OnceLock, TryLockError},
};

use plenum::{Error, MAX_REQUESTS, Result, TeamCreation, raw::Status};
use plenum_components::error;
use plenum_config::Caller;

use crate::{
    abi::{self, MemMap, MemMapParams, TeamAttr, TeamParams},
    context::Context,
    handle::{Class, Handle, Object},
    params::Members,
    pointers::{In, InOut, Out},
    rejected::end_job,
    status::{guard, poll},
    workarounds::Workarounds,
};

pub(crate) struct Team {
    caller: Caller,
    segments: Arc<[MemMap]>,
    /// Whether it is never ready, and refuses every call. Refusing to create it would make Open MPI stop
    /// calling progress for the other teams too.
    spans_jobs: bool,
    ready: OnceLock<ReadyTeam>,
    /// The wire-up in progress, for a team that was given an out-of-band allgather.
    creation: Mutex<Option<TeamCreation>>,
    /// The `eps` attribute, built on the first query and kept because C holds a pointer to it.
    eps: OnceLock<Box<[u64]>>,
}

/// A team whose creation has succeeded.
pub(crate) struct ReadyTeam {
    pub(crate) core: plenum::Team,
    pub(crate) workarounds: Workarounds,
    /// The mapped memory of its context.
    pub(crate) segments: Arc<[MemMap]>,
}

impl Object for Team {
    const CLASS: Class = Class::Team;
}

impl Team {
    #[inline]
    pub(crate) fn if_ready(&self) -> Option<&ReadyTeam> {
        self.ready.get()
    }

    fn new(context: &Context, params: &In<TeamParams>) -> Result<Self> {
        let Context { core: context, client, .. } = context;
        let (ready, creation, eps) = Default::default();
        let mut team = Self {
            caller: client.caller,
            segments: client.segments.clone(),
            spans_jobs: false,
            ready,
            creation,
            eps,
        };
        match Members::read(params, context, client)? {
            Members::OfSeveralJobs => team.spans_jobs = true,
            Members::Listed { ranks, id, clue } => {
                let core = context.team(ranks, id)?;
                let ulfm = client.open_mpi.filter(|_| client.caller == Caller::OpenMpiUlfm);
                if let Some(probe) = ulfm.zip(clue).and_then(|(mpi, clue)| mpi.probe(clue)) {
                    core.fail_when_broken(probe)?;
                }
                team.finish(core)?;
            }
            Members::OutOfBand { oob, rank } => {
                team.creation = Some(context.meet(Box::new(oob), rank)).into();
            }
        }
        Ok(team)
    }

    #[inline]
    pub(crate) fn ready(&self) -> Result<&ReadyTeam> {
        self.ready.get().ok_or_else(|| self.why_not_ready())
    }

    #[cold]
    fn why_not_ready(&self) -> Error {
        match self.spans_jobs {
            true => error!(Unsupported, "the team has members from another job"),
            false => error!(Invalid, "the team's creation has not succeeded yet"),
        }
    }

    fn finish(&self, core: plenum::Team) -> Result<()> {
        _ = self.ready.set(ReadyTeam {
            workarounds: Workarounds::of(&core, self.caller)?,
            core,
            segments: self.segments.clone(),
        });
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_team_create_post(
    contexts: In<Handle<Context>>,
    count: u32,
    params: In<TeamParams>,
    mut handle: Out<Handle<Team>>,
) -> Status {
    guard("ucc_team_create_post", || {
        let context = match count {
            0 => return Err(error!(Invalid, "a team needs a context")),
            1 => contexts.get("contexts")?.get()?,
            _ => return Err(error!(Unsupported, "a team has one context, not {count}")),
        };
        let handle = handle.get("team")?;
        let team = Team::new(context, &params).inspect_err(|error| {
            if context.needs_its_teams {
                end_job(&format_args!("ucc_team_create_post: {error}"));
            }
        })?;
        handle.write(Handle::new(team));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_team_create_test(team: Handle<Team>) -> Status {
    poll("ucc_team_create_test", Status::IN_PROGRESS, || {
        let team = team.get()?;
        let mut creation = match team.creation.try_lock() {
            Ok(creation) => creation,
            // The allgather's `req_test` may run the caller's progress engine, and so come back here.
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Poisoned(_)) => return Err(error!(Invalid, "it has already failed")),
        };
        if let Some(wire_up) = &mut *creation {
            let Some(core) = wire_up.poll()? else { return Ok(false) };
            team.finish(core)?;
            *creation = None;
        }
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_team_get_attr(team: Handle<Team>, mut attr: InOut<TeamAttr>) -> Status {
    guard("ucc_team_get_attr", || {
        let (team, attr) = (team.get()?, attr.get("attr")?);
        let (core, mask) = (&team.ready()?.core, attr.mask);
        let (ordering, limit) = (abi::COLLECTIVE_INIT_ORDERED, MAX_REQUESTS as u64);
        let no_memory = MemMapParams { segments: ptr::null(), n_segments: 0 };
        attr.ordering.set_if(mask, abi::TEAM_ATTR_FIELD_POST_ORDERING, ordering);
        attr.outstanding_colls.set_if(mask, abi::TEAM_ATTR_FIELD_OUTSTANDING_CALLS, limit);
        attr.ep.set_if(mask, abi::TEAM_ATTR_FIELD_EP, core.rank() as u64);
        attr.ep_range.set_if(mask, abi::TEAM_ATTR_FIELD_EP_RANGE, abi::COLLECTIVE_EP_RANGE_CONTIG);
        attr.sync_type.set_if(mask, abi::TEAM_ATTR_FIELD_SYNC_TYPE, abi::NO_SYNC_COLLECTIVES);
        attr.mem_params.set_if(mask, abi::TEAM_ATTR_FIELD_MEM_PARAMS, no_memory);
        attr.size.set_if(mask, abi::TEAM_ATTR_FIELD_SIZE, core.size() as u32);
        let eps = team.eps.get_or_init(|| (0..core.size() as u64).collect());
        attr.eps.set_if(mask, abi::TEAM_ATTR_FIELD_EPS, eps.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_team_destroy(team: Handle<Team>) -> Status {
    guard("ucc_team_destroy", || {
        // MPI may free a communicator whose calls are pending. They then finish on the destroyed team.
        let must_be_idle =
            team.get()?.ready.get().filter(|team| !team.workarounds.caller.falls_back_alone());
        match must_be_idle.map_or(Ok(0), |team| team.core.in_flight())? {
            0 => team.destroy(),
            calls => Err(error!(Invalid, "the team still has {calls} collectives in flight")),
        }
    })
}
