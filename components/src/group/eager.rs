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

#[must_use = "the step may not have finished"]
pub(crate) enum Eager<'a, T = ()> {
    /// Finished. The outcome is there until it is polled.
    Done(Option<Outcome<T>>),
    Later(Boxed<'a, Outcome<T>>),
}

impl<T> Eager<'_, T> {
    #[inline(always)]
    pub(super) fn done(outcome: Outcome<T>) -> Self {
        Self::Done(Some(outcome))
    }
}

impl Group<'_> {
    /// The rest of a step that could not finish at once.
    #[inline(never)]
    pub(super) fn later<'a, T, F>(self, rest: impl FnOnce() -> F) -> Eager<'a, T>
    where
        F: Future<Output = Outcome<T>> + 'a,
    {
        Eager::Later(Boxed::new(&self.call.mailbox.pool, rest))
    }
}

impl<T: Unpin> Future for Eager<'_, T> {
    type Output = Outcome<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome<T>> {
        match self.get_mut() {
            Self::Done(outcome) => Poll::Ready(outcome.take().expect("a future ends once")),
            Self::Later(rest) => Pin::new(rest).poll(context),
        }
    }
}
