//! The wording of errors: each names the call, and the ranks with their hosts.

use std::time::Duration;

use plenum_collectives::{Fault, Signature, matching::Task};
use plenum_components::{error, link::Peer};

use super::board::Record;
use crate::{
    Error,
    engine::{CallId, Engine, TeamId},
    text::describe_rank,
};

impl Engine {
    pub(super) fn name(&self, team: TeamId, peer: Peer) -> String {
        let (host, process) = (self.directory.host_of(peer), self.directory.process_of(peer));
        describe_rank(self.teams[team].rank_of(peer), host, process.pid)
    }

    fn own_name(&self, team: TeamId) -> String {
        self.name(team, self.directory.own_peer())
    }

    pub(super) fn record_of(&self, task: Task) -> Record {
        let job = &self.jobs[task as usize];
        let team = &self.teams[job.team];
        Record::new(1, job.id(), job.call().signature, team.key, team.label)
    }

    /// `allreduce(64 bytes, int32, sum), call 3 of team 0, on rank 1 (host n07, pid 4711)`.
    pub(super) fn name_call(&self, task: Task) -> String {
        let record = self.record_of(task);
        format!(
            "{}, {}, on {}",
            record.signature,
            record.place(),
            self.own_name(self.jobs[task as usize].team)
        )
    }

    pub(super) fn peer_lost(&self, task: Task, peer: Peer) -> Error {
        let name = self.name(self.jobs[task as usize].team, peer);
        error!(
            PeerLost,
            "dead rank: {name} has ended or cannot be reached, but {} needs it",
            self.name_call(task)
        )
        .with_lost_rank(Some(self.teams[self.jobs[task as usize].team].rank_of(peer)))
    }

    fn mismatch(&self, team: TeamId, call: &Record, ours: &str, peer: Peer, theirs: &str) -> Error {
        error!(
            Mismatch,
            "mismatch in {}: {} {ours}, but {} {theirs}",
            call.place(),
            self.own_name(team),
            self.name(team, peer)
        )
    }

    /// Fails the task's team because `peer`, unlike this rank, `did` something.
    pub(super) fn report_mismatch(&mut self, task: Task, ours: &str, peer: Peer, did: &str) {
        let team = self.jobs[task as usize].team;
        self.fail(team, self.mismatch(team, &self.record_of(task), ours, peer, did));
    }

    /// Fails the task's team because `peer` called `theirs` where this rank called `ours`.
    pub(super) fn report_other_call(
        &mut self,
        task: Task,
        ours: Signature,
        peer: Peer,
        theirs: Signature,
    ) {
        self.report_mismatch(task, &format!("called {ours}"), peer, &format!("called {theirs}"));
    }

    /// Fails a team because `peer` sent a message that the call `id`, now over, had no use for.
    pub(super) fn report_leftover(&mut self, team: TeamId, id: u64, peer: Peer, theirs: Signature) {
        let (call, state) = (CallId { id, seed: 0 }, &self.teams[team]);
        let record = Record::new(1, call, theirs, state.key, state.label);
        let ours = self
            .remembered(call)
            .map_or("made a call".into(), |ours| format!("called {}", ours.signature));
        let ours = format!("{ours} that expected no such message");
        self.fail(
            team,
            self.mismatch(team, &record, &ours, peer, &format!("sent one for {theirs}")),
        );
    }

    /// Fails the task's team because `peer` has run unheard for so long, after some processes `ended`.
    pub(super) fn report_blockage(
        &mut self,
        task: Task,
        peer: Peer,
        lasted: Duration,
        ended: &[u32],
    ) {
        let team = self.jobs[task as usize].team;
        let error = error!(
            Transport,
            "blocked link: {} waits for {}, which is running, but nothing has got through for {} s. \
             A rank that is killed can leave UCX's shared memory so. Ended on this host: pids {ended:?}",
            self.name_call(task),
            self.name(team, peer),
            lasted.as_secs()
        );
        self.fail(team, error);
    }

    /// Fails the team of a task whose algorithm has stopped.
    #[cold]
    #[allow(clippy::boxed_local, reason = "the caller is hot, and is spared the unboxing")]
    pub(crate) fn report_fault(&mut self, task: Task, fault: Box<Fault>) {
        let job = &self.jobs[task as usize];
        let (team, signature) = (job.team, job.call().signature);
        match *fault {
            Fault::Mismatch { peer, ours, theirs } => {
                self.report_other_call(task, ours, peer, theirs)
            }
            Fault::Length { peer, expected, found } => {
                let ours = format!("called {signature} and expected a message of {expected} bytes");
                self.report_mismatch(
                    task,
                    &ours,
                    peer,
                    &format!("sent {found}: their counts differ"),
                );
            }
            Fault::Link(peer, cause) if self.explains_link_fault(peer) => {
                let lost = self.peer_lost(task, peer);
                self.fail(
                    team,
                    error!(PeerLost, "{lost} ({cause})").with_lost_rank(lost.lost_rank()),
                );
            }
            Fault::Link(peer, cause) => {
                let message = format!(
                    "transport error: {} cannot reach {}: {cause}",
                    self.name_call(task),
                    self.name(team, peer)
                );
                self.fail(team, Error::new(cause.kind(), message));
            }
            Fault::Local(cause) => self.fail(
                team,
                Error::new(cause.kind(), format!("{} failed: {cause}", self.name_call(task))),
            ),
        }
    }

    /// Fails a team because this rank's program will not go on with it.
    pub(crate) fn give_up(&mut self, team: TeamId, reason: &str) {
        if !self.directory.closed {
            self.fail(team, error!(Aborted, "{} aborted the team: {reason}", self.own_name(team)));
        }
    }
}
