//! A reduction as the algorithms see it, built in or user-defined.

use std::{fmt, sync::Arc};

use plenum_components::{Datatype, Error, Op, Result, error, outlined};

use crate::table::{self, Kernel};
use crate::{blocks, copy::Store, custom::Combine, line::LINE};

/// An operation on a type of element, ready to run. See [the crate](crate) for the arithmetic.
#[derive(Clone)]
pub struct Reduction(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Builtin { kernel: &'static Kernel, divisor: usize },
    Custom(Arc<dyn Combine>),
}

const _: () = assert!(size_of::<Reduction>() <= 32);

impl Reduction {
    /// The predefined reduction, or an `Unsupported` error if `op` is not defined for `datatype`.
    #[inline(always)]
    pub fn builtin(datatype: Datatype, op: Op) -> Result<Self> {
        #[cold]
        fn unsupported(datatype: Datatype, op: Op) -> Error {
            error!(Unsupported, "the reduction {op} is not supported for {datatype}")
        }
        match table::look_up(datatype, op) {
            Some(kernel) => Ok(Self(Kind::Builtin { kernel, divisor: 1 })),
            None => Err(unsupported(datatype, op)),
        }
    }

    /// As [`Self::builtin`], once that has been called for `datatype`. It makes no message and no table.
    #[inline(always)]
    pub fn if_ready(datatype: Datatype, op: Op) -> Option<Self> {
        Some(Self(Kind::Builtin { kernel: table::if_filled(datatype, op)?, divisor: 1 }))
    }

    /// A user-defined reduction.
    pub fn custom(combine: Arc<dyn Combine>) -> Self {
        Self(Kind::Custom(combine))
    }

    /// Bytes in one element.
    #[inline(always)]
    pub fn element_size(&self) -> usize {
        match &self.0 {
            Kind::Builtin { kernel, .. } => kernel.size,
            Kind::Custom(custom) => custom.element_size(),
        }
    }

    /// The datatype and operation, unless the reduction is user-defined.
    #[inline(always)]
    pub fn predefined(&self) -> Option<(Datatype, Op)> {
        match &self.0 {
            Kind::Builtin { kernel, .. } => Some((kernel.datatype, kernel.op)),
            Kind::Custom(_) => None,
        }
    }

    /// A copy that has nothing to drop, unless the reduction is user-defined.
    #[inline(always)]
    pub fn copy_if_predefined(&self) -> Option<Self> {
        match self.0 {
            Kind::Builtin { kernel, divisor } => Some(Self(Kind::Builtin { kernel, divisor })),
            Kind::Custom(_) => None,
        }
    }

    /// Makes an average divide by `members`. Other reductions are unchanged.
    #[inline(always)]
    #[must_use]
    pub fn over(mut self, members: usize) -> Self {
        if let Kind::Builtin { kernel: Kernel { op: Op::Avg, .. }, divisor } = &mut self.0 {
            *divisor = members;
        }
        self
    }

    /// What an average divides by.
    pub fn divisor(&self) -> usize {
        if let Kind::Builtin { divisor, .. } = self.0 { divisor } else { 1 }
    }

    /// The same reduction without an average's division, for intermediate sums.
    #[inline(always)]
    #[must_use]
    pub fn partial(&self) -> Self {
        self.clone().over(1)
    }

    /// Sets `dst[i] = ((inputs[0][i] op inputs[1][i]) op inputs[2][i]) ...`, in that order and in
    /// one pass over memory. With a lone input, a logical operation still gives 0 or 1, and an
    /// average still divides.
    ///
    /// Fails if there is no input, if `bytes` is not whole elements, or if the user's function
    /// fails, which leaves `dst` partly written.
    ///
    /// # Safety
    /// The inputs must be readable and `dst` writable for `bytes` bytes, at any alignment. `dst` is
    /// either equal to an input or does not overlap it.
    #[inline(always)]
    pub unsafe fn reduce(
        &self,
        dst: *mut u8,
        inputs: &[*const u8],
        bytes: usize,
        store: Store,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match *inputs {
                [a, b] => self.reduce_two(dst, a, b, bytes, store),
                _ => self.reduce_in_blocks(dst, inputs, bytes, store),
            }
        }
    }

    /// [`Self::reduce`] for the inputs `a` and `b`.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn reduce_two(
        &self,
        dst: *mut u8,
        a: *const u8,
        b: *const u8,
        bytes: usize,
        store: Store,
    ) -> Result<()> {
        if let Kind::Builtin { kernel, divisor: 1 } = self.0
            && let Some(direct) = &kernel.direct
            && (store == Store::Cached || bytes <= LINE)
            && bytes & (kernel.size - 1) == 0
        {
            // SAFETY: the caller's promise, for whole elements.
            unsafe { direct.run(dst, a, b, bytes) };
            return Ok(());
        }
        // SAFETY: the caller's promise.
        outlined(move || unsafe { self.reduce_in_blocks(dst, &[a, b], bytes, store) })
    }

    #[inline(never)]
    unsafe fn reduce_in_blocks(
        &self,
        dst: *mut u8,
        inputs: &[*const u8],
        bytes: usize,
        store: Store,
    ) -> Result<()> {
        let size = self.element_size();
        if inputs.is_empty() {
            return Err(error!(Invalid, "a reduction needs at least one input"));
        }
        if bytes.checked_rem(size) != Some(0) {
            return Err(error!(Invalid, "cannot reduce {bytes} bytes as elements of {size} bytes"));
        }
        // SAFETY: the caller's promise, and the two checks above.
        unsafe {
            match &self.0 {
                Kind::Builtin { kernel, divisor } => {
                    blocks::reduce_builtin(kernel, dst, inputs, bytes, *divisor, store);
                    Ok(())
                }
                Kind::Custom(custom) => {
                    blocks::reduce_custom(&**custom, size, dst, inputs, bytes, store)
                }
            }
        }
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.predefined() {
            Some((datatype, op)) => write!(f, "{op} of {datatype}"),
            None => write!(f, "user-defined reduction of {}-byte elements", self.element_size()),
        }
    }
}
