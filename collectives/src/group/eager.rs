//! Steps that are tried at once, and become futures only if they cannot finish.
//!
//! Most sends and most waits under the latency hint finish at once. Running them as plain functions
//! spares a short collective the cost of building and unwinding a stack of futures.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use super::Group;
use crate::{Outcome, pool::Boxed};
use plenum_components::Result;

/// Work that has been started, and what is left of it. Work that fails does so there.
#[must_use = "the work may not have finished"]
pub struct Started<'a>(Option<Boxed<'a, Outcome>>);

/// Takes eager steps in order, as an `async` block would, but with no future while none waits.
macro_rules! steps {
    (for $item:pat in ($items:expr) { $step:expr }) => {
        $crate::group::Started::each($items, #[inline(always)] move |$item| $step)
    };
    (for $item:pat in ($items:expr) { $step:expr } $($rest:tt)+) => {
        steps!(steps!(for $item in ($items) { $step }); $($rest)+)
    };
    ($step:expr;) => { $step };
    ($step:expr; $($rest:tt)+) => { $step.then(#[inline(always)] move || steps!($($rest)+)) };
}
pub(crate) use steps;

impl<'a> Started<'a> {
    /// Work of which nothing is left.
    pub(crate) const DONE: Self = Self(None);

    /// Whether nothing is left.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    /// This step, and `next` after it.
    #[inline(always)]
    pub(crate) fn then(self, next: impl FnOnce() -> Self + 'a) -> Self {
        match self.0 {
            None => next(),
            Some(rest) => Self::after(rest, async move || next().await),
        }
    }

    /// A `step` for each of `items`, one after another.
    #[inline(always)]
    pub(crate) fn each<I: Iterator + 'a>(
        mut items: I,
        step: impl Fn(I::Item) -> Self + 'a,
    ) -> Self {
        while let Some(item) = items.next() {
            if let Some(rest) = step(item).0 {
                return Self::after(rest, async move || {
                    for item in items {
                        step(item).await?;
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

impl<'a> Group<'a> {
    /// The rest of a step that could not finish at once.
    #[cold]
    #[inline(never)]
    pub(crate) fn later<F>(self, rest: impl FnOnce() -> F) -> Started<'a>
    where
        F: Future<Output = Outcome> + 'a,
    {
        self.boxed(rest).into()
    }

    /// A step that has finished at once, with `result`.
    #[inline(always)]
    pub(super) fn ended(self, result: Result<()>) -> Started<'a> {
        match result {
            Ok(()) => Started::DONE,
            Err(error) => self.later(move || async move { Err(error.into()) }),
        }
    }
}

/// What an algorithm returns: a future that is yet to run, or eager work.
pub(crate) trait Work<'a>: Sized {
    fn begin(group: Group<'a>, algorithm: impl FnOnce(Group<'a>) -> Self) -> Started<'a>;
}

impl<'a> Work<'a> for Started<'a> {
    #[inline(always)]
    fn begin(group: Group<'a>, algorithm: impl FnOnce(Group<'a>) -> Self) -> Self {
        #[inline(never)]
        fn apart<'a>(
            group: Group<'a>,
            algorithm: impl FnOnce(Group<'a>) -> Started<'a>,
        ) -> Started<'a> {
            algorithm(group)
        }
        // A pair gets a copy of the code from which the compiler drops the loops over members.
        if group.size() == 2 { algorithm(group) } else { apart(group, algorithm) }
    }
}

impl<'a, F: Future<Output = Outcome> + 'a> Work<'a> for F {
    #[inline(always)]
    fn begin(group: Group<'a>, algorithm: impl FnOnce(Group<'a>) -> Self) -> Started<'a> {
        group
            .boxed(
                #[inline(always)]
                || algorithm(group),
            )
            .into()
    }
}

impl<'a> From<Boxed<'a, Outcome>> for Started<'a> {
    #[inline(always)]
    fn from(work: Boxed<'a, Outcome>) -> Self {
        Self(Some(work))
    }
}

impl<'a> IntoFuture for Started<'a> {
    type Output = Outcome;
    type IntoFuture = Rest<'a>;

    #[inline(always)]
    fn into_future(self) -> Rest<'a> {
        Rest(self.0)
    }
}

/// The wait for what is left of [`Eager`] work.
pub struct Rest<'a>(Option<Boxed<'a, Outcome>>);

impl Future for Rest<'_> {
    type Output = Outcome;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        match &mut self.get_mut().0 {
            None => Poll::Ready(Ok(())),
            Some(rest) => Pin::new(rest).poll(context),
        }
    }
}
