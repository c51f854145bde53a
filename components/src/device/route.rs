//! A call's way when a GPU may be involved.
//!
//! - An ordinary call first votes, since nobody knows where the others' buffers are. If all are on
//!   GPUs, the first member gives it its place in the lane. Otherwise it takes the host's route.
//! - A triggered call is launched at once on the caller's stream, and checked with the others while it
//!   runs. If no GPU transport takes it, the stream waits at a gate while it takes the host's route.

use std::{
    cell::Cell,
    rc::Rc,
    thread::{self, ThreadId},
    time::Duration,
};

use super::{
    Job, Pair, Question, Router, Services, Stream,
    describe::{Whereabouts, balance},
    lane::{Lane, Seat},
    local::{Gate, Mark, until},
    router::{Bid, Bids},
    staging::gpu,
    talk::Talk,
};
use crate::{
    Boxed, Call, Collective, Kind, Outcome, Result, Shape, Signature, error, logging, mix,
    selection::Choice,
};

/// How much longer than its caller a kernel waits. The host ends a call gently; a kernel can only trap.
const EXTRA_PATIENCE: Duration = Duration::from_secs(10);

/// What a request needs beyond its collective when it has GPU memory, votes, or is triggered.
pub struct Errand {
    router: Rc<Router>,
    /// An error here fails the call on all members, which a refusal would not.
    whereabouts: Result<Whereabouts>,
    /// The caller's stream, and the thread that may use it: one of CUDA's streams differs by thread.
    trigger: Cell<Option<(Stream, ThreadId)>>,
    is_unplaced: Cell<bool>,
    served_by: Cell<Option<(&'static str, &'static str)>>,
    /// The key of its team, or `None` on an active set.
    pub team: Option<u64>,
    /// The caller's timeout.
    pub timeout: Option<Duration>,
    /// The label of its team, if this member traces its calls.
    pub trace: Option<u32>,
}

impl Errand {
    /// Finds where the buffers are. The process must [have a GPU](super::is_present).
    pub fn new(router: &Rc<Router>, collective: &mut Collective) -> Self {
        let whereabouts = collective.locate();
        Self {
            router: router.clone(),
            whereabouts,
            trigger: Cell::new(None),
            is_unplaced: Cell::new(false),
            served_by: Cell::new(None),
            team: None,
            timeout: None,
            trace: None,
        }
    }

    /// Whether an ordinary post of it differs from one in a process with no GPU.
    pub fn is_needed(&self, signature: Signature) -> bool {
        self.whereabouts.as_ref().map_or(true, |found| found.on_gpu)
            || self.router.is_worth_a_vote(signature.kind(), signature.bytes())
    }

    /// Makes the next post, which is this thread's, follow the work on `stream`.
    pub fn set_stream(&self, stream: Stream) -> Result<()> {
        gpu().adopt(stream)?;
        self.trigger.set(Some((stream, thread::current().id())));
        Ok(())
    }

    /// Whether the call is not yet on its stream, so that the thread that posted it must make progress.
    pub fn is_unplaced(&self) -> bool {
        self.is_unplaced.get()
    }

    /// The GPU transport and algorithm of its last run, if it had one.
    pub fn served_by(&self) -> Option<(&'static str, &'static str)> {
        self.served_by.get()
    }

    /// Starts `collective`. Nothing happens until the result is polled.
    pub fn start<'a>(
        &'a self,
        call: &'a Call,
        shape: &'a Shape,
        collective: &'a Collective,
        then_barrier: bool,
    ) -> Boxed<'a, Outcome> {
        let trigger = self.trigger.take();
        self.is_unplaced.set(trigger.is_some());
        self.served_by.set(None);
        Boxed::new(&call.mailbox.pool, || async move {
            let (kind, bytes) = (call.signature.kind(), call.signature.bytes());
            let host = shape.table().choose(kind, bytes).filter(|_| shape.size() > 1);
            let found = self.whereabouts.clone()?;
            Route { errand: self, call, shape, collective, host, found, trigger, then_barrier }
                .run()
                .await
        })
    }
}

struct Route<'a> {
    errand: &'a Errand,
    call: &'a Call,
    shape: &'a Shape,
    collective: &'a Collective,
    /// `None` for a team of one.
    host: Option<&'a Choice>,
    found: Whereabouts,
    trigger: Option<(Stream, ThreadId)>,
    then_barrier: bool,
}

/// The transports that bid for a call, and the means to agree on one.
struct Contest<'a> {
    question: Question,
    bids: Bids<'a>,
    talk: Talk<'a>,
}

/// Waits for staged writes, also when a call is stopped.
struct Flush;

impl Drop for Flush {
    fn drop(&mut self) {
        let _ = gpu().flush();
    }
}

impl<'a> Route<'a> {
    async fn run(&self) -> Outcome {
        let (kind, bytes) = (self.call.signature.kind(), self.call.signature.bytes());
        let mut votes = self.errand.router.is_worth_a_vote(kind, bytes);
        let mut contest =
            (votes || self.trigger.is_some()).then(|| self.contest(kind, bytes)).flatten();
        let mut _gate = None;
        if let Some((stream, thread)) = self.trigger {
            // Sends and receives come in any order, so an active set cannot stop to set up a lane.
            if let Some((contest, team)) = contest.as_mut().zip(self.errand.team) {
                if self.run_on_stream(contest, team, stream, thread).await? {
                    return Ok(());
                }
                votes = false;
            }
            _gate = Some(self.hold_back(stream, thread).await?);
        }
        if let Some(contest) = contest.as_mut().filter(|_| votes)
            && self.run_by_vote(contest).await?
        {
            return Ok(());
        }
        self.run_on_host().await
    }

    fn contest(&self, kind: Kind, bytes: usize) -> Option<Contest<'a>> {
        let (host, question) = self.host.zip(self.collective.question(kind, self.shape))?;
        let bids = self.errand.router.bids(&question, bytes);
        (!bids.is_empty()).then(|| Contest {
            question,
            bids,
            talk: Talk::new(host.group(self.call, self.shape)),
        })
    }

    fn lane(&self, team: Option<u64>) -> Rc<Lane> {
        let mut lanes = self.call.mailbox.device.lanes.borrow_mut();
        lanes.entry((self.shape.members().clone(), team)).or_default().clone()
    }

    /// Says whether a GPU transport ran the call.
    async fn run_by_vote(
        &self,
        Contest { question, bids, talk }: &mut Contest<'a>,
    ) -> Outcome<bool> {
        // A member with no bytes goes along with the others, if it has chosen its GPU.
        let has_gpu = !self.found.on_host
            && self.trigger.is_none()
            && (self.found.on_gpu || gpu().identity().is_ok());
        let lane = has_gpu.then(|| self.lane(None)).filter(|lane| lane.is_promising(bids));
        let pairs =
            if lane.is_some() { self.collective.pairs(self.shape) } else { Default::default() };
        let tally = talk.sum([lane.is_none().into(), balance(self.shape.rank(), &pairs)]).await?;
        // If the counts do not fit together, the host's algorithm will name the two that differ.
        let Some(lane) = lane.filter(|_| tally == [0, 0]) else { return Ok(false) };

        let drawn =
            (self.shape.rank() == 0).then(|| Seat::new(self.call, lane.clone(), lane.draw()));
        let ticket = talk.announce(drawn.as_ref().map_or(0, Seat::ticket)).await?;
        let seat = drawn.unwrap_or_else(|| Seat::new(self.call, lane.clone(), ticket));
        let chosen = seat.choose(talk, self.shape, bids, false).await?;
        if let Some(bid) = chosen {
            let work = seat
                .launch(bid.plugin.name, &self.job(question, bid, &pairs), lane.own_stream()?)
                .await?;
            finish(talk, work).await?;
        }
        seat.leave();
        Ok(chosen.is_some())
    }

    /// Says whether a GPU transport ran the call.
    async fn run_on_stream(
        &self,
        Contest { question, bids, talk }: &mut Contest<'a>,
        team: u64,
        stream: Stream,
        thread: ThreadId,
    ) -> Outcome<bool> {
        let lane = self.lane(Some(team));
        let seat = Seat::new(self.call, lane.clone(), lane.draw());
        let chosen = seat.choose(talk, self.shape, bids, true).await?;
        if let Some(bid) = chosen {
            if self.found.on_host {
                Err(error!(
                    Invalid,
                    "a triggered post through {} needs all its buffers on the GPU", bid.plugin.name
                ))?;
            }
            until(self.call, move || Ok(thread::current().id() == thread)).await?;
            let pairs = self.collective.pairs(self.shape);
            let work =
                seat.launch(bid.plugin.name, &self.job(question, bid, &pairs), stream).await?;
            self.errand.is_unplaced.set(false);

            let place = mix(team, seat.ticket());
            let [places, balance] = talk.sum([place, balance(self.shape.rank(), &pairs)]).await?;
            if places != place.wrapping_mul(self.shape.size() as u64) {
                Err(error!(
                    Mismatch,
                    "the ranks did not make their triggered posts in the same order"
                ))?;
            } else if balance != 0 {
                Err(error!(
                    Mismatch,
                    "some rank sends another more or fewer bytes than that one receives"
                ))?;
            }
            finish(talk, work).await?;
        }
        seat.leave();
        Ok(chosen.is_some())
    }

    /// Closes a gate on the caller's stream, and waits until the stream has come to it.
    async fn hold_back(&self, stream: Stream, thread: ThreadId) -> Result<Gate> {
        let mailbox = self.call.mailbox.clone();
        until(self.call, move || {
            Ok(thread::current().id() == thread && mailbox.device.set_ups.is_zero())
        })
        .await?;
        let (earlier, gate) =
            (Mark::at_end_of(stream)?, Gate::close(&self.call.mailbox.device, stream)?);
        self.errand.is_unplaced.set(false);
        until(self.call, move || earlier.is_reached()).await?;
        Ok(gate)
    }

    async fn run_on_host(&self) -> Outcome {
        let Self { call, shape, collective, .. } = *self;
        let (transport, algorithm) =
            self.host.map_or(("self", "local"), |host| (&host.transport, host.algorithm.name));
        self.trace(transport, algorithm);
        let flush = self.found.on_gpu.then(|| Flush);
        match self.host {
            None => collective.run_alone()?,
            Some(host) if self.then_barrier => {
                host.start_with_barrier(call, shape, collective).await?
            }
            Some(host) => host.start(call, shape, collective).await?,
        }
        Ok(flush.map(std::mem::forget).map_or(Ok(()), |()| gpu().flush())?)
    }

    fn job<'b>(&self, question: &Question, bid: Bid<'_>, pairs: &'b [Pair]) -> Job<'b> {
        let (transport, algorithm) = (bid.plugin.name, bid.plugin.algorithms[bid.algorithm]);
        self.errand.served_by.set(Some((transport, algorithm)));
        self.trace(transport, algorithm);
        let patience = self
            .errand
            .timeout
            .and_then(|limit| limit.saturating_add(EXTRA_PATIENCE).as_nanos().try_into().ok());
        let root = self.collective.root().unwrap_or(0);
        Job {
            what: *question,
            root,
            algorithm: bid.algorithm,
            patience: patience.unwrap_or(u64::MAX),
            pairs: pairs.into(),
        }
    }

    fn trace(&self, transport: &str, algorithm: &str) {
        if let Some(team) = self.errand.trace {
            let (kind, bytes, size) =
                (self.call.signature.kind(), self.call.signature.bytes(), self.shape.size());
            let memory = if self.found.on_gpu { "gpu" } else { "host" };
            logging::print(
                "TRACE",
                format_args!(
                    "{kind} bytes={bytes} transport={transport} algorithm={algorithm} team={team} size={size} memory={memory}"
                ),
            );
        }
    }
}

/// A call ends once it has run on all members: only then is no result due to an abort, and may a
/// member close its connections.
async fn finish(talk: &mut Talk<'_>, work: impl Future<Output = Outcome>) -> Outcome {
    talk.watched(work).await?;
    talk.any(false).await.map(drop)
}
