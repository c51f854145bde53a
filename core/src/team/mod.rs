//! The state of teams. A team owns no transport state, so it is made and destroyed without a message.

#![forbid(unsafe_code)]

mod group;
mod label;
mod numbering;
mod state;
mod table;

pub(crate) use group::{AgreedConfig, Membership, ProcessGroup};
pub use label::Label;
pub(crate) use numbering::{CallId, may_run_ahead};
pub(crate) use state::{KeepAlive, TeamState};
pub(crate) use table::{Parent, TeamId, Teams};
