//! `libucc.so.1`: the UCC 1.8 C API, which `include/ucc/api/ucc.h` documents.
//!
//! Each function checks its arguments, converts them and calls the `plenum` crate, inside
//! `status::guard`. There is one module for each C object.

mod abi;
mod arguments;
mod collective;
mod config;
mod context;
mod datatype;
mod handle;
mod library;
mod mapping;
mod members;
mod oob;
mod pointers;
mod quirks;
mod side;
mod status;
mod team;
mod trigger;
