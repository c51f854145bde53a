//! A step that is tried at once, and becomes a future only if it cannot finish.
//!
//! Most sends and most waits under the latency hint finish at once. Running them as plain functions
//! spares a short collective the cost of building and unwinding a stack of futures.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use super::Group;
use crate::{Outcome, pool::Boxed};

/// The rest of the step, if any is left. A step that fails does so there.
#[must_use = "the step may not have finished"]
pub(crate) struct Eager<'a>(Option<Boxed<'a, Outcome>>);

impl Eager<'_> {
    pub(super) const DONE: Self = Self(None);
}

impl<'a> Group<'a> {
    /// The rest of a step that could not finish at once.
    #[cold]
    #[inline(never)]
    pub(super) fn later<F>(self, rest: impl FnOnce() -> F) -> Eager<'a>
    where
        F: Future<Output = Outcome> + 'a,
    {
        Eager(Some(self.boxed(rest)))
    }
}

impl Future for Eager<'_> {
    type Output = Outcome;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        match &mut self.get_mut().0 {
            None => Poll::Ready(Ok(())),
            Some(rest) => Pin::new(rest).poll(context),
        }
    }
}
