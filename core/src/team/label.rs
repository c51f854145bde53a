//! What messages call a team.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use plenum_collectives::Ranks;

use crate::peers::Peers;

/// A team's name in messages: `3` for the whole job, or `3@5` for a team whose rank 0 is the job's
/// rank 5. The parts of a split share an id, and only the second number tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Label {
    /// The caller's id, if that is small.
    pub id: u32,
    /// The job's rank of the team's rank 0, or one of the two values below.
    first: u32,
}

/// The team's ranks are the job's, or there is no job but this process.
const WHOLE_JOB: u32 = u32::MAX;
/// Its members belong to several jobs, each of which numbers its own.
const SEVERAL_JOBS: u32 = u32::MAX - 1;

impl Label {
    pub(super) fn new(id: Option<u16>, key: u64) -> Self {
        Self { id: id.map_or(100_000 + (key % 900_000) as u32, u32::from), first: WHOLE_JOB }
    }

    pub(crate) fn place_in_job(&mut self, members: &Ranks, peers: &Peers) {
        let ranks = || members.iter().map(|peer| peers.job_rank(peer));
        self.first = if peers.job_size == 1 || ranks().eq((0..peers.job_size).map(Some)) {
            WHOLE_JOB
        } else if ranks().all(|rank| rank.is_some()) {
            ranks().flatten().next().unwrap_or(0) as u32
        } else {
            SEVERAL_JOBS
        };
    }

    /// Whether a member's rank in the team is all that there is to call it by.
    pub fn is_whole_job(self) -> bool {
        self.first == WHOLE_JOB
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first {
            WHOLE_JOB | SEVERAL_JOBS => write!(f, "{}", self.id),
            first => write!(f, "{}@{first}", self.id),
        }
    }
}
