//! The atomics and cells of the protocols, swapped for loom's in this crate's tests.

#[cfg(test)]
pub(crate) use loom::{cell::UnsafeCell, sync::atomic::AtomicU32};
#[cfg(not(test))]
pub(crate) use {plain::UnsafeCell, std::sync::atomic::AtomicU32};

#[cfg(not(test))]
mod plain {
    /// The standard cell, with loom's interface.
    #[repr(transparent)]
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        #[inline]
        pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        #[inline]
        pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }
}
