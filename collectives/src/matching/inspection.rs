//! What a mailbox can tell about a wait that has grown long.

use super::{Matcher, Route, Task, Traffic, sorter::Slot};
use crate::Signature;
use plenum_components::link::Peer;

/// A task that cannot go on without a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    /// The task.
    pub task: Task,
    /// The peer.
    pub peer: Peer,
    /// Whether it waits for a message from the peer, and not for the peer to take one.
    pub for_message: bool,
}

impl Matcher {
    /// Which task waits for which peer: for a message, for room, or for a lent buffer.
    pub fn waits(&self) -> Vec<Wait> {
        let state = self.state.borrow();
        let wait =
            |route: Route, for_message| Wait { task: route.task, peer: route.peer, for_message };
        let messages = state.sorter.slots.values().filter_map(|slot| match slot {
            Slot::Awaited { route, .. } => Some(wait(*route, true)),
            Slot::Arrived(_) => None,
        });
        let room = state.blocked.iter().flat_map(|&(link, peer, ref tasks)| {
            tasks.iter().map(move |&task| wait(Route { link, peer, task }, false))
        });
        messages
            .chain(room)
            .chain(state.sorter.loans.routes().map(|route| wait(route, false)))
            .collect()
    }

    /// The sender, call and signature of each message that no call has asked for yet.
    pub fn unclaimed(&self) -> Vec<(u64, u64, Signature)> {
        let state = self.state.borrow();
        let early = state.sorter.slots.iter().filter_map(|(key, slot)| match slot {
            Slot::Arrived(letter) => Some((key.sender, key.call, letter.signature)),
            Slot::Awaited { .. } => None,
        });
        early.collect()
    }

    /// How many messages of calls have gone to `peer`, modulo 2^32.
    pub fn sent_to(&self, peer: Peer) -> u32 {
        self.state.borrow().peers[peer].sent
    }

    /// How many messages of calls have come from `peer`, modulo 2^32.
    pub fn received_from(&self, peer: Peer) -> u32 {
        let state = self.state.borrow();
        let Traffic { identity, taken, .. } = state.peers[peer];
        let early = state
            .sorter
            .slots
            .iter()
            .filter(|(key, slot)| key.sender == identity && matches!(slot, Slot::Arrived(_)));
        taken.wrapping_add(early.count() as u32)
    }
}
