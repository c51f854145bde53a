//! All that a context changes as it runs: its teams, its requests, and the loop that advances them.

mod clock;
mod gpu;
mod init;
mod job;
mod numbering;
mod post;
mod run;
mod teams;
mod trace;

use std::{collections::VecDeque, rc::Rc, time::Duration};

pub(crate) use clock::now;
pub(crate) use job::{Job, Phase};
pub(crate) use numbering::CallId;
use plenum_collectives::matching::{Matcher, Task};
use plenum_components::link::{Patience, Peer};
use plenum_config::Level;
pub(crate) use teams::{TeamId, Teams};

use crate::{
    Settings,
    diagnosis::Watch,
    raw::{Callback, Status},
    setup::{Agreement, Directory, Roster},
    summary::Summary,
};

/// Even with a core for each rank, one futile poll in so many yields: other programs may be sharing
/// the machine, and the awaited rank may be queued behind this one.
const POLLS_PER_YIELD: u32 = 256;

/// The turns of the scheduler that a blocking post waits on a crowded machine. Open MPI's own loop
/// would yield once more after the call had finished, which costs a whole turn.
const TURNS: u32 = 16;

/// What a caller of `progress` should do with its core.
#[derive(PartialEq, Eq)]
pub(crate) enum Pace {
    GoOn,
    Yield,
}

pub(crate) struct Engine {
    /// Every request, by its task number. Declared first: a running one borrows from the rest.
    pub(crate) jobs: Vec<Job>,
    free_jobs: Vec<Task>,
    in_flight: usize,
    /// Callbacks that are due, to be run once the lock is released.
    pub(crate) callbacks: VecDeque<(Callback, Status)>,
    pub(crate) teams: Teams,
    pub(crate) matcher: Rc<Matcher>,
    pub(crate) directory: Directory,
    /// The members of the context, once they have met and until it is closed.
    roster: Option<Rc<Roster>>,
    pub(crate) watch: Watch,
    /// How a blocking call waits. It yields if this machine has more ranks than cores.
    patience: Patience,
    /// Calls of `progress` in a row that had work in flight and found nothing to do.
    futile_polls: u32,
    /// All the calls of `progress` that found nothing to do.
    pub(crate) empty_polls: u64,
    trace: Level,
    pub(crate) summary: Option<Box<Summary>>,
    /// Whether a post is traced or counted.
    observes_posts: bool,
}

impl Engine {
    pub(crate) fn new(identity: u64, settings: &Settings) -> Self {
        Self {
            jobs: Vec::new(),
            free_jobs: Vec::new(),
            in_flight: 0,
            callbacks: VecDeque::new(),
            teams: Teams::default(),
            matcher: Rc::new(Matcher::new(identity)),
            directory: Directory::new(identity),
            roster: None,
            watch: Watch::new(settings),
            futile_polls: 0,
            empty_polls: 0,
            patience: Patience::new(settings.spin_count.try_into().unwrap_or(u32::MAX), false),
            trace: settings.coll_trace,
            summary: None,
            observes_posts: settings.coll_trace >= Level::Debug,
        }
    }

    /// Takes the members of the first meeting as those of the context.
    pub(crate) fn found(&mut self, agreement: Agreement, rank: usize) {
        self.directory.founder = agreement.founder;
        self.watch.board.open(&self.directory, agreement.founder, rank, agreement.members.len());
        let roster = self.roster_of(agreement);
        self.summary = roster.settings().summary.then(|| Summary::new(roster.size()));
        self.observes_posts |= self.summary.is_some();
        self.roster = Some(roster);
    }

    fn roster_of(&mut self, agreement: Agreement) -> Rc<Roster> {
        let roster = match (agreement.terms, &self.roster) {
            (Some(terms), _) => Rc::new(Roster::new(&agreement.members, terms)),
            (None, roster) => roster.clone().expect("members of one context have its roster"),
        };
        if roster.place(self.directory.own_peer()).crowded {
            self.patience = Patience::new(self.patience.looks().min(TURNS), true);
        }
        roster
    }

    /// The context's members are its first peers, in order.
    pub(crate) fn context_rank(&self, peer: Peer) -> Option<usize> {
        self.roster.as_ref().is_some_and(|roster| peer < roster.size()).then_some(peer)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.in_flight > 0 || !self.callbacks.is_empty()
    }

    /// Collects messages and advances the calls that they let go on.
    pub(crate) fn progress(&mut self) -> Pace {
        if self.directory.closed {
            return Pace::GoOn;
        }
        let mut happened = self.matcher.collect();
        let now = now();
        // A peer's word that a team has failed must count before its last messages do.
        if self.matcher.has_notices() {
            self.read_notices();
        }
        while let Some(task) = self.matcher.next_ready() {
            self.resume(task, now);
            happened = true;
        }
        self.empty_polls += u64::from(!happened);
        if now >= self.watch.next_look {
            self.look(now, !happened);
        }
        if !happened && self.summary.is_some() {
            self.sample_waits();
        }
        self.futile_polls = if happened || !self.is_busy() { 0 } else { self.futile_polls + 1 };
        if self.futile_polls < if self.patience.yields() { 1 } else { POLLS_PER_YIELD } {
            return Pace::GoOn;
        }
        self.futile_polls = 0;
        Pace::Yield
    }

    pub(crate) fn close(&mut self) {
        if !self.directory.closed {
            self.look(Duration::ZERO, false);
            self.sum_up();
            self.directory.closed = true;
            self.watch.board.close();
            self.matcher.close();
        }
    }
}
