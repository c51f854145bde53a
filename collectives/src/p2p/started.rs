//! Operations that are tried at once, and become futures only if they cannot finish.
//!
//! Most sends finish at once, and so do most receives of a blocking call. Running them as plain functions
//! spares a short collective the cost of building and unwinding a stack of futures.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use plenum_components::Result;

use super::call::{CallState, Fault, Outcome};
use crate::buffer::Boxed;

/// Work that has been started. Awaiting it runs whatever is left, and gives its error if it has failed.
#[must_use = "the work may not have finished"]
pub struct Started<'a>(Option<Boxed<'a, Outcome>>);

/// Runs [`Started`] operations in order, as an `async` block that awaits each would, but builds a future
/// only from the first one that must wait. It takes statements, `for`, `if` and `if let Some`, with the
/// expression of each of those in parentheses.
macro_rules! steps {
    (for $item:pat in ($items:expr) { $($body:tt)+ }) => {
        $crate::p2p::Started::each($items, #[inline(always)] move |$item| steps!($($body)+))
    };
    (if let Some($item:pat) = ($option:expr) { $($body:tt)+ }) => {
        if let Some($item) = $option { steps!($($body)+) } else { $crate::p2p::Started::DONE }
    };
    (if ($condition:expr) { $($body:tt)+ }) => {
        if $condition { steps!($($body)+) } else { $crate::p2p::Started::DONE }
    };
    (for $item:pat in $items:tt $body:tt $($rest:tt)+) => {
        steps!(steps!(for $item in $items $body); $($rest)+)
    };
    (if let Some($item:pat) = $option:tt $body:tt $($rest:tt)+) => {
        steps!(steps!(if let Some($item) = $option $body); $($rest)+)
    };
    ($step:expr $(;)?) => { $step };
    ($step:expr; $($rest:tt)+) => { $step.then(#[inline(always)] move || steps!($($rest)+)) };
}
pub(crate) use steps;

impl<'a> Started<'a> {
    /// Work of which nothing is left.
    pub const DONE: Self = Self(None);

    /// Work that is all still to do. The closure lets the future be built where it will live.
    #[inline]
    pub fn new<F: Future<Output = Outcome> + 'a>(
        call: &CallState,
        make: impl FnOnce() -> F,
    ) -> Self {
        Self(Some(Boxed::new(&call.matcher.pool, make)))
    }

    /// As [`Started::new`], for the uncommon case of an operation that could not finish at once.
    #[cold]
    #[inline(never)]
    pub(crate) fn later<F>(call: &CallState, make: impl FnOnce() -> F) -> Self
    where
        F: Future<Output = Outcome> + 'a,
    {
        Self::new(call, make)
    }

    /// Work that has finished at once, with `result`.
    #[inline(always)]
    pub(super) fn ended(call: &CallState, result: Result<()>) -> Self {
        match result {
            Ok(()) => Self::DONE,
            Err(error) => Self::later(call, move || async move { Err(error.into()) }),
        }
    }

    /// Whether nothing is left.
    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    /// Advances a whole collective. It is ready once the algorithm has returned, and the links have
    /// returned its buffers. If it is not, the matcher names the call's task when it is worth another try.
    #[inline(never)]
    pub fn advance(&mut self, call: &CallState) -> Poll<Outcome> {
        match self.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => {
                *self = Self::DONE;
                outcome?;
                call.poll_returned(None)
            }
            Poll::Pending => match call.matcher.take_link_failure(call.task) {
                Some((peer, error)) => Poll::Ready(Err(Fault::link(peer, error))),
                None => Poll::Pending,
            },
        }
    }

    #[inline(always)]
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        self.0.as_mut().map_or(Poll::Ready(Ok(())), |rest| Pin::new(rest).poll(context))
    }

    /// This operation, and `next` after it.
    #[inline(always)]
    pub(crate) fn then(self, next: impl FnOnce() -> Self + 'a) -> Self {
        match self.0 {
            None => next(),
            Some(rest) => Self::after(rest, async move || next().await),
        }
    }

    /// An `operation` for each of `items`, one after another.
    #[inline(always)]
    pub(crate) fn each<I: Iterator + 'a>(
        mut items: I,
        operation: impl Fn(I::Item) -> Self + 'a,
    ) -> Self {
        while let Some(item) = items.next() {
            if let Some(rest) = operation(item).0 {
                return Self::after(rest, async move || {
                    for item in items {
                        operation(item).await?;
                    }
                    Ok(())
                });
            }
        }
        Self::DONE
    }

    #[cold]
    #[inline(never)]
    fn after(rest: Boxed<'a, Outcome>, next: impl AsyncFnOnce() -> Outcome + 'a) -> Self {
        Self(Some(Boxed::new(&rest.pool(), move || async move {
            rest.await?;
            next().await
        })))
    }
}

impl<'a> IntoFuture for Started<'a> {
    type Output = Outcome;
    type IntoFuture = Rest<'a>;

    #[inline(always)]
    fn into_future(self) -> Rest<'a> {
        Rest(self)
    }
}

/// The wait for what is left of [`Started`] work.
pub struct Rest<'a>(Started<'a>);

impl Future for Rest<'_> {
    type Output = Outcome;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        self.get_mut().0.poll(context)
    }
}
