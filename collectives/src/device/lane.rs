//! The connections among one list of members, on which they all launch their calls in the same order.
//!
//! A call's ticket is its place in that order. A call that fails leaves a gap in it, so the lane
//! breaks: its connections are aborted, and later calls take the host's route.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    Member, Services, Setup, Stream, Transport,
    local::Mark,
    router::Bid,
    staging::gpu,
    table::{Connection, Imported},
};
use plenum_components::{Result, error};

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

    /// Whether it is the turn of `ticket`.
    pub(super) fn is_serving(&self, ticket: u64) -> Result<bool> {
        self.check().map(|()| self.serving.get() == ticket)
    }

    /// Lets the call after `ticket` go.
    pub(super) fn pass(&self, ticket: u64) {
        self.serving.set(self.serving.get().max(ticket + 1));
    }

    /// Whether the transport is connected, if that has been tried.
    pub(super) fn has(&self, name: &str) -> Option<bool> {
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

    /// Opens this member's end of a connection.
    pub(super) fn open(&self, plugin: &Imported, setup: &Setup) -> Result<Member> {
        entered(|| {
            let mut connection = plugin.open(setup)?;
            let own = Member { gpu: gpu().identity()?, address: connection.address()? };
            self.tried.borrow_mut().push((plugin.name, Some(connection)));
            Ok(own)
        })
    }

    /// Notes that some member could not connect, and closes this end if it was opened.
    pub(super) fn give_up(&self, name: &'static str) {
        let mut tried = self.tried.borrow_mut();
        let connection = tried.pop_if(|(tried, _)| *tried == name);
        tried.push((name, None));
        let _ = entered(|| {
            drop(connection);
            Ok(())
        });
    }

    pub(super) fn with<T>(
        &self,
        name: &str,
        action: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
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

    /// Makes `stream` wait for the last launch.
    pub(super) fn continue_on(&self, stream: Stream) -> Result<()> {
        self.last.borrow().as_ref().map_or(Ok(()), |last| last.precede(stream))
    }

    /// Notes that the last launch ends where `stream` does now.
    pub(super) fn mark_end(&self, stream: Stream) -> Result<Rc<Mark>> {
        Ok(self.last.borrow_mut().insert(Rc::new(Mark::at_end_of(stream)?)).clone())
    }

    /// Breaks the lane, and releases what it has launched.
    #[cold]
    pub(super) fn abort(&self) {
        if self.broken.replace(true) {
            return;
        }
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
