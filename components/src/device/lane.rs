//! The connections among one list of members, on which they all launch their calls in the same order.
//!
//! A call's ticket is its place in that order. A call that fails leaves a gap in it, so the lane
//! breaks: its connections are aborted, and later calls take the host's route.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

use bytemuck::Zeroable;

use super::{
    Job, Member, Services, Setup, Stream, Transport,
    local::{Mark, until},
    router::Bid,
    staging::gpu,
    table::Connection,
    talk::Talk,
};
use crate::{Call, Outcome, Result, Shape, error};

/// How long a lane that breaks waits for its launched work to end.
const DRAIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Lane {
    drawn: Cell<u64>,
    serving: Cell<u64>,
    broken: Cell<bool>,
    /// Each transport that has been tried, with its connection if all members got one.
    tried: RefCell<Vec<(&'static str, Option<Connection>)>>,
    /// For calls that bring no stream.
    stream: Cell<Option<Stream>>,
    /// The end of the last launch.
    last: RefCell<Option<Rc<Mark>>>,
}

/// Runs `action` with the GPU current, as transports need it.
fn entered<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    gpu().enter()?;
    let result = action();
    gpu().leave().and(result)
}

impl Lane {
    pub(super) fn draw(&self) -> u64 {
        self.drawn.replace(self.drawn.get() + 1)
    }

    /// Whether the transport is connected, if that has been tried.
    fn has(&self, name: &str) -> Option<bool> {
        self.tried
            .borrow()
            .iter()
            .find(|(tried, _)| *tried == name)
            .map(|(_, connection)| connection.is_some())
    }

    /// Whether any of `bids` may still work.
    pub(super) fn is_promising(&self, bids: &[Bid<'_>]) -> bool {
        !self.broken.get() && bids.iter().any(|bid| self.has(bid.plugin.name) != Some(false))
    }

    fn check(&self) -> Result<()> {
        if self.broken.get() {
            Err(error!(Transport, "another GPU collective of the same ranks has failed"))
        } else {
            Ok(())
        }
    }

    fn with<T>(&self, name: &str, action: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.check()?;
        let mut tried = self.tried.borrow_mut();
        let connection = tried
            .iter_mut()
            .find(|(tried, _)| *tried == name)
            .and_then(|(_, connection)| connection.as_mut());
        entered(|| action(connection.expect("it was connected")))
    }

    pub(super) fn own_stream(&self) -> Result<Stream> {
        let stream = self.stream.get().map_or_else(|| gpu().open_stream(), Ok)?;
        self.stream.set(Some(stream));
        Ok(stream)
    }

    #[cold]
    fn abort(&self) {
        let (start, last) = (Instant::now(), self.last.take());
        loop {
            for connection in
                self.tried.borrow_mut().iter_mut().filter_map(|(_, connection)| connection.as_mut())
            {
                let _ = entered(|| connection.abort());
            }
            if last.as_ref().is_none_or(|last| last.is_reached() != Ok(false)) {
                return;
            }
            if start.elapsed() > DRAIN {
                return log::warn!("a failed collective is still queued on its CUDA stream");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let connections = self.tried.take();
        let _ = entered(|| {
            drop(connections);
            self.stream.get().map_or(Ok(()), |stream| gpu().close_stream(stream))
        });
    }
}

/// One call's place in a lane. Dropping it without [`Seat::leave`] breaks the lane.
pub(super) struct Seat<'a> {
    call: &'a Call,
    lane: Rc<Lane>,
    ticket: u64,
    has_left: bool,
}

impl<'a> Seat<'a> {
    pub(super) fn new(call: &'a Call, lane: Rc<Lane>, ticket: u64) -> Self {
        Self { call, lane, ticket, has_left: false }
    }

    pub(super) fn ticket(&self) -> u64 {
        self.ticket
    }

    /// Waits for the call's turn, and gives the first of `bids` that all members can connect.
    pub(super) async fn choose<'b>(
        &self,
        talk: &mut Talk<'_>,
        shape: &Shape,
        bids: &[Bid<'b>],
        may_block: bool,
    ) -> Outcome<Option<Bid<'b>>> {
        let (lane, ticket) = (self.lane.clone(), self.ticket);
        until(self.call, move || lane.check().map(|()| lane.serving.get() == ticket)).await?;
        for &bid in bids {
            if self.lane.has(bid.plugin.name).is_none() {
                let setup = Setup {
                    rank: shape.rank(),
                    members: shape.size(),
                    chunk_size: bid.chunk_size,
                    may_block,
                };
                self.set_up(talk, bid, &setup).await?;
            }
            if self.lane.has(bid.plugin.name) == Some(true) {
                return Ok(Some(bid));
            }
        }
        Ok(None)
    }

    /// Allocating may wait for every stream, so it is done only while none of them waits for Plenum.
    /// A call that may not block does not wait for gates: it leaves the set-up to a later call.
    async fn set_up(&self, talk: &mut Talk<'_>, bid: Bid<'_>, setup: &Setup) -> Outcome {
        let (mailbox, may_block) = (self.call.mailbox.clone(), setup.may_block);
        until(self.call, move || {
            Ok(mailbox.device.launches.is_zero() && (!may_block || mailbox.device.gates.is_zero()))
        })
        .await?;
        let local = &self.call.mailbox.device;
        let _counted = local.set_ups.clone();
        if talk.any(!local.gates.is_zero()).await? {
            return Ok(());
        }
        let name = bid.plugin.name;
        let mut own = Member::zeroed();
        self.await_quiet().await?;
        let mut result = entered(|| {
            let mut connection = bid.plugin.open(setup)?;
            own = Member { gpu: gpu().identity()?, address: connection.address()? };
            self.lane.tried.borrow_mut().push((name, Some(connection)));
            Ok(())
        });
        let mut failed = talk.any(result.is_err()).await?;
        if !failed {
            let members = talk.share(own).await?;
            let connect = async {
                self.await_quiet().await?;
                result = self.lane.with(name, |connection| connection.connect(members[..].into()));
                if result.is_ok() {
                    result = self.settle(name).await;
                }
                Ok(())
            };
            talk.watched(connect).await?;
            failed = talk.any(result.is_err()).await?;
        }
        if failed {
            self.await_quiet().await?;
            let mut tried = self.lane.tried.borrow_mut();
            let connection = tried.pop_if(|(tried, _)| *tried == name);
            tried.push((name, None));
            let _ = entered(|| {
                drop(connection);
                Ok(())
            });
        }
        if let Err(cause) = result {
            log::log!(
                if bid.asked_for { log::Level::Warn } else { log::Level::Info },
                "going on without {name}: {cause}"
            );
        }
        Ok(())
    }

    /// Other lanes go on launching during a set-up, so this comes right before each step that allocates.
    async fn await_quiet(&self) -> Result<()> {
        let mailbox = self.call.mailbox.clone();
        until(self.call, move || Ok(mailbox.device.launches.is_zero())).await
    }

    /// Waits until the transport is through with its last `connect` or `launch`.
    async fn settle(&self, name: &'static str) -> Result<()> {
        let lane = self.lane.clone();
        until(self.call, move || lane.with(name, Connection::poll)).await
    }

    /// Puts `job` on `stream`, and lets the next call go. The result waits until the job has run.
    pub(super) async fn launch(
        &self,
        name: &'static str,
        job: &Job<'_>,
        stream: Stream,
    ) -> Result<impl Future<Output = Outcome> + use<'a>> {
        let (call, lane) = (self.call, self.lane.clone());
        if let Some(last) = &*lane.last.borrow() {
            gpu().follow(stream, last.0)?;
        }
        let counted = call.mailbox.device.launches.clone();
        let launched = match lane.with(name, |connection| connection.launch(job, stream)) {
            Ok(()) => self.settle(name).await,
            failed => failed,
        };
        // A launch that failed half way has work on the stream too.
        let end = Rc::new(Mark::at_end_of(stream)?);
        lane.last.replace(Some(end.clone()));
        launched?;
        lane.serving.set(self.ticket + 1);
        Ok(async move {
            let _counted = counted;
            Ok(until(call, move || {
                end.is_reached()
                    .and_then(|reached| lane.with(name, Connection::poll).map(|_| reached))
            })
            .await?)
        })
    }

    /// Ends the call's part in the lane, whether it launched anything or not.
    pub(super) fn leave(mut self) {
        self.lane.serving.set(self.lane.serving.get().max(self.ticket + 1));
        self.has_left = true;
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if !self.has_left && !self.lane.broken.replace(true) {
            self.lane.abort();
        }
    }
}
