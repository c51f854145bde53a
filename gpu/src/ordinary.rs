//! An ordinary post. No rank knows where the others' buffers are, so they vote. If all are on GPUs, rank
//! 0 gives the call its launch ticket.

use plenum_collectives::p2p::Outcome;
use plenum_components::device::Services;

use crate::{
    buffers::{balance, pairs},
    driver::gpu,
    run::{Candidates, GpuRun},
    staging::Lending,
    ticket::LaunchTicket,
};

pub(crate) async fn run(run: &GpuRun<'_>) -> Outcome {
    let GpuRun { request, call, comm, plan, .. } = *run;
    let is_first_run = !request.has_run.replace(true);
    let candidates = request.may_vote(plan).then(|| run.candidates()).flatten();
    if let Some((candidates, plan)) = candidates.zip(plan) {
        let all_use_gpus = match &request.info.usage_vote {
            Some(vote) if is_first_run => vote.result(run.context(), call, comm, plan).await?,
            _ => true,
        };
        if all_use_gpus && vote_and_launch(run, candidates).await? {
            return Ok(());
        }
    }
    run.on_host(&Lending::Allowed).await
}

/// Says whether a GPU transport ran the call.
async fn vote_and_launch(
    run: &GpuRun<'_>,
    Candidates { info, plans, mut control }: Candidates<'_>,
) -> Outcome<bool> {
    log::debug!("voting on whether all buffers are on GPUs");
    let GpuRun { comm, buffers, collective, .. } = *run;
    // A rank with no bytes goes along with the others, if it has chosen its GPU.
    let has_gpu = !buffers.on_host && (buffers.on_gpu || gpu().identity().is_ok());
    let gpu_comm = has_gpu.then(|| run.context().communicator(comm.members(), None));
    let gpu_comm = gpu_comm.filter(|gpu_comm| gpu_comm.may_serve(&plans));
    let pairs = if gpu_comm.is_some() { pairs(collective, comm) } else { Default::default() };
    let tally = control.sum([gpu_comm.is_none().into(), balance(comm.rank(), &pairs)]).await?;
    // If the counts do not fit together, the host's algorithm will name the two that differ.
    let Some(gpu_comm) = gpu_comm.filter(|_| tally == [0, 0]) else {
        run.request.has_lost_vote.set(true);
        return Ok(false);
    };

    let ticket_with = |number| LaunchTicket::new(run, gpu_comm.clone(), number);
    let issued = (comm.rank() == 0).then(|| ticket_with(gpu_comm.issue_ticket()));
    let number = control.bcast(issued.as_ref().map_or(0, |ticket| ticket.number)).await?;
    let ticket = issued.unwrap_or_else(|| ticket_with(number));
    let connected = ticket.connect(&mut control, &plans, false).await?;
    if let Some(plan) = connected {
        let (gpu_call, name) = (run.hand_to(plan, &info, &pairs), plan.plugin.name);
        let work = async {
            let _counted = run.context().launches.clone();
            let end = ticket.launch(name, &gpu_call, gpu_comm.own_stream()?).await?;
            Ok(ticket.await_end(name, end).await?)
        };
        control.complete_everywhere(work, async { Ok(()) }).await?;
    }
    ticket.finish();
    Ok(connected.is_some())
}
