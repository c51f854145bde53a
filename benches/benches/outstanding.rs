//! Starts many small allreduces on two ranks before waiting for any, and also fails a team that has many.
//! Ten times as many should take about ten times as long.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use plenum::{Op, Result, Settings, Team, launch};

fn start_and_finish(team: &Team, values: &mut [u64]) -> Result<()> {
    plenum::scope(|scope| {
        let start = |value| team.allreduce_in_place(value, Op::Max).start(scope).map(drop);
        values.chunks_mut(1).try_for_each(start)
    })
}

fn time(outstanding: usize, repeats: u64) -> Duration {
    let times = launch::threads(2, &Settings::default(), |team| {
        let mut values = vec![team.rank() as u64; outstanding];
        start_and_finish(team, &mut values)?;
        let began = Instant::now();
        (0..repeats).try_for_each(|_| start_and_finish(team, &mut values))?;
        assert!(values.iter().all(|&largest| largest == 1));
        Ok(began.elapsed())
    });
    times.unwrap()[0]
}

/// The time of the one call that fails a team on which rank 0 has so many calls in flight.
fn time_failure(outstanding: usize) -> Duration {
    let mut settings = Settings::default();
    settings.set("LOG_LEVEL", "fatal").unwrap();
    let times = launch::threads(2, &settings, |world| {
        let (team, mut values) = (world.duplicate()?, vec![0u64; outstanding]);
        let mut time = Duration::ZERO;
        if world.rank() == 0 {
            let outcome: Result<()> = plenum::scope(|scope| {
                let start = |value| team.allreduce_in_place(value, Op::Max).start(scope).map(drop);
                values.chunks_mut(1).try_for_each(start)?;
                let began = Instant::now();
                team.abort("it is being timed");
                time = began.elapsed();
                Ok(())
            });
            assert!(outcome.is_err());
        }
        world.barrier().run().map(|()| time)
    });
    times.unwrap()[0]
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("outstanding");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for count in [1_000, 10_000] {
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::from_parameter(count), |bencher| {
            bencher.iter_custom(|repeats| time(count, repeats));
        });
    }
    for count in [4_000, 40_000] {
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(BenchmarkId::new("failing", count), |bencher| {
            bencher.iter_custom(|repeats| (0..repeats).map(|_| time_failure(count)).sum());
        });
    }
}
