//! A context's teams, and how all members derive the same key for a new one.

use std::{collections::BTreeMap, rc::Rc};

use derive_more::{Index, IndexMut};
use plenum_collectives::Ranks;
use plenum_components::{error, mix};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::{
    group::ProcessGroup,
    numbering::CallId,
    state::{KeepAlive, TeamState},
};
use crate::{Result, peers::Peers};

pub(crate) type TeamId = usize;

/// Whose ranks a new team is chosen from.
#[derive(Clone, Copy)]
pub(crate) enum Parent {
    Team(TeamId),
    Context,
    /// The context's, with an id that no team of those members has had.
    ContextWithNewId,
}

#[derive(Default, Index, IndexMut)]
pub(crate) struct Teams {
    #[index]
    #[index_mut]
    states: Slab<TeamState>,
    by_key: BTreeMap<u64, TeamId>,
    /// How many teams have been made from the context with each hash of members and id.
    generations: FxHashMap<u64, u32>,
}

impl Teams {
    /// A team of `ranks` of `parent`, which may be the `context`. Its key is a hash of its
    /// members, its `id`, and the count of earlier teams with both the same.
    pub(crate) fn subset(
        &mut self,
        parent: Parent,
        context: &Rc<ProcessGroup>,
        peers: &Peers,
        ranks: &[usize],
        id: u64,
    ) -> Result<TeamState> {
        let all = || (0..context.size()).collect();
        let (group, among, generations) = match parent {
            Parent::Team(team) => {
                let TeamState { group, comm, generations, .. } = &mut self.states[team];
                (&*group, comm.members().clone(), generations)
            }
            Parent::Context => (context, all(), &mut self.generations),
            Parent::ContextWithNewId => (context, all(), &mut FxHashMap::default()),
        };
        let (size, mut seen) = (among.len(), vec![false; among.len()]);
        for &rank in ranks {
            let unknown = || error!(Invalid, "rank {rank} is not among the {size} to choose from");
            if std::mem::replace(seen.get_mut(rank).ok_or_else(unknown)?, true) {
                return Err(error!(Invalid, "rank {rank} is in the team twice"));
            }
        }
        let members: Ranks = ranks.iter().map(|&rank| among.get(rank)).collect();
        let rank = members.position(peers.own_peer());
        let rank = rank.ok_or_else(|| error!(Invalid, "the caller is not a member of the team"))?;
        let hash = members.iter().fold(mix(0, id), |hash, peer| mix(hash, peers.identity_of(peer)));
        let generation = generations.entry(hash).or_default();
        *generation = generation.wrapping_add(1);
        let hash = mix(hash, u64::from(*generation));
        Ok(TeamState::new(group.clone(), members, rank, hash, u16::try_from(id).ok()))
    }

    pub(crate) fn insert(&mut self, team: TeamState) -> TeamId {
        self.by_key.insert(team.key, self.states.vacant_key());
        self.states.insert(team)
    }

    /// Forgets a team. Gives its reference to the context, which must be dropped outside the lock.
    #[cold]
    pub(crate) fn remove(&mut self, team: TeamId) -> Option<KeepAlive> {
        let state = self.states.remove(team);
        self.by_key.remove(&state.key);
        state.orphaned
    }

    /// The teams with calls in flight that the caller finds broken, each with its cause.
    pub(crate) fn broken(&self) -> impl Iterator<Item = (TeamId, String)> {
        let busy = self.states.iter().filter(|(_, team)| team.running > 0);
        busy.filter_map(|(id, team)| Some((id, team.why_broken.as_ref()?()?)))
    }

    /// The team that the call `id` belongs to, if it exists here.
    pub(crate) fn of_call(&self, id: u64) -> Option<TeamId> {
        let (&key, &team) = self.by_key.range(..=id).next_back()?;
        CallId::is_of(id, key).then_some(team)
    }
}
