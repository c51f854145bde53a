//! Explains waits that have grown long: a dead rank, a mismatched call, a timeout or a stall.
//!
//! None of this is on the path of a call that ends promptly. A few times a second, `progress` runs
//! the [`Watchdog`]. That reads the context through a [`View`], queries the awaited peers, and returns
//! [`Verdict`]s. It changes no request or team: the context applies the verdicts.

#![forbid(unsafe_code)]

mod blockage;
mod failures;
mod notices;
mod queries;
mod stall;
mod timers;
mod verdict;
mod view;
mod watchdog;

pub(crate) use notices::Notice;
pub(crate) use verdict::Verdict;
pub(crate) use view::View;
pub(crate) use watchdog::Watchdog;
