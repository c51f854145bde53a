//! Collective communication: allreduce, alltoall, broadcast and their kin.
//!
//! A [`Library`] holds the settings and plug-ins. A [`Context`] connects this process with the others
//! of a job. A [`Team`] is an ordered set of them, on which collectives run.

mod context;
mod diagnosis;
mod engine;
pub mod launch;
mod library;
mod lock;
pub mod raw;
mod setup;
mod team;

pub use context::Context;
pub use diagnosis::board;
pub use launch::init;
pub use library::Library;
pub use plenum_components::{Datatype, Error, ErrorKind, Kind, Op, Result, settings::Settings};
pub use setup::{Bootstrap, Component, machine::Machine};
pub use team::{Team, TeamCreation};

/// The most members of a context or team.
pub const MAX_MEMBERS: usize = 1 << 20;

/// The most requests that a context can have at once.
pub const MAX_REQUESTS: usize = 1 << 20;
