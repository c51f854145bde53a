//! The two ends of a request's life: init and finalize.

use std::{
    mem::{forget, replace},
    ptr::NonNull,
    sync::Arc,
};

use plenum_components::{
    Call, Collective, Signature, device, error, mailbox::Task, settings::Level,
};

use super::{Engine, Job, Phase, TeamId, numbering::may_run_ahead};
use crate::{
    Error, MAX_REQUESTS, Result,
    context::Shared,
    raw::{Handle, Options, Status},
};

impl Engine {
    /// All of init is inlined, so that a caller who knows the collective and its options pays for the
    /// checks of those alone. The request that it makes is to be given its collective by `fill`.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        shared: &Shared,
        team_id: TeamId,
        signature: Signature,
        root: &mut usize,
        options: &Options,
    ) -> Result<Task> {
        self.directory.check_open()?;
        if self.free_jobs.is_empty() {
            self.add_job(shared)?;
        }
        let (team, kind, bytes) = (&mut self.teams[team_id], signature.kind(), signature.bytes());
        let (root_in_team, mut subset) = (*root, None);
        if let Some(set) = options.active_set {
            let (shape, root_in_set) = team.active_set(set, kind, *root)?;
            (subset, *root) = (Some(shape), root_in_set);
        }
        let shape = subset.as_ref().unwrap_or(&team.shape);
        let local = shape.size() == 1 || signature.is_void();
        let choice = match local {
            true => None,
            false => Some(shape.table().choose(kind, bytes).ok_or_else(|| unserved(signature))?),
        };

        // Nothing can refuse the call from here on, so it may take its number.
        let task = self.free_jobs.pop().expect("one was added");
        let job = &mut self.jobs[task as usize];
        let parts = job.run.stop();
        // `finalize` leaves nothing here that owns memory, so there is nothing to drop.

        forget(replace(&mut parts.choice, choice.cloned()));
        forget(parts.shape.replace(shape.clone()));
        parts.call.signature = signature;
        job.then_barrier = false;
        if !local {
            let id;
            (id, job.then_barrier) =
                team.numbering.next(team.key, signature, root_in_team, options);
            (parts.call.id, parts.call.seed) = (id.id, id.seed);
        }
        (job.phase, job.team, job.local) = (Phase::Initialized, team_id, local);
        job.may_run_ahead = options.persistent && may_run_ahead(signature, options);
        (job.persistent, job.blocking) = (options.persistent, options.blocking);
        (job.timeout, job.callback) = (options.timeout, options.callback);
        job.in_active_set = options.active_set.is_some();
        job.handle.publish(Status::INITIALIZED);
        team.requests += 1;
        Ok(task)
    }

    #[inline(always)]
    pub(crate) fn fill(&mut self, task: Task, collective: Collective) -> NonNull<Handle> {
        let job = &mut self.jobs[task as usize];
        // As in `admit`.
        forget(replace(&mut job.run.stop().collective, collective));
        let handle = NonNull::from(&*job.handle);
        if device::is_present() {
            self.locate(task);
        }
        self.trace(task, "", Level::Info);
        handle
    }

    #[cold]
    fn add_job(&mut self, shared: &Shared) -> Result<()> {
        if self.jobs.len() == MAX_REQUESTS {
            return Err(error!(
                NoResource,
                "a context holds at most {MAX_REQUESTS} requests: finalize some"
            ));
        }
        let task = self.jobs.len() as Task;
        self.free_jobs.push(task);
        self.jobs.push(Job::new(Call::new(self.mailbox.clone(), task), shared));
        Ok(())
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
        if parts.collective.owns_memory() {
            parts.collective = Collective::Barrier(plenum_components::Barrier);
        }
        (parts.shape, parts.choice) = (None, None);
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

#[cold]
fn unserved(call: Signature) -> Error {
    let (kind, bytes) = (call.kind(), call.bytes());
    error!(Unsupported, "the TUNE settings leave no transport for {kind} of {bytes} bytes")
}
