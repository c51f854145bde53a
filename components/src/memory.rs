//! Lets a library report that memory has run out, where Rust would abort the process.
//!
//! With [`Allocator`] as its global allocator, a small allocation that fails is served from a reserve. The
//! call under way can then finish, or build its error. Whatever makes the library's memory grow calls
//! [`check`] first, so that the reserve lasts. Tables too large for it are covered by [`set_aside`].

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::UnsafeCell,
    hint::black_box,
    ptr::{self, null_mut},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Error, Result, error};

const RESERVE_BYTES: usize = 4 << 20;
/// The smallest block of the reserve, which is also their alignment, and the largest.
const SMALLEST: usize = 64;
const LARGEST: usize = RESERVE_BYTES / 4;

/// It takes address space, but no page until it is used.
#[repr(align(64))]
struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);

// SAFETY: a block belongs to its user, or while it is free to whoever has locked `BLOCKS`.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks::UNUSED);
/// The bytes of the reserve that are in use.
static USED: AtomicUsize = AtomicUsize::new(0);
/// Whether an allocation has failed since memory was last seen to be there.
static IS_SHORT: AtomicBool = AtomicBool::new(false);

/// Untouched memory that is freed when an allocation is too large for the reserve, and its size.
static SET_ASIDE: Mutex<Option<Untouched>> = Mutex::new(None);
static SET_ASIDE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A block from the system's allocator.
struct Untouched(*mut u8, Layout);

// SAFETY: any thread may free it.
unsafe impl Send for Untouched {}

impl Untouched {
    fn new(bytes: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(bytes.max(1)).ok()?;
        // SAFETY: the size is not zero. The compiler would assume that an unused allocation succeeds.
        let block = black_box(unsafe { System.alloc(layout) });
        (!block.is_null()).then(|| Self(block, layout))
    }
}

impl Drop for Untouched {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it so.
        unsafe { System.dealloc(self.0, self.1) }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The reserve's free blocks, whose sizes are powers of two. They are named by their offsets.
struct Blocks {
    /// All from here on is free.
    top: usize,
    /// A list for each size. Each block in it begins with the next.
    free: [Option<usize>; LARGEST.ilog2() as usize + 1],
}

impl Blocks {
    const UNUSED: Self = Self { top: 0, free: [None; _] };

    fn at(offset: usize) -> *mut u8 {
        RESERVE.0.get().cast::<u8>().wrapping_add(offset)
    }

    fn size_for(layout: Layout) -> usize {
        layout.size().max(SMALLEST).next_power_of_two()
    }

    fn take(layout: Layout) -> *mut u8 {
        let (size, mut blocks) = (Self::size_for(layout), lock(&BLOCKS));
        if size > LARGEST || layout.align() > SMALLEST {
            return null_mut();
        }
        let Self { top, free } = &mut *blocks;
        let list = &mut free[size.ilog2() as usize];
        let offset = match *list {
            Some(offset) => {
                // SAFETY: `give_back` wrote the link.
                *list = unsafe { Self::at(offset).cast::<Option<usize>>().read() };
                offset
            }
            None if *top + size <= RESERVE_BYTES => std::mem::replace(top, *top + size),
            None => return null_mut(),
        };
        USED.fetch_add(size, Relaxed);
        Self::at(offset)
    }

    /// # Safety
    /// `block` came from [`Self::take`] with this layout, and is no longer used.
    #[cold]
    unsafe fn give_back(block: *mut u8, layout: Layout) {
        let (size, mut blocks) = (Self::size_for(layout), lock(&BLOCKS));
        let offset = block.addr() - Self::at(0).addr();
        if USED.fetch_sub(size, Relaxed) == size {
            *blocks = Self::UNUSED;
        } else if offset + size == blocks.top {
            blocks.top = offset;
        } else {
            let next = blocks.free[size.ilog2() as usize].replace(offset);
            // SAFETY: the block is free, aligned, and longer than the link.
            unsafe { Self::at(offset).cast::<Option<usize>>().write(next) }
        }
    }
}

/// For an allocation that has failed. Its size is not zero.
#[cold]
fn last_resort(layout: Layout) -> *mut u8 {
    IS_SHORT.store(true, Relaxed);
    let block = Blocks::take(layout);
    if !block.is_null() {
        return block;
    }
    let mut aside = lock(&SET_ASIDE);
    *aside = None;
    SET_ASIDE_BYTES.store(0, Relaxed);
    // SAFETY: the size is not zero.
    unsafe { System.alloc(layout) }
}

/// The system's allocator, backed by the reserve.
pub struct Allocator;

// SAFETY: each block comes from `System` or from the reserve, and goes back to where it came from.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { last_resort(layout) } else { block }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a block of the reserve has at least that size.
        unsafe {
            let mut block = System.alloc_zeroed(layout);
            if block.is_null() {
                block = last_resort(layout);
                if !block.is_null() {
                    block.write_bytes(0, layout.size());
                }
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match is_in_reserve(block) {
                true => Blocks::give_back(block, layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. A `realloc` that fails leaves the block as it was.
        unsafe {
            let mut moved =
                if is_in_reserve(block) { null_mut() } else { System.realloc(block, layout, size) };
            if moved.is_null() {
                moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(block, moved, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
            }
            moved
        }
    }
}

/// Whether `block` is part of the reserve. Code that can do without it should free it, and fail.
#[inline]
pub fn is_in_reserve(block: *const u8) -> bool {
    block.addr().wrapping_sub(Blocks::at(0).addr()) < RESERVE_BYTES
}

/// Fails if memory has run out, or if there is none for tables of `bytes`, which the reserve could not hold.
#[inline]
pub fn check(bytes: usize) -> Result<()> {
    if bytes <= LARGEST && !IS_SHORT.load(Relaxed) { Ok(()) } else { probe(bytes.max(LARGEST)) }
}

/// Whether memory has run out, even if no allocation of this library's has failed yet.
pub fn has_run_out() -> bool {
    Untouched::new(LARGEST).is_none()
}

/// Keeps `bytes` for tables that grow in code which cannot fail. An error means that work under way must
/// stop: there is not so much, or half of the reserve is gone.
#[inline]
pub fn set_aside(bytes: usize) -> Result<()> {
    let is_covered = bytes <= LARGEST + SET_ASIDE_BYTES.load(Relaxed);
    if is_covered && USED.load(Relaxed) < RESERVE_BYTES / 2 {
        Ok(())
    } else {
        set_more_aside(bytes)
    }
}

#[cold]
fn set_more_aside(bytes: usize) -> Result<()> {
    if bytes > LARGEST + SET_ASIDE_BYTES.load(Relaxed) {
        let mut aside = lock(&SET_ASIDE);
        *aside = None;
        *aside = Untouched::new(bytes + bytes / 4);
        let kept = aside.as_ref().map_or(0, |block| block.1.size());
        SET_ASIDE_BYTES.store(kept, Relaxed);
        // Making the error allocates, which may need the lock.
        drop(aside);
        return if kept == 0 { Err(shortage(bytes)) } else { Ok(()) };
    }
    probe(LARGEST)
}

#[cold]
fn probe(bytes: usize) -> Result<()> {
    Untouched::new(bytes).ok_or_else(|| shortage(bytes))?;
    IS_SHORT.store(false, Relaxed);
    Ok(())
}

fn shortage(bytes: usize) -> Error {
    error!(NoMemory, "out of memory: the process cannot allocate {bytes} more bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_of_the_reserve_are_disjoint_and_all_come_back() {
        let (mut held, mut random) = (Vec::new(), 0);
        for step in 0..4000 {
            random = crate::mix(random, step);
            let layout =
                Layout::array::<u8>(1 + (random as usize >> 8) % (1 << (random % 18))).unwrap();
            let block = Blocks::take(layout);
            // SAFETY: each block is used within its size, until it is freed with its layout.
            unsafe {
                if !block.is_null() {
                    block.write_bytes(step as u8, layout.size());
                    held.push((block, layout, step as u8));
                }
                let keep = if step == 3999 { 0 } else { random as usize % 400 };
                while held.len() > keep {
                    let (block, layout, mark) = held.swap_remove(random as usize % held.len());
                    let block = Allocator.realloc(block, layout, layout.size());
                    assert!(!is_in_reserve(block));
                    assert!(
                        std::slice::from_raw_parts(block, layout.size()).iter().all(|&b| b == mark)
                    );
                    Allocator.dealloc(block, layout);
                }
            }
        }
        assert_eq!((USED.load(Relaxed), lock(&BLOCKS).top), (0, 0));
        assert!(check(0).is_ok() && check(usize::MAX / 4).is_err());
    }
}
