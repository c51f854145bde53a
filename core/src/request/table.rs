//! A context's requests. Finalized ones are reused, so that init allocates nothing.

#![forbid(unsafe_code)]

use std::{
    ops::{Index, IndexMut},
    rc::Rc,
};

use plenum_collectives::p2p::{CallState, Matcher, Task};
use plenum_components::{error, memory};

use super::state::{Lifecycle, RequestState};
use crate::{Result, team::TeamId};

/// The most requests that a context can have at once.
pub const MAX_REQUESTS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Requests {
    states: Vec<RequestState>,
    free: Vec<Task>,
    /// How many have been posted and are left to `progress`.
    pub(crate) in_flight: usize,
}

impl Requests {
    /// The request that init should fill. It stays free, in case init fails, until it is taken.
    #[inline(always)]
    pub(crate) fn next_free(&mut self, matcher: &Rc<Matcher>, context: *const ()) -> Result<Task> {
        self.free.last().copied().map_or_else(|| self.grow(matcher, context), Ok)
    }

    #[inline(always)]
    pub(crate) fn take_next_free(&mut self) {
        self.free.pop();
    }

    #[cold]
    fn grow(&mut self, matcher: &Rc<Matcher>, context: *const ()) -> Result<Task> {
        if self.states.len() == MAX_REQUESTS {
            return Err(error!(
                NoResource,
                "a context holds at most {MAX_REQUESTS} requests: finalize some"
            ));
        }
        memory::check(0)?;
        self.set_memory_aside(matcher)?;
        // With room for every request to be free, finalize never allocates.
        (self.states.try_reserve(1).and_then(|()| self.free.try_reserve(self.states.len() + 1)))
            .map_err(|_| error!(NoMemory, "out of memory for another request"))?;
        let task = self.states.len() as Task;
        self.free.push(task);
        self.states.push(RequestState::new(CallState::new(matcher.clone(), task), context));
        Ok(task)
    }

    /// Sees to it that the tables with an entry for each request or queued message could double in size,
    /// or be copied for a diagnosis.
    #[inline]
    pub(crate) fn set_memory_aside(&self, matcher: &Matcher) -> Result<()> {
        const BYTES_FOR_EACH: usize = 256;
        memory::set_aside((self.states.len() + matcher.queued()) * BYTES_FOR_EACH)
    }

    /// Frees a request, and gives its team.
    #[inline(always)]
    pub(crate) fn free(&mut self, task: Task) -> TeamId {
        let request = &mut self.states[task as usize];
        request.clear();
        self.free.push(task);
        request.team
    }

    pub(crate) fn get(&self, task: Task) -> Option<&RequestState> {
        self.states.get(task as usize)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, task: Task) -> Option<&mut RequestState> {
        self.states.get_mut(task as usize)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Task, &RequestState)> {
        (0..).zip(&self.states)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = (Task, &RequestState)> {
        self.iter().filter(|(_, request)| request.lifecycle == Lifecycle::Running)
    }
}

impl Index<Task> for Requests {
    type Output = RequestState;

    #[inline(always)]
    fn index(&self, task: Task) -> &RequestState {
        &self.states[task as usize]
    }
}

impl IndexMut<Task> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, task: Task) -> &mut RequestState {
        &mut self.states[task as usize]
    }
}
