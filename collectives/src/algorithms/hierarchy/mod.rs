//! Collectives composed of smaller ones, on a communicator that is split into subgroups: its hosts, or
//! the cache domains of its one host.
//!
//! Each stage has a plan of its own, so it goes through shared memory within a host and over the network
//! between hosts, and it may itself be hierarchical.

mod allreduce;
mod blocks;
mod rooted;
mod stages;

pub(super) use allreduce::{leaders as allreduce_leaders, rails as allreduce_rails};
pub(super) use blocks::{allgather, alltoall, gather, scatter};
pub(super) use rooted::{bcast, reduce};
pub(super) use stages::barrier;
