//! What the layer knows of each datatype that a call has used.

use std::num::NonZeroU16;

use plenum::raw::Reduction;

use super::{
    decode::{Decoded, decode},
    layout::Layout,
    reductions::reduction,
};
use crate::{
    abi::{Combiner, Handle, OPERATIONS},
    attached::{Attached, Attribute},
    mpi::Mpi,
    reason::Reason,
};

pub(crate) struct Type {
    pub(crate) layout: Layout,
    pub(crate) extent: isize,
    /// Whether any number of its elements are contiguous, in order, and start at their buffer.
    pub(crate) is_plain: bool,
    /// The bytes of an element, if it is plain and they are so few that no `int` of them can overflow.
    pub(crate) plain_size: Option<NonZeroU16>,
    /// In the order of [`OPERATIONS`]. A derived datatype has none.
    pub(crate) reductions: [Option<Reduction>; OPERATIONS.len()],
}

impl Attribute for Type {
    const IS_FOR_DATATYPES: bool = true;
}

pub(crate) struct Types {
    mpi: &'static Mpi,
    /// A communicator of one rank that returns errors.
    alone: Handle,
    known: Attached<Type>,
}

impl Types {
    pub(crate) fn new(mpi: &'static Mpi, alone: Handle) -> Self {
        Self { mpi, alone, known: Attached::new(mpi) }
    }

    #[inline(always)]
    pub(crate) fn get(&self, datatype: Handle) -> Result<&Type, Reason> {
        self.cached(datatype).map_or_else(|| self.look_up(datatype), Ok)
    }

    /// What is known of `datatype`, if that takes no call to the MPI.
    #[inline(always)]
    pub(crate) fn cached(&self, datatype: Handle) -> Option<&Type> {
        self.known.cached(datatype)
    }

    pub(crate) fn note_if_predefined(&self, datatype: Handle) {
        if self.is_usable(datatype) && self.mpi.envelope(datatype).0 == Some(Combiner::Named) {
            _ = self.get(datatype);
        }
    }

    /// This comes before any other question about a handle, whose error would go to the wrong handler.
    fn is_usable(&self, datatype: Handle) -> bool {
        datatype != self.mpi.abi.datatype_null
            && datatype != Handle(0)
            && self.mpi.is_committed(self.alone, datatype)
    }

    #[cold]
    fn look_up(&self, datatype: Handle) -> Result<&Type, Reason> {
        let mpi = self.mpi;
        if !self.is_usable(datatype) {
            return Err(Reason::Argument);
        }
        if let Some(known) = self.known.get(datatype).map_err(|_| Reason::Argument)? {
            return Ok(known);
        }
        let Decoded { layout, extent, combiner } = decode(mpi, datatype);
        let name = (combiner == Combiner::Named).then(|| mpi.type_name(datatype));
        let reductions = name.map(|name| OPERATIONS.map(|op| reduction(&name, layout.len(), op)));
        let is_plain = layout.as_run() == Some(0) && extent == layout.len() as isize;
        let plain_size =
            layout.len().try_into().ok().and_then(NonZeroU16::new).filter(|_| is_plain);
        let new = Type {
            layout,
            extent,
            is_plain,
            plain_size,
            reductions: reductions.unwrap_or_default(),
        };
        Ok(self.known.attach(datatype, new))
    }
}
