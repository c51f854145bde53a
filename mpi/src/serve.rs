//! Runs one call of the program's on Plenum, or passes it on, or in checking mode does both.

use std::{
    ffi::c_int,
    mem::ManuallyDrop,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use plenum::{
    Error, ErrorKind, Op, Team,
    raw::{self, Collective, Flaw, Staging},
};
use plenum_components::{outlined, with_default_floats};

use crate::{
    abi::{Abi, Handle},
    buffers::contiguous,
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

/// Runs the call that `describe` reads on the short path, if all its handles have been seen before, its buffers
/// are plain arrays, and the core takes it. `rest` gets any other call, and one that has failed there with its
/// error. Gives MPI's return code.
#[inline(always)]
pub(crate) fn serve_short(
    function: Function,
    comm: Handle,
    describe: impl FnOnce(&mut Call<true>) -> Described,
    rest: &dyn Fn(Option<Error>) -> c_int,
) -> c_int {
    use Function::*;
    // A call with a count for each rank would own a list of blocks.
    if !matches!(function, Gatherv | Scatterv | Allgatherv | Alltoallv | Alltoallw | ReduceScatter)
        && let Some(layer) = Layer::uncounted()
        && let Some(team) = layer.communicators.cached_team(layer.mpi.abi.cut(comm))
        // Neither owns anything here, and with nothing to drop their fields can stay in registers.
        && let mut call = ManuallyDrop::new(Call::new(layer, team))
        && let Ok(collective) = describe(&mut call).map(ManuallyDrop::new)
        && let Some(outcome) = team.try_run(&collective, keep_mpi_going(layer))
    {
        return match outcome {
            Ok(()) => 0,
            Err(error) => outlined(move || rest(Some(error))),
        };
    }
    outlined(move || rest(None))
}

/// Serves the call that `describe` reads, or leaves it to `pass_on`. If it has run on the short path, this only
/// deals with its `failure`. Gives MPI's return code.
pub(crate) fn serve(
    function: Function,
    comm: Handle,
    failure: Option<Error>,
    describe: &dyn Fn(&mut Call) -> Described,
    pass_on: &dyn Fn() -> c_int,
) -> c_int {
    let Some(layer) = Layer::get() else { return pass_on() };
    let comm = layer.mpi.abi.cut(comm);
    if let Some(summary) = &layer.summary {
        return Counted { layer, summary, function, comm, describe, pass_on }.run();
    }
    let served = match failure {
        Some(error) => fail(layer, function, comm, error),
        None => (layer.communicators.team(comm))
            .and_then(|team| run(layer, function, comm, team, describe)),
    };
    served.unwrap_or_else(|_| pass_on())
}

fn run(
    layer: &Layer,
    function: Function,
    comm: Handle,
    team: &Team,
    describe: &dyn Fn(&mut Call) -> Described,
) -> Result<c_int, Reason> {
    let mut call = Call::new(layer, team);
    let collective = describe(&mut call)?;
    let mut outcome = team.run(collective, call.buffers.staging(), keep_mpi_going(layer));
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid) {
        outcome = run_on_copied_input(layer, team, describe).unwrap_or(outcome);
    }
    match outcome
        .and_then(|()| call.final_move.map_or(Ok(()), |[from, to]| call.buffers.copy(to, from)))
    {
        Ok(()) => Ok(0),
        Err(error) => fail(layer, function, comm, error),
    }
}

/// Runs a reduction that was rejected, and so not numbered, because its input and output overlap in part.
/// The standard forbids that, but MPIs run it.
#[cold]
fn run_on_copied_input(
    layer: &Layer,
    team: &Team,
    describe: &dyn Fn(&mut Call) -> Described,
) -> Option<plenum::Result<()>> {
    let mut call = Call::new(layer, team);
    let mut collective = describe(&mut call).ok()?;
    (collective.signature(team.rank(), team.size()) == Err(Flaw::Overlap)).then_some(())?;
    let inputs = match &mut collective {
        Collective::Allreduce(raw::Allreduce { src, .. })
        | Collective::Reduce(raw::Reduce { src, .. })
        | Collective::Scan(raw::Scan { src, .. }) => std::slice::from_mut(src),
        Collective::ReduceScatter(args) => args.src.regions(),
        _ => return None,
    };
    let copies = Vec::from_iter(inputs.iter().map(|&input| call.buffers.read(input)));
    for (input, copy) in inputs.iter_mut().zip(&copies) {
        *input = contiguous(copy.as_ptr().expose_provenance(), copy.len()).ok()?;
    }
    Some(team.run(collective, call.buffers.staging(), keep_mpi_going(layer)))
}

/// What a waiting rank does between two polls.
#[inline(always)]
fn keep_mpi_going(layer: &Layer) -> impl FnMut() {
    let mut polls = 0u32;
    move || {
        polls = polls.wrapping_add(1);
        if polls.is_multiple_of(POLLS_PER_MPI_PROGRESS) {
            layer.progress_mpi();
        }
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
