//! One run of a call in which a GPU may be involved: on a GPU transport if all members can, and
//! otherwise by the host's algorithm.

mod ordinary;
mod triggered;

use std::{rc::Rc, time::Duration};

use super::{
    CallInfo, GpuCall, GpuRequest, Pair,
    describe::Whereabouts,
    lane::Lane,
    router::{Bid, Bids},
    staging::Staged,
    talk::Talk,
};
use crate::{CallState, Collective, Communicator, Outcome, selection::Plan};
use plenum_config::logging;

/// How much longer than its caller a kernel waits. The host ends a call gently; a kernel can only trap.
const EXTRA_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Route<'a> {
    pub(super) errand: &'a GpuRequest,
    pub(super) call: &'a CallState,
    pub(super) comm: &'a Communicator,
    pub(super) collective: &'a Collective,
    /// `None` for a team of one.
    pub(super) host: Option<&'a Plan>,
    pub(super) found: &'a Whereabouts,
    pub(super) then_barrier: bool,
}

/// The transports that bid for a call, and the means to agree on one.
struct Contest<'a> {
    question: CallInfo,
    bids: Bids<'a>,
    talk: Talk<'a>,
}

impl<'a> Route<'a> {
    /// `None` if nothing bids.
    fn contest(&self) -> Option<Contest<'a>> {
        let (kind, bytes) = (self.call.signature.kind(), self.call.signature.bytes());
        let (host, question) = self.host.zip(self.collective.question(kind, self.comm))?;
        let bids = self.errand.request.router.bids(&question, bytes);
        let talk = Talk::new(host.group(self.call, self.comm));
        (!bids.is_empty()).then_some(Contest { question, bids, talk })
    }

    /// The lane of the triggered calls of `team`, or that of these members' ordinary ones.
    fn lane(&self, team: Option<u64>) -> Rc<Lane> {
        let mut lanes = self.call.matcher.device.lanes.borrow_mut();
        lanes.entry((self.comm.members().clone(), team)).or_default().clone()
    }

    async fn run_on_host(&self) -> Outcome {
        let Self { call, comm, collective, found, .. } = *self;
        let (transport, algorithm) =
            self.host.map_or(("self", "local"), |host| (&host.transport, host.algorithm.name));
        self.trace(transport, algorithm);
        let only_receives = matches!(collective, Collective::Bcast(it) if it.root != comm.rank());
        let inputs = if only_receives { &[] } else { &found.long_inputs[..] };
        let staged = found.on_gpu.then(|| Staged::begin(inputs));
        match self.host {
            None => collective.run_alone()?,
            Some(host) if self.then_barrier => {
                host.start_with_barrier(call, comm, collective).await?
            }
            Some(host) => host.start(call, comm, collective).await?,
        }
        Ok(staged.map_or(Ok(()), Staged::end)?)
    }

    /// Gives the call to `bid`.
    fn award<'b>(&self, question: &'b CallInfo, bid: Bid<'_>, pairs: &'b [Pair]) -> GpuCall<'b> {
        let (transport, algorithm) = (bid.plugin.name, bid.plugin.algorithms[bid.algorithm]);
        self.errand.served_by.set(Some((transport, algorithm)));
        self.trace(transport, algorithm);
        let limit = self.errand.request.timeout.unwrap_or(Duration::MAX);
        GpuCall {
            what: question,
            root: self.collective.root().unwrap_or(0),
            algorithm: bid.algorithm,
            patience: limit
                .saturating_add(EXTRA_PATIENCE)
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
            pairs: pairs.into(),
        }
    }

    fn trace(&self, transport: &str, algorithm: &str) {
        if let Some(team) = self.errand.request.trace {
            let (kind, bytes, size) =
                (self.call.signature.kind(), self.call.signature.bytes(), self.comm.size());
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
