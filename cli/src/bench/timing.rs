//! Timed calls. As in the reference, a sample covers init, post, wait and finalize (for a
//! persistent request, post and wait), and an untimed barrier follows each.

use std::time::Instant;

use anyhow::Result;
use plenum::{
    Team,
    raw::{Options, Request, Stream},
};

use super::Workload;

/// Which calls to make.
#[derive(Clone, Copy, Default)]
pub(crate) struct Schedule {
    pub(crate) warmup: usize,
    pub(crate) iterations: usize,
    pub(crate) root: usize,
    /// How far the root moves after each call.
    pub(crate) root_shift: usize,
    pub(crate) persistent: bool,
    /// The stream to post on, for triggered posts.
    pub(crate) stream: Option<Stream>,
    /// Whether one more call, on fresh inputs, has its output checked.
    pub(crate) check: bool,
}

/// One rank's samples, in microseconds.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Times {
    pub(crate) mean: f64,
    pub(crate) median: f64,
    pub(crate) p99: f64,
}

impl Times {
    fn of(mut samples: Vec<f32>) -> Self {
        samples.sort_by(f32::total_cmp);
        let percentile =
            |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].into();
        let mean = samples.iter().copied().map(f64::from).sum::<f64>() / samples.len() as f64;
        Self { mean, median: percentile(50), p99: percentile(99) }
    }
}

impl Workload {
    /// Makes the calls on `team`, and the barriers on `control`. The outer error is the library's;
    /// the inner one is a wrong result.
    pub(crate) fn time(
        &mut self,
        team: &Team,
        control: &Team,
        schedule: Schedule,
    ) -> Result<(Times, Result<()>)> {
        let persistent = if schedule.persistent && self.spec.operation.kind().is_some() {
            let options = Options { persistent: true, ..blocking() };
            // SAFETY: there is no callback; the request is waited for whenever it is posted, and
            // is finalized below.
            Some(unsafe { team.init(self.collective(schedule.root), &options) }?)
        } else {
            None
        };
        let outcome = self.repeat(team, control, schedule, persistent.as_ref());
        persistent.map(Request::finalize).transpose()?;
        outcome
    }

    fn repeat(
        &mut self,
        team: &Team,
        control: &Team,
        schedule: Schedule,
        persistent: Option<&Request>,
    ) -> Result<(Times, Result<()>)> {
        let (mut samples, mut root) = (Vec::with_capacity(schedule.iterations), schedule.root);
        let shift = if persistent.is_some() { 0 } else { schedule.root_shift % team.size() };
        control.barrier().run()?;
        for iteration in 0..schedule.warmup + schedule.iterations {
            let start = Instant::now();
            self.call(team, root, persistent, schedule.stream)?;
            let time = start.elapsed();
            if iteration >= schedule.warmup {
                samples.push(time.as_secs_f32() * 1e6);
            }
            root = (root + shift) % team.size();
            control.barrier().run()?;
        }
        let mut verdict = Ok(());
        if schedule.check {
            self.prepare(1)?;
            self.call(team, root, persistent, schedule.stream)?;
            verdict = self.verify(1, root);
        }
        Ok((Times::of(samples), verdict))
    }

    #[inline]
    fn call(
        &mut self,
        team: &Team,
        root: usize,
        persistent: Option<&Request>,
        stream: Option<Stream>,
    ) -> plenum::Result<()> {
        match persistent {
            Some(request) => run(request, stream),
            None if self.spec.operation.kind().is_none() => self.run_locally(),
            None => self.once(team, root, stream, |_| Ok(())),
        }
    }

    /// Init, post, wait, `look` and finalize.
    #[inline]
    pub(crate) fn once<T>(
        &mut self,
        team: &Team,
        root: usize,
        stream: Option<Stream>,
        look: impl FnOnce(&Request) -> plenum::Result<T>,
    ) -> plenum::Result<T> {
        // SAFETY: there is no callback, and the collective has ended on return.
        let request = unsafe { team.init(self.collective(root), &blocking()) }?;
        let outcome = run(&request, stream).and_then(|()| look(&request));
        request.finalize().and(outcome)
    }
}

/// The options of a call that is waited for at once, as MPI's blocking ones are.
fn blocking() -> Options {
    Options { blocking: true, ..Options::default() }
}

#[inline]
fn run(request: &Request, stream: Option<Stream>) -> plenum::Result<()> {
    stream.map_or_else(|| request.post(), |stream| request.post_on(stream))?;
    request.wait()
}

#[cfg(test)]
mod tests {
    use super::Times;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let times = Times::of((1..=200).rev().map(|sample| sample as f32).collect());
        assert_eq!((times.mean, times.median, times.p99), (100.5, 100.0, 198.0));
        assert_eq!(Times::of(vec![3.0]).p99, 3.0);
    }
}
