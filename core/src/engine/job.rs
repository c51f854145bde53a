//! The engine's record of a request.

use std::{collections::VecDeque, rc::Rc, task::Poll, time::Duration};

use plenum_collectives::{CallState, Outcome};
use plenum_components::{error, link::Patience};

use super::{CallId, TeamId, run::Run, teams::TeamState};
use crate::{
    Result,
    context::Shared,
    diagnosis::{Waiting, board::Board},
    raw::{Callback, Handle, Status},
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
    /// Whether dropping its collective frees anything.
    pub(super) owns_memory: bool,
    pub(super) then_barrier: bool,
    pub(super) may_run_ahead: bool,
    pub(super) persistent: bool,
    pub(super) blocking: bool,
    pub(super) in_active_set: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) callback: Option<Callback>,
    /// Its entry on the board.
    pub(super) record: u64,
    pub(super) handle: Rc<Handle>,
}

impl Job {
    pub(super) fn new(call: CallState, shared: &Shared) -> Self {
        let task = call.task;
        Self {
            run: Run::new(call),
            phase: Phase::Free,
            team: 0,
            waiting: Waiting::default(),
            owns_memory: false,
            then_barrier: false,
            may_run_ahead: false,
            persistent: false,
            blocking: false,
            in_active_set: false,
            timeout: None,
            callback: None,
            record: 0,
            handle: Rc::new(Handle::new(shared, task)),
        }
    }

    pub(crate) fn call(&self) -> &CallState {
        &self.run.parts().call
    }

    /// Whether it needs no peer: the team has one member, or there are no bytes.
    #[inline(always)]
    pub(super) fn is_local(&self) -> bool {
        self.run.parts().choice.is_none()
    }

    /// For a request that is not fresh: whether it may be posted again.
    pub(super) fn check_restart(&self) -> Result<()> {
        let reason = match self.phase {
            Phase::Succeeded if self.persistent => return Ok(()),
            Phase::Succeeded => "has run and is not persistent",
            Phase::Held { .. } | Phase::Running | Phase::Failing => "is already in flight",
            Phase::Failed => "has failed",
            Phase::Free | Phase::Initialized => "has been finalized",
        };
        Err(error!(Invalid, "cannot post a request that {reason}"))
    }

    /// Notes the call on the board, and takes it as far as it goes with that much `patience`.
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        team: &TeamState,
        board: &mut Board,
        patience: Patience,
    ) -> Poll<Outcome> {
        self.call().patience.set(if self.blocking { patience } else { Patience::default() });
        self.record = board.record(self.id(), self.call().signature, team.key, team.label);
        self.run.start(self.then_barrier)
    }

    /// Shows how the call has ended, and adds its callback to those that are `due`.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        status: Status,
        board: &mut Board,
        due: &mut VecDeque<(Callback, Status)>,
    ) {
        board.conclude(std::mem::take(&mut self.record), status == Status::OK);
        self.phase = if status == Status::OK { Phase::Succeeded } else { Phase::Failed };
        if let Some(callback) = self.callback {
            due.push_back((callback, status));
        }
        self.handle.publish(status);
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
