//! Which calls to time, and the statistics of their times.

use plenum::raw::Stream;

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

/// The statistics of one rank's samples, in microseconds.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Times {
    pub(crate) mean: f64,
    pub(crate) median: f64,
    pub(crate) p99: f64,
}

impl Times {
    pub(super) fn of(mut samples: Vec<f32>) -> Self {
        samples.sort_by(f32::total_cmp);
        let percentile =
            |percent: usize| samples[(samples.len() * percent).div_ceil(100) - 1].into();
        let mean = samples.iter().copied().map(f64::from).sum::<f64>() / samples.len() as f64;
        Self { mean, median: percentile(50), p99: percentile(99) }
    }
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
