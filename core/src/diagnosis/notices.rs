//! Notices: control messages between contexts, which belong to no collective and bypass matching.

use bytemuck::{Pod, Zeroable};
use plenum_collectives::p2p::Matcher;
use plenum_components::link::Peer;

use super::view::View;
use crate::{Error, ErrorKind, flight_recorder::Record, peers::Peers};

/// Asks where the receiver stands in a call.
pub(super) const QUERY: u8 = 1;
/// The same, sent to every member by the rank that will report a stall.
pub(super) const STALL_QUERY: u8 = 2;
pub(super) const REPLY: u8 = 3;
/// A team has failed. The error's text follows.
pub(super) const FAILURE: u8 = 4;

/// The header of a notice.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Notice {
    /// The call in question, or for a failure only its team's key.
    pub(super) about: Record,
    /// In a reply: that call as the sender has it, or else the sender's last call, if any.
    pub(super) known: Record,
    /// In a reply: how many messages the sender has sent to the receiver. In a failure: the lost
    /// rank plus one, or zero.
    pub(super) sent: u32,
    pub(crate) kind: u8,
    /// In a reply, whether the sender has finished the call. In a failure, the kind of error.
    pub(super) detail: u8,
    pub(super) padding: u16,
}

impl Notice {
    /// The body is part of a report for the summary.
    pub(crate) const SUMMARY: u8 = 5;

    pub(crate) fn new(kind: u8) -> Self {
        Self { kind, ..Self::zeroed() }
    }

    pub(crate) fn send(self, peers: &Peers, matcher: &Matcher, to: Peer, body: &[u8]) {
        if let Some(link) = peers.links_to(to).find(|&link| !matcher.has_failed(link)) {
            matcher.notify(link, to, &[bytemuck::bytes_of(&self), body].concat());
        }
    }

    /// Tells `peer` that the team with `key` has failed.
    pub(super) fn send_failure(view: &View, peer: Peer, key: u64, error: &Error) {
        let about = Record { key, ..Record::zeroed() };
        let sent = error.lost_rank().map_or(0, |rank| (rank as u32).wrapping_add(1));
        let notice = Self { about, sent, detail: error.kind() as u8, ..Self::new(FAILURE) };
        notice.send(view.peers, view.matcher, peer, error.to_string().as_bytes());
    }

    /// The error that `send_failure` was given.
    pub(super) fn error(&self, body: &[u8]) -> Error {
        let kind = ErrorKind::from_repr(self.detail).unwrap_or(ErrorKind::Transport);
        let lost_rank = (self.sent as usize).checked_sub(1);
        Error::new(kind, String::from_utf8_lossy(body)).with_lost_rank(lost_rank)
    }
}
