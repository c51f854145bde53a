//! Non-blocking collectives. The scope owns their requests, so a forgotten one cannot outlive its slices.

use std::{
    cell::{Cell, RefCell},
    marker::PhantomData,
};

use bytemuck::Pod;
use slab::Slab;

use super::{call::Posted, region::Region};
use crate::Error;

thread_local! {
    /// The last scope's empty storage, so that the next one allocates nothing.
    static SPARE: Cell<Slab<Posted>> = const { Cell::new(Slab::new()) };
}

/// Holds the collectives that were started in a call of [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    started: RefCell<Slab<Posted>>,
    /// Both lifetimes are invariant, as in [`std::thread::Scope`].
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Calls `body`, which may [`start`](super::Call::start) collectives on any teams, and then waits for
/// all that it has not waited for. The error is that of `body`, or else of one of those.
///
/// Collectives advance only inside calls to the library, such as [`Pending::is_done`] and
/// [`Team::progress`](crate::Team::progress). If `body` panics, the teams of the unfinished ones
/// are aborted.
///
/// ```
/// # use plenum::Op;
/// # plenum::launch::threads(3, &Default::default(), |team| {
/// let (mut sums, mut ranks) = ([1.0, 2.0], [0; 3]);
/// let rank = [team.rank()];
/// plenum::scope(|scope| {
///     let summing = team.allreduce_in_place(&mut sums, Op::Sum).start(scope)?;
///     team.allgather(&rank, &mut ranks).start(scope)?;
///     // Other work goes here.
///     assert_eq!(summing.wait()?, [3.0, 6.0]);
///     plenum::Result::Ok(())
/// })?;
/// assert_eq!(ranks, [0, 1, 2]);
/// # Ok(()) }).unwrap();
/// ```
///
/// A slice must outlive the scope, even if its [`Pending`] is forgotten:
///
/// ```compile_fail,E0597
/// # fn forget(team: &plenum::Team) -> plenum::Result<()> {
/// plenum::scope(|scope| {
///     let mut short_lived = [0; 8];
///     std::mem::forget(team.bcast(&mut short_lived, 0).start(scope)?);
///     Ok(())
/// })
/// # }
/// ```
pub fn scope<'env, T, E: From<Error>>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<T, E>,
) -> Result<T, E> {
    let spare = SPARE.try_with(Cell::take).unwrap_or_default();
    let scope = Scope { started: RefCell::new(spare), lifetimes: PhantomData };
    let outcome = body(&scope);
    let mut started = scope.started.take();
    let rest = started.drain().map(Posted::finish).fold(Ok(()), Result::and);
    let _ = SPARE.try_with(|spare| spare.set(started));
    let value = outcome?;
    rest?;
    Ok(value)
}

impl<'scope> Scope<'scope, '_> {
    pub(super) fn adopt<T>(
        &'scope self,
        posted: Posted,
        output: Region<'scope, T>,
    ) -> Pending<'scope, T> {
        Pending { key: self.started.borrow_mut().insert(posted), started: &self.started, output }
    }
}

/// A collective in flight. If this is dropped or forgotten, its [`scope`] waits for it.
pub struct Pending<'scope, T> {
    started: &'scope RefCell<Slab<Posted>>,
    key: usize,
    output: Region<'scope, T>,
}

impl<'scope, T: Pod> Pending<'scope, T> {
    /// Makes some progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.started.borrow()[self.key].is_done()
    }

    /// Waits for the end, and hands back the slice that holds this member's result. That is empty
    /// where there is none, as in a reduce away from the root.
    pub fn wait(self) -> Result<&'scope mut [T], Error> {
        let posted = self.started.borrow_mut().remove(self.key);
        posted.finish()?;
        // SAFETY: the collective is over, and had the only other copies.
        Ok(unsafe { self.output.into_slice() })
    }
}
