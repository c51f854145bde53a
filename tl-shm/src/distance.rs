//! Whether a peer's core is so far away that data reaches it faster through memory.
//!
//! Between cores that share no cache, pulling lines out of the writer's cache can be several times
//! slower than streaming them from memory. Topology does not tell: virtual machines misreport it, and
//! unbound ranks move. So the writer now and then times a load that it makes anyway, of a line that
//! the peer has just written, beside a load from memory. Either way the same bytes arrive.

use std::time::{Duration, Instant};

use plenum_components::kernels::Store;

/// Bytes sent to a peer between two timings.
const PERIOD: usize = 256 << 10;
/// How many timings it takes to overturn a settled opinion.
const CONVICTION: i8 = 3;

/// A line that takes longer than this has come from another die, however slow memory is.
const ANOTHER_DIE: Duration = Duration::from_nanos(90);

/// What the timings so far say about one peer.
pub(crate) struct Distance {
    /// Positive if far.
    votes: i8,
    bytes_to_timing: usize,
}

impl Distance {
    /// A peer that is known to be `far` or not is never timed.
    pub(crate) fn new(far: Option<bool>) -> Self {
        Self { votes: (far == Some(true)).into(), bytes_to_timing: far.map_or(0, |_| usize::MAX) }
    }

    /// How to write `len` bytes that the peer will read.
    #[inline]
    pub(crate) fn store_for(&mut self, len: usize) -> Store {
        self.bytes_to_timing = self.bytes_to_timing.saturating_sub(len);
        if self.votes > 0 { Store::Streaming } else { Store::Cached }
    }

    /// Loads a word that the peer writes. If it is no longer `old`, the load came from the peer's cache.
    #[inline]
    pub(crate) fn load(&mut self, old: u32, load: impl Fn() -> u32) -> u32 {
        if self.bytes_to_timing > 0 { load() } else { self.timed_load(old, load) }
    }

    #[cold]
    fn timed_load(&mut self, old: u32, load: impl Fn() -> u32) -> u32 {
        // The first reading of the clock may itself miss the cache.
        timed(|| 0);
        let (value, from_peer) = timed(&load);
        if value != old {
            let (from_cache, from_memory) = (timed(&load).1, time_from_memory());
            let far = from_peer > from_memory.min(from_cache + ANOTHER_DIE);
            self.votes = (self.votes + if far { 1 } else { -1 }).clamp(1 - CONVICTION, CONVICTION);
            self.bytes_to_timing = PERIOD;
        }
        value
    }
}

/// Reading the clock waits for earlier loads, but later ones need a fence.
fn timed(load: impl FnOnce() -> u32) -> (u32, Duration) {
    let start = Instant::now();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has it, and it touches no memory.
    unsafe {
        std::arch::x86_64::_mm_lfence();
    }
    (load(), start.elapsed())
}

/// Where no line can be flushed, there are no non-temporal stores to choose either.
fn time_from_memory() -> Duration {
    #[repr(align(128))]
    struct Line(u32);

    let line = Line(0);
    let word = std::hint::black_box(&raw const line.0);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: `word` is a local, and flushing it does not change it.
    unsafe {
        std::arch::x86_64::_mm_clflush(word.cast());
        std::arch::x86_64::_mm_mfence();
    }
    // SAFETY: `word` is a local.
    timed(|| unsafe { word.read_volatile() }).1
}
