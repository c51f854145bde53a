//! Recycled memory for scratch, unexpected messages and futures, so the steady state allocates nothing.

use std::{
    alloc::{self, Layout},
    cell::Cell,
    pin::Pin,
    ptr::NonNull,
    rc::Rc,
    task::{Context, Poll},
};

use plenum_components::{Result, error, memory};

use super::Buf;

const ALIGN: usize = 64;

/// A free list for each power of two. Each free allocation begins with the address of the next.
pub(crate) struct Pool {
    free: [Cell<Option<NonNull<u8>>>; usize::BITS as usize],
    /// Bytes taken from the allocator, whether in use or free.
    owned: Cell<usize>,
    /// While it owns more than this, nothing is kept free, so that a burst is not kept for ever.
    pub(crate) limit: Cell<usize>,
}

/// Memory that returns to its pool when dropped.
pub(crate) struct Allocation {
    start: NonNull<u8>,
    len: usize,
    pool: Rc<Pool>,
}

fn class_of(len: usize) -> usize {
    len.max(ALIGN).next_power_of_two().trailing_zeros() as usize
}

fn layout_of(class: usize) -> Layout {
    Layout::from_size_align(1 << class, ALIGN).expect("scratch is bounded")
}

impl Pool {
    pub(crate) fn new() -> Rc<Self> {
        let free = [const { Cell::new(None) }; _];
        Rc::new(Self { free, owned: Cell::new(0), limit: Cell::new(usize::MAX) })
    }

    #[inline(always)]
    pub(crate) fn take(self: &Rc<Self>, len: usize) -> Result<Allocation> {
        let class = class_of(len);
        let start = self.pop(class).map_or_else(|| self.allocate(class), Ok)?;
        Ok(Allocation { start, len, pool: self.clone() })
    }

    pub(crate) fn copy_of(self: &Rc<Self>, bytes: &[u8]) -> Result<Allocation> {
        self.take(bytes.len()).inspect(|copy| copy.buf().copy_from_slice(bytes))
    }

    fn pop(&self, class: usize) -> Option<NonNull<u8>> {
        let start = self.free[class].get()?;
        // SAFETY: a free allocation is the pool's, and `Allocation::drop` wrote the link.
        self.free[class].set(unsafe { start.cast().read() });
        Some(start)
    }

    #[cold]
    fn allocate(&self, class: usize) -> Result<NonNull<u8>> {
        // Sizes that earlier calls needed make way, or this one would be allocated anew in every call.
        self.shrink_to(self.limit.get().saturating_sub(1 << class));
        let layout = layout_of(class);
        // SAFETY: the size is at least `ALIGN`, and a block is freed as it was allocated.
        let allocate = || unsafe {
            let start = alloc::alloc(layout);
            // The reserve is for code that has no way to fail.
            if memory::is_in_reserve(start) {
                alloc::dealloc(start, layout);
                return None;
            }
            NonNull::new(start)
        };
        let start = allocate().or_else(|| {
            self.shrink_to(0);
            allocate()
        });
        start.inspect(|_| self.owned.set(self.owned.get() + (1 << class))).ok_or_else(|| {
            error!(NoMemory, "out of memory for a buffer of {} bytes", 1u64 << class)
        })
    }

    /// For after `take` has failed. It runs out of memory as any Rust object does.
    #[cold]
    fn take_anyway(self: &Rc<Self>, len: usize) -> Allocation {
        let layout = layout_of(class_of(len));
        // SAFETY: the size is at least `ALIGN`.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        self.owned.set(self.owned.get() + layout.size());
        Allocation { start, len, pool: self.clone() }
    }

    /// Gives free memory back to the allocator, the largest first, until it owns no more than `bytes`.
    #[cold]
    fn shrink_to(&self, bytes: usize) {
        for class in (0..self.free.len()).rev() {
            while self.owned.get() > bytes
                && let Some(start) = self.pop(class)
            {
                self.owned.set(self.owned.get() - (1 << class));
                // SAFETY: `allocate` made it with this layout.
                unsafe { alloc::dealloc(start.as_ptr(), layout_of(class)) }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl Allocation {
    /// The memory. Before a link may keep it, the caller sees to it that `self` outlives the loan.
    pub(crate) fn buf(&self) -> Buf<'_> {
        // SAFETY: the allocation owns at least `len` bytes.
        unsafe { Buf::new(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Allocation {
    #[inline(always)]
    fn drop(&mut self) {
        let (pool, class) = (&self.pool, class_of(self.len));
        // SAFETY: the allocation is aligned, longer than a pointer, and no longer in use.
        unsafe { self.start.cast().write(pool.free[class].replace(Some(self.start))) }
        if pool.owned.get() > pool.limit.get() {
            pool.shrink_to(pool.limit.get());
        }
    }
}

/// A future in recycled memory: `Pin<Box<dyn Future>>` without the allocation.
///
/// The `Allocation` is stored in the cache line before the future, so that this fits two registers.
pub(crate) struct Boxed<'a, T> {
    future: NonNull<dyn Future<Output = T> + 'a>,
}

impl<'a, T> Boxed<'a, T> {
    /// Takes a closure so that the future, which may be large, is built where it will live.
    pub(crate) fn new<F: Future<Output = T> + 'a>(
        pool: &Rc<Pool>,
        make: impl FnOnce() -> F,
    ) -> Self {
        const { assert!(align_of::<F>() <= ALIGN) };
        let len = ALIGN + size_of::<F>();
        let storage = pool.take(len).unwrap_or_else(|_| pool.take_anyway(len));
        // SAFETY: the allocation is large and aligned enough for both, and holds nothing else.
        unsafe {
            let future = storage.start.add(ALIGN).cast::<F>();
            future.write(make());
            storage.start.cast::<Allocation>().write(storage);
            Self { future }
        }
    }

    /// The pool that it lives in.
    pub(crate) fn pool(&self) -> Rc<Pool> {
        // SAFETY: `new` wrote the allocation there.
        unsafe { self.allocation().as_ref() }.pool.clone()
    }

    fn allocation(&self) -> NonNull<Allocation> {
        // SAFETY: the future lies that far into its allocation.
        unsafe { self.future.cast::<u8>().sub(ALIGN).cast() }
    }
}

impl<T> Future for Boxed<'_, T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // SAFETY: the future never leaves its allocation, and is dropped there.
        unsafe { Pin::new_unchecked(self.future.as_mut()) }.poll(context)
    }
}

impl<T> Drop for Boxed<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `new` wrote both, and the allocation is released only after the future is dropped.
        unsafe {
            let _storage = self.allocation().read();
            self.future.drop_in_place();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_given_back_and_makes_way_for_other_sizes() {
        let pool = Pool::new();
        pool.limit.set(1 << 20);
        drop(Vec::from_iter((0..4096).map(|_| pool.take(1024).unwrap())));
        assert_eq!(pool.owned.get(), 1 << 20);
        drop(pool.take(512 << 10).unwrap());
        assert_eq!(pool.owned.get(), 1 << 20);
        assert!(pool.free[class_of(512 << 10)].get().is_some());
    }
}
