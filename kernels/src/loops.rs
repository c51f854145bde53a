//! The two loops that arithmetic runs in: combining two inputs, and dividing in place.
//!
//! Each takes pointers of any alignment to `bytes` bytes of whole elements, and may only be called
//! on a CPU that runs the level it was built for.

use super::level::{Level, built_for};
use super::prefetch;
use super::rules::{Divisible, Rule};
use super::{LINE, Line};
use std::sync::atomic::{Ordering, compiler_fence};

/// `dst[i] = a[i] op b[i]`. `dst` may equal either input, and otherwise overlaps neither.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub(super) long: PairLoop,
    /// Does the same, and is quicker for less than a line.
    pub(super) short: PairLoop,
    /// Does the same with streaming stores, for a `dst` that is aligned to its elements.
    pub(super) streaming: Option<PairLoop>,
}

type PairLoop = unsafe fn(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize);

impl Pair {
    #[inline]
    pub(super) unsafe fn run(&self, dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
        let chosen = if bytes < LINE { self.short } else { self.long };
        // SAFETY: the caller's promise.
        unsafe { chosen(dst, a, b, bytes) }
    }
}

/// `data[i] /= divisor`, for a divisor above zero.
pub(super) type Divide = unsafe fn(data: *mut u8, bytes: usize, divisor: usize);

pub(super) fn pair<R: Rule>(level: Level) -> Pair {
    let long = built_for!(level, by_lines::<R: Rule>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize));
    Pair { long, streaming: streaming::<R>(level), ..scalar::<R>(level) }
}

/// Stands in for [`pair`] where no level has vectors of the type.
pub(super) fn scalar<R: Rule>(_: Level) -> Pair {
    Pair { long: by_words::<R>, short: by_words::<R>, streaming: None }
}

#[cfg(target_arch = "x86_64")]
fn streaming<R: Rule>(level: Level) -> Option<PairLoop> {
    (level != Level::Baseline).then_some(by_streamed_lines::<R>)
}

#[cfg(not(target_arch = "x86_64"))]
fn streaming<R: Rule>(_: Level) -> Option<PairLoop> {
    None
}

pub(super) fn divide<T: Divisible>(level: Level) -> Divide {
    built_for!(level, divide_each::<T: Divisible>(data: *mut u8, bytes: usize, divisor: usize))
}

#[inline(always)]
unsafe fn by_lines<R: Rule>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    // SAFETY: the two calls divide the caller's range between elements.
    unsafe {
        let done = in_steps::<R, LINE>(dst, a, b, bytes);
        if done < bytes {
            by_words::<R>(dst.add(done), a.add(done), b.add(done), bytes - done);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn by_streamed_lines<R: Rule>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    use super::copy::{Streamer, whole_lines};
    use std::arch::x86_64::{__m256i, _mm256_setzero_si256, _mm256_stream_si256};
    use std::ops::Range;
    let Range { start: head, end: tail } = whole_lines(dst, bytes);
    let _fence = Streamer;
    // SAFETY: head, lines and tail divide the caller's range between elements, and lines are aligned.
    unsafe {
        by_words::<R>(dst, a, b, head);
        for at in (head..tail).step_by(LINE) {
            prefetch::ahead(a, at, bytes);
            prefetch::ahead(b, at, bytes);
            let mut line = [_mm256_setzero_si256(); 2];
            in_steps::<R, LINE>(line.as_mut_ptr().cast(), a.add(at), b.add(at), LINE);
            let to = dst.add(at).cast::<__m256i>();
            _mm256_stream_si256(to, line[0]);
            _mm256_stream_si256(to.add(1), line[1]);
        }
        by_words::<R>(dst.add(tail), a.add(tail), b.add(tail), bytes - tail);
    }
}

/// For what vectors do not help: less than a line, or very wide elements. All levels share it.
#[inline(never)]
unsafe fn by_words<R: Rule>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    // SAFETY: the two calls divide the caller's range between elements.
    unsafe {
        let done = in_steps::<R, 8>(dst, a, b, bytes);
        if const { size_of::<R::Element>() < 8 } {
            in_steps::<R, 1>(dst.add(done), a.add(done), b.add(done), bytes - done);
        }
    }
}

/// Combines `STEP` bytes (or one element, if larger) at a time, and returns how far it got.
///
/// A step reads all its inputs before it writes. So the compiler can make vectors of it without
/// asking whether `dst` is an input, which would send in-place calls down a scalar path.
#[inline(always)]
unsafe fn in_steps<R: Rule, const STEP: usize>(
    dst: *mut u8,
    a: *const u8,
    b: *const u8,
    bytes: usize,
) -> usize {
    let size = size_of::<R::Element>();
    let step = if STEP > size { STEP } else { size };
    let end = bytes - bytes % step;
    let mut at = 0;
    while at < end {
        if STEP == LINE {
            prefetch::ahead(a, at, bytes);
            prefetch::ahead(b, at, bytes);
        }
        let mut line = Line::UNINIT;
        let results = line.0.as_mut_ptr().cast::<u8>();
        // SAFETY: `at + step` is within the caller's range, and a step fits in `line`.
        unsafe {
            let mut lane = 0;
            while lane < step {
                let a = a.add(at + lane).cast::<R::Element>().read_unaligned();
                let b = b.add(at + lane).cast::<R::Element>().read_unaligned();
                results.add(lane).cast::<R::Element>().write(R::apply(a, b));
                lane += size;
            }
            dst.add(at).copy_from_nonoverlapping(results, step);
        }
        // Emits nothing, but stops the compiler from vectorising across steps too.
        compiler_fence(Ordering::Release);
        at += step;
    }
    end
}

/// The [`Divide`] for the baseline.
#[inline(always)]
pub(super) unsafe fn divide_each<T: Divisible>(data: *mut u8, bytes: usize, divisor: usize) {
    for index in 0..bytes / size_of::<T>() {
        // SAFETY: the element is within the caller's range.
        unsafe {
            let element = data.cast::<T>().add(index);
            element.write_unaligned(element.read_unaligned().divided_by(divisor));
        }
    }
}
