//! Who is in a team and where they run: all that an algorithm or its selection may depend on.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::{
    Ranks,
    link::Peer,
    selection::{Facts, Planner, Table},
    settings::Layout,
};

/// Where a peer runs. All members of a team know the same about each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Equal for peers that can share memory.
    pub host: u64,
    /// Equal for peers of one host that are bound to the same L3 cache or NUMA node.
    pub domain: u32,
    /// Whether its machine has more ranks than cores.
    pub crowded: bool,
}

/// A list of peers, this member's place in it, and the choices that follow.
pub struct Shape {
    members: Ranks,
    rank: usize,
    table: Rc<Table>,
}

impl Shape {
    /// The shape of `members`, as seen by the one at `rank`.
    pub fn new(
        planner: &Planner,
        members: Ranks,
        rank: usize,
        place: &dyn Fn(Peer) -> Place,
    ) -> Self {
        let mut per_host = FxHashMap::<u64, usize>::default();
        members.iter().for_each(|peer| *per_host.entry(place(peer).host).or_default() += 1);
        let layout = Layout {
            team_size: members.len(),
            hosts: per_host.len(),
            min_ppn: per_host.values().copied().min().unwrap_or(0),
            max_ppn: per_host.values().copied().max().unwrap_or(0),
        };
        let crowded = members.iter().any(|peer| place(peer).crowded);
        Self { members, rank, table: planner.table(Facts { layout, crowded, split: false }) }
    }

    /// The peer of each rank.
    #[inline]
    pub fn members(&self) -> &Ranks {
        &self.members
    }

    /// This member's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Which transport and algorithm serves which call.
    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }
}
