//! What the library adds to a collective: init, post and finalize on a team of one, with 8 bytes.

use criterion::Criterion;
use plenum::raw::{
    Allreduce, Alltoall, Barrier, Bcast, Blocks, Buf, Collective, Options, Reduction, Status,
};
use plenum::{Context, Datatype, Library, Op, Settings, Team};
use std::{hint::black_box, time::Duration};

fn life_cycle(team: &Team, collective: Collective) {
    // SAFETY: there is no callback.
    let request = unsafe { team.init(black_box(collective), black_box(&Options::default())) };
    let request = request.unwrap();
    request.post().unwrap();
    assert_eq!(request.status(), Status::OK);
    request.finalize().unwrap();
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    let library = Library::with_settings(Settings::default());
    let (input, mut output) = (1.0_f64, 0.0_f64);
    // SAFETY: both outlive the collectives, and nothing else uses them meanwhile.
    let (src, dst) =
        unsafe { (Buf::new((&raw const input).cast(), 8), Buf::new((&raw mut output).cast(), 8)) };
    let blocks = |whole| Blocks::Even { whole, stride: 8 };

    for (mode, concurrent) in [("single_thread", false), ("locked", true)] {
        // SAFETY: only this thread uses it.
        let context = unsafe { Context::with(&library, Settings::default(), None, concurrent) };
        let team = context.and_then(|context| context.world()).unwrap();
        let mut group = criterion.benchmark_group(format!("overhead/{mode}"));
        group.bench_function("barrier", |timer| {
            timer.iter(|| life_cycle(&team, Collective::Barrier(Barrier)));
        });
        group.bench_function("bcast", |timer| {
            timer.iter(|| life_cycle(&team, Collective::Bcast(Bcast { buf: dst, root: 0 })));
        });
        group.bench_function("allreduce", |timer| {
            timer.iter(|| {
                let reduction = Reduction::builtin(black_box(Datatype::Float64), Op::Sum).unwrap();
                life_cycle(&team, Collective::Allreduce(Allreduce { src, dst, reduction }));
            });
        });
        group.bench_function("alltoall", |timer| {
            let call = || Collective::Alltoall(Alltoall { src: blocks(src), dst: blocks(dst) });
            timer.iter(|| life_cycle(&team, call()));
        });
        group.bench_function("idle_progress", |timer| timer.iter(|| team.progress()));
        group.finish();
    }
    criterion.final_summary();
}
