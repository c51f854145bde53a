//! What the engine does for a request in a process that has a GPU.

use std::rc::Rc;

use plenum_collectives::{
    device::{self, GpuRequest, RequestInfo, UsageVote},
    matching::Task,
};
use plenum_components::{device::Stream, error};
use plenum_config::Level;

use super::{CallId, Engine, Phase, teams::TeamState};
use crate::Result;

impl TeamState {
    /// The survey that covers the call `id`, which is the latest, if that has a number.
    fn survey_for(&mut self, id: u64) -> Option<Rc<UsageVote>> {
        let span = UsageVote::span_of(CallId::number(id, self.key)?);
        self.survey.take_if(|(known, _)| *known != span);
        let (_, survey) = self.survey.get_or_insert_with(|| {
            let CallId { id, seed } = CallId::of_survey(self.key, span);
            (span, UsageVote::new(id, seed))
        });
        Some(survey.clone())
    }
}

impl Engine {
    /// Finds where a new request's buffers are. Unless that matters, it stays a host request.
    #[cold]
    pub(super) fn locate(&mut self, task: Task) {
        let job = &self.jobs[task as usize];
        let persistent = job.persistent;
        let survey =
            (!job.is_local()).then(|| self.teams[job.team].survey_for(job.call().id)).flatten();
        let errand = self.errand(task, survey);
        let parts = self.jobs[task as usize].run.stop();
        parts.errand = errand.is_needed(parts.call.signature, persistent).then(|| Box::new(errand));
    }

    fn errand(&mut self, task: Task, survey: Option<Rc<UsageVote>>) -> GpuRequest {
        let job = &mut self.jobs[task as usize];
        let (team, parts) = (&self.teams[job.team], job.run.stop());
        let comm = parts.comm.as_ref().expect("init set it");
        let traces = self.trace > Level::Info || (self.trace == Level::Info && comm.rank() == 0);
        if parts.choice.is_none() {
            // It took no number, and must not be mistaken for the call that last used this storage.
            parts.call.id = 0;
        }
        let request = RequestInfo {
            router: team.roster.router.clone(),
            team: (!job.in_active_set).then_some(team.key),
            survey,
            timeout: job.timeout,
            trace: traces.then_some(team.label),
        };
        GpuRequest::new(request, &mut parts.collective)
    }

    /// Posts a request behind the work on `stream`.
    pub(crate) fn post_on(&mut self, task: Task, stream: Stream) -> Result<()> {
        if !device::is_present() {
            return Err(error!(Unsupported, "this process has no GPU"));
        }
        let job = &mut self.jobs[task as usize];
        if matches!(job.phase, Phase::Initialized | Phase::Succeeded) {
            if let Some(errand) = &job.run.stop().errand {
                errand.set_stream(stream)?;
            } else {
                // Kept after a refusal, it would make this member alone vote in an ordinary post.
                let errand = self.errand(task, None);
                errand.set_stream(stream)?;
                self.jobs[task as usize].run.stop().errand = Some(Box::new(errand));
            }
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
