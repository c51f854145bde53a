//! The report of a call that has not moved for minutes, though nobody is dead or disagrees.
//!
//! One rank reports. It asks every member where it is, which also tells them to leave the report to
//! it. Higher ranks start later, so that on a large team few ask at all.

use std::{collections::BTreeMap, time::Duration};

use plenum_collectives::matching::{Task, Wait};
use plenum_components::{error, link::Peer};
use plenum_config::StallAction;

use super::{questions::Standing, watch::PERIOD};
use crate::engine::{CallId, Engine, Phase};

/// How long members get to answer.
const ANSWER_TIME: Duration = Duration::from_millis(500);
/// The most members that are asked, and the most that are named.
const MAX_ASKED: usize = 4096;
const MAX_NAMED: usize = 8;

pub(super) struct Census {
    call: CallId,
    ends: Duration,
    /// Those who were asked and have not been seen in the call, with their answers.
    missing: BTreeMap<Peer, Option<Standing>>,
}

impl Engine {
    pub(super) fn check_stall(&mut self, waits: &[Wait], now: Duration) {
        if let Some(census) = self.watch.census.take_if(|census| census.ends <= now) {
            self.report_stall(census, waits, now);
        }
        let stalled = waits.iter().map(|wait| wait.task).find(|&task| {
            let job = &self.jobs[task as usize];
            let delay =
                || PERIOD * (usize::BITS - self.teams[job.team].comm.rank().leading_zeros());
            job.phase == Phase::Running
                && !job.waiting.reported
                && now - job.waiting.moved >= self.watch.stall_time.saturating_add(delay())
        });
        if let (Some(task), None) = (stalled, &self.watch.census) {
            self.begin_census(task, waits, now);
        }
    }

    fn begin_census(&mut self, task: Task, waits: &[Wait], now: Duration) {
        let job = &self.jobs[task as usize];
        let members = job.run.parts().comm.as_ref().expect("it is running").members();
        let awaited = waits.iter().filter(|wait| wait.task == task).map(|wait| wait.peer);
        let asked = awaited
            .chain(members.iter())
            .filter(|&peer| peer != self.directory.own_peer())
            .take(MAX_ASKED);
        let census = Census {
            call: job.id(),
            ends: now + ANSWER_TIME,
            missing: asked.map(|peer| (peer, None)).collect(),
        };
        let asked: Vec<_> = census.missing.keys().copied().collect();
        self.watch.census = Some(census);
        self.mark_reported(task);
        for peer in asked {
            if self.jobs[task as usize].phase == Phase::Running {
                self.ask(task, peer, true, now);
            }
        }
    }

    /// One report covers all the calls that the team has in flight.
    fn mark_reported(&mut self, task: Task) {
        let team = self.jobs[task as usize].team;
        self.jobs
            .iter_mut()
            .filter(|job| job.team == team)
            .for_each(|job| job.waiting.reported = true);
    }

    /// `peer` is taking a census of the task's call. If this rank is too, the lower rank goes on.
    pub(super) fn leave_report_to(&mut self, peer: Peer, task: Task) {
        let job = &self.jobs[task as usize];
        let team = &self.teams[job.team];
        self.watch
            .census
            .take_if(|census| census.call == job.id() && team.rank_of(peer) < team.comm.rank());
        self.mark_reported(task);
    }

    /// Notes where `peer` stands, if that is being asked.
    pub(super) fn count(&mut self, call: CallId, peer: Peer, standing: Standing) {
        if let Some(census) = self.watch.census.as_mut().filter(|census| census.call == call) {
            match standing {
                Standing::Arrived => drop(census.missing.remove(&peer)),
                absent => {
                    census.missing.entry(peer).and_modify(|answer| *answer = Some(absent));
                }
            }
        }
    }

    fn report_stall(&mut self, census: Census, waits: &[Wait], now: Duration) {
        let Some(task) = self.running(census.call) else { return };
        let job = &self.jobs[task as usize];
        let mut named: Vec<_> = census
            .missing
            .iter()
            .take(MAX_NAMED)
            .map(|(&peer, answer)| {
                let last = match answer {
                    Some(Standing::Absent { last: Some(last) }) => {
                        format!("whose last call was {}, {}", last.signature, last.place())
                    }
                    Some(_) => "which has made no call yet".into(),
                    None => "which does not answer".into(),
                };
                format!("{}, {last}", self.name(job.team, peer))
            })
            .collect();
        named.extend(
            census
                .missing
                .len()
                .checked_sub(MAX_NAMED + 1)
                .map(|more| format!("and {} more", more + 1)),
        );
        let cause = if named.is_empty() {
            let awaited = waits
                .iter()
                .filter(|wait| wait.task == task)
                .take(MAX_NAMED)
                .map(|wait| self.name(job.team, wait.peer));
            format!(
                "All ranks have posted it, but it waits for {}, which may not be calling progress",
                awaited.collect::<Vec<_>>().join(", ")
            )
        } else {
            format!("Not arrived: {}", named.join("; "))
        };
        let hint = if self.watch.under_open_mpi {
            " One known cause under Open MPI is a derived datatype on only some ranks, which keeps those ranks out of this library."
        } else {
            ""
        };
        let waited = (now - job.waiting.moved).as_secs();
        let error = error!(
            TimedOut,
            "stall: {} has not moved for {waited} s. {cause}.{hint}",
            self.name_call(task)
        );
        match self.watch.stall_action {
            StallAction::Warn => log::warn!("{error}"),
            StallAction::Error => self.fail(job.team, error),
        }
    }
}
