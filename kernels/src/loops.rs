//! The inner loops: combining two inputs, dividing in place, and converting 16-bit floats.
//!
//! Each takes pointers of any alignment to whole elements, and may only be called on a CPU that has
//! the instruction set that it was compiled for.

use std::sync::atomic::{Ordering, compiler_fence};

use crate::level::Level;
use crate::line::{LINE, Line};
use crate::ops::{BinaryOp, Conversion, Divisible};
use crate::prefetch;

/// Compiles `$body::<$param>`, an always-inlined loop, for every level, and gives the one for `$level`.
/// A second parameter gets the bytes in that level's vectors.
macro_rules! built_for {
    ($level:expr, $($body:tt)*) => {
        match $level {
            Level::Baseline => built_with!(16, $($body)*),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => built_with!(32 "avx2,f16c", $($body)*),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => built_with!(64 "avx512bw,avx512dq,avx512vl", $($body)*),
        }
    };
}

macro_rules! built_with {
    (
        $bytes:literal $($features:literal)?,
        $body:ident::<$param:ident: $bound:path $(, $vector:ident)?>($($arg:ident: $type:ty),*)
    ) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn vectorised<$param: $bound>($($arg: $type),*) {
            $(const $vector: usize = $bytes;)?
            // SAFETY: the caller keeps the promises that the loop asks for.
            unsafe { $body::<$param $(, $vector)?>($($arg),*) }
        }
        vectorised::<$param>
    }};
}

/// An operation on the elements in up to a cache line.
pub(crate) trait Step {
    /// Bytes in an element: a power of two up to a cache line.
    const SIZE: usize;

    /// Sets `results[i] = a[i] op b[i]`.
    ///
    /// # Safety
    /// All three hold `bytes`, a power of two and whole elements, and `results` is aligned to that.
    /// The CPU has vectors of `VECTOR` bytes.
    unsafe fn step<const VECTOR: usize>(results: *mut u8, a: *const u8, b: *const u8, bytes: usize);
}

/// The compiler makes the vectors.
impl<O: BinaryOp> Step for O {
    const SIZE: usize = size_of::<O::Element>();

    #[inline(always)]
    unsafe fn step<const VECTOR: usize>(
        results: *mut u8,
        a: *const u8,
        b: *const u8,
        bytes: usize,
    ) {
        let mut at = 0;
        while at < bytes {
            // SAFETY: the element is within the caller's ranges.
            unsafe {
                let a = a.add(at).cast::<O::Element>().read_unaligned();
                let b = b.add(at).cast::<O::Element>().read_unaligned();
                results.add(at).cast::<O::Element>().write(O::apply(a, b));
            }
            at += Self::SIZE;
        }
    }
}

/// Three loops for `dst[i] = a[i] op b[i]`. `dst` may equal either input, and otherwise overlaps neither.
#[derive(Clone, Copy)]
pub(crate) struct BinaryLoops {
    pub(crate) long: BinaryLoop,
    /// Quicker than `long` for less than a cache line.
    pub(crate) short: BinaryLoop,
    /// Uses streaming stores. Its `dst` must be aligned to the size of an element.
    pub(crate) streaming: Option<BinaryLoop>,
}

type BinaryLoop = unsafe fn(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize);

impl BinaryLoops {
    #[inline]
    pub(crate) unsafe fn run(&self, dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
        let chosen = if bytes < LINE { self.short } else { self.long };
        // SAFETY: the caller's promise.
        unsafe { chosen(dst, a, b, bytes) }
    }
}

/// `data[i] /= divisor`, for a divisor above zero.
pub(crate) type Divide = unsafe fn(data: *mut u8, bytes: usize, divisor: usize);

/// Converts `count` elements, between ranges that do not overlap.
pub(crate) type Convert = unsafe fn(dst: *mut u8, src: *const u8, count: usize);

pub(crate) fn vector<O: Step>(level: Level) -> BinaryLoops {
    let long = built_for!(level, by_lines::<O: Step, VECTOR>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize));
    let streaming: Option<BinaryLoop> = match level {
        Level::Baseline => None,
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 | Level::Avx512 => Some(by_streamed_lines::<O>),
    };
    BinaryLoops { long, short: by_words::<O>, streaming }
}

/// Stands in for [`vector`] where no level has vectors of the type.
pub(crate) fn scalar<O: Step>(_: Level) -> BinaryLoops {
    BinaryLoops { long: by_words::<O>, short: by_words::<O>, streaming: None }
}

pub(crate) fn convert<C: Conversion>(level: Level) -> Convert {
    built_for!(level, convert_each::<C: Conversion>(dst: *mut u8, src: *const u8, count: usize))
}

pub(crate) fn divide<T: Divisible>(level: Level) -> Divide {
    built_for!(level, divide_each::<T: Divisible>(data: *mut u8, bytes: usize, divisor: usize))
}

#[inline(always)]
unsafe fn by_lines<O: Step, const VECTOR: usize>(
    dst: *mut u8,
    a: *const u8,
    b: *const u8,
    bytes: usize,
) {
    // SAFETY: the two calls divide the caller's range between elements.
    unsafe {
        let done = in_steps::<O, LINE, VECTOR>(dst, a, b, bytes);
        if done < bytes {
            by_words::<O>(dst.add(done), a.add(done), b.add(done), bytes - done);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn by_streamed_lines<O: Step>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    use crate::copy::{StreamingCopy, whole_lines};
    use std::arch::x86_64::{__m256i, _mm256_setzero_si256, _mm256_stream_si256};
    use std::ops::Range;
    let Range { start: head, end: tail } = whole_lines(dst, bytes);
    let _fence = StreamingCopy;
    // SAFETY: head, lines and tail divide the caller's range between elements, and lines are aligned.
    unsafe {
        by_words::<O>(dst, a, b, head);
        for at in (head..tail).step_by(LINE) {
            prefetch::ahead(a, at, bytes);
            prefetch::ahead(b, at, bytes);
            let mut line = [_mm256_setzero_si256(); 2];
            in_steps::<O, LINE, 32>(line.as_mut_ptr().cast(), a.add(at), b.add(at), LINE);
            let to = dst.add(at).cast::<__m256i>();
            _mm256_stream_si256(to, line[0]);
            _mm256_stream_si256(to.add(1), line[1]);
        }
        by_words::<O>(dst.add(tail), a.add(tail), b.add(tail), bytes - tail);
    }
}

/// For what vectors do not help: less than a line, or very wide elements. All levels share it.
#[inline(never)]
unsafe fn by_words<O: Step>(dst: *mut u8, a: *const u8, b: *const u8, bytes: usize) {
    // SAFETY: the two calls divide the caller's range between elements.
    unsafe {
        let done = in_steps::<O, 8, 16>(dst, a, b, bytes);
        if const { O::SIZE < 8 } {
            in_steps::<O, 1, 16>(dst.add(done), a.add(done), b.add(done), bytes - done);
        }
    }
}

/// Combines `STEP` bytes (or one element, if larger) at a time, and returns how far it got.
#[inline(always)]
unsafe fn in_steps<O: Step, const STEP: usize, const VECTOR: usize>(
    dst: *mut u8,
    a: *const u8,
    b: *const u8,
    bytes: usize,
) -> usize {
    let step = if STEP > O::SIZE { STEP } else { O::SIZE };
    let end = bytes - bytes % step;
    let mut at = 0;
    // SAFETY: each step lies within the caller's range, and fits in a line.
    unsafe {
        // Two loops, so that no step has to ask whether there is more to prefetch.
        while STEP == LINE && at + prefetch::AHEAD < end {
            prefetch::ahead(a, at, end);
            prefetch::ahead(b, at, end);
            prefetch::ahead_for_writing(dst, at, end);
            one_step::<O, VECTOR>(dst.add(at), a.add(at), b.add(at), step);
            at += step;
        }
        while at < end {
            one_step::<O, VECTOR>(dst.add(at), a.add(at), b.add(at), step);
            at += step;
        }
    }
    end
}

/// A step reads all its inputs before it writes. So the compiler can make vectors of it without
/// asking whether `dst` is an input, which would send in-place calls down a scalar path.
#[inline(always)]
unsafe fn one_step<O: Step, const VECTOR: usize>(
    dst: *mut u8,
    a: *const u8,
    b: *const u8,
    bytes: usize,
) {
    let mut line = Line::UNINIT;
    let results = line.0.as_mut_ptr().cast::<u8>();
    // SAFETY: the caller's `bytes` fit in `line`.
    unsafe {
        O::step::<VECTOR>(results, a, b, bytes);
        dst.copy_from_nonoverlapping(results, bytes);
    }
    // Emits nothing, but stops the compiler from vectorising across steps too.
    compiler_fence(Ordering::Release);
}

/// The [`Divide`] loop. Used without [`divide`], it is compiled for the baseline only.
#[inline(always)]
pub(crate) unsafe fn divide_each<T: Divisible>(data: *mut u8, bytes: usize, divisor: usize) {
    for index in 0..bytes / size_of::<T>() {
        // SAFETY: the element is within the caller's range.
        unsafe {
            let element = data.cast::<T>().add(index);
            element.write_unaligned(element.read_unaligned().divided_by(divisor));
        }
    }
}

/// The [`Convert`] loop. Used without [`convert`], it is compiled for the baseline only.
#[inline(always)]
pub(crate) unsafe fn convert_each<C: Conversion>(dst: *mut u8, src: *const u8, count: usize) {
    for index in 0..count {
        // SAFETY: both ranges hold `count` elements.
        unsafe {
            let value = src.cast::<C::From>().add(index).read_unaligned();
            dst.cast::<C::To>().add(index).write_unaligned(C::apply(value));
        }
    }
}
