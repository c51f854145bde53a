//! What ordinary and triggered runs of a call have in common.

use std::{rc::Rc, time::Duration};

use plenum_collectives::{
    Collective, Communicator, GpuPlan, Plan,
    p2p::{CallState, Outcome},
};
use plenum_components::{
    Datatype, Op, Result,
    device::{CallInfo, GpuCall, Pair},
};
use plenum_config::logging;
use smallvec::SmallVec;

use crate::{
    buffers::Buffers,
    context::GpuContext,
    control::Control,
    request::GpuRequest,
    staging::{Lending, StagedCall},
};

/// How much longer than its caller a kernel waits for a peer. The host can end a call with an error,
/// while a kernel can only trap.
const KERNEL_TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

/// One run of a call in which a GPU may be involved.
pub(crate) struct GpuRun<'a> {
    pub(crate) request: &'a GpuRequest,
    pub(crate) call: &'a CallState,
    pub(crate) comm: &'a Communicator,
    /// `None` for a team of one.
    pub(crate) plan: Option<&'a Plan>,
    pub(crate) collective: &'a Collective<'a>,
    pub(crate) buffers: &'a Buffers,
    pub(crate) then_barrier: bool,
}

/// The plan's GPU transports that support the call's datatype and operation, and the means to agree on
/// the first that all ranks can connect.
pub(crate) struct Candidates<'a> {
    pub(crate) info: CallInfo,
    pub(crate) plans: SmallVec<[&'a GpuPlan; 2]>,
    pub(crate) control: Control<'a>,
}

impl<'a> GpuRun<'a> {
    pub(crate) fn context(&self) -> &'a Rc<GpuContext> {
        &self.request.info.context
    }

    /// Waits until `condition` holds or fails.
    pub(crate) async fn until(
        &self,
        condition: impl Fn(&GpuContext) -> Result<bool> + 'static,
    ) -> Result<()> {
        self.context().until(self.call, condition).await
    }

    /// `None` if there are none, as for a user-defined reduction.
    pub(crate) fn candidates(&self) -> Option<Candidates<'a>> {
        let (plan, reduction) = (self.plan?, self.collective.reduction());
        let (datatype, op) =
            reduction.map_or(Some((Datatype::Uint8, Op::Sum)), |it| it.predefined())?;
        let (kind, reduces) = (self.call.signature.kind(), reduction.is_some());
        let (one_host, members) = (self.comm.is_on_one_host(), self.comm.size());
        let info = CallInfo { kind, reduces, datatype, op, one_host, members };
        let plans: SmallVec<_> = plan.gpu.iter().filter(|gpu| gpu.plugin.serves(&info)).collect();
        let control = Control::new(self.call, self.comm, plan);
        (!plans.is_empty()).then_some(Candidates { info, plans, control })
    }

    /// Runs the host's algorithm, and stages whatever is on the GPU.
    pub(crate) async fn on_host(&self, lending: &'static Lending) -> Outcome {
        let Self { call, comm, plan, collective, buffers, then_barrier, .. } = *self;
        let (transport, algorithm) =
            plan.map_or(("self", "local"), |plan| (&plan.transport, plan.algorithm.name));
        self.trace(transport, algorithm);
        let only_receives =
            matches!(collective, Collective::Bcast(args) if args.root != comm.rank());
        let inputs = if only_receives { &[] } else { &buffers.long_inputs[..] };
        let staged = buffers.on_gpu.then(|| StagedCall::begin(inputs));
        call.staging.set(Some(lending));
        match plan {
            None => call.run_alone(collective)?,
            Some(plan) => plan.start(call, comm, collective, then_barrier).await?,
        }
        Ok(staged.map_or(Ok(()), StagedCall::end)?)
    }

    /// Notes that `plan` runs the call, and describes the call for its transport.
    pub(crate) fn hand_to<'b>(
        &self,
        plan: &GpuPlan,
        what: &'b CallInfo,
        pairs: &'b [Pair],
    ) -> GpuCall<'b> {
        let (transport, algorithm) = (plan.plugin.name, plan.plugin.algorithms[plan.algorithm]);
        self.request.served_by.set(Some((transport, algorithm)));
        self.trace(transport, algorithm);
        let limit = self
            .request
            .info
            .timeout
            .unwrap_or(Duration::MAX)
            .saturating_add(KERNEL_TIMEOUT_MARGIN);
        GpuCall {
            what,
            root: self.collective.root().unwrap_or(0),
            algorithm: plan.algorithm,
            patience: limit.as_nanos().try_into().unwrap_or(u64::MAX),
            pairs: pairs.into(),
        }
    }

    fn trace(&self, transport: &str, algorithm: &str) {
        let Some(team) = self.request.info.trace else { return };
        let (kind, bytes) = (self.call.signature.kind(), self.call.signature.bytes());
        let (size, memory) = (self.comm.size(), if self.buffers.on_gpu { "gpu" } else { "host" });
        logging::print(
            "TRACE",
            format_args!(
                "{kind} bytes={bytes} transport={transport} algorithm={algorithm} team={team} size={size} memory={memory}"
            ),
        );
    }
}
