//! `ucc_datatype_t`: the number of a predefined type, or the handle of a generic one.

use std::sync::Arc;

use plenum::{
    Datatype, Op, Result,
    raw::{Combine, Reduction, Status},
};
use plenum_components::error;
use strum::VariantArray;

use crate::{
    abi::{self, GenericDtOps, ReduceCb, ReduceCbParams},
    handle::{Class, Handle, Object},
    pointers::{In, Out, null},
    status::{create, describe, guard},
    workarounds::Workarounds,
};

/// A datatype as the caller passed it.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Type(pub(crate) u64);

/// What `ucc_dt_create_generic` was given.
struct Generic {
    /// Bytes in an element, if it is contiguous.
    size: Option<usize>,
    reduce: Option<abi::Reduce>,
}

impl Object for Generic {
    const CLASS: Class = Class::Datatype;
}

impl Type {
    #[inline]
    pub(crate) fn predefined(self) -> Option<Datatype> {
        // Rotating moves the class bits to the top, so any other class gives a number out of range.
        let number = self.0.rotate_right(abi::DATATYPE_SHIFT as u32);
        if number < Datatype::VARIANTS.len() as u64 {
            Datatype::from_repr(number as u8)
        } else {
            None
        }
    }

    fn generic(self) -> Result<Handle<Generic>> {
        if self.0 & abi::DATATYPE_CLASS_MASK != abi::DATATYPE_GENERIC {
            // OpenSHMEM passes -1 for a type that it has no name for, and expects to fall back.
            return Err(error!(Unsupported, "there is no datatype {:#x}", self.0));
        }
        // SAFETY: the API allows no value of this class but those of `ucc_dt_create_generic`.
        Ok(unsafe { Handle::at((self.0 - abi::DATATYPE_GENERIC) as usize) })
    }

    /// Bytes in one element.
    #[inline]
    pub(crate) fn size(self) -> Result<usize> {
        self.predefined().map_or_else(|| self.generic_size(), |datatype| Ok(datatype.size()))
    }

    #[cold]
    fn generic_size(self) -> Result<usize> {
        let size = self.generic()?.get()?.size;
        size.ok_or_else(|| error!(Unsupported, "the generic datatype is not contiguous"))
    }

    /// The reduction of this type by `op`. A generic type uses its callback, and `op` is not read.
    pub(crate) fn reduction(
        self,
        op: impl FnOnce() -> u32,
        workarounds: Workarounds,
    ) -> Result<Reduction> {
        let Some(datatype) = self.predefined() else { return self.generic_reduction() };
        workarounds.check_reduction(datatype)?;
        let number = op();
        match number.try_into().ok().and_then(Op::from_repr) {
            Some(op) => Reduction::builtin(datatype, op),
            None => Err(error!(Unsupported, "there is no operation {}", number as i32)),
        }
    }

    #[cold]
    fn generic_reduction(self) -> Result<Reduction> {
        let (size, handle) = (self.generic_size()?, self.generic()?);
        let Some(abi::Reduce { cb: Some(cb), cb_ctx }) = handle.get()?.reduce else {
            return Err(error!(Unsupported, "the generic datatype has no reduce callback"));
        };
        Ok(Reduction::custom(Arc::new(Reducer { size, cb, cb_ctx, dt: handle.address() })))
    }
}

/// A generic datatype's reduce callback, as a custom reduction.
struct Reducer {
    size: usize,
    cb: ReduceCb,
    cb_ctx: usize,
    dt: usize,
}

impl Combine for Reducer {
    fn element_size(&self) -> usize {
        self.size
    }

    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()> {
        let dst = total.as_mut_ptr();
        let params = ReduceCbParams {
            mask: 0,
            src1: dst,
            src2: next.as_ptr(),
            dst,
            n_vectors: 1,
            count: next.len() / self.size,
            stride: next.len(),
            dt: self.dt,
            cb_ctx: self.cb_ctx,
        };
        // SAFETY: the parameters are as the header describes them.
        match unsafe { (self.cb)(&params) } {
            Status::OK => Ok(()),
            status => Err(error!(Transport, "the reduce callback returned {:?}", describe(status))),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_dt_create_generic(
    ops: In<GenericDtOps>,
    _packing_context: usize,
    mut datatype: Out<Type>,
) -> Status {
    create("ucc_dt_create_generic", || {
        let (ops, datatype) = (ops.get("ops")?, datatype.get("datatype")?);
        // SAFETY: each field is paired with its own bit.
        let (size, reduce) = unsafe {
            let flags = ops.flags.get_if(ops.mask, abi::GENERIC_DT_OPS_FIELD_FLAGS).unwrap_or(0);
            let reduce = ops.reduce.get_if(flags, abi::GENERIC_DT_OPS_FLAG_REDUCE);
            (ops.contig_size.get_if(flags, abi::GENERIC_DT_OPS_FLAG_CONTIG), reduce)
        };
        if size == Some(0) {
            return Err(error!(Invalid, "contig_size is zero"));
        }
        if reduce.is_some_and(|reduce| reduce.cb.is_none()) {
            return Err(null("reduce.cb"));
        }
        let handle = Handle::new(Generic { size, reduce });
        datatype.write(Type(handle.address() as u64 | abi::DATATYPE_GENERIC));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_dt_destroy(datatype: Type) {
    guard("ucc_dt_destroy", || datatype.generic()?.destroy());
}
