//! The constants that each ABI defines in its own way.

use std::ffi::c_int;

use plenum::Op;

/// A communicator, datatype, operation, group or request. MPICH's are 32 bits wide, and come with junk
/// in the rest of their register until they are [cut](Abi::cut).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

/// MPI's predefined operations, the commonest first.
pub(crate) const OPERATIONS: [Op; 12] = {
    use Op::*;
    [Sum, Max, Min, Land, Lor, Minloc, Maxloc, Prod, Band, Bor, Bxor, Lxor]
};

/// How a datatype was made. Those that MPI-3 removed count as their successors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    /// A Fortran real, complex or integer of a given precision.
    F90,
    Resized,
    ValueIndex,
}

/// The order in which Open MPI and MPICH number them.
pub(super) const TRADITIONAL_COMBINERS: &[Combiner] = {
    use Combiner::*;
    &[
        Named,
        Dup,
        Contiguous,
        Vector,
        Hvector,
        Hvector,
        Indexed,
        Hindexed,
        Hindexed,
        IndexedBlock,
        Struct,
        Struct,
        Subarray,
        Darray,
        F90,
        F90,
        F90,
        Resized,
        HindexedBlock,
        ValueIndex,
    ]
};

/// Each field is the constant of MPI's with that name, unless it says otherwise.
pub(crate) struct Abi {
    /// The bits of a word that hold a handle.
    pub(crate) handle_mask: usize,
    /// Whether `MPI_Comm_free` runs a communicator's delete callbacks even if requests are pending on it.
    pub(crate) frees_at_once: bool,
    pub(crate) comm_world: Handle,
    pub(crate) comm_self: Handle,
    pub(crate) comm_null: Handle,
    pub(crate) datatype_null: Handle,

    pub(crate) info_null: Handle,
    pub(crate) byte: Handle,
    pub(crate) double: Handle,
    pub(crate) errors_return: Handle,
    /// In the order of [`OPERATIONS`].
    pub(crate) operations: [Handle; 12],
    pub(crate) in_place: usize,
    pub(crate) status_ignore: usize,
    pub(crate) any_source: c_int,
    pub(crate) thread_serialized: c_int,
    pub(crate) err_truncate: c_int,
    pub(crate) err_other: c_int,
    /// The number of the first combiner, and all in their order.
    pub(crate) combiners: (c_int, &'static [Combiner]),
    pub(crate) order_c: i64,
    pub(crate) distribute_block: i64,
    pub(crate) distribute_cyclic: i64,
    pub(crate) distribute_dflt_darg: i64,
}

impl Abi {
    /// These two are the same in every ABI.
    pub(crate) const ERR_BUFFER: c_int = 1;
    pub(crate) const ERR_COUNT: c_int = 2;

    /// A handle as the program passed it, without the junk.
    #[inline(always)]
    pub(crate) fn cut(&self, handle: Handle) -> Handle {
        Handle(handle.0 & self.handle_mask)
    }

    /// The bytes of a handle in an array.
    pub(crate) fn handle_size(&self) -> usize {
        self.handle_mask.count_ones() as usize / 8
    }

    pub(crate) fn operation(&self, op: Op) -> Handle {
        self.operations[OPERATIONS.iter().position(|&known| known == op).expect("MPI has it")]
    }

    pub(crate) fn combiner(&self, number: c_int) -> Option<Combiner> {
        let (first, all) = self.combiners;
        all.get(usize::try_from(number - first).ok()?).copied()
    }
}

/// `base` plus each of `numbers`.
pub(super) const fn handles(base: usize, numbers: [usize; 12]) -> [Handle; 12] {
    let (mut handles, mut index) = ([Handle(0); 12], 0);
    while index < numbers.len() {
        handles[index] = Handle(base + numbers[index]);
        index += 1;
    }
    handles
}
