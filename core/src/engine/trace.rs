//! The lines of `UCC_COLL_TRACE`.

use plenum_collectives::matching::Task;
use plenum_config::{Level, logging};

use super::{Engine, Job};

impl Engine {
    /// Rank 0 traces `event` from `level` on, and the other ranks from the next.
    #[inline(always)]
    pub(super) fn trace(&self, task: Task, event: &str, level: Level) {
        if self.trace >= level {
            self.print_trace(&self.jobs[task as usize], event, self.trace > level);
        }
    }

    #[cold]
    fn print_trace(&self, job: &Job, event: &str, on_all_ranks: bool) {
        let comm = job.run.parts().comm.as_ref().expect("init set it");
        // An errand traces itself, once its transport is known.
        if (comm.rank() == 0 || on_all_ranks) && job.run.parts().errand.is_none() {
            let (kind, bytes) = (job.call().signature.kind(), job.call().signature.bytes());
            let (transport, algorithm) = job.served_by();
            let (team, size) = (self.teams[job.team].label, comm.size());
            logging::print(
                "TRACE",
                format_args!(
                    "{event}{kind} bytes={bytes} transport={transport} algorithm={algorithm} team={team} size={size}"
                ),
            );
        }
    }
}
