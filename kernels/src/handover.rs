//! Copying into memory that another core will read.
//!
//! An ordinary store must first take its line away from the core that last read it. Between cores that
//! share no cache, that is several times slower than streaming the line to memory; between those that
//! do, the reader is quicker if the data stays there. Topology does not tell which holds: virtual
//! machines misreport it, and unbound ranks move. So now and then a copy begins with a timed trial of
//! each way. Either way the same bytes arrive.

use std::{
    sync::atomic::{Ordering::SeqCst, fence},
    time::{Duration, Instant},
};

use super::{Store, copy, prefetch};

/// Bytes copied between two trials. A short copy counts as a whole sample.
const PERIOD: usize = 1 << 20;
/// Bytes that a trial copies in each way, at least and at most.
const SAMPLES: [usize; 2] = [512, 8 << 10];
/// How many trials it takes to overturn a settled opinion.
const CONVICTION: i8 = 2;

/// More than this from one writer would not stay in the cache until it is read.
const CACHE_SHARE: usize = 1 << 20;

const PAGE: usize = 4096;

/// What the trials so far say.
#[derive(Clone, Copy, Default)]
pub struct Handover {
    settled: Option<bool>,
    /// Positive for streaming.
    votes: i8,
    bytes_to_trial: usize,
}

impl Handover {
    /// If it is settled whether to `bypass_cache`, there are no trials.
    pub fn new(bypass_cache: Option<bool>) -> Self {
        Self { settled: bypass_cache, ..Self::default() }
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
    #[doc(hidden)]
    pub unsafe fn copy_in_steps(
        &mut self,
        dst: *mut u8,
        src: *const u8,
        bytes: usize,
        unread: usize,
        step: usize,
        mut reached: impl FnMut(usize),
    ) {
        self.bytes_to_trial = self.bytes_to_trial.saturating_sub(bytes.max(SAMPLES[1]));
        let is_due = self.settled.is_none() && self.bytes_to_trial == 0 && bytes >= 2 * SAMPLES[0];
        let tried = if is_due { 2 * SAMPLES[1].min(bytes / 2) } else { 0 };
        // SAFETY: the caller's promise, and the parts divide its range.
        unsafe {
            if tried > 0 {
                self.try_both(dst, src, tried / 2);
            }
            let streams = self.settled.unwrap_or(self.votes > 0 || unread > CACHE_SHARE);
            let store = if streams { Store::Streaming } else { Store::Cached };
            let mut at = tried;
            while !streams && at + step < bytes {
                // A step ends with its page, or the reader's prefetcher would take the next step's lines.
                let step = step - ((dst.addr() + at) & (step.min(PAGE) - 1));
                copy(dst.add(at), src.add(at), step, store);
                at += step;
                reached(at);
            }
            copy(dst.add(at), src.add(at), bytes - at, store);
        }
    }

    /// Copies two samples.
    #[cold]
    unsafe fn try_both(&mut self, dst: *mut u8, src: *const u8, sample: usize) {
        // Neither is to pay for the source, or for the clock's first reading. `dst` is left alone: a
        // line of it in this cache would slow the streaming stores.
        timed(|| prefetch::for_reading(src, 2 * sample));
        // Streaming goes first, or the prefetcher would run on from the cached sample into its lines.
        let [streaming, cached] = [(0, Store::Streaming), (sample, Store::Cached)]
            // SAFETY: the caller's promise.
            .map(|(at, store)| timed(|| unsafe { copy(dst.add(at), src.add(at), sample, store) }));
        log::trace!("{sample} bytes took {cached:?} cached and {streaming:?} streaming");
        // The reader gains from the cache, so writing through it must take half as long again.
        let vote = if cached > streaming * 3 / 2 { 1 } else { -1 };
        self.votes = (self.votes + vote).clamp(1 - CONVICTION, CONVICTION);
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
