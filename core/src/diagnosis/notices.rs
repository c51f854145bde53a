//! What contexts say to each other about a call: a question, its answer, or that the team has failed.

use bytemuck::{Pod, Zeroable};
use plenum_components::{link::Peer, mailbox::Task};
use rustc_hash::FxHashSet;

use super::{
    board::{Page, Record, State},
    watch::PERIOD,
};
use crate::{
    Error, ErrorKind,
    engine::{CallId, Engine, Phase, TeamId, now},
};

const QUESTION: u8 = 1;
/// A question to every member, from the rank that will report a stall.
const CENSUS: u8 = 2;
const ANSWER: u8 = 3;
/// The error's text follows.
const FAILURE: u8 = 4;
/// Part of a report for the summary follows.
const SUMMARY: u8 = 5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    /// The call in question, or for a failure only its team's key.
    about: Record,
    /// In an answer: that call as the peer has it, or else the peer's last call, if any.
    known: Record,
    /// In an answer: how many messages the peer has sent to the asker. In a failure: the lost
    /// rank plus one, or zero.
    sent: u32,
    kind: u8,
    /// In an answer, whether the peer is past the call. In a failure, the kind of error.
    detail: u8,
    padding: u16,
}

/// Where a peer stands in a call.
pub(super) enum Standing {
    Arrived,
    Absent { last: Option<Record> },
}

impl Engine {
    fn notify(&self, peer: Peer, notice: Notice, text: impl AsRef<[u8]>) {
        if let Some(link) = self.directory.links_to(peer).next() {
            self.mailbox.notify(link, peer, &[bytemuck::bytes_of(&notice), text.as_ref()].concat());
        }
    }

    pub(crate) fn send_summary(&self, peer: Peer, report: &[u8]) {
        self.notify(peer, Notice { kind: SUMMARY, ..Notice::zeroed() }, report);
    }

    /// Asks `peer` about the task's call. One on this host need not answer: its board shows much.
    pub(super) fn ask(&mut self, task: Task, peer: Peer, census: bool) {
        let about = self.record_of(task);
        self.notify(
            peer,
            Notice { about, kind: if census { CENSUS } else { QUESTION }, ..Notice::zeroed() },
            "",
        );
        let (process, identity) =
            (self.directory.process_of(peer), self.directory.identity_of(peer));
        let pages = self
            .directory
            .process
            .can_see(process)
            .then(|| Page::of_process(process.pid).ok())
            .flatten();
        let recent = || pages.iter().flatten().find(|page| page.is_of(identity)).map(Page::recent);
        let Some(records) = recent() else { return };
        match records.iter().find(|record| record.call == about.call) {
            // The entry may have been half written, so a difference is only worth a second reading.
            Some(record) if record.signature != about.signature => {
                let pages = Page::of_process(process.pid).unwrap_or_default();
                let again = pages.iter().filter(|page| page.is_of(identity)).flat_map(Page::recent);
                if again.into_iter().any(|again| {
                    again.state() != State::Running
                        && bytemuck::bytes_of(&again) == bytemuck::bytes_of(record)
                }) {
                    self.report_mismatch(
                        task,
                        &format!("called {}", about.signature),
                        peer,
                        &format!("called {}", record.signature),
                    );
                }
            }
            Some(_) => self.count(about.call, peer, Standing::Arrived),
            None => {
                self.count(about.call, peer, Standing::Absent { last: records.first().copied() })
            }
        }
    }

    /// Tells the members at distances 1, 2, 4 and so on, who do the same: that reaches everybody.
    pub(super) fn spread(&self, team: TeamId, error: &Error) {
        let state = &self.teams[team];
        let (rank, size) = (state.shape.rank(), state.shape.size());
        let distances = std::iter::successors(Some(1), |distance| Some(distance * 2))
            .take_while(|&distance| distance < size);
        let ranks: FxHashSet<_> = distances
            .flat_map(|distance| [(rank + distance) % size, (rank + size - distance) % size])
            .collect();
        ranks
            .into_iter()
            .for_each(|rank| self.tell_failure(state.shape.members().get(rank), state.key, error));
    }

    fn tell_failure(&self, peer: Peer, key: u64, error: &Error) {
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
        for (sender, bytes) in self.mailbox.take_notices() {
            let Some((peer, (head, text))) =
                self.directory.peer_of(sender).zip(bytes.split_at_checked(size_of::<Notice>()))
            else {
                continue;
            };
            let notice: Notice = bytemuck::pod_read_unaligned(head);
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

    /// A rank may die right after finishing a call. Those still in that call get a moment to finish too.
    fn hear_of_failure(&mut self, key: u64, error: Error) {
        let busy = self.teams.of_call(key).filter(|&team| self.teams[team].running > 0);
        match busy.filter(|_| error.kind() == ErrorKind::PeerLost) {
            None => self.accept_failure(key, error),
            Some(_) if self.watch.obituaries.iter().any(|&(_, known, _)| known == key) => {}
            Some(team) => {
                self.spread(team, &error);
                self.watch.obituaries.push((now() + PERIOD, key, error));
            }
        }
    }

    pub(super) fn accept_failure(&mut self, key: u64, error: Error) {
        match self.teams.of_call(key) {
            None => self.remember_failure(key, error),
            Some(team) if self.teams[team].failure.is_some() => {}
            Some(team) => {
                // The rank that found it has printed it, but an abort must not look unexplained.
                log::log!(
                    if self.watch.aborts { log::Level::Error } else { log::Level::Info },
                    "{error}"
                );
                self.poison(team, error);
            }
        }
    }

    fn answer(&mut self, peer: Peer, question: Notice) {
        let about = question.about;
        let team = self.teams.of_call(about.call.id);
        let failure = team
            .and_then(|team| self.teams[team].failure.clone())
            .or_else(|| self.watch.failure_of(about.key));
        if let Some(error) = failure {
            return self.tell_failure(peer, about.key, &error);
        }
        let running = self.running(about.call);
        if let Some(task) = running.filter(|_| question.kind == CENSUS) {
            self.leave_report_to(peer, task);
        }
        let own = running.map(|task| self.record_of(task)).or_else(|| self.remembered(about.call));
        let passed = own.map_or_else(
            || {
                team.is_some_and(|team| {
                    self.has_passed(team, about.call.id, &self.unfinished_calls())
                })
            },
            |record| record.state() == State::Done,
        );
        let last = || self.watch.board.page()?.recent().first().copied();
        let known = own.or_else(last).unwrap_or(Record::zeroed());
        self.notify(
            peer,
            Notice {
                about,
                known,
                sent: self.mailbox.sent_to(peer),
                kind: ANSWER,
                detail: passed.into(),
                padding: 0,
            },
            "",
        );
    }

    fn weigh_answer(&mut self, peer: Peer, Notice { about, known, sent, detail, .. }: Notice) {
        let Some(task) = self.running(about.call) else { return };
        let (has_call, passed) = (known.call == about.call, detail != 0);
        let ours = format!("called {}", about.signature);
        if has_call && known.signature != about.signature {
            return self.report_mismatch(task, &ours, peer, &format!("called {}", known.signature));
        }
        // With every message of the peer's accounted for, the awaited one will never come.
        let awaited = || {
            self.mailbox
                .waits()
                .iter()
                .any(|wait| (wait.task, wait.peer, wait.for_message) == (task, peer, true))
        };
        // Two answers must agree, since a later message on a faster link can make up the count.
        if passed
            && sent == self.mailbox.received_from(peer)
            && awaited()
            && self.jobs[task as usize].waiting.doubt.replace((peer, sent)) == Some((peer, sent))
        {
            let theirs = if has_call {
                "finished it without sending that: their counts differ"
            } else {
                "finished a different call in its place"
            };
            return self.report_mismatch(task, &format!("{ours} and waits for data"), peer, theirs);
        }
        let last = (known.order != 0).then_some(known);
        self.count(
            about.call,
            peer,
            if has_call || passed { Standing::Arrived } else { Standing::Absent { last } },
        );
    }

    pub(super) fn running(&self, call: CallId) -> Option<Task> {
        self.jobs
            .iter()
            .position(|job| job.phase == Phase::Running && job.id() == call)
            .map(|task| task as Task)
    }

    pub(super) fn remembered(&mut self, call: CallId) -> Option<Record> {
        self.watch.board.page()?.recent().into_iter().find(|record| record.call == call)
    }

    pub(super) fn unfinished_calls(&self) -> FxHashSet<u64> {
        let unfinished = self.jobs.iter().filter(|job| {
            matches!(job.phase, Phase::Initialized | Phase::Held { .. } | Phase::Running)
        });
        unfinished.map(|job| job.id().id).collect()
    }

    /// Whether the ordinary call `id` has come and gone here.
    pub(super) fn has_passed(&self, team: TeamId, id: u64, unfinished: &FxHashSet<u64>) -> bool {
        let team = &self.teams[team];
        CallId::number(id, team.key).is_some_and(|number| team.numbering.has_reached(number))
            && !unfinished.contains(&id)
    }
}
