//! Plenum's shared-memory transport.
//!
//! Each context has one arena that only it writes and that its peers map read-only. In it
//! are a ring of cells for each peer and a pool of chunks. A short payload travels
//! in its cell. A longer one is copied into a chunk once, however many peers read it there.
//!
//! This crate is a part of `plenum`, and has no stable API of its own.

mod arena;
mod chunks;
mod link;
#[cfg(test)]
mod models;
mod primitive;
mod ring;
pub mod segment;

pub use link::Shm;

/// The most peers that one context can have on its host.
pub const MAX_PEERS: usize = 1024;
