//! The little that differs between the ABIs of MPI, with one module for each.

mod constants;
mod mpich;
mod open_mpi;
mod standard;

pub(crate) use constants::{Abi, Combiner, Handle, OPERATIONS};

use crate::loader;

/// The ABI of the loaded MPI. `standard_version` is what its `MPI_Abi_get_version` says, if it has that.
pub(crate) fn detect(standard_version: Option<i32>) -> Option<Abi> {
    if standard_version.is_some_and(|major| major >= 1) {
        return Some(standard::ABI);
    }
    // `MPI_DUP_FN` is this function in all of MPICH's family, and in no translator between ABIs.
    open_mpi::abi().or_else(|| loader::function(c"MPIR_Dup_fn").map(|_| mpich::ABI))
}
