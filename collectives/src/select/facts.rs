//! What selection goes by, besides the settings.

use std::sync::Arc;

use plenum_components::link::{KernelCopy, Sizes};
use plenum_config::Layout;

use crate::{p2p::LinkId, topology::Caches};

/// A transport for host memory that every rank has.
#[derive(Clone)]
pub struct TransportInfo {
    /// Its name in settings and traces.
    pub name: Arc<str>,
    /// Its link in this process's matcher.
    pub link: LinkId,
    /// The fragment sizes that all ranks' links allow.
    pub sizes: Sizes,
    /// Its score, unless a rule says otherwise.
    pub score: u32,
    /// Whether it reaches only the peers on the same host.
    pub one_host: bool,
    /// Where it gains by having the kernel copy, on all ranks.
    pub kernel_copy: KernelCopy,
    /// Whether a failure may end the job. Only then may ranks write each other's buffers, since a rank that
    /// has stopped may resume its write at any time.
    pub peers_may_write: bool,
}

/// What is known of a communicator's ranks. Communicators with the same facts share a score map.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Facts {
    /// How many ranks there are, on how many hosts.
    pub(super) layout: Layout,
    /// Whether any rank's machine has more ranks than cores.
    pub(super) crowded: bool,
    /// Bytes that a rank may use for scratch and unexpected messages.
    pub(super) memory: usize,
    /// The least of the ranks' caches.
    pub(super) caches: Caches,
    /// Whether the ranks fall into subgroups that hierarchical algorithms can use.
    pub(super) has_hierarchy: bool,
}
