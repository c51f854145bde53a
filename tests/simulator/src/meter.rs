//! Counts the memory that the library asks for, leaving out the simulator's own.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

thread_local! {
    static COUNTING: Cell<bool> = const { Cell::new(false) };
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocated: 0, live: 0, peak: 0 }) };
}

#[derive(Clone, Copy, Default)]
struct Usage {
    allocated: usize,
    /// It may fall below zero by what was allocated before the first call.
    live: isize,
    peak: isize,
}

fn record(change: isize) {
    if COUNTING.get() {
        let Usage { allocated, live, peak } = USAGE.get();
        let (allocated, live) = (allocated + change.max(0) as usize, live + change);
        USAGE.set(Usage { allocated, live, peak: peak.max(live) });
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        record(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

/// One member's memory.
#[derive(Default)]
pub(crate) struct Meter(Cell<Usage>);

impl Meter {
    /// Runs `work`, and gives the bytes that it allocated.
    pub(crate) fn count(&self, work: impl FnOnce()) -> usize {
        USAGE.set(Usage { allocated: 0, ..self.0.get() });
        COUNTING.set(true);
        work();
        COUNTING.set(false);
        self.0.set(USAGE.get());
        self.0.get().allocated
    }

    /// The most bytes that were allocated at once.
    pub(crate) fn peak(&self) -> usize {
        self.0.get().peak as usize
    }
}

/// Runs `work` unseen by [`Meter::count`].
pub(crate) fn exempt<T>(work: impl FnOnce() -> T) -> T {
    let was_counting = COUNTING.replace(false);
    let result = work();
    COUNTING.set(was_counting);
    result
}
