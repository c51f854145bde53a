//! How a job on host memory is spared the votes.
//!
//! A team's calls are numbered alike on all members, and cut into spans that double up to [`LONGEST`].
//! The members ask once for each span whether they all use a GPU yet. If not, none of its calls votes.
//! Calls may be posted in any order, so the survey has an identity of its own, and each member runs it
//! in whichever of the span's calls needs it first.

use std::{cell::Cell, rc::Rc};

use super::{Services, local::until, staging::gpu, talk::Talk};
use crate::{CallState, Communicator, Outcome, Signature, selection::Plan};
use plenum_components::Kind;

const LONGEST: u64 = 256;

/// The question for one span of calls, and its answer.
pub struct UsageVote {
    id: u64,
    seed: u64,
    has_begun: Cell<bool>,
    all_use_gpus: Cell<Option<bool>>,
}

impl UsageVote {
    /// The first number of the span that has the call with `number`.
    pub fn span_of(number: u64) -> u64 {
        let len = number.checked_ilog2().map_or(1, |log| LONGEST.min(1 << log));
        number & !(len - 1)
    }

    /// A survey whose messages have the `id` and `seed` of no call.
    pub fn new(id: u64, seed: u64) -> Rc<Self> {
        Rc::new(Self { id, seed, has_begun: Cell::new(false), all_use_gpus: Cell::new(None) })
    }

    pub(super) fn has_said_no(&self) -> bool {
        self.all_use_gpus.get() == Some(false)
    }

    /// Whether the calls of this span vote.
    pub(super) async fn answer(
        self: &Rc<Self>,
        call: &CallState,
        comm: &Communicator,
        host: &Plan,
    ) -> Outcome<bool> {
        if !self.has_begun.replace(true) {
            log::debug!("asking whether all ranks use a GPU");
            let (id, seed, signature) =
                (self.id, self.seed, Signature::new(Kind::Barrier, 0, 0, None));
            let own = CallState {
                id,
                seed,
                signature,
                ..CallState::new(call.matcher.clone(), call.task)
            };
            let some_do_not =
                Talk::new(host.group(&own, comm)).any(gpu().identity().is_err()).await?;
            self.all_use_gpus.set(Some(!some_do_not));
        }
        let survey = self.clone();
        until(call, move || Ok(survey.all_use_gpus.get().is_some())).await?;
        Ok(!self.has_said_no())
    }
}
