//! What contexts say to each other about a call: a question, its answer, or that the team has failed.

use bytemuck::{Pod, Zeroable};
use plenum_components::link::Peer;

use super::board::Record;
use crate::{Error, ErrorKind, engine::Engine};

pub(super) const QUESTION: u8 = 1;
/// A question to every member, from the rank that will report a stall.
pub(super) const CENSUS: u8 = 2;
pub(super) const ANSWER: u8 = 3;
/// The error's text follows.
const FAILURE: u8 = 4;
/// Part of a report for the summary follows.
const SUMMARY: u8 = 5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Notice {
    /// The call in question, or for a failure only its team's key.
    pub(super) about: Record,
    /// In an answer: that call as the peer has it, or else the peer's last call, if any.
    pub(super) known: Record,
    /// In an answer: how many messages the peer has sent to the asker. In a failure: the lost
    /// rank plus one, or zero.
    pub(super) sent: u32,
    pub(super) kind: u8,
    /// In an answer, whether the peer is past the call. In a failure, the kind of error.
    pub(super) detail: u8,
    pub(super) padding: u16,
}

impl Engine {
    pub(super) fn notify(&self, peer: Peer, notice: Notice, text: impl AsRef<[u8]>) {
        if let Some(link) = self.directory.links_to(peer).next() {
            self.matcher.notify(link, peer, &[bytemuck::bytes_of(&notice), text.as_ref()].concat());
        }
    }

    pub(crate) fn send_summary(&self, peer: Peer, report: &[u8]) {
        self.notify(peer, Notice { kind: SUMMARY, ..Notice::zeroed() }, report);
    }

    pub(super) fn tell_failure(&self, peer: Peer, key: u64, error: &Error) {
        let about = Record { key, ..Record::zeroed() };
        let sent = error.lost_rank().map_or(0, |rank| (rank as u32).wrapping_add(1));
        self.notify(
            peer,
            Notice { about, sent, kind: FAILURE, detail: error.kind() as u8, ..Notice::zeroed() },
            error.to_string(),
        );
    }

    #[cold]
    pub(crate) fn read_notices(&mut self) {
        for (sender, bytes) in self.matcher.take_notices() {
            let Some((peer, (head, text))) =
                self.directory.peer_of(sender).zip(bytes.split_at_checked(size_of::<Notice>()))
            else {
                continue;
            };
            let notice: Notice = bytemuck::pod_read_unaligned(head);
            if matches!(notice.kind, ANSWER | FAILURE) {
                self.watch.silences.remove(&peer);
            }
            match notice.kind {
                QUESTION | CENSUS => self.answer(peer, notice),
                ANSWER => self.weigh_answer(peer, notice),
                SUMMARY => self.summary.iter_mut().for_each(|summary| summary.receive(peer, text)),
                FAILURE => {
                    let kind = ErrorKind::from_repr(notice.detail).unwrap_or(ErrorKind::Transport);
                    self.hear_of_failure(
                        notice.about.key,
                        Error::new(kind, String::from_utf8_lossy(text))
                            .with_lost_rank((notice.sent as usize).checked_sub(1)),
                    );
                }
                _ => {}
            }
        }
    }
}
