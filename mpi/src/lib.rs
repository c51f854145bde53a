//! `libplenum_mpi.so`: a layer over MPI's profiling interface, which runs an unmodified program's blocking
//! collectives on Plenum. It links no MPI, and does nothing until `MPI_Init`.
//!
//! A call is either *served* or *passed on* to the MPI. All ranks must choose alike without a message, so a
//! valid call is passed on only for a reason that they all share. Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `exports` | The C functions |
//! | `serve`, `check` | Runs one call, passes it on, or in checking mode does both |
//! | `lifetime` | Start-up in `MPI_Init`, and the end in `MPI_Finalize` |
//! | `memory` | `MPI_Alloc_mem` |
//! | `describe`, `buffers` | Turns a call's arguments into a collective in bytes |
//! | `layer`, `summary` | The state of a process, and its counts |
//! | `communicator`, `datatype`, `attached` | What the layer knows of a handle |
//! | `link` | The transport between hosts: the MPI's own sends and receives |
//! | `mpi`, `arguments`, `abi`, `loader` | The MPI's functions, types and constants |

#![deny(unsafe_code)]

mod abi;
#[allow(unsafe_code)]
mod arguments;
#[allow(unsafe_code)]
mod attached;
#[allow(unsafe_code)]
mod buffers;
mod check;
mod communicator;
mod datatype;
mod describe;
#[allow(unsafe_code)]
mod exports;
mod layer;
mod lifetime;
#[allow(unsafe_code)]
mod link;
#[allow(unsafe_code)]
mod loader;
mod memory;
#[allow(unsafe_code)]
mod mpi;
mod reason;
mod serve;
mod summary;

#[global_allocator]
static ALLOCATOR: plenum_components::memory::Allocator = plenum_components::memory::Allocator;
