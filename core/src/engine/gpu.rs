//! What the engine does for a request in a process that has a GPU.

use plenum_components::{
    device::{self, Errand, Stream},
    error,
    mailbox::Task,
    settings::Level,
};

use super::{Engine, Phase};
use crate::Result;

impl Engine {
    /// Finds where a new request's buffers are. Unless that matters, it stays a host request.
    #[cold]
    pub(super) fn locate(&mut self, task: Task) {
        let errand = self.errand(task);
        let parts = self.jobs[task as usize].run.stop();
        parts.errand = errand.is_needed(parts.call.signature).then(|| Box::new(errand));
    }

    fn errand(&mut self, task: Task) -> Errand {
        let job = &mut self.jobs[task as usize];
        let (team, timeout, parts) = (&self.teams[job.team], job.timeout, job.run.stop());
        let shape = parts.shape.as_ref().expect("init set it");
        let traces = self.trace > Level::Info || (self.trace == Level::Info && shape.rank() == 0);
        if job.local {
            // It took no number, and must not be mistaken for the call that last used this storage.
            parts.call.id = 0;
        }
        let mut errand = Errand::new(&team.roster.router, &mut parts.collective);
        errand.team = (!job.in_active_set).then_some(team.key);
        (errand.timeout, errand.trace) = (timeout, traces.then_some(team.label));
        errand
    }

    /// Posts a request behind the work on `stream`.
    pub(crate) fn post_on(&mut self, task: Task, stream: Stream) -> Result<()> {
        if !device::is_present() {
            return Err(error!(Unsupported, "this process has no GPU"));
        }
        let job = &mut self.jobs[task as usize];
        if matches!(job.phase, Phase::Initialized | Phase::Succeeded) {
            let errand = job.run.stop().errand.take();
            let errand = errand.unwrap_or_else(|| Box::new(self.errand(task)));
            self.jobs[task as usize].run.stop().errand.insert(errand).set_stream(stream)?;
        }
        self.post(task)
    }

    /// Whether a triggered request still needs the thread that posted it.
    pub(crate) fn is_unplaced(&self, task: Task) -> bool {
        let job = &self.jobs[task as usize];
        job.phase == Phase::Running
            && job.run.parts().errand.as_ref().is_some_and(|errand| errand.is_unplaced())
    }
}
