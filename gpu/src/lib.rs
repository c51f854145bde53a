//! Collectives on GPU memory.
//!
//! A call's plan lists the GPU transports (CUDA IPC, NCCL) that could run all of it on a stream. One of
//! them does if every rank's buffers are on a GPU: an `ordinary` post finds that out by a vote, and a
//! `triggered` post takes it for granted. Such a call gets a launch `ticket` on the ranks' GPU
//! `communicator`, so that all launch their calls in one order.
//!
//! Any other call runs the plan's host algorithm, for which each rank does its own `staging`.
//!
//! The crate is for Plenum's own use, and may change in any release.
#![deny(unsafe_code)]

mod buffers;
mod communicator;
mod context;
mod control;
mod driver;
mod ordinary;
mod request;
mod run;
#[expect(unsafe_code, reason = "it makes a `Buf` of its bounce buffer")]
mod staging;
mod ticket;
mod triggered;
mod usage_vote;

pub use context::GpuContext;
pub use driver::{is_present, look_for_gpu};
use plenum_collectives::{
    Collective, Communicator, Plan,
    p2p::{CallState, Started},
};
pub use request::{GpuRequest, RequestInfo};
use run::GpuRun;
pub use usage_vote::UsageVote;

/// Starts `collective`, and if `then_barrier` a barrier after it. Nothing happens until the result is polled.
pub fn start<'a>(
    request: &'a GpuRequest,
    call: &'a CallState,
    comm: &'a Communicator,
    plan: Option<&'a Plan>,
    collective: &'a Collective<'a>,
    then_barrier: bool,
) -> Started<'a> {
    let trigger = request.trigger.take();
    request.is_off_stream.set(trigger.is_some());
    request.served_by.set(None);
    Started::new(call, || async move {
        let buffers = request.buffers.as_ref().map_err(Clone::clone)?;
        let run = GpuRun { request, call, comm, plan, collective, buffers, then_barrier };
        match trigger {
            Some(trigger) => triggered::run(&run, trigger).await,
            None => ordinary::run(&run).await,
        }
    })
}
