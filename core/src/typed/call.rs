//! A described collective, and the request that it becomes.

use std::{mem::ManuallyDrop, time::Duration};

use bytemuck::Pod;

use super::{Pending, Scope, region::Region};
use crate::{
    Result, Team,
    raw::{Collective, Options, Request, Status},
};

/// A collective that is ready to [`run`](Self::run) or to [`start`](Self::start).
///
/// If its arguments are wrong, either gives the error. Such a call sends nothing and does not count
/// in the team's order, so the other members go on waiting: correct it, or [`Team::abort`].
#[must_use = "a collective does nothing until `run` or `start` is called"]
pub struct Call<'a, T> {
    team: &'a Team,
    /// The collective, and where its result lands.
    described: Result<(Collective, Region<'a, T>)>,
    options: Options,
}

impl<'a, T: Pod> Call<'a, T> {
    #[inline]
    pub(super) fn new(team: &'a Team, described: Result<(Collective, Region<'a, T>)>) -> Self {
        Self { team, described, options: Options::default() }
    }

    /// Fails the call, and with it the team, if it has not finished `limit` after its start.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # plenum::launch::threads(2, &Default::default(), |team| {
    /// # let ready = team.duplicate()?;
    /// if team.rank() == 0 {
    ///     let alone = team.barrier().timeout(Duration::from_millis(20)).run();
    ///     assert_eq!(alone.unwrap_err().kind(), plenum::ErrorKind::TimedOut);
    /// }
    /// # ready.barrier().run() }).unwrap();
    /// ```
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.timeout = Some(limit);
        self
    }

    /// Matches the other members' calls by `tag`, and by order only among those with the same tag.
    /// Threads that share a team use a tag each.
    pub fn tag(mut self, tag: u16) -> Self {
        self.options.tag = Some(tag);
        self
    }

    /// Runs the collective, and returns once this member's part in it is done.
    #[inline]
    pub fn run(mut self) -> Result<()> {
        self.options.blocking = true;
        self.post()?.0.finish()
    }

    /// Starts the collective and returns at once. It ends before `scope` does.
    pub fn start(self, scope: &'a Scope<'a, '_>) -> Result<Pending<'a, T>> {
        let (posted, output) = self.post()?;
        Ok(scope.adopt(posted, output))
    }

    #[inline]
    fn post(self) -> Result<(Posted, Region<'a, T>)> {
        let (collective, output) = self.described?;
        // SAFETY: there is no callback.
        let posted =
            Posted(ManuallyDrop::new(unsafe { self.team.init(collective, &self.options) }?));
        posted.0.post()?;
        Ok((posted, output))
    }
}

/// A request that uses borrowed slices until it is finished, or dropped in a panic. It never reaches
/// a caller, who might forget it.
pub(super) struct Posted(ManuallyDrop<Request>);

impl Posted {
    pub(super) fn is_done(&self) -> bool {
        self.0.progress();
        self.0.status() != Status::IN_PROGRESS
    }

    #[inline]
    pub(super) fn finish(self) -> Result<()> {
        self.0.wait()
    }
}

impl Drop for Posted {
    #[inline]
    fn drop(&mut self) {
        if self.0.status() != Status::OK && std::thread::panicking() {
            // The other members may be waiting for a call that this one will now never make.
            self.0.abort("it panicked with a collective in flight");
            let _ = self.0.wait();
        }
        // SAFETY: the field is not used again.
        let request = unsafe { ManuallyDrop::take(&mut self.0) };
        // This fails only in a forked child, where the request does not run.
        let _ = request.finalize();
    }
}
