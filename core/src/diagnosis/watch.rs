//! The regular look at calls that have not moved.

use std::{collections::VecDeque, time::Duration};

use plenum_collectives::matching::{Task, Wait};
use plenum_components::{error, link::Peer};
use plenum_config::StallAction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    blockage::Silence,
    board::{self, Board},
    stall::Census,
};
use crate::{
    Error, Settings,
    engine::{CallId, Engine, Phase},
    text::padded,
};

/// The time between looks.
pub(super) const PERIOD: Duration = Duration::from_millis(200);
/// How long a call waits before its peers are first asked. Later questions come ever more rarely.
const FIRST_QUESTION: Duration = Duration::from_millis(500);
/// How long the last messages of a rank that has ended get to arrive.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How long a failed call waits for its buffers before it breaks off the transfers.
const GRACE: Duration = Duration::from_millis(500);

/// A context's state of diagnosis.
pub(crate) struct Watch {
    pub(crate) next_look: Duration,
    pub(crate) board: Board,
    pub(super) stall_time: Duration,
    pub(super) stall_action: StallAction,
    pub(super) aborts: bool,
    pub(super) under_open_mpi: bool,
    /// When each peer was first seen to be gone.
    gone: FxHashMap<Peer, Duration>,
    /// The peers on this host that have been asked, and have not answered.
    pub(super) silences: FxHashMap<Peer, Silence>,
    /// The latest failed teams by key, which may be destroyed or not yet made here.
    pub(super) failed: VecDeque<(u64, Error)>,
    /// The stalled call whose members are being asked where they are.
    pub(super) census: Option<Census>,
    /// Deaths that peers have told of: when each takes effect, the team's key, and the error.
    pub(super) obituaries: Vec<(Duration, u64, Error)>,
}

/// The times of a call in flight.
#[derive(Default)]
pub(crate) struct Waiting {
    pub(super) moved: Duration,
    asked: Duration,
    timeout: Option<(Duration, Duration)>,
    /// Whether this rank or another has taken on the report of its stall.
    pub(super) reported: bool,
    /// A peer that once seemed to have sent all it will, and how many messages that was.
    pub(super) doubt: Option<(Peer, u32)>,
}

impl Waiting {
    pub(crate) fn new(now: Duration, timeout: Option<Duration>) -> Self {
        Self {
            moved: now,
            asked: now,
            timeout: timeout.map(|limit| (now.saturating_add(limit), limit)),
            reported: false,
            doubt: None,
        }
    }

    #[inline]
    pub(crate) fn moved(&mut self, now: Duration) {
        (self.moved, self.reported, self.doubt) = (now, false, None);
    }
}

impl Watch {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            next_look: Duration::ZERO,
            board: Board::default(),
            stall_time: settings.stall_time,
            stall_action: settings.stall_action,
            aborts: settings.aborts_on_error(),
            under_open_mpi: settings.prefix() == Some("OMPI"),
            gone: FxHashMap::default(),
            silences: FxHashMap::default(),
            failed: VecDeque::new(),
            census: None,
            obituaries: Vec::new(),
        }
    }

    /// Makes sure that a look comes in time for a call's timeout.
    #[inline]
    pub(crate) fn expect(&mut self, waiting: &Waiting) {
        if let Some((deadline, _)) = waiting.timeout {
            self.next_look = self.next_look.min(deadline);
        }
    }

    pub(crate) fn failure_of(&self, team_key: u64) -> Option<Error> {
        self.failed.iter().find(|(key, _)| *key == team_key).map(|(_, error)| error.clone())
    }
}

impl Engine {
    /// Nobody is pronounced dead unless the links are `drained`: their last messages may be queued.
    #[cold]
    pub(crate) fn look(&mut self, now: Duration, drained: bool) {
        self.watch.next_look = now + PERIOD;
        while let Some(due) = self.watch.obituaries.iter().position(|&(time, ..)| time <= now) {
            let (_, key, error) = self.watch.obituaries.swap_remove(due);
            self.accept_failure(key, error);
        }
        self.check_unclaimed();
        let mut waits = self.matcher.waits();
        let job_of = |wait: &Wait| self.jobs.get(wait.task as usize);
        waits.retain(|wait| job_of(wait).is_some_and(|job| job.phase == Phase::Running));
        waits.sort_by_key(|wait| (job_of(wait).map(|job| job.waiting.moved), *wait));
        waits.dedup_by_key(|wait| (wait.task, wait.peer));
        self.check_timeouts(&waits, now);
        waits.retain(|wait| self.jobs[wait.task as usize].waiting.moved + PERIOD <= now);
        self.show(&waits);
        self.check_lives(&waits, now, drained);
        self.question(&waits, now);
        self.check_stall(&waits, now);
    }

    fn check_timeouts(&mut self, waits: &[Wait], now: Duration) {
        for task in 0..self.jobs.len() as Task {
            let job = &self.jobs[task as usize];
            match (job.phase, job.waiting.timeout) {
                (Phase::Failing, _) if job.waiting.moved + GRACE <= now => {
                    self.matcher.recall(task)
                }
                (Phase::Running, Some((deadline, limit))) if deadline <= now => {
                    let awaited = waits.iter().filter(|wait| wait.task == task).take(4);
                    let awaited: Vec<_> =
                        awaited.map(|wait| self.name(job.team, wait.peer)).collect();
                    let error = error!(
                        TimedOut,
                        "timeout: {} did not finish in {limit:?}; it waits for {}",
                        self.name_call(task),
                        awaited.join(", ")
                    );
                    self.fail(job.team, error);
                }
                (Phase::Running, Some(_)) => self.watch.expect(&job.waiting),
                _ => {}
            }
        }
    }

    /// A peer is dead only if it is gone and a call still waits for it a while later.
    fn check_lives(&mut self, waits: &[Wait], now: Duration, drained: bool) {
        let mut looked_at = FxHashSet::default();
        for &Wait { task, peer, .. } in waits {
            if looked_at.insert(peer) && !self.watch.gone.contains_key(&peer) && self.is_gone(peer)
            {
                self.watch.gone.insert(peer, now);
            }
            let job = &self.jobs[task as usize];
            if drained
                && job.phase == Phase::Running
                && self.watch.gone.get(&peer).is_some_and(|&seen| seen + LAST_WORDS <= now)
            {
                self.fail(job.team, self.peer_lost(task, peer));
            }
        }
    }

    /// Where `/proc` shows the peer it has the last word, since a link may fail for reasons of its own.
    fn is_gone(&self, peer: Peer) -> bool {
        let (own, theirs) = (self.directory.process, self.directory.process_of(peer));
        if own.can_see(theirs) { own.has_outlived(theirs) } else { self.is_unreachable(peer) }
    }

    /// Whether the end of `peer` explains why a link to it has failed.
    pub(super) fn explains_link_fault(&self, peer: Peer) -> bool {
        // In this order, so that it cannot slip from one state to the next unseen.
        self.directory.process.sees_exiting(self.directory.process_of(peer))
            || self.is_gone(peer)
            || self.is_unreachable(peer)
    }

    fn is_unreachable(&self, peer: Peer) -> bool {
        self.directory
            .links_to(peer)
            .any(|link| self.matcher.with_link(link, |link| link.is_gone(peer)))
    }

    /// Asks each awaited peer about one call: the one that has gone longest without a question.
    fn question(&mut self, waits: &[Wait], now: Duration) {
        let mut due: Vec<_> = waits
            .iter()
            .filter_map(|wait| {
                let job = &self.jobs[wait.task as usize];
                let Waiting { moved, asked, .. } = job.waiting;
                let pause = FIRST_QUESTION.max(asked.saturating_sub(moved) / 4);
                (job.phase == Phase::Running && asked.max(moved) + pause <= now)
                    .then_some((wait.peer, asked, wait.task))
            })
            .collect();
        due.sort_unstable();
        due.dedup_by_key(|(peer, ..)| *peer);
        for (peer, _, task) in due {
            self.jobs[task as usize].waiting.asked = now;
            self.ask(task, peer, false, now);
        }
    }

    /// A message for a call that has ended here shows that its sender made a different call.
    pub(crate) fn check_unclaimed(&mut self) {
        let failed = &self.watch.failed;
        if !failed.is_empty() {
            self.matcher.discard(|id| failed.iter().any(|&(key, _)| CallId::is_of(id, key)));
        }
        let unclaimed = self.matcher.unclaimed();
        if unclaimed.is_empty() {
            return;
        }
        let unfinished = self.unfinished_calls();
        for (sender, id, theirs) in unclaimed {
            if let Some((team, peer)) = self.teams.of_call(id).zip(self.directory.peer_of(sender))
                && self.has_passed(team, id, &unfinished)
            {
                self.report_leftover(team, id, peer, theirs);
            }
        }
    }

    fn show(&mut self, waits: &[Wait]) {
        let shown: Vec<_> = waits
            .iter()
            .filter(|wait| self.jobs[wait.task as usize].phase == Phase::Running)
            .take(board::WAITS)
            .map(|wait| {
                let job = &self.jobs[wait.task as usize];
                board::Wait {
                    call: self.record_of(wait.task),
                    since: job.waiting.moved.as_millis() as u64,
                    rank: self.teams[job.team].rank_of(wait.peer) as u32,
                    pid: self.directory.process_of(wait.peer).pid,
                    host: padded(self.directory.host_of(wait.peer)),
                }
            })
            .collect();
        self.watch.board.show_waits(shown.into_iter(), self.empty_polls);
    }
}
