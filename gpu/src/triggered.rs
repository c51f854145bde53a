//! A triggered post. It is launched at once on the caller's stream, and checked with the other ranks
//! while it runs. If no GPU transport takes it, the stream is held back while the host's algorithm runs.

use std::rc::Rc;

use plenum_collectives::{Communicator, p2p::Outcome};
use plenum_components::{
    Result,
    device::{GpuCall, Pair},
    error, mix,
};

use crate::{
    buffers::{balance, pairs},
    context::Counter,
    control::Control,
    driver::{Event, Gate},
    request::Trigger,
    run::{Candidates, GpuRun},
    staging::Lending,
    ticket::LaunchTicket,
};

pub(crate) async fn run(run: &GpuRun<'_>, trigger: Trigger) -> Outcome {
    if let Some((team, candidates)) = run.request.info.team.zip(run.candidates())
        && run_on_stream(run, candidates, team, trigger).await?
    {
        return Ok(());
    }
    let _counted = await_stream(run, trigger).await?;
    let earlier_work = Event::record(trigger.stream)?;
    let _gate = Gate::close(trigger.stream)?;
    run.request.is_off_stream.set(false);
    run.until(move |_| earlier_work.is_complete()).await?;
    // If the call fails the gate opens at once, and the stream may then reuse a buffer that is still lent.
    run.on_host(&Lending::Forbidden).await?;
    if run.buffers.on_host {
        // Host buffers are lent as they are, and a stream can write those too.
        run.call.returned(None).await?;
    }
    Ok(())
}

/// Says whether a GPU transport ran the call.
async fn run_on_stream(
    run: &GpuRun<'_>,
    Candidates { info, plans, mut control }: Candidates<'_>,
    team: u64,
    trigger: Trigger,
) -> Outcome<bool> {
    let gpu_comm = run.context().communicator(run.comm.members(), Some(team));
    let ticket = LaunchTicket::new(run, gpu_comm.clone(), gpu_comm.issue_ticket());
    let connected = ticket.connect(&mut control, &plans, true).await?;
    if let Some(plan) = connected {
        let (name, pairs) = (plan.plugin.name, pairs(run.collective, run.comm));
        if run.buffers.on_host {
            Err(error!(
                Invalid,
                "a triggered post through {name} needs all its buffers on the GPU"
            ))?;
        }
        let work = async {
            let _counted = await_stream(run, trigger).await?;
            let gpu_call = run.hand_to(plan, &info, &pairs);
            let end = enqueue(run, &ticket, name, &gpu_call, trigger).await?;
            run.request.is_off_stream.set(false);
            Ok(ticket.await_end(name, end).await?)
        };
        let check = check(control.fork(), run.comm, mix(team, ticket.number), &pairs);
        control.complete_everywhere(work, check).await?;
    }
    ticket.finish();
    Ok(connected.is_some())
}

/// Makes sure that all ranks gave the call the same `ticket`, and counts that fit together.
async fn check(
    mut control: Control<'_>,
    comm: &Communicator,
    ticket: u64,
    pairs: &[Pair],
) -> Outcome {
    let [tickets, balance] = control.sum([ticket, balance(comm.rank(), pairs)]).await?;
    let fault = if tickets != ticket.wrapping_mul(comm.size() as u64) {
        "the ranks did not make their triggered posts in the same order"
    } else if balance != 0 {
        "some rank sends another more or fewer bytes than that one receives"
    } else {
        return Ok(());
    };
    Err(error!(Mismatch, "{fault}").into())
}

/// Waits until the caller's stream may be held up, and counts it as held.
async fn await_stream(run: &GpuRun<'_>, trigger: Trigger) -> Result<Counter> {
    run.until(move |context| Ok(trigger.is_usable_here() && context.set_ups.is_zero())).await?;
    Ok(run.context().held_streams.clone())
}

/// Puts `gpu_call` in the order of the caller's stream. A transport may launch from a thread of its own,
/// so in place of a per-thread default stream it gets the communicator's stream.
async fn enqueue(
    run: &GpuRun<'_>,
    ticket: &LaunchTicket<'_>,
    name: &'static str,
    gpu_call: &GpuCall<'_>,
    trigger: Trigger,
) -> Result<Rc<Event>> {
    if trigger.owner.is_none() {
        return ticket.launch(name, gpu_call, trigger.stream).await;
    }
    let own = ticket.comm.own_stream()?;
    Event::record(trigger.stream)?.precede(own)?;
    let end = ticket.launch(name, gpu_call, own).await?;
    run.until(move |_| Ok(trigger.is_usable_here())).await?;
    end.precede(trigger.stream).map(|()| end)
}
