//! Finds out where a peer stands in a call: from its reply to a query, or on the same host from its
//! flight recorder, which works even if the peer is not calling `progress`.

use bytemuck::{Zeroable, bytes_of};
use plenum_collectives::p2p::{Task, Wait};
use plenum_components::link::Peer;

use super::{
    notices::{Notice, REPLY},
    timers::Timer,
    verdict::Verdict,
    view::View,
};
use crate::flight_recorder::{Page, Record, State};

/// Where a peer stands in a call.
pub(super) enum PeerStatus {
    /// It has posted the call.
    Arrived,
    /// It has not, and this was its last call, if any.
    Absent(Option<Record>),
    /// It has made a different call.
    Mismatched(Verdict),
}

/// The flight recorder of `peer`, if `/proc` shows it.
pub(super) fn recorder_of(view: &View, peer: Peer) -> Option<Box<Page>> {
    let process = view.peers.process_of(peer);
    view.peers.process.can_see(process).then_some(())?;
    let mut pages = Page::of_process(process.pid).ok()?.into_iter();
    pages.find(|page| page.identity == view.peers.identity_of(peer))
}

/// What `page`, the flight recorder of `peer`, shows about the task's call.
pub(super) fn read_recorder(
    view: &View,
    task: Task,
    peer: Peer,
    page: &Page,
) -> Option<PeerStatus> {
    let (ours, records) = (view.record_of(task), page.recent());
    let Some(theirs) = records.iter().find(|record| record.call == ours.call) else {
        return Some(PeerStatus::Absent(records.first().copied()));
    };
    if view.requests[task].may_meet(peer, theirs.signature) {
        return Some(PeerStatus::Arrived);
    }
    // The entry may have been half written, so a difference counts only if a second reading agrees.
    let has_same =
        |page: Box<Page>| page.recent().iter().any(|again| bytes_of(again) == bytes_of(theirs));
    let is_confirmed =
        theirs.state() != State::Running && recorder_of(view, peer).is_some_and(has_same);
    is_confirmed
        .then(|| PeerStatus::Mismatched(Verdict::other_call(view, ours, peer, theirs.signature)))
}

/// Tells `peer` where this rank stands in the call that it asked `about`.
pub(super) fn reply(view: &View, peer: Peer, about: Record) {
    let running = view.running(about.call).map(|task| view.record_of(task));
    let own = running.or_else(|| view.recorder.find(about.call));
    let id = about.call.id;
    let finished = match own {
        Some(record) => record.state() == State::Done,
        None => view.teams.of_call(id).is_some_and(|team| view.finished_calls()(team, id)),
    };
    let known = own.or_else(|| view.recorder.recent().first().copied()).unwrap_or(Record::zeroed());
    let sent = view.matcher.sent_to(peer);
    let reply = Notice { about, known, sent, kind: REPLY, detail: finished.into(), padding: 0 };
    reply.send(view.peers, view.matcher, peer, &[]);
}

/// What the `reply` of `peer` shows about the task's call.
pub(super) fn read_reply(
    view: &View,
    task: Task,
    timer: &mut Timer,
    peer: Peer,
    reply: Notice,
) -> PeerStatus {
    let Notice { about, known, sent, detail, .. } = reply;
    let (has_call, finished) = (known.call == about.call, detail != 0);
    if has_call && known.signature != view.requests[task].call().signature {
        return match view.requests[task].may_meet(peer, known.signature) {
            true => PeerStatus::Arrived,
            false => {
                PeerStatus::Mismatched(Verdict::other_call(view, about, peer, known.signature))
            }
        };
    }
    // If the peer has finished and all its messages have come, the awaited one never will. Two
    // replies must agree on that, since a later message on a faster link can make up the count.
    if finished
        && sent == view.matcher.received_from(peer)
        && view.matcher.waits().contains(&Wait { task, peer, for_message: true })
        && timer.suspect.replace((peer, sent)) == Some((peer, sent))
    {
        let theirs = if has_call {
            "finished it without sending that: their counts differ"
        } else {
            "finished a different call in its place"
        };
        let ours = format!("called {} and waits for data", about.signature);
        return PeerStatus::Mismatched(Verdict::mismatch(view, about, &ours, peer, theirs));
    }
    match has_call || finished {
        true => PeerStatus::Arrived,
        false => PeerStatus::Absent((known.order != 0).then_some(known)),
    }
}
