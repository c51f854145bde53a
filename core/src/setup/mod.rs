//! What happens before any collective: finding plug-ins, and meeting the other processes.

mod bootstrap;
mod card;
mod directory;
mod discovery;
mod machine;
mod meeting;
mod process;
mod roster;

use std::hash::{BuildHasher, RandomState};

pub(crate) use bootstrap::Alone;
pub use bootstrap::Bootstrap;
pub(crate) use directory::Directory;
pub use discovery::Component;
pub(crate) use discovery::discover;
pub use machine::Machine;
pub(crate) use meeting::{Agreement, Meeting};
pub(crate) use process::Stat;
pub(crate) use roster::Roster;

/// A number that no other process draws, and that is not zero.
pub(crate) fn random() -> u64 {
    // The keys alone would repeat in forked children.
    RandomState::new().hash_one((
        std::process::id(),
        std::time::SystemTime::now(),
        process::Process::current().namespace,
    )) | 1
}

/// A digest of `bytes` that is the same on every machine and build.
fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, &byte| plenum_components::mix(hash, byte.into()))
}
