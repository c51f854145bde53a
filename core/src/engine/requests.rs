//! A request's life: init, post, each step, the end, finalize.

use std::{
    mem::{forget, replace},
    ptr::NonNull,
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use plenum_components::{
    Call, Collective, Outcome, Signature, device, error, mailbox::Task, settings::Level,
};

use super::{CallId, Engine, TeamId, now, numbering::may_run_ahead, run::Run};
use crate::{
    Error, MAX_REQUESTS, Result,
    context::Shared,
    diagnosis::Waiting,
    raw::{Callback, Handle, Options, Status},
};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Phase {
    Free,
    Initialized,
    /// Posted behind a trigger that has yet to come; `again` if it has run before.
    Held {
        again: bool,
    },
    Running,
    /// Its team has failed, but a link still uses its buffers.
    Failing,
    Succeeded,
    Failed,
}

/// A request, or the storage that the next one will reuse.
pub(crate) struct Job {
    pub(crate) run: Run,
    pub(crate) phase: Phase,
    pub(crate) team: TeamId,
    /// Meaningful only while a posted call has not finished.
    pub(crate) waiting: Waiting,
    /// It needs no peer: the team has one member, or there are no bytes.
    pub(super) local: bool,
    then_barrier: bool,
    may_run_ahead: bool,
    persistent: bool,
    blocking: bool,
    pub(super) in_active_set: bool,
    pub(super) timeout: Option<Duration>,
    callback: Option<Callback>,
    /// Its entry on the board.
    record: u64,
    handle: Rc<Handle>,
}

impl Job {
    pub(crate) fn call(&self) -> &Call {
        &self.run.parts().call
    }

    /// The names of its transport and algorithm.
    pub(crate) fn served_by(&self) -> (&str, &'static str) {
        if let Some(on_gpu) = self.run.parts().errand.as_ref().and_then(|errand| errand.served_by())
        {
            return on_gpu;
        }
        let choice = self.run.parts().choice.as_ref();
        choice.map_or(("self", "local"), |choice| (&choice.transport, choice.algorithm.name))
    }

    pub(crate) fn id(&self) -> CallId {
        CallId { id: self.call().id, seed: self.call().seed }
    }
}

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
        // What `finalize` left in these owns nothing.

        forget(replace(&mut parts.choice, choice.cloned()));
        forget(replace(&mut parts.shape, Some(shape.clone())));
        parts.call.signature = signature;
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
            let persistent = job.persistent;
self.locate(task, persistent);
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
        self.jobs.push(Job {
            run: Run::new(Call::new(self.mailbox.clone(), task)),
            phase: Phase::Free,
            team: 0,
            waiting: Waiting::default(),
            local: false,
            then_barrier: false,
            may_run_ahead: false,
            persistent: false,
            blocking: false,
            in_active_set: false,
            timeout: None,
            callback: None,
            record: 0,
            handle: Rc::new(Handle::new(shared, task)),
        });
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, task: Task) -> Result<()> {
        self.directory.check_open()?;
        if self.jobs[task as usize].phase != Phase::Initialized {
            self.restart(task)?;
        }
        let job = &mut self.jobs[task as usize];
        let team = &mut self.teams[job.team];
        if team.orphaned.is_some() {
            return Err(error!(Invalid, "the request's team has been destroyed"));
        }
        job.phase = Phase::Running;
        team.running += 1;
        self.in_flight += 1;
        if self.observes_posts || job.local || team.failure.is_some() {
            self.start_unusual(task);
        } else {
            self.start(task);
        }
        Ok(())
    }

    /// Gives a persistent request the identity of its next run.
    #[cold]
    fn restart(&mut self, task: Task) -> Result<()> {
        let job = &mut self.jobs[task as usize];
        if job.phase != Phase::Succeeded || !job.persistent {
            return Err(refusal_to_post(job.phase));
        }
        let id = job.id().restarted(self.teams[job.team].key);
        job.then_barrier = job.may_run_ahead && id.draws_barrier();
        let call = &mut job.run.stop().call;
        (call.id, call.seed) = (id.id, id.seed);
        Ok(())
    }

    /// Starts a call that is traced or counted, needs no peer, or is on a failed team.
    #[cold]
    fn start_unusual(&mut self, task: Task) {
        if self.observes_posts {
            self.observe_post(task);
        }
        let job = &mut self.jobs[task as usize];
        let parts = job.run.parts();
        if self.teams[job.team].failure.is_some() {
            self.finish(task, Phase::Failed);
        } else if parts.call.signature.is_void() {
            self.finish(task, Phase::Succeeded);
        } else if job.local && parts.errand.is_none() {
            let outcome = parts.collective.run_alone();
            self.conclude(task, outcome.map_err(Into::into));
        } else {
            self.start(task);
        }
    }

    pub(crate) fn hold(&mut self, task: Task) -> Result<()> {
        let job = &mut self.jobs[task as usize];
        job.phase = match job.phase {
            Phase::Initialized => Phase::Held { again: false },
            Phase::Succeeded if job.persistent => Phase::Held { again: true },
            phase => return Err(refusal_to_post(phase)),
        };
        job.handle.publish(Status::IN_PROGRESS);
        Ok(())
    }

    /// Posts a held request. Somebody may be waiting on its status, so a refusal shows there too.
    pub(crate) fn release(&mut self, task: Task) -> Result<()> {
        let job = &mut self.jobs[task as usize];
        job.phase = match job.phase {
            Phase::Held { again: false } => Phase::Initialized,
            Phase::Held { again: true } => Phase::Succeeded,
            _ => return Err(error!(Invalid, "the request is not held")),
        };
        self.post(task).inspect_err(|error| {
            let job = &mut self.jobs[task as usize];
            job.phase = Phase::Failed;
            job.handle.publish(error.kind().into());
        })
    }

    /// Takes the first step at once. Most short calls end here.
    #[inline(always)]
    fn start(&mut self, task: Task) {
        let job = &mut self.jobs[task as usize];
        let may_spin = job.blocking && !self.crowded && self.in_flight == 1;
        job.call().spins.set(if may_spin { self.spins } else { 0 });
        let team = &self.teams[job.team];
        job.record = self.watch.board.record(job.id(), job.call().signature, team.key, team.label);
        match job.run.start(job.then_barrier) {
            Poll::Ready(outcome) => self.conclude(task, outcome),
            Poll::Pending => self.leave_running(task),
        }
    }

    #[cold]
    fn leave_running(&mut self, task: Task) {
        let job = &mut self.jobs[task as usize];
        job.call().spins.set(0);
        job.waiting = Waiting::new(now(), job.timeout);
        job.handle.publish(Status::IN_PROGRESS);
        self.watch.expect(&job.waiting);
    }

    /// Whether a call that has just been posted is worth a few yields: the crowded form of a spin.
    #[inline(always)]
    pub(crate) fn should_linger(&self, task: Task) -> bool {
        self.crowded && self.in_flight == 1 && {
            let job = &self.jobs[task as usize];
            job.phase == Phase::Running && job.blocking && job.callback.is_none()
        }
    }

    /// Takes the next step of a task that the mailbox has woken.
    pub(super) fn resume(&mut self, task: Task, now: Duration) {
        let Some(job) = self.jobs.get_mut(task as usize) else { return };
        match job.phase {
            Phase::Running => match job.run.poll() {
                Poll::Ready(outcome) => self.conclude(task, outcome),
                Poll::Pending => job.waiting.moved(now),
            },
            Phase::Failing => self.abandon(task),
            _ => {}
        }
    }

    #[inline(always)]
    fn conclude(&mut self, task: Task, outcome: Outcome) {
        match outcome {
            Ok(()) => self.finish(task, Phase::Succeeded),
            Err(fault) => self.report_fault(task, fault),
        }
    }

    /// Stops a call of a failed team. It shows its error only once no link can touch its buffers.
    pub(crate) fn abandon(&mut self, task: Task) {
        let job = &mut self.jobs[task as usize];
        job.run.stop();
        self.mailbox.forget(task);
        if !self.mailbox.is_lent(task, None) {
            self.finish(task, Phase::Failed);
        } else if job.phase == Phase::Running {
            job.phase = Phase::Failing;
            job.waiting = Waiting::new(now(), None);
            job.handle.publish(Status::IN_PROGRESS);
        }
    }

    #[inline(always)]
    fn finish(&mut self, task: Task, phase: Phase) {
        if self.summary.is_some() {
            self.count_in_summary(task);
        }
        let job = &mut self.jobs[task as usize];
        let team = &mut self.teams[job.team];
        let failure = team.failure.as_ref().filter(|_| phase == Phase::Failed);
        let status = failure.map_or(Status::OK, |error| error.kind().into());
        self.watch.board.conclude(std::mem::take(&mut job.record), failure.is_none());
        job.phase = phase;
        team.running -= 1;
        self.in_flight -= 1;
        if let Some(callback) = job.callback {
            self.callbacks.push_back((callback, status));
        }
        job.handle.publish(status);
    }

    /// Why a request did not succeed.
    pub(crate) fn failure(&self, task: Task) -> Error {
        let job = &self.jobs[task as usize];
        let failure =
            (job.phase == Phase::Failed).then(|| self.teams[job.team].failure.clone()).flatten();
        failure.unwrap_or_else(|| error!(Invalid, "the request has not been posted"))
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

    #[cold]
    fn observe_post(&mut self, task: Task) {
        self.trace(task, "post ", Level::Debug);
        if let Some(summary) = &mut self.summary {
            let job = &self.jobs[task as usize];
            summary.begin(task, job.call().signature, &job.run.parts().collective);
        }
    }
}

#[cold]
fn unserved(call: Signature) -> Error {
    let (kind, bytes) = (call.kind(), call.bytes());
    error!(Unsupported, "the TUNE settings leave no transport for {kind} of {bytes} bytes")
}

#[cold]
fn refusal_to_post(phase: Phase) -> Error {
    let reason = match phase {
        Phase::Held { .. } | Phase::Running | Phase::Failing => "is already in flight",
        Phase::Succeeded => "has run and is not persistent",
        Phase::Failed => "has failed",
        Phase::Free | Phase::Initialized => "has been finalized",
    };
    error!(Invalid, "cannot post a request that {reason}")
}
