//! The two ends of a request's life: init and finalize.

use std::{
    mem::{ManuallyDrop, forget, replace},
    ptr::NonNull,
    sync::Arc,
};

use plenum_collectives::{CallState, Collective, Signature, device, matching::Task};
use plenum_components::error;
use plenum_config::Level;

use super::{Engine, Job, Phase, TeamId, numbering::may_run_ahead, run::Parts, teams::TeamState};
use crate::{
    Error, MAX_REQUESTS, Result,
    context::Shared,
    raw::{Handle, Options, Status},
};

impl Engine {
    /// All of init is inlined, so that a caller who knows the collective and its options pays for the
    /// checks of those alone.
    #[inline(always)]
    pub(crate) fn init(
        &mut self,
        shared: &Shared,
        team_id: TeamId,
        describe: impl FnOnce() -> Result<Collective>,
        options: &Options,
    ) -> Result<NonNull<Handle>> {
        self.directory.check_open()?;
        let task = match self.free_jobs.last() {
            Some(&task) => task,
            None => self.add_job(shared)?,
        };
        let (job, team) = (&mut self.jobs[task as usize], &mut self.teams[team_id]);
        let (parts, rank, size) = (job.run.stop(), team.comm.rank(), team.comm.size());
        // If it could be dropped here, it could not stay in registers on its way to the request.
        let collective = ManuallyDrop::new(describe()?);
        let (checked, root) = (collective.check(rank, size), collective.root().unwrap_or(0));
        job.owns_memory = collective.owns_memory();
        // A free request owns no memory, so there is nothing to drop, here or in `admit`.
        forget(replace(&mut parts.collective, ManuallyDrop::into_inner(collective)));
        let admitted = checked.and_then(
            #[inline(always)]
            |signature| admit(parts, team, signature, root, options),
        );
        job.then_barrier = admitted.inspect_err(|_| parts.free_collective())?;
        job.may_run_ahead = options.persistent && may_run_ahead(parts.call.signature, options);
        (job.phase, job.team) = (Phase::Initialized, team_id);
        (job.persistent, job.blocking) = (options.persistent, options.blocking);
        (job.timeout, job.callback) = (options.timeout, options.callback);
        job.in_active_set = options.active_set.is_some();
        job.handle.publish(Status::INITIALIZED);
        let handle = NonNull::from(&*job.handle);
        self.free_jobs.pop();
        if device::is_present() {
            self.locate(task);
        }
        self.trace(task, "", Level::Info);
        Ok(handle)
    }

    #[cold]
    fn add_job(&mut self, shared: &Shared) -> Result<Task> {
        if self.jobs.len() == MAX_REQUESTS {
            return Err(error!(
                NoResource,
                "a context holds at most {MAX_REQUESTS} requests: finalize some"
            ));
        }
        let task = self.jobs.len() as Task;
        self.free_jobs.push(task);
        self.jobs.push(Job::new(CallState::new(self.matcher.clone(), task), shared));
        Ok(task)
    }

    /// Frees a request. If it was the last of a dropped team, gives that team's hold on the context.
    #[inline(always)]
    pub(crate) fn finalize(&mut self, task: Task) -> Result<Option<Arc<Shared>>> {
        match self.jobs[task as usize].phase {
            Phase::Held { .. } | Phase::Running | Phase::Failing => {
                return Err(error!(Invalid, "the request is still in flight"));
            }
            Phase::Free => return Err(error!(Invalid, "the request has already been finalized")),
            _ => self.trace(task, "finalize ", Level::Debug),
        }
        let job = &mut self.jobs[task as usize];
        let parts = job.run.stop();
        if job.owns_memory {
            parts.free_collective();
        }
        (parts.comm, parts.choice) = (None, None);
        job.phase = Phase::Free;
        self.free_jobs.push(task);
        let team = &mut self.teams[job.team];
        team.requests -= 1;
        Ok(if team.requests == 0 && team.orphaned.is_some() {
            self.teams.remove(job.team)
        } else {
            None
        })
    }
}

/// Picks the algorithm of a sound call and gives it its number. Says whether it must end in a barrier.
#[inline(always)]
fn admit(
    parts: &mut Parts,
    team: &mut TeamState,
    signature: Signature,
    root: usize,
    options: &Options,
) -> Result<bool> {
    let (kind, mut subset) = (signature.kind(), None);
    if let Some(set) = options.active_set {
        let (comm, root_in_set) = team.active_set(set, kind, root)?;
        if let Collective::Bcast(bcast) = &mut parts.collective {
            bcast.root = root_in_set;
        }
        subset = Some(comm);
    }
    let comm = subset.as_ref().unwrap_or(&team.comm);
    let choice = match comm.size() == 1 || signature.is_void() {
        true => None,
        false => Some(
            comm.score_map().choose(kind, signature.bytes()).ok_or_else(|| unserved(signature))?,
        ),
    };

    // Nothing can refuse the call from here on, so it may take its number.
    forget(replace(&mut parts.choice, choice.cloned()));
    forget(parts.comm.replace(comm.clone()));
    parts.call.signature = signature;
    team.requests += 1;
    if choice.is_none() {
        return Ok(false);
    }
    let (id, then_barrier) = team.numbering.next(team.key, signature, root, options);
    (parts.call.id, parts.call.seed) = (id.id, id.seed);
    Ok(then_barrier)
}

#[cold]
fn unserved(call: Signature) -> Error {
    let (kind, bytes) = (call.kind(), call.bytes());
    error!(Unsupported, "the TUNE settings leave no transport for {kind} of {bytes} bytes")
}
