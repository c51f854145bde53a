//! The pointers among the arguments of an MPI call. Only a C caller makes them, and answers for them as the
//! standard says.

use std::{ffi::c_int, ptr};

use crate::{
    abi::{Abi, Handle},
    reason::Reason,
};

/// A buffer, `MPI_IN_PLACE` or `MPI_BOTTOM`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Address(usize);

impl Address {
    #[inline(always)]
    pub(crate) fn get(self) -> usize {
        self.0
    }
}

/// A count or a displacement: an `int`, or 64 bits in the large-count functions.
pub(crate) trait Count: Copy + Into<i64> {}
impl Count for c_int {}
impl Count for i64 {}

/// One value for each rank of the call's communicator.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Array<T>(*const T);

impl<T: Count> Array<T> {
    /// The values for `ranks` ranks, if the standard makes the argument significant here.
    #[inline(always)]
    pub(crate) fn read(self, ranks: usize) -> Result<impl Iterator<Item = i64> + Clone, Reason> {
        let start = ptr::NonNull::new(self.0.cast_mut()).ok_or(Reason::Argument)?;
        // SAFETY: the caller of the MPI function gave that many.
        Ok((0..ranks).map(move |rank| unsafe { start.add(rank).read() }.into()))
    }
}

/// Handles, which lie closer together in some ABIs than in others.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Handles(*const u8);

impl Handles {
    /// The first `count`, if the standard makes the argument significant here.
    pub(crate) fn read(
        self,
        abi: &Abi,
        count: usize,
    ) -> Result<impl Iterator<Item = Handle> + use<>, Reason> {
        let start = ptr::NonNull::new(self.0.cast_mut()).ok_or(Reason::Argument)?;
        let is_narrow = abi.handle_size() < size_of::<usize>();
        // SAFETY: the caller of the MPI function gave that many.
        Ok((0..count).map(move |index| unsafe {
            Handle(match is_narrow {
                true => start.cast::<u32>().add(index).read() as usize,
                false => start.cast::<usize>().add(index).read(),
            })
        }))
    }
}

/// An argument of a large-count function, for an MPI that has only the plain one.
pub(crate) trait Narrow: Sized {
    type Plain;

    /// The same argument with `int`s, unless one does not fit. An array has `ranks` values, and its copy
    /// is kept in `storage`.
    fn narrow(self, ranks: usize, storage: &mut Vec<Vec<c_int>>) -> Option<Self::Plain>;
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Narrow for $type {
            type Plain = Self;
            fn narrow(self, _: usize, _: &mut Vec<Vec<c_int>>) -> Option<Self> {
                Some(self)
            }
        }
    )*};
}
unchanged!(Address, Handle, Handles, c_int);

impl Narrow for i64 {
    type Plain = c_int;
    fn narrow(self, _: usize, _: &mut Vec<Vec<c_int>>) -> Option<c_int> {
        self.try_into().ok()
    }
}

/// Only mpi4py calls a function that its MPI lacks, and it gives either a whole array or null.
impl Narrow for Array<i64> {
    type Plain = Array<c_int>;
    fn narrow(self, ranks: usize, storage: &mut Vec<Vec<c_int>>) -> Option<Array<c_int>> {
        let Ok(values) = self.read(ranks) else { return Some(Array(ptr::null())) };
        storage.push(values.map(|value| value.try_into().ok()).collect::<Option<_>>()?);
        storage.last().map(|copy| Array(copy.as_ptr()))
    }
}
