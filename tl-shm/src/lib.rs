//! Plenum's shared-memory transport.
//!
//! Each context has one arena, which its peers map. In it are a ring of cells for each peer and a pool
//! of chunks, which only it writes. A short payload travels in its cell. A longer one is copied into a
//! chunk once, however many peers read it there; or into a shuttle, if two peers answer each other.
//!
//! This crate is a part of `plenum`, and has no stable API of its own.

mod address;
mod arena;
mod chunks;
mod link;
#[cfg(test)]
mod models;
mod neighbour;
mod primitive;
mod ring;
pub mod segment;
mod shuttles;
mod stock;
mod waybill;

pub use link::Shm;

/// The most peers that one context can have on its host.
pub const MAX_PEERS: usize = 1024;
