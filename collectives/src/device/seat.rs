//! One call's way through a lane: its turn, the connections if they are yet to be made, its launch.

use std::rc::Rc;

use bytemuck::Zeroable;

use super::{
    GpuCall, Member, Setup, Stream, Transport,
    lane::Lane,
    local::{Count, Mark, until},
    router::Bid,
    table::Connection,
    talk::Talk,
};
use crate::{CallState, Communicator, Outcome};
use plenum_components::Result;

/// One call's place in a lane. Dropping it without [`Seat::leave`] breaks the lane.
pub(super) struct Seat<'a> {
    call: &'a CallState,
    lane: Rc<Lane>,
    ticket: u64,
    has_left: bool,
}

impl<'a> Seat<'a> {
    pub(super) fn new(call: &'a CallState, lane: Rc<Lane>, ticket: u64) -> Self {
        Self { call, lane, ticket, has_left: false }
    }

    pub(super) fn lane(&self) -> &Lane {
        &self.lane
    }

    pub(super) fn ticket(&self) -> u64 {
        self.ticket
    }

    /// Waits for the call's turn, and gives the first of `bids` that all members can connect.
    pub(super) async fn choose<'b>(
        &self,
        talk: &mut Talk<'_>,
        comm: &Communicator,
        bids: &[Bid<'b>],
        is_triggered: bool,
    ) -> Outcome<Option<Bid<'b>>> {
        let (lane, ticket) = (self.lane.clone(), self.ticket);
        until(self.call, move || lane.is_serving(ticket)).await?;
        for &bid in bids {
            if self.lane.has(bid.plugin.name).is_none() {
                let Some(_counted) = self.clear_streams(talk, is_triggered).await? else {
                    continue;
                };
                let (rank, members) = (comm.rank(), comm.size());
                self.set_up(talk, bid, &Setup { rank, members, chunk_size: bid.chunk_size })
                    .await?;
            }
            if self.lane.has(bid.plugin.name) == Some(true) {
                return Ok(Some(bid));
            }
        }
        Ok(None)
    }

    /// Finds a moment at which no member has a stream held by a triggered call, and keeps it so.
    ///
    /// Allocating may wait for every stream, and such a stream for a post that some peer makes only
    /// after this call. So an ordinary call does not wait: it leaves the set-up to a later one.
    async fn clear_streams(&self, talk: &mut Talk<'_>, waits: bool) -> Outcome<Option<Count>> {
        let local = &self.call.matcher.device;
        loop {
            let matcher = self.call.matcher.clone();
            until(self.call, move || Ok(!waits || matcher.device.held_streams.is_zero())).await?;
            // A member that is not here yet may be waiting for a triggered post, so none is kept back.
            talk.meet().await?;
            let counted = local.set_ups.clone();
            if !talk.any(!local.held_streams.is_zero()).await? {
                return Ok(Some(counted));
            } else if !waits {
                return Ok(None);
            }
        }
    }

    /// Connects all members, or none.
    async fn set_up(&self, talk: &mut Talk<'_>, bid: Bid<'_>, setup: &Setup) -> Outcome {
        let name = bid.plugin.name;
        let mut own = Member::zeroed();
        self.await_quiet().await?;
        let mut result = self.lane.open(bid.plugin, setup).map(|member| own = member);
        let mut failed = talk.any(result.is_err()).await?;
        if !failed {
            let members = talk.share(own).await?;
            let connect = async {
                self.await_quiet().await?;
                result =
                    self.settle(name, |connection| connection.connect(members[..].into())).await;
                Ok(())
            };
            talk.watched(connect).await?;
            failed = talk.any(result.is_err()).await?;
        }
        if failed {
            self.await_quiet().await?;
            self.lane.give_up(name);
        }
        if let Err(cause) = result {
            let level = if bid.asked_for { log::Level::Warn } else { log::Level::Info };
            log::log!(level, "going on without {name}: {cause}");
        }
        Ok(())
    }

    /// Ordinary calls go on launching during a set-up, so this comes before each step that allocates.
    async fn await_quiet(&self) -> Result<()> {
        let matcher = self.call.matcher.clone();
        until(self.call, move || Ok(matcher.device.launches.is_zero())).await
    }

    /// Starts something on a transport, and waits until that is through with it.
    async fn settle(
        &self,
        name: &'static str,
        start: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let lane = self.lane.clone();
        lane.with(name, start)?;
        until(self.call, move || lane.with(name, Connection::poll)).await
    }

    /// Puts `job` on `stream`, and lets the next call go. Gives the job's end.
    pub(super) async fn launch(
        &self,
        name: &'static str,
        job: &GpuCall<'_>,
        stream: Stream,
    ) -> Result<Rc<Mark>> {
        self.lane.continue_on(stream)?;
        let launched = self.settle(name, |connection| connection.launch(job, stream)).await;
        // A launch that failed half way has work on the stream too.
        let end = self.lane.mark_end(stream)?;
        launched?;
        self.lane.pass(self.ticket);
        Ok(end)
    }

    /// Waits until the job that was launched has run here.
    pub(super) async fn await_end(&self, name: &'static str, end: Rc<Mark>) -> Result<()> {
        let lane = self.lane.clone();
        until(self.call, move || {
            let reached = end.is_reached()?;
            lane.with(name, Connection::poll).map(|_| reached)
        })
        .await
    }

    /// Ends the call's part in the lane, whether it launched anything or not.
    pub(super) fn leave(mut self) {
        self.lane.pass(self.ticket);
        self.has_left = true;
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if !self.has_left {
            self.lane.abort();
        }
    }
}
