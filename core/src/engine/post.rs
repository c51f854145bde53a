//! A request's run: the post, each step, and the end.

use std::{task::Poll, time::Duration};

use plenum_collectives::{Outcome, matching::Task};
use plenum_components::{error, link::Patience};
use plenum_config::Level;

use super::{Engine, Phase, now};
use crate::{Error, Result, diagnosis::Waiting, raw::Status};

impl Engine {
    #[inline(always)]
    pub(crate) fn post(&mut self, task: Task) -> Result<()> {
        self.directory.check_open()?;
        if self.jobs[task as usize].phase != Phase::Initialized {
            self.restart(task)?;
        }
        let job = &mut self.jobs[task as usize];
        let team = &self.teams[job.team];
        team.check_alive()?;
        if self.observes_posts || self.in_flight > 0 || job.is_local() || team.failure.is_some() {
            self.start_in_flight(task);
            return Ok(());
        }
        // Most short calls end here, and never count as in flight.
        match job.start(team, &mut self.watch.board, self.patience) {
            Poll::Ready(Ok(())) => job.end(Status::OK, &mut self.watch.board, &mut self.callbacks),
            step => {
                self.count_in_flight(task);
                self.follow_start(task, step);
            }
        }
        Ok(())
    }

    /// Gives a persistent request the identity of its next run.
    #[cold]
    fn restart(&mut self, task: Task) -> Result<()> {
        let job = &mut self.jobs[task as usize];
        job.check_restart()?;
        let id = job.id().restarted(self.teams[job.team].key);
        job.then_barrier = job.may_run_ahead && id.draws_barrier();
        let call = &mut job.run.stop().call;
        (call.id, call.seed) = (id.id, id.seed);
        Ok(())
    }

    /// Starts a call that is not alone, is traced or counted, needs no peer, or is on a failed team.
    #[inline(never)]
    fn start_in_flight(&mut self, task: Task) {
        let patience = if self.in_flight == 0 { self.patience } else { Patience::default() };
        self.count_in_flight(task);
        if self.observes_posts {
            self.observe_post(task);
        }
        let job = &mut self.jobs[task as usize];
        let (team, parts) = (&self.teams[job.team], job.run.parts());
        if team.failure.is_some() {
            self.finish(task, Phase::Failed);
        } else if parts.call.signature.is_void() {
            self.finish(task, Phase::Succeeded);
        } else if job.is_local() && parts.errand.is_none() {
            let outcome = parts.collective.run_alone();
            self.conclude(task, outcome.map_err(Into::into));
        } else {
            let step = job.start(team, &mut self.watch.board, patience);
            self.follow_start(task, step);
        }
    }

    fn count_in_flight(&mut self, task: Task) {
        let job = &mut self.jobs[task as usize];
        job.phase = Phase::Running;
        self.teams[job.team].running += 1;
        self.in_flight += 1;
    }

    /// Ends a call whose first step was its last, or leaves it to `progress`.
    #[inline(never)]
    fn follow_start(&mut self, task: Task, step: Poll<Outcome>) {
        if let Poll::Ready(outcome) = step {
            return self.conclude(task, outcome);
        }
        let job = &mut self.jobs[task as usize];
        job.call().patience.take();
        job.waiting = Waiting::new(now(), job.timeout);
        job.handle.publish(Status::IN_PROGRESS);
        self.watch.expect(&job.waiting);
    }

    pub(crate) fn hold(&mut self, task: Task) -> Result<()> {
        self.directory.check_open()?;
        let job = &mut self.jobs[task as usize];
        let again = job.phase != Phase::Initialized;
        if again {
            job.check_restart()?;
        }
        self.teams[job.team].check_alive()?;
        job.phase = Phase::Held { again };
        job.handle.publish(Status::IN_PROGRESS);
        Ok(())
    }

    /// Posts a held request. Somebody may be waiting for its end, so a refusal is that end.
    pub(crate) fn release(&mut self, task: Task) -> Result<()> {
        let job = &mut self.jobs[task as usize];
        job.phase = match job.phase {
            Phase::Held { again: false } => Phase::Initialized,
            Phase::Held { again: true } => Phase::Succeeded,
            _ => return Err(error!(Invalid, "the request is not held")),
        };
        self.post(task).inspect_err(|error| {
            self.jobs[task as usize].end(
                error.kind().into(),
                &mut self.watch.board,
                &mut self.callbacks,
            );
        })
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
        self.matcher.forget(task);
        if !self.matcher.is_lent(task, None) {
            self.finish(task, Phase::Failed);
        } else if job.phase == Phase::Running {
            job.phase = Phase::Failing;
            job.waiting = Waiting::new(now(), None);
            job.handle.publish(Status::IN_PROGRESS);
        }
    }

    fn finish(&mut self, task: Task, phase: Phase) {
        if self.summary.is_some() {
            self.count_in_summary(task);
        }
        let job = &mut self.jobs[task as usize];
        let team = &mut self.teams[job.team];
        let failure = team.failure.as_ref().filter(|_| phase == Phase::Failed);
        let status = failure.map_or(Status::OK, |error| error.kind().into());
        team.running -= 1;
        self.in_flight -= 1;
        job.end(status, &mut self.watch.board, &mut self.callbacks);
    }

    /// Why a request did not succeed.
    pub(crate) fn failure(&self, task: Task) -> Error {
        let job = &self.jobs[task as usize];
        let failure =
            (job.phase == Phase::Failed).then(|| self.teams[job.team].failure.clone()).flatten();
        failure.unwrap_or_else(|| error!(Invalid, "the request has not been posted"))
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
