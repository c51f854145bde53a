//! Point-to-point transfers, from which every algorithm is made.
//!
//! An algorithm holds a [`Group`], and calls its sends and receives (`transfer`, `reduce`). Those cut
//! a transfer into `fragments`, and make each fragment one `message`. The context's [`Matcher`] gives
//! messages to a link, and matches those that arrive with the receives that want them.
//!
//! Every operation is tried at once, and becomes a future only if it must wait ([`Started`]).

mod call;
mod fragments;
mod group;
mod local;
mod matching;
mod message;
mod pipeline;
mod reduce;
mod roomy;
mod staging;
mod started;
mod transfer;

pub use call::{CallState, Fault, Outcome, Staging};
pub(crate) use fragments::{Fragment, FragmentSizes};
pub(crate) use group::Tuning;
pub use group::{Group, Scratch};
pub use matching::{LinkId, Matcher, Task, Wait};
pub(crate) use pipeline::Step;
pub(crate) use roomy::warn_of_room;
pub use started::Started;
pub(crate) use started::steps;
