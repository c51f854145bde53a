//! Plenum's shared-memory transport: a `Link` between the contexts of one host.
//!
//! Each context has one *arena* of shared memory, which its local peers map. It holds a *FIFO* of
//! *slots* for each peer, and the buffers for payloads that do not fit in a slot.
//!
//! # The path of an 8-byte message
//!
//! 1. The sender has the receiver's `Channel`, one FIFO each way, as a `DirectChannel` (`direct.rs`). Without
//!    that, `Shm::send` (`link.rs`) finds it.
//! 2. `Channel::write` (`fifo.rs`) stores the payload and header in the next slot, in the sender's
//!    arena, and then the slot's *sequence flag*, with release ordering. All are in one cache line.
//! 3. The receiver looks at that flag, and if it is early, `Shm::expect` spins on it: one cache miss
//!    brings the whole message. If the header is the expected one, it gives the payload in place.
//!    Any other message stays in the FIFO for `Shm::poll`.
//! 4. Every fourth read tells the sender, in the receiver's own arena, which slots it may reuse.
//!
//! # Longer messages
//!
//! Above 608 bytes the slot holds a *descriptor* (`descriptor.rs`) of one of two kinds of buffer. A
//! *chunk* (`send_pool.rs`, `chunks.rs`) is written once, however many peers read it. A *ping-pong
//! buffer* (`ping_pong.rs`) passes between two peers that answer each other. `peer.rs` reads both.
//!
//! # Single copy
//!
//! From 32 KiB a payload may stay where it is, and the slot holds an *offer* (`offer.rs`, `rendezvous.rs`).
//! The receiver maps it if it is in the sender's shared heap (`heap.rs`), or has the kernel copy it (`remote.rs`).
//!
//! # Large hosts
//!
//! `geometry.rs` shrinks the FIFOs and the pool of chunks as the host grows, and `active.rs` keeps a poll
//! from looking at every peer.
//!
//! This crate is a part of `plenum`, and has no stable API of its own.

mod active;
mod address;
mod arena;
mod chunks;
mod descriptor;
mod direct;
mod fifo;
mod geometry;
pub mod heap;
mod link;
#[cfg(test)]
mod models;
mod offer;
mod peer;
mod ping_pong;
mod primitive;
mod remote;
mod rendezvous;
pub mod segment;
mod send_pool;

pub use direct::{DirectChannel, TINY};
pub use geometry::{MAX_PAYLOAD, MAX_PEERS};
pub use link::Shm;
