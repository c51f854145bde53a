//! `libucc.so.1`: the UCC 1.8 C API, which `include/ucc/api/ucc.h` documents.
//!
//! Each function checks its arguments, converts them and calls the `plenum` crate, inside
//! `status::guard`. The functions are in one module for each C object: `config`, `library`, `context`,
//! `team`, `collective`, `datatype`, `engine` and `mapping`.
//! `caller`, `open_mpi`, `onesided`, `workarounds` and `rejected` deal with the ways of particular clients. The other modules
//! turn what C passes into checked Rust values.

mod abi;
mod buffers;
mod caller;
mod collective;
mod config;
mod context;
mod datatype;
mod engine;
mod handle;
mod library;
mod mapping;
mod onesided;
mod oob;
mod open_mpi;
mod params;
mod pointers;
mod rejected;
mod status;
mod team;
mod workarounds;

#[global_allocator]
static ALLOCATOR: plenum_components::memory::Allocator = plenum_components::memory::Allocator;
