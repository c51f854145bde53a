//! The collective algorithms, their selection, and the point-to-point layer under them.
//!
//! Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | [`select`] | Scores the transports and algorithms for a list of ranks, and so makes a [`Communicator`] |
//! | `algorithms` | Every algorithm, written once for all transports |
//! | `roomy` | Fits a call whose receiver gives more room than is sent |
//! | `plan` | A [`Plan`] says what runs a call, and a [`Communicator`] has one for every call |
//! | [`p2p`] | Sends and receives: fragments, credits and matching, on top of a transport's `Link` |
//! | `collective`, `signature` | A call's arguments, and the part of them that all ranks must agree on |
//! | `topology`, `buffer` | Where the ranks are, and regions of memory |
//!
//! The crate is for Plenum's own use, and may change in any release.

#[forbid(unsafe_code)]
mod algorithms;
mod buffer;
#[forbid(unsafe_code)]
mod collective;
pub mod p2p;
#[forbid(unsafe_code)]
mod plan;
#[forbid(unsafe_code)]
mod roomy;
#[forbid(unsafe_code)]
pub mod select;
mod signature;
#[forbid(unsafe_code)]
mod topology;

pub use algorithms::{ALGORITHMS, PUT};
pub use buffer::{BlockList, Blocks, Buf, MAX_INPUTS, MemoryKind};
pub use collective::*;
pub use plan::{Algorithm, Communicator, GpuPlan, Plan, ScoreMap, SizeRange};
pub use roomy::Fitted;
pub use signature::Signature;
pub use topology::{Caches, Locality, Ranks};
