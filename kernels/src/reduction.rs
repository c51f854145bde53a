//! A reduction as the algorithms see it, built in or user-defined.

use super::copy::Store;
use super::custom::{self, Combine};
use super::recipe::Recipe;
use super::table;
use plenum_components::{Datatype, Error, Op, Result, error};
use std::{fmt, sync::Arc};

/// An operation on a type of element, ready to run. See [the module](super) for the arithmetic.
#[derive(Clone)]
pub struct Reduction(pub(super) Method);

#[derive(Clone)]
pub(super) enum Method {
    Builtin { recipe: &'static Recipe, divisor: usize },
    Custom(Arc<dyn Combine>),
}

const _: () = assert!(size_of::<Reduction>() <= 32);

impl Reduction {
    /// The predefined reduction, or an `Unsupported` error if the pair has no meaning here.
    #[inline(always)]
    pub fn builtin(datatype: Datatype, op: Op) -> Result<Self> {
        #[cold]
        fn refusal(datatype: Datatype, op: Op) -> Error {
            error!(Unsupported, "the reduction {op} is not supported for {datatype}")
        }
        match table::look_up(datatype, op) {
            Some(recipe) => Ok(Self(Method::Builtin { recipe, divisor: 1 })),
            None => Err(refusal(datatype, op)),
        }
    }

    /// A user-defined reduction.
    pub fn custom(combine: Arc<dyn Combine>) -> Self {
        Self(Method::Custom(combine))
    }

    /// Bytes in one element.
    #[inline(always)]
    pub fn element_size(&self) -> usize {
        match &self.0 {
            Method::Builtin { recipe, .. } => recipe.size,
            Method::Custom(custom) => custom.element_size(),
        }
    }

    /// The datatype and operation, unless the reduction is user-defined.
    #[inline(always)]
    pub fn predefined(&self) -> Option<(Datatype, Op)> {
        match &self.0 {
            Method::Builtin { recipe, .. } => Some((recipe.datatype, recipe.op)),
            Method::Custom(_) => None,
        }
    }

    /// Makes an average divide by `members`. Other reductions are unchanged.
    #[inline(always)]
    #[must_use]
    pub fn over(mut self, members: usize) -> Self {
        if let Method::Builtin { recipe: Recipe { op: Op::Avg, .. }, divisor } = &mut self.0 {
            *divisor = members;
        }
        self
    }

    /// What an average divides by.
    pub fn divisor(&self) -> usize {
        if let Method::Builtin { divisor, .. } = self.0 { divisor } else { 1 }
    }

    /// The same reduction without an average's division, for intermediate sums.
    #[inline(always)]
    #[must_use]
    pub fn partial(&self) -> Self {
        self.clone().over(1)
    }

    /// Sets `dst[i] = ((inputs[0][i] op inputs[1][i]) op inputs[2][i]) ...`, in that order and in
    /// one pass over memory. A lone input is still normalised and divided.
    ///
    /// Fails if there is no input, if `bytes` is not whole elements, or if the user's function
    /// fails, which leaves `dst` partly written.
    ///
    /// # Safety
    /// The inputs must be readable and `dst` writable for `bytes` bytes, at any alignment. `dst` is
    /// either equal to an input or does not overlap it.
    #[inline(always)]
    pub unsafe fn fold(
        &self,
        dst: *mut u8,
        inputs: &[*const u8],
        bytes: usize,
        store: Store,
    ) -> Result<()> {
        if let Method::Builtin { recipe, divisor: 1 } = self.0
            && let (Some(direct), &[a, b], Store::Cached) = (&recipe.direct, inputs, store)
            && bytes & (recipe.size - 1) == 0
        {
            // SAFETY: the caller's promise, for whole elements.
            unsafe { direct.run(dst, a, b, bytes) };
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.fold_in_blocks(dst, inputs, bytes, store) }
    }

    #[inline(never)]
    unsafe fn fold_in_blocks(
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
                Method::Builtin { recipe, divisor } => {
                    recipe.fold(dst, inputs, bytes, *divisor, store);
                    Ok(())
                }
                Method::Custom(custom) => custom::fold(&**custom, size, dst, inputs, bytes, store),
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
