//! Asking a peer where it stands in a call, answering, and what an answer proves.

use std::time::Duration;

use bytemuck::{Zeroable, bytes_of};
use plenum_collectives::matching::Task;
use plenum_components::link::Peer;
use rustc_hash::FxHashSet;

use super::{
    board::{Page, Record, State},
    notices::{ANSWER, CENSUS, Notice, QUESTION},
};
use crate::engine::{CallId, Engine, Phase, TeamId};

/// Where a peer stands in a call.
pub(super) enum Standing {
    Arrived,
    Absent { last: Option<Record> },
}

impl Engine {
    /// Asks `peer` about the task's call.
    pub(super) fn ask(&mut self, task: Task, peer: Peer, census: bool, now: Duration) {
        let about = self.record_of(task);
        self.notify(
            peer,
            Notice { about, kind: if census { CENSUS } else { QUESTION }, ..Notice::zeroed() },
            "",
        );
        if let Some(page) = self.board_of(peer) {
            self.check_blockage(task, peer, &page, now);
            self.read_board(task, peer, about, &page);
        }
    }

    fn board_of(&self, peer: Peer) -> Option<Page> {
        let process = self.directory.process_of(peer);
        self.directory.process.can_see(process).then_some(())?;
        let mut pages = Page::of_process(process.pid).ok()?.into_iter();
        pages.find(|page| page.is_of(self.directory.identity_of(peer)))
    }

    /// A peer on this host need not answer: its board shows much.
    fn read_board(&mut self, task: Task, peer: Peer, about: Record, page: &Page) {
        let records = page.recent();
        match records.iter().find(|record| record.call == about.call) {
            // The entry may have been half written, so a difference is only worth a second reading.
            Some(record) if record.signature != about.signature => {
                let is_same = |again: &Record| bytes_of(again) == bytes_of(record);
                let is_confirmed = |page: Page| page.recent().iter().any(is_same);
                if record.state() != State::Running && self.board_of(peer).is_some_and(is_confirmed)
                {
                    self.report_other_call(task, about.signature, peer, record.signature);
                }
            }
            Some(_) => self.count(about.call, peer, Standing::Arrived),
            None => {
                self.count(about.call, peer, Standing::Absent { last: records.first().copied() })
            }
        }
    }

    pub(super) fn answer(&mut self, peer: Peer, question: Notice) {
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
                sent: self.matcher.sent_to(peer),
                kind: ANSWER,
                detail: passed.into(),
                padding: 0,
            },
            "",
        );
    }

    pub(super) fn weigh_answer(
        &mut self,
        peer: Peer,
        Notice { about, known, sent, detail, .. }: Notice,
    ) {
        let Some(task) = self.running(about.call) else { return };
        let (has_call, passed) = (known.call == about.call, detail != 0);
        if has_call && known.signature != about.signature {
            return self.report_other_call(task, about.signature, peer, known.signature);
        }
        // With every message of the peer's accounted for, the awaited one will never come.
        let awaited = || {
            self.matcher
                .waits()
                .iter()
                .any(|wait| (wait.task, wait.peer, wait.for_message) == (task, peer, true))
        };
        // Two answers must agree, since a later message on a faster link can make up the count.
        if passed
            && sent == self.matcher.received_from(peer)
            && awaited()
            && self.jobs[task as usize].waiting.doubt.replace((peer, sent)) == Some((peer, sent))
        {
            let theirs = if has_call {
                "finished it without sending that: their counts differ"
            } else {
                "finished a different call in its place"
            };
            let ours = format!("called {} and waits for data", about.signature);
            return self.report_mismatch(task, &ours, peer, theirs);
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
