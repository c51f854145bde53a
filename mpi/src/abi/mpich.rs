//! The ABI of MPICH and its family: Intel MPI, MVAPICH and Cray's. A handle is a 32-bit number.

use super::constants::{Abi, Handle, TRADITIONAL_COMBINERS, handles};

pub(super) const ABI: Abi = Abi {
    handle_mask: u32::MAX as usize,
    frees_at_once: false,
    comm_world: Handle(0x4400_0000),
    comm_self: Handle(0x4400_0001),
    comm_null: Handle(0x0400_0000),
    datatype_null: Handle(0x0c00_0000),
    info_null: Handle(0x1c00_0000),
    byte: Handle(0x4c00_010d),
    double: Handle(0x4c00_080b),
    errors_return: Handle(0x5400_0001),
    operations: handles(0x5800_0000, [3, 1, 2, 5, 7, 11, 12, 4, 6, 8, 10, 9]),
    in_place: usize::MAX,
    status_ignore: 1,
    any_source: -2,
    thread_serialized: 2,
    err_truncate: 14,
    err_other: 15,
    combiners: (1, TRADITIONAL_COMBINERS),
    order_c: 56,
    distribute_block: 121,
    distribute_cyclic: 122,
    distribute_dflt_darg: -49767,
};
