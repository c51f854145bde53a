//! Counts the memory that the library asks for, leaving out the simulator's own.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

thread_local! {
    static COUNTING: Cell<bool> = const { Cell::new(false) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Meter;

#[global_allocator]
static METER: Meter = Meter;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if COUNTING.get() {
            BYTES.set(BYTES.get() + layout.size());
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Runs `work`, and gives the bytes that it allocated.
pub(crate) fn count(work: impl FnOnce()) -> usize {
    COUNTING.set(true);
    work();
    COUNTING.set(false);
    BYTES.take()
}

/// Runs `work` unseen by [`count`].
pub(crate) fn exempt<T>(work: impl FnOnce() -> T) -> T {
    let was_counting = COUNTING.replace(false);
    let result = work();
    COUNTING.set(was_counting);
    result
}
