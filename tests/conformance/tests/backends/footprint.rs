//! How a context's memory grows with the job. `--nocapture` shows the figures, and `UCC_TLS` names
//! another plug-in than the test's own.

use plenum::launch;
use plenum_tests::the_cores;

use crate::settings;

/// The heap of the whole process, plug-ins included.
fn heap() -> usize {
    // SAFETY: it only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo2() };
    counts.uordblks + counts.hblkhd
}

/// What a context and its world team hold in a job of `ranks`. It is taken as what their end frees,
/// which leaves out the bootstrap and the threads.
fn bytes_per_context(ranks: usize) -> f64 {
    let mut settings = settings();
    settings.set("TLS", &std::env::var("UCC_TLS").unwrap_or("socket".into())).unwrap();
    let library = plenum::Library::with_settings(settings);
    let join = |mut bootstrap| plenum::Context::new(&library, &mut bootstrap)?.world();
    let teams: Vec<_> = std::thread::scope(|scope| {
        let group = launch::ThreadBootstrap::group(ranks).into_iter();
        let threads: Vec<_> = group.map(|bootstrap| scope.spawn(|| join(bootstrap))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).collect()
    });
    let with_contexts = heap();
    drop(teams);
    (with_contexts - heap()) as f64 / ranks as f64
}

#[test]
fn a_context_grows_linearly_with_the_job() {
    let _cores = the_cores();
    let [small, medium, large] = [8, 32, 128].map(bytes_per_context);
    let slopes = [(medium - small) / 24.0, (large - medium) / 96.0];
    println!("a context: {small:.0} bytes at 8 ranks, then {slopes:.0?} for each further rank");
    assert!(slopes.iter().all(|&bytes| bytes < 1024.0), "{slopes:?}");
}
