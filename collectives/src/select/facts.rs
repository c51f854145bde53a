//! What selection goes by, besides the settings.

use std::sync::Arc;

use plenum_components::link::Sizes;
use plenum_config::Layout;

use crate::p2p::LinkId;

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
    /// Whether the ranks fall into subgroups that hierarchical algorithms can use.
    pub(super) has_hierarchy: bool,
}
