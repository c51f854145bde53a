//! Whether a peer's core is so far away that data reaches it faster through memory.
//!
//! Between cores that share no cache, pulling lines out of the writer's cache can be several times
//! slower than streaming them from memory. Topology does not tell: virtual machines misreport it, and
//! unbound ranks move. So the writer now and then times a load that it makes anyway, of a line that
//! the peer has just written, beside a load from memory. Either way the same bytes arrive.

use plenum_components::kernels::Store;

/// Bytes sent to a peer between two timings.
const PERIOD: usize = 256 << 10;
/// How many timings it takes to overturn a settled opinion.
const CONVICTION: i8 = 3;

/// What the timings so far say about one peer.
#[derive(Default)]
pub(crate) struct Distance {
    /// Positive if far.
    votes: i8,
    bytes_to_timing: usize,
}

impl Distance {
    /// How to write `len` bytes that the peer will read.
    #[inline]
    pub(crate) fn store_for(&mut self, len: usize) -> Store {
        self.bytes_to_timing = self.bytes_to_timing.saturating_sub(len);
        if self.votes > 0 { Store::Streaming } else { Store::Cached }
    }

    /// Loads a word that the peer writes. If it is no longer `old`, the load came from the peer's cache.
    #[inline]
    pub(crate) fn load(&mut self, old: u32, load: impl FnOnce() -> u32) -> u32 {
        if self.bytes_to_timing > 0 { load() } else { self.timed_load(old, load) }
    }

    #[cold]
    #[cfg(target_arch = "x86_64")]
    fn timed_load(&mut self, old: u32, load: impl FnOnce() -> u32) -> u32 {
        use std::arch::x86_64::{_mm_clflush, _mm_lfence, _mm_mfence, _rdtsc};

        fn timed(load: impl FnOnce() -> u32) -> (u32, u64) {
            // SAFETY: every x86-64 CPU has these, and they touch no memory.
            unsafe {
                _mm_mfence();
                _mm_lfence();
                let start = _rdtsc();
                _mm_lfence();
                let value = load();
                _mm_lfence();
                (value, _rdtsc().wrapping_sub(start))
            }
        }

        #[repr(align(128))]
        struct Line(u32);

        let (value, from_peer) = timed(load);
        if value != old {
            let line = Line(0);
            let word = std::hint::black_box(&raw const line.0);
            // SAFETY: `word` is a local, and flushing it does not change it.
            let (_, from_memory) = unsafe {
                _mm_clflush(word.cast());
                timed(|| word.read_volatile())
            };
            let vote = if from_peer > from_memory { 1 } else { -1 };
            self.votes = (self.votes + vote).clamp(1 - CONVICTION, CONVICTION);
            self.bytes_to_timing = PERIOD;
        }
        value
    }

    /// There are no non-temporal stores to choose here.
    #[cfg(not(target_arch = "x86_64"))]
    fn timed_load(&mut self, _: u32, load: impl FnOnce() -> u32) -> u32 {
        let _ = (PERIOD, CONVICTION);
        load()
    }
}
