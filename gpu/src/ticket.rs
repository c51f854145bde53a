//! One call's way through a GPU communicator: it waits for its ticket to be served, makes the connections
//! if they are yet to be made, and launches.

use std::rc::Rc;

use bytemuck::Zeroable;
use plenum_collectives::{GpuPlan, p2p::Outcome};
use plenum_components::{
    Result,
    device::{GpuCall, Member, Setup, Stream, Transport, table::Connection},
};

use crate::{
    communicator::GpuCommunicator, context::Counter, control::Control, driver::Event, run::GpuRun,
};

/// A call's number in the launch order. Dropping it without [`finish`](Self::finish) aborts the communicator.
pub(crate) struct LaunchTicket<'a> {
    run: &'a GpuRun<'a>,
    pub(crate) comm: Rc<GpuCommunicator>,
    pub(crate) number: u64,
    is_finished: bool,
}

impl<'a> LaunchTicket<'a> {
    pub(crate) fn new(run: &'a GpuRun<'a>, comm: Rc<GpuCommunicator>, number: u64) -> Self {
        Self { run, comm, number, is_finished: false }
    }

    /// Waits until the ticket is served, and gives the first of `plans` that all ranks can connect.
    pub(crate) async fn connect<'b>(
        &self,
        control: &mut Control<'_>,
        plans: &[&'b GpuPlan],
        is_triggered: bool,
    ) -> Outcome<Option<&'b GpuPlan>> {
        let (comm, number) = (self.comm.clone(), self.number);
        self.run.until(move |_| comm.is_serving(number)).await?;
        for &plan in plans {
            if self.comm.is_connected(plan.plugin.name).is_none()
                && let Some(_counted) = self.await_free_streams(control, is_triggered).await?
            {
                self.set_up(control, plan).await?;
            }
            if self.comm.is_connected(plan.plugin.name) == Some(true) {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    /// Finds a moment at which no rank has a stream held by a triggered call, and keeps it so.
    ///
    /// A set-up allocates, which may wait for every stream. A held stream may in turn wait for a post that
    /// some peer makes only after this call. So unless it `waits`, a call leaves the set-up to a later one.
    async fn await_free_streams(
        &self,
        control: &mut Control<'_>,
        waits: bool,
    ) -> Outcome<Option<Counter>> {
        let context = self.run.context();
        loop {
            self.run.until(move |context| Ok(!waits || context.held_streams.is_zero())).await?;
            // New triggered posts are held back only once all ranks are here: a late rank may need one.
            control.barrier().await?;
            let counted = context.set_ups.clone();
            if !control.any(!context.held_streams.is_zero()).await? {
                return Ok(Some(counted));
            } else if !waits {
                return Ok(None);
            }
        }
    }

    /// Connects all ranks, or none.
    async fn set_up(&self, control: &mut Control<'_>, plan: &GpuPlan) -> Outcome {
        let (name, rank, members) = (plan.plugin.name, self.run.comm.rank(), self.run.comm.size());
        let (setup, mut own) =
            (Setup { rank, members, chunk_size: plan.chunk_size }, Member::zeroed());
        self.await_no_launches().await?;
        let mut result = self.comm.open(&plan.plugin, &setup).map(|member| own = member);
        let mut failed = control.any(result.is_err()).await?;
        if !failed {
            let members = control.allgather(own).await?;
            let connect = async {
                self.await_no_launches().await?;
                result =
                    self.drive(name, |connection| connection.connect(members[..].into())).await;
                Ok(())
            };
            control.watched(connect).await?;
            failed = control.any(result.is_err()).await?;
        }
        if failed {
            self.await_no_launches().await?;
            self.comm.give_up(name);
        }
        if let Err(cause) = result {
            let level = if plan.asked_for { log::Level::Warn } else { log::Level::Info };
            log::log!(level, "going on without {name}: {cause}");
        }
        Ok(())
    }

    /// Ordinary calls go on launching during a set-up, so this comes before each step that allocates.
    async fn await_no_launches(&self) -> Result<()> {
        self.run.until(|context| Ok(context.launches.is_zero())).await
    }

    /// Starts an operation on a transport, and polls the transport until that has finished.
    async fn drive(
        &self,
        name: &'static str,
        start: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let comm = self.comm.clone();
        comm.with(name, start)?;
        self.run.until(move |_| comm.with(name, Connection::poll)).await
    }

    /// Puts `gpu_call` on `stream`, and lets the next call launch. Gives the event at its end.
    pub(crate) async fn launch(
        &self,
        name: &'static str,
        gpu_call: &GpuCall<'_>,
        stream: Stream,
    ) -> Result<Rc<Event>> {
        self.comm.continue_on(stream)?;
        let launched = self.drive(name, |connection| connection.launch(gpu_call, stream)).await;
        // A launch that failed half way has work on the stream too.
        let end = self.comm.record_end(stream)?;
        launched?;
        self.comm.pass(self.number);
        Ok(end)
    }

    /// Waits until what was launched has run on this rank's GPU, or the transport has failed.
    pub(crate) async fn await_end(&self, name: &'static str, end: Rc<Event>) -> Result<()> {
        let comm = self.comm.clone();
        self.run
            .until(move |_| {
                let is_complete = end.is_complete()?;
                comm.with(name, Connection::poll).map(|_| is_complete)
            })
            .await
    }

    /// Gives the ticket up, whether anything was launched with it or not.
    pub(crate) fn finish(mut self) {
        self.comm.pass(self.number);
        self.is_finished = true;
    }
}

impl Drop for LaunchTicket<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            self.comm.abort();
        }
    }
}
