//! A network in virtual time, under the library's real matching, selection and algorithms.
//!
//! All members of a [`Job`] run in one thread. [`Job::prove`] runs a call on *adversarial* links,
//! which do all that the `Link` trait allows, and checks every output. [`Job::measure`] runs it on *orderly*
//! links that carry no data, and gives its time under a [`Model`].

mod case;
mod job;
mod link;
mod meter;
mod model;
mod network;
mod oracle;
mod send_pool;

pub use case::{Arithmetic, Case};
pub use job::{Job, Report, Setup};
pub use model::{Cost, Model};
pub use network::Traffic;
