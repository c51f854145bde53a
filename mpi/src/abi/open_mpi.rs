//! The ABI of Open MPI 4 and 5. A predefined handle is the address of a variable.

use std::ffi::CString;

use super::constants::{Abi, Handle, OPERATIONS, TRADITIONAL_COMBINERS};
use crate::loader;

pub(super) fn abi() -> Option<Abi> {
    let handle = |name: &str| {
        Some(Handle(loader::global(&CString::new(format!("ompi_{name}")).ok()?)?.get()))
    };
    let operations: Option<Vec<_>> =
        OPERATIONS.iter().map(|op| handle(&format!("mpi_op_{op}"))).collect();
    Some(Abi {
        handle_mask: usize::MAX,
        frees_at_once: true,
        comm_world: handle("mpi_comm_world")?,
        comm_self: handle("mpi_comm_self")?,
        comm_null: handle("mpi_comm_null")?,
        datatype_null: handle("mpi_datatype_null")?,
        info_null: handle("mpi_info_null")?,
        byte: handle("mpi_byte")?,
        double: handle("mpi_double")?,
        errors_return: handle("mpi_errors_return")?,
        operations: operations?.try_into().ok()?,
        in_place: 1,
        status_ignore: 0,
        any_source: -1,
        thread_serialized: 2,
        err_truncate: 15,
        err_other: 16,
        combiners: (0, TRADITIONAL_COMBINERS),
        order_c: 0,
        distribute_block: 0,
        distribute_cyclic: 1,
        distribute_dflt_darg: -1,
    })
}
