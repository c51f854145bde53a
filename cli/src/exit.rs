//! How an error becomes one line and an exit status.

use std::{fmt, io};

use anyhow::anyhow;

use crate::output::note;

/// An error that has been printed already, here or by another rank. It holds the exit status.
#[derive(Debug)]
pub(crate) struct Reported(pub(crate) u8);

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit status {}", self.0)
    }
}

pub(crate) fn bad_command_line(why: &str) -> anyhow::Error {
    note!("{why}; see --help");
    anyhow!(Reported(2))
}

/// Prints `error`, unless it has been printed or is a closed pipe, and returns the exit status.
pub(crate) fn report(error: &anyhow::Error) -> u8 {
    if let Some(Reported(status)) = error.downcast_ref() {
        *status
    } else if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        0
    } else {
        note!("{error:#}");
        1
    }
}
