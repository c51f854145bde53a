//! `MPI_Alloc_mem` from the shared heap, which the other ranks of a host read and reduce in place.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use plenum_tl_shm::heap::Block;

use crate::{abi::Handle, layer::Layer};

/// By address. They outlast the layer, since a program may free them in a callback of `MPI_Finalize`.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// The address of `size` new bytes, unless the MPI is to allocate them. It is if `info` asks for anything.
pub(crate) fn allocate(size: isize, info: Handle) -> Option<usize> {
    let Layer { mpi, communicators, .. } = Layer::get()?;
    let is_wanted = communicators.context.as_ref()?.settings().mpi_shared_heap
        && mpi.abi.cut(info) == mpi.abi.info_null;
    let mut block = is_wanted.then(|| Block::new(size.try_into().ok()?))??;
    let address = block.bytes_mut().as_mut_ptr().expose_provenance();
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).insert(address, block);
    Some(address)
}

/// Frees the block at `address`, and says whether there was one.
pub(crate) fn free(address: usize) -> bool {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).remove(&address).is_some()
}
