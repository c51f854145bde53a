//! The caller's steps in a request's life: init, post and finalize.
//!
//! This is the short path. It is all inlined, so that a caller that knows its collective and its
//! options pays for the checks of those alone.

#![forbid(unsafe_code)]

use std::{ptr::NonNull, task::Poll};

use plenum_collectives::{Collective, p2p::Task};
use plenum_components::{device::Stream, error, link::Patience, memory};
use plenum_config::Level;

use super::state::ContextState;
use crate::{
    Error, Result, gpu,
    options::{Options, Status},
    request::{Handle, Lifecycle},
    team::{KeepAlive, TeamId},
};

impl ContextState {
    /// Makes a request, whose handle points to `context`.
    #[inline(always)]
    pub(crate) fn init(
        &mut self,
        context: *const (),
        team: TeamId,
        describe: impl FnOnce() -> Result<Collective<'static>>,
        options: &Options,
    ) -> Result<NonNull<Handle>> {
        self.check_open()?;
        let task = self.requests.next_free(&self.matcher, context)?;
        let request = &mut self.requests[task];
        request.init(team, &mut self.teams[team], &mut self.recorder, describe, options)?;
        let handle = NonNull::from(&*request.handle);
        self.requests.take_next_free();
        if gpu::is_present() {
            gpu::attach(&self.gpu, &mut self.requests[task], &mut self.teams[team], self.trace);
        }
        self.trace(task, "", Level::Info);
        Ok(handle)
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, task: Task) -> Result<()> {
        self.check_open()?;
        let is_alone = self.requests.in_flight == 0;
        let request = &mut self.requests[task];
        if request.lifecycle != Lifecycle::Initialized {
            request.restart(&self.teams)?;
        }
        let team = &self.teams[request.team];
        team.check_alive()?;
        if self.observes_posts || !is_alone || request.is_local() || team.failure.is_some() {
            self.start_in_flight(task);
            return Ok(());
        }
        // Most short calls end here, and never count as in flight.
        match request.start(team, &mut self.recorder, self.progress.patience) {
            Poll::Ready(Ok(())) => request.end(Status::OK, &mut self.recorder, &mut self.callbacks),
            poll => {
                self.count_in_flight(task);
                self.after_first_poll(task, poll);
            }
        }
        Ok(())
    }

    /// Starts a call that is not alone, is traced or counted, needs no peer, or is on a failed team.
    #[inline(never)]
    fn start_in_flight(&mut self, task: Task) {
        let is_alone = self.requests.in_flight == 0;
        let patience = if is_alone { self.progress.patience } else { Patience::default() };
        let has_room =
            memory::check(0).and_then(|()| self.requests.set_memory_aside(&self.matcher));
        self.count_in_flight(task);
        if self.observes_posts {
            self.trace(task, "post ", Level::Debug);
            self.summary.iter_mut().for_each(|summary| summary.begin(task, &self.requests[task]));
        }
        let request = &mut self.requests[task];
        let (team, parts) = (&self.teams[request.team], request.run.parts());
        if team.failure.is_some() || parts.call.signature.is_empty() {
            self.finish(task);
        } else if let Err(error) = has_room {
            self.conclude(task, Err(error.into()));
        } else if request.is_local() && parts.gpu.is_none() {
            let outcome = parts.call.run_alone(&parts.collective);
            self.conclude(task, outcome.map_err(Into::into));
        } else {
            let poll = request.start(team, &mut self.recorder, patience);
            self.after_first_poll(task, poll);
        }
    }

    fn count_in_flight(&mut self, task: Task) {
        self.requests.in_flight += 1;
        let request = &mut self.requests[task];
        request.lifecycle = Lifecycle::Running;
        self.teams[request.team].running += 1;
    }

    /// Posts a request behind the work on a GPU's `stream`.
    pub(crate) fn post_on(&mut self, task: Task, stream: Stream) -> Result<()> {
        gpu::set_stream(&self.gpu, &mut self.requests[task], &self.teams, self.trace, stream)?;
        self.post(task)
    }

    pub(crate) fn hold(&mut self, task: Task) -> Result<()> {
        self.check_open()?;
        self.requests[task].hold(&self.teams)
    }

    /// Posts a held request. Somebody may be waiting for it, so a refusal ends it with the error.
    pub(crate) fn release(&mut self, task: Task) -> Result<()> {
        self.requests[task].release()?;
        self.post(task).inspect_err(|error| {
            self.requests[task].end(error.kind().into(), &mut self.recorder, &mut self.callbacks);
        })
    }

    /// Why a request did not succeed.
    pub(crate) fn failure(&self, task: Task) -> Error {
        let request = &self.requests[task];
        let failure = (request.lifecycle == Lifecycle::Failed)
            .then(|| self.teams[request.team].failure.clone());
        failure.flatten().unwrap_or_else(|| error!(Invalid, "the request has not been posted"))
    }

    /// Frees a request. If it was the last of a dropped team, gives that team's reference to the
    /// context, which must be dropped outside the lock.
    #[inline(always)]
    pub(crate) fn finalize(&mut self, task: Task) -> Result<Option<KeepAlive>> {
        self.requests[task].check_finalize()?;
        self.trace(task, "finalize ", Level::Debug);
        let id = self.requests.free(task);
        let team = &mut self.teams[id];
        team.requests -= 1;
        Ok(if team.requests == 0 && team.orphaned.is_some() { self.teams.remove(id) } else { None })
    }

    /// Prints a line of `UCC_COLL_TRACE`: on rank 0 from `level` on, and on all from the next level.
    #[inline(always)]
    fn trace(&self, task: Task, event: &str, level: Level) {
        if self.trace >= level {
            let request = &self.requests[task];
            request.trace(event, &self.teams[request.team], self.trace > level);
        }
    }
}
