//! The engine's record of each team. A team owns no transport state, so it is made and ended locally.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
    rc::Rc,
    sync::Arc,
};

use plenum_collectives::{Communicator, Ranks, device::UsageVote};
use plenum_components::{Kind, error, link::Peer, mix};
use plenum_config::Layout;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::{CallId, Engine, numbering::Numbering};
use crate::{
    Error, Result,
    context::Shared,
    raw::ActiveSet,
    setup::{Agreement, Roster},
};

pub(crate) type TeamId = usize;

pub(crate) struct TeamState {
    /// The same on all members, and unlike that of any other team.
    pub(crate) key: u64,
    /// What people know the team by: the caller's id, if that is a small number.
    pub(crate) label: u32,
    pub(crate) comm: Rc<Communicator>,
    pub(crate) roster: Rc<Roster>,
    active_sets: FxHashMap<ActiveSet, Rc<Communicator>>,
    pub(crate) numbering: Numbering,
    /// The latest GPU survey, with the number of its first call.
    pub(super) survey: Option<(u64, Rc<UsageVote>)>,
    /// As [`Teams::generations`], for subsets of this team. They are forgotten with it.
    generations: FxHashMap<u64, u32>,
    /// The first error, which every later call gets too.
    pub(crate) failure: Option<Error>,
    pub(super) requests: usize,
    pub(crate) running: usize,
    /// Once the team's handle is gone, this keeps the context for the requests that are left.
    pub(super) orphaned: Option<Arc<Shared>>,
}

#[derive(Default)]
pub(crate) struct Teams {
    states: Slab<TeamState>,
    by_key: BTreeMap<u64, TeamId>,
    /// How many teams have been made with each combination of members and id.
    generations: FxHashMap<u64, u32>,
}

impl Index<TeamId> for Teams {
    type Output = TeamState;

    #[inline(always)]
    fn index(&self, team: TeamId) -> &TeamState {
        &self.states[team]
    }
}

impl IndexMut<TeamId> for Teams {
    #[inline(always)]
    fn index_mut(&mut self, team: TeamId) -> &mut TeamState {
        &mut self.states[team]
    }
}

impl Teams {
    /// The team that a call belongs to, if it exists here.
    pub(crate) fn of_call(&self, id: u64) -> Option<TeamId> {
        let (&key, &team) = self.by_key.range(..=id).next_back()?;
        CallId::is_of(id, key).then_some(team)
    }

    /// Forgets a team, and gives its hold on the context to be dropped outside the lock.
    #[cold]
    pub(super) fn remove(&mut self, team: TeamId) -> Option<Arc<Shared>> {
        let state = self.states.remove(team);
        self.by_key.remove(&state.key);
        state.orphaned
    }
}

impl Engine {
    /// Opens a team of `ranks` of the team `parent`, or of the context.
    pub(crate) fn open_team(
        &mut self,
        parent: Option<TeamId>,
        ranks: &[usize],
        id: u64,
    ) -> Result<TeamId> {
        self.directory.check_open()?;
        let (roster, among) = match parent.map(|parent| &self.teams[parent]) {
            Some(parent) => (parent.roster.clone(), parent.comm.members().clone()),
            None => {
                let roster = self.roster.clone().expect("a context has met its members");
                (roster.clone(), (0..roster.size()).collect())
            }
        };
        let mut seen = vec![false; among.len()];
        for &rank in ranks {
            match seen.get_mut(rank) {
                None => {
                    return Err(error!(
                        Invalid,
                        "rank {rank} is not among the {} to choose from",
                        among.len()
                    ));
                }
                Some(true) => return Err(error!(Invalid, "rank {rank} is in the team twice")),
                Some(seen) => *seen = true,
            }
        }
        let members: Ranks = ranks.iter().map(|&rank| among.get(rank)).collect();
        let rank = members.position(self.directory.own_peer());
        let rank = rank.ok_or_else(|| error!(Invalid, "the caller is not a member of the team"))?;
        let kin = members
            .iter()
            .fold(mix(0, id), |hash, peer| mix(hash, self.directory.identity_of(peer)));
        let generations = match parent {
            Some(parent) => &mut self.teams[parent].generations,
            None => &mut self.teams.generations,
        };
        let generation = generations.entry(kin).or_default();
        *generation = generation.wrapping_add(1);
        let hash = mix(kin, u64::from(*generation));
        self.add_team(roster, members, rank, hash, u16::try_from(id).ok())
    }

    /// Opens a team of the members of a meeting.
    pub(crate) fn open_met_team(&mut self, agreement: Agreement, rank: usize) -> Result<TeamId> {
        self.directory.check_open()?;
        let (members, hash) = (agreement.members.iter().copied().collect(), agreement.nonce);
        let roster = self.roster_of(agreement);
        self.add_team(roster, members, rank, hash, None)
    }

    fn add_team(
        &mut self,
        roster: Rc<Roster>,
        members: Ranks,
        rank: usize,
        hash: u64,
        id: Option<u16>,
    ) -> Result<TeamId> {
        let key = CallId::team_key(hash);
        let team = self.teams.states.insert(TeamState {
            key,
            label: id.map_or(100_000 + (key % 900_000) as u32, u32::from),
            comm: roster.comm(members, rank),
            roster,
            active_sets: FxHashMap::default(),
            numbering: Numbering::default(),
            survey: None,
            generations: FxHashMap::default(),
            failure: self.watch.failure_of(key),
            requests: 0,
            running: 0,
            orphaned: None,
        });
        self.teams.by_key.insert(key, team);
        Ok(team)
    }

    /// Called when the team's handle is dropped. The team lasts until its requests are finalized.
    pub(crate) fn close_team(&mut self, team: TeamId, shared: &Arc<Shared>) {
        // Afterwards, a message that its last calls had no use for could not be told from an early one.
        self.check_unclaimed();
        if self.teams[team].requests == 0 {
            self.teams.remove(team);
        } else {
            self.teams[team].orphaned = Some(shared.clone());
        }
    }
}

impl TeamState {
    #[inline(always)]
    pub(super) fn check_alive(&self) -> Result<()> {
        #[cold]
        fn destroyed() -> Error {
            error!(Invalid, "the request's team has been destroyed")
        }
        if self.orphaned.is_some() { Err(destroyed()) } else { Ok(()) }
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::of(self.comm.members().iter().map(|peer| self.roster.place(peer).host))
    }

    /// The rank of `peer`, which must be a member.
    pub(crate) fn rank_of(&self, peer: Peer) -> usize {
        self.comm.members().position(peer).unwrap_or(usize::MAX)
    }

    /// The shape of an active set, with its members in ascending order, and the place of `root` in it.
    pub(super) fn active_set(
        &mut self,
        set: ActiveSet,
        kind: Kind,
        root: usize,
    ) -> Result<(Rc<Communicator>, usize)> {
        if kind != Kind::Bcast {
            return Err(error!(Unsupported, "{kind}: only bcast takes an active set"));
        }
        let ActiveSet { start, stride, size } = set;
        let team_size = self.comm.size();
        let reach = (size as isize).wrapping_sub(1).checked_mul(stride);
        let last = reach.and_then(|reach| start.checked_add_signed(reach));
        let valid =
            (1..=team_size).contains(&size) && start < team_size && (stride != 0 || size == 1);
        let Some(last) = last.filter(|&last| valid && last < team_size) else {
            return Err(error!(
                Invalid,
                "bcast: {size} ranks from {start} by {stride} are no subset of a team of {team_size}"
            ));
        };
        let (lowest, gap) = (start.min(last), stride.unsigned_abs().max(1));
        let place = |rank: usize, who| {
            let offset =
                rank.checked_sub(lowest).filter(|offset| offset % gap == 0 && offset / gap < size);
            offset.map(|offset| offset / gap).ok_or_else(|| {
                error!(Invalid, "bcast: {who}, rank {rank}, is not in the active set")
            })
        };
        let (rank, root) = (place(self.comm.rank(), "the caller")?, place(root, "the root")?);
        let comm = self.active_sets.entry(set).or_insert_with(|| {
            self.roster.comm(
                (0..size).map(|index| self.comm.members().get(lowest + index * gap)).collect(),
                rank,
            )
        });
        Ok((comm.clone(), root))
    }
}
