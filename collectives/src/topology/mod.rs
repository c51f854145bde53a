//! Which processes take part in a collective, and where they run.

mod endpoint;
mod rank_map;
mod ranks;

use std::rc::Rc;

pub(crate) use endpoint::Endpoint;
pub(crate) use rank_map::RankMap;
pub use ranks::Ranks;

/// Where a process runs. All ranks of a team know the same about each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locality {
    /// Equal for processes that can share memory.
    pub host: u64,
    /// Equal for processes of one host that are bound to the same L3 cache or NUMA node.
    pub domain: u32,
    /// Whether its machine has more ranks than cores.
    pub crowded: bool,
    /// Its caches.
    pub caches: Caches,
}

/// The bytes of cache that one rank has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caches {
    /// The L2 cache of its core.
    pub private: usize,
    /// Its share of the L3 cache.
    pub shared: usize,
}

/// What is assumed where the system does not say.
impl Default for Caches {
    fn default() -> Self {
        Self { private: 512 << 10, shared: 3 << 20 }
    }
}

impl Caches {
    pub(crate) fn least(self, other: Self) -> Self {
        Self { private: self.private.min(other.private), shared: self.shared.min(other.shared) }
    }
}

/// A list of processes, as one of them sees it.
pub(crate) struct Topology {
    /// The peer that each rank is.
    pub(crate) peers: Ranks,
    /// This process's rank.
    pub(crate) rank: usize,
    /// The ranks on this process's host, in ascending order.
    pub(crate) on_this_host: Ranks,
    /// The endpoint of each rank, if all are on this host. Otherwise it is empty.
    pub(crate) endpoints: Box<[Rc<Endpoint>]>,
}

impl Topology {
    #[inline(never)]
    pub(crate) fn is_on_this_host(&self, rank: usize) -> bool {
        self.on_this_host.contains_in_order(rank)
    }
}
