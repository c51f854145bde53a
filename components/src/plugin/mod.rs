//! Transports in shared objects of their own.
//!
//! An author implements [`Link`] and [`Plugin`], and writes `export_plugin!(MyLink)` in a `cdylib`
//! named `libplenum_tl_<name>.so`. Only the C [`table`] crosses the boundary: no Rust type,
//! allocation or panic does.

#[doc(hidden)]
pub mod export;
mod import;
pub mod table;

#[doc(hidden)]
pub use import::Imported;

use crate::{Result, link::Link};

/// A link that can be loaded at run time.
pub trait Plugin: Link + Sized + 'static {
    /// Its name in `UCC_TLS`, settings and traces: lower-case letters, digits and underscores.
    const NAME: &'static std::ffi::CStr;
    /// Its default score. Shared memory has 40.
    const SCORE: u32;
    /// Whether [`Link::connect`] only notes the address: it never fails on some ranks alone, and a peer's
    /// messages may arrive before it. Wire-up then saves the allgather that confirms the connections.
    const CONNECTS_LAZILY: bool = false;

    /// Says what it would run on, such as a library's version, or why it cannot run here.
    fn probe() -> Result<String>;

    /// Opens one link, for a context that expects about `peers` peers.
    fn open(peers: usize) -> Result<Self>;

    /// As [`Plugin::open`], with what is known of the context. This is the one that Plenum calls.
    fn open_with(peers: usize, _hints: Hints<'_>) -> Result<Self> {
        Self::open(peers)
    }
}

/// What is known of the context that opens a link, as lines of `name=value`. Any may be missing.
///
/// - `failure_ends_job` is `yes` if the launcher ends the job when a rank dies, so that the link need
///   neither notice nor survive that. All ranks that open the link together are told the same.
/// - `prefix` is that of the caller's settings, such as `OMPI`.
/// - `net_devices` lists the network devices to use, with commas between them.
/// - `endpoints` is how many peers the caller expects, and `ranks_per_host` how many share this host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints<'a>(pub &'a str);

impl<'a> Hints<'a> {
    /// The value of the hint called `name`.
    pub fn get(self, name: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    }
}
