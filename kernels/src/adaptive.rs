//! Copying into memory that another core will read, with whichever kind of store is quicker.
//!
//! An ordinary store must first take its line away from the core that last read it. Between cores that
//! share no cache, that is several times slower than streaming the line to memory; between those that
//! do, the reader is quicker if the data stays in the cache. Topology does not tell which holds: virtual
//! machines misreport it, and unbound ranks move. So now and then a copy begins with a trial, which
//! times a sample of each kind.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use crate::copy::{Store, copy};
use crate::prefetch;

/// Bytes copied between two trials. A short copy counts as [`MAX_SAMPLE`] bytes.
const PERIOD: usize = 1 << 20;
/// The least and the most bytes that a trial copies with each kind of store.
const MIN_SAMPLE: usize = 512;
const MAX_SAMPLE: usize = 8 << 10;
/// So many trials in a row always change the choice. One noisy trial does not undo a steady one.
const HYSTERESIS: i8 = 2;
/// More unread bytes than this from one writer would not stay in the cache until they are read.
const CACHE_SHARE: usize = 1 << 20;
const PAGE: usize = 4096;

/// One writer's choice between cached and streaming stores.
#[derive(Clone, Copy, Default)]
pub struct AdaptiveCopy {
    /// Whether to stream, if a setting has decided that.
    forced: Option<bool>,
    /// A saturating count of recent trials, which is positive if they favour streaming.
    score: i8,
    bytes_to_trial: usize,
}

impl AdaptiveCopy {
    /// With `Some`, every copy uses that kind of store and there are no trials.
    pub fn new(bypass_cache: Option<bool>) -> Self {
        Self { forced: bypass_cache, ..Self::default() }
    }

    /// Copies `bytes` bytes in whichever way is quicker, given that `unread` bytes are still waiting for
    /// their readers.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub unsafe fn copy(&mut self, dst: *mut u8, src: *const u8, bytes: usize, unread: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.copy_in_steps(dst, src, bytes, unread, bytes, |_| {}) }
    }

    /// As [`Self::copy`]. Through the cache it goes up to `step` bytes at a time, and between two steps
    /// tells `reached` how many are done. A `step` below `bytes` is a power of two.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub unsafe fn copy_in_steps(
        &mut self,
        dst: *mut u8,
        src: *const u8,
        bytes: usize,
        unread: usize,
        step: usize,
        mut reached: impl FnMut(usize),
    ) {
        self.bytes_to_trial = self.bytes_to_trial.saturating_sub(bytes.max(MAX_SAMPLE));
        let is_due = self.forced.is_none() && self.bytes_to_trial == 0 && bytes >= 2 * MIN_SAMPLE;
        let tried = if is_due { 2 * MAX_SAMPLE.min(bytes / 2) } else { 0 };
        // SAFETY: the caller's promise, and the parts divide its range.
        unsafe {
            if tried > 0 {
                self.run_trial(dst, src, tried / 2);
            }
            let streams = self.forced.unwrap_or(self.score > 0 || unread > CACHE_SHARE);
            let store = if streams { Store::Streaming } else { Store::Cached };
            let mut at = tried;
            while !streams && at + step < bytes {
                // Steps end on page boundaries (short ones on multiples of their size). Otherwise the
                // reader's hardware prefetcher would take lines that the next step has yet to write.
                let step = step - ((dst.addr() + at) & (step.min(PAGE) - 1));
                copy(dst.add(at), src.add(at), step, store);
                at += step;
                reached(at);
            }
            copy(dst.add(at), src.add(at), bytes - at, store);
        }
    }

    /// Copies the first `sample` bytes with streaming stores and the next with cached ones, and times both.
    #[cold]
    unsafe fn run_trial(&mut self, dst: *mut u8, src: *const u8, sample: usize) {
        // Warms up the source and the clock, so that neither sample pays for that. `dst` is not
        // prefetched: a line of it in this cache would slow the streaming stores.
        timed(|| prefetch::for_reading(src, 2 * sample));
        // Streaming goes first, or the prefetcher would run on from the cached sample into its lines.
        let [streaming, cached] = [(0, Store::Streaming), (sample, Store::Cached)]
            // SAFETY: the caller's promise.
            .map(|(at, store)| timed(|| unsafe { copy(dst.add(at), src.add(at), sample, store) }));
        log::trace!("{sample} bytes took {cached:?} cached and {streaming:?} streaming");
        // The reader gains from the cache, so streaming wins only if it is 1.5 times as quick.
        let change = if cached > streaming * 3 / 2 { 1 } else { -1 };
        self.score = (self.score + change).clamp(1 - HYSTERESIS, HYSTERESIS);
        self.bytes_to_trial = PERIOD;
    }
}

/// How long `work` takes, until its stores are visible.
fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    fence(SeqCst);
    start.elapsed()
}
