//! Who is in a team and where they run: all that an algorithm or its selection may depend on.

mod seating;

use std::rc::Rc;

pub(crate) use seating::Seating;

use crate::{
    Ranks,
    selection::{Facts, ScoreMap, Selector},
};
use plenum_components::link::Peer;
use plenum_config::Layout;

/// Where a peer runs. All members of a team know the same about each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locality {
    /// Equal for peers that can share memory.
    pub host: u64,
    /// Equal for peers of one host that are bound to the same L3 cache or NUMA node.
    pub domain: u32,
    /// Whether its machine has more ranks than cores.
    pub crowded: bool,
}

/// A list of peers, this member's place in it, and the choices that follow.
pub struct Communicator {
    members: Ranks,
    rank: usize,
    /// The ranks on this member's host, in ascending order.
    neighbours: Ranks,
    table: Rc<ScoreMap>,
    split: Option<Box<Split>>,
}

/// A shape cut into *parts*: its hosts, or the cache groups of its one host. *Rail* `i` is member
/// `i` of every part, and rail 0 is the *leaders*.
pub(crate) struct Split {
    pub(crate) seating: Seating,
    /// This member's part.
    pub(crate) part: Communicator,
    /// How many rails there are: as many as the smallest part has members.
    pub(crate) rails: usize,
    pub(crate) largest_part: usize,
    rail: Option<Communicator>,
}

impl Split {
    /// Rail `number`, if this member is on it. A member's rank there is the number of its part.
    pub(crate) fn rail(&self, number: usize) -> Option<&Communicator> {
        self.rail.as_ref().filter(|_| self.part.rank == number)
    }
}

impl Communicator {
    /// The shape of `members`, as seen by the one at `rank`.
    pub fn new(
        selector: &Selector,
        members: Ranks,
        rank: usize,
        place: &dyn Fn(Peer) -> Locality,
    ) -> Self {
        Self::build(selector, members, rank, place, true)
    }

    fn build(
        selector: &Selector,
        members: Ranks,
        rank: usize,
        place: &dyn Fn(Peer) -> Locality,
        may_split: bool,
    ) -> Self {
        let size = members.len();
        let hosts = Seating::by(members.iter().map(|peer| place(peer).host));
        let (min_ppn, max_ppn) = hosts.extremes();
        let layout = Layout { team_size: size, hosts: hosts.parts(), min_ppn, max_ppn };
        let crowded = members.iter().any(|peer| place(peer).crowded);
        let neighbours = hosts.ranks(hosts.locate(rank).0).collect();

        let is_wanted = may_split && selector.splits(&layout);
        let seating =
            is_wanted.then(|| match (layout.hosts, selector.settings().tl_shm_group_size) {
                (1, 0) => Seating::by(members.iter().map(|peer| place(peer).domain)),
                (1, group_size) => Seating::by((0..size).map(|rank| rank / group_size)),
                _ => hosts,
            });
        let split = seating.filter(|seating| (2..size).contains(&seating.parts())).map(|seating| {
            // Only a host is split again, into its cache groups.
            let among = |ranks: &mut dyn Iterator<Item = usize>, rank| {
                let members = ranks.map(|rank| members.get(rank)).collect();
                Self::build(selector, members, rank, place, layout.hosts > 1)
            };
            let ((own, seat), (rails, largest_part)) = (seating.locate(rank), seating.extremes());
            let part = among(&mut seating.ranks(own), seat);
            let mut abreast = (0..seating.parts()).map(|part| seating.rank_at(part, seat));
            let rail = (seat < rails).then(|| among(&mut abreast, own));
            Box::new(Split { seating, part, rails, largest_part, rail })
        });

        let table = selector.table(Facts { layout, crowded, split: split.is_some() });
        Self { members, rank, neighbours, table, split }
    }

    pub(crate) fn is_on_one_host(&self) -> bool {
        self.neighbours.len() == self.size()
    }

    /// Whether `member` is on this one's host.
    #[inline(never)]
    pub(crate) fn is_neighbour(&self, member: usize) -> bool {
        self.neighbours.contains_in_order(member)
    }

    pub(crate) fn split(&self) -> Option<&Split> {
        self.split.as_deref()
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
    pub fn score_map(&self) -> &ScoreMap {
        &self.table
    }
}
