//! Runs one call of the program's on Plenum, or passes it on, or in checking mode does both.

use std::{
    ffi::c_int,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use plenum::{Error, ErrorKind, Op, Team, raw::Staging};
use plenum_components::with_default_floats;

use crate::{
    abi::{Abi, Handle},
    check::Footprint,
    describe::{Call, Described},
    layer::Layer,
    reason::Reason,
    summary::{Event, Function, Summary},
};

/// A waiting rank lets the MPI progress once in so many polls, since that takes longer than a poll.
const POLLS_PER_MPI_PROGRESS: u32 = 16;
/// How many differences a rank describes for each function. The summary counts all.
const DIFFERENCES_SHOWN: u64 = 3;

/// Serves the call that `describe` reads, or leaves it to `pass_on`. Gives MPI's return code.
#[inline(always)]
pub(crate) fn serve(
    function: Function,
    comm: Handle,
    describe: impl Fn(&mut Call) -> Described + Copy,
    pass_on: impl Fn() -> c_int + Copy,
) -> c_int {
    let Some(layer) = Layer::get() else { return pass_on() };
    let comm = layer.mpi.abi.cut(comm);
    if let Some(summary) = &layer.summary {
        let (describe, pass_on) = (describe, pass_on);
        return Counted { layer, summary, function, comm, describe: &describe, pass_on: &pass_on }
            .run();
    }
    match layer.communicators.team(comm).and_then(
        #[inline(always)]
        |team| run(layer, function, comm, team, describe),
    ) {
        Ok(code) => code,
        Err(_) => pass_on(),
    }
}

#[inline(always)]
fn run(
    layer: &Layer,
    function: Function,
    comm: Handle,
    team: &Team,
    describe: impl Fn(&mut Call) -> Described,
) -> Result<c_int, Reason> {
    let (mut call, mut polls) = (Call::new(layer, team), 0u32);
    let collective = describe(&mut call)?;
    let waiting = || {
        polls = polls.wrapping_add(1);
        if polls.is_multiple_of(POLLS_PER_MPI_PROGRESS) {
            layer.progress_mpi();
        }
    };
    let outcome = team.run(
        #[inline(always)]
        || Ok(collective),
        call.buffers.staging(),
        waiting,
    );
    match outcome
        .and_then(|()| call.final_move.map_or(Ok(()), |[from, to]| call.buffers.copy(to, from)))
    {
        Ok(()) => Ok(0),
        Err(error) => fail(layer, function, comm, error),
    }
}

#[cold]
fn fail(layer: &Layer, function: Function, comm: Handle, error: Error) -> Result<c_int, Reason> {
    use Function::*;
    let class = match (error.kind(), function) {
        (ErrorKind::Unsupported, _) => return Err(Reason::Rules),
        (
            ErrorKind::Invalid,
            Reduce | Allreduce | ReduceScatter | ReduceScatterBlock | Scan | Exscan,
        ) => Abi::ERR_BUFFER,
        (ErrorKind::Invalid, _) => layer.mpi.abi.err_truncate,
        _ => layer.mpi.abi.err_other,
    };
    // The failure of a team has been logged by the rank that found it.
    if class != layer.mpi.abi.err_other {
        log::error!("{error}");
    }
    Ok(layer.raise(comm, class, error))
}

/// A call that counts for the summary.
#[derive(Clone, Copy)]
struct Counted<'a> {
    layer: &'a Layer,
    summary: &'a Summary,
    function: Function,
    comm: Handle,
    describe: &'a dyn Fn(&mut Call) -> Described,
    pass_on: &'a dyn Fn() -> c_int,
}

fn timed<T>(action: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (action(), began.elapsed())
}

impl Counted<'_> {
    #[inline(never)]
    fn run(&self) -> c_int {
        let began = Instant::now();
        let served =
            self.layer.communicators.team(self.comm).and_then(|team| match self.summary.checks {
                true => self.run_on_both(team),
                false => self
                    .run_on_plenum(team)
                    .inspect(|_| _ = self.count(Event::Served, began.elapsed())),
            });
        served.unwrap_or_else(|reason| {
            let (code, time) = timed(self.pass_on);
            self.count(Event::PassedOn(reason), time);
            code
        })
    }

    fn count(&self, event: Event, time: Duration) -> u64 {
        self.summary.count(self.function, event, time)
    }

    fn run_on_plenum(&self, team: &Team) -> Result<c_int, Reason> {
        run(self.layer, self.function, self.comm, team, self.describe)
    }

    /// Runs the call on Plenum and on the MPI from the same bytes, and leaves the MPI's result. To be fair,
    /// the two take turns to go first, and each starts from a barrier.
    fn run_on_both(&self, team: &Team) -> Result<c_int, Reason> {
        let (Self { layer, function, comm, .. }, mut call) = (*self, Call::new(self.layer, team));
        let collective = (self.describe)(&mut call)?;
        // MPIs let a program make a call with no bytes on only some ranks, which a barrier would not.
        if collective.check(team.rank(), team.size()).is_ok_and(|signature| signature.is_empty()) {
            return self
                .run_on_plenum(team)
                .inspect(|_| _ = self.count(Event::Served, Duration::ZERO));
        }
        let footprint = Footprint::of(&collective, &call, team.rank(), team.size());
        let (before, what) = (footprint.save(), format!("a checked {function}"));
        let waiting = &mut layer.communicators.stall_warning(comm, &what);
        // Late ranks cost the program this much, whoever runs the call.
        self.count(Event::Waited, timed(|| layer.mpi.barrier(comm, waiting)).1);
        let mut attempt = |run: &dyn Fn() -> Result<c_int, Reason>| {
            footprint.restore(&before);
            layer.mpi.barrier(comm, waiting);
            let (code, time) = timed(run);
            (code, time, footprint.save())
        };
        let is_mpi_first =
            layer.communicators.get(comm)?.checked_calls.fetch_add(1, Relaxed) % 2 == 1;
        let on_mpi = || Ok((self.pass_on)());
        let early = is_mpi_first.then(|| attempt(&on_mpi));
        let (our_code, our_time, ours) = attempt(&|| self.run_on_plenum(team));
        if our_code.is_ok_and(|code| code != 0) {
            return our_code;
        }
        let (their_code, their_time, theirs) = early.unwrap_or_else(|| attempt(&on_mpi));
        footprint.restore(&theirs);
        if let Err(reason) = our_code {
            self.count(Event::PassedOn(reason), their_time);
            return their_code;
        }
        self.count(Event::Served, our_time);
        self.count(Event::Checked, their_time);

        let difference = with_default_floats(|| {
            let magnitudes = footprint.magnitudes(&before);
            let sums = magnitudes.map(|mine| layer.mpi.allreduce(comm, &mine, Op::Sum, waiting));
            footprint.difference(&ours, &theirs, &sums.unwrap_or_default(), team.size())
        });
        if let Some(difference) = difference.filter(|_| their_code == Ok(0))
            && self.count(Event::Differed, Duration::ZERO) < DIFFERENCES_SHOWN
        {
            let (rank, name) = (layer.mpi.rank(layer.world), layer.mpi.comm_name(comm));
            let name = if name.is_empty() { name } else { format!(" on {name}") };
            log::warn!(
                "results differ in {function}{name}, on rank {rank}: {difference}. The program gets the MPI's"
            );
        }
        their_code
    }
}
