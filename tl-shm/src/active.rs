//! Which peers a poll looks at, so that its cost does not grow with the host.
//!
//! A poll looks at the FIFOs of the *active* peers: those that were lately awaited or heard from. The
//! others are asked to ring the *doorbell*, one word that they all share, after each message.
//!
//! A sender makes no fence between its message and its look at that request, so it can miss a request
//! that has just been made. A peer is therefore looked at for a while after it has been asked, and each
//! poll also looks at one inactive peer in turn.

#![forbid(unsafe_code)]

use crate::peer::{Activity, LocalPeer};

/// Silent peers are sought after this many looks at FIFOs, which bounds what they can cost.
const LOOKS_PER_SWEEP: usize = 512;

/// The bits of the doorbell. Peers whose indices are equal modulo this share one.
const BITS: usize = u32::BITS as usize;

#[derive(Default)]
pub(crate) struct ActivePeers {
    /// The indices of the peers that are active or leaving.
    indices: Vec<usize>,
    looks: usize,
    next_in_turn: usize,
}

impl ActivePeers {
    /// Has every poll look at the peer, until it has been silent for a while.
    #[inline(always)]
    pub(crate) fn activate(&mut self, peers: &mut [LocalPeer], index: usize) -> usize {
        if peers[index].activity != Activity::Active {
            self.reactivate(&mut peers[index], index);
        }
        index
    }

    #[cold]
    fn reactivate(&mut self, peer: &mut LocalPeer, index: usize) {
        if std::mem::replace(&mut peer.activity, Activity::Active) == Activity::Inactive {
            self.indices.push(index);
        }
        peer.channel.ask_to_ring(0);
    }

    /// A peer that has sent a message.
    pub(crate) fn find_message(&mut self, peers: &mut [LocalPeer]) -> Option<usize> {
        self.looks += self.indices.len();
        if self.looks >= LOOKS_PER_SWEEP {
            self.sweep(peers);
        }
        let has_message = |index: &usize| peers[*index].begin_read().has_message();
        let found = self.indices.iter().copied().find(has_message);
        if found.is_some() || self.indices.len() == peers.len() {
            return found;
        }
        self.next_in_turn =
            if self.next_in_turn + 1 < peers.len() { self.next_in_turn + 1 } else { 0 };
        let channel = &peers[self.next_in_turn].channel;
        if channel.has_message() {
            return Some(self.activate(peers, self.next_in_turn));
        }
        match channel.take_rings() {
            0 => None,
            bits => self.answer(peers, bits),
        }
    }

    /// Activates the peers that have rung with `bits`, and gives one of them.
    #[cold]
    fn answer(&mut self, peers: &mut [LocalPeer], bits: u32) -> Option<usize> {
        let (count, mut found) = (peers.len(), None);
        let rung = (0..BITS.min(count)).filter(|bit| bits >> bit & 1 == 1);
        for index in rung.flat_map(|bit| (bit..count).step_by(BITS)) {
            if peers[index].channel.has_message() {
                found = Some(self.activate(peers, index));
            }
        }
        found
    }

    /// Asks the peers that have been silent since the last sweep to ring, and drops those asked then.
    #[cold]
    fn sweep(&mut self, peers: &mut [LocalPeer]) {
        self.looks = 0;
        self.indices.retain(|&index| {
            let peer = &mut peers[index];
            let (activity, bit) = match (peer.has_been_silent(), peer.activity) {
                (false, _) => (Activity::Active, 0),
                (true, Activity::Active) => (Activity::Leaving, 1 << (index % BITS)),
                (true, _) => (Activity::Inactive, 1 << (index % BITS)),
            };
            peer.activity = activity;
            peer.channel.ask_to_ring(bit);
            activity != Activity::Inactive
        });
    }
}
