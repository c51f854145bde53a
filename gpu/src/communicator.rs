//! A GPU communicator: each GPU transport's connection among one list of ranks, and the order in which
//! they all launch their calls on it.
//!
//! A call's ticket is its number in that order. A call that fails leaves a gap in it, so the communicator
//! is aborted, and later calls run on the host.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

use plenum_collectives::GpuPlan;
use plenum_components::{
    Result,
    device::{
        Member, Services, Setup, Stream, Transport,
        table::{Connection, Imported},
    },
    error,
};

use crate::driver::{Event, gpu, with_gpu_current};

/// How long an abort waits for the launched work to end.
const DRAIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct GpuCommunicator {
    /// How many tickets have been issued.
    issued: Cell<u64>,
    /// The ticket that may launch.
    serving: Cell<u64>,
    is_aborted: Cell<bool>,
    /// Each transport that has been tried, with its connection if all ranks got one.
    tried: RefCell<Vec<(&'static str, Option<Connection>)>>,
    /// For calls that bring no stream.
    stream: Cell<Option<Stream>>,
    /// The end of the last launch.
    last: RefCell<Option<Rc<Event>>>,
}

impl GpuCommunicator {
    pub(crate) fn issue_ticket(&self) -> u64 {
        self.issued.replace(self.issued.get() + 1)
    }

    pub(crate) fn is_serving(&self, ticket: u64) -> Result<bool> {
        self.check().map(|()| self.serving.get() == ticket)
    }

    /// Lets the call after `ticket` launch.
    pub(crate) fn pass(&self, ticket: u64) {
        self.serving.set(self.serving.get().max(ticket + 1));
    }

    /// Whether the transport is connected, if that has been tried.
    pub(crate) fn is_connected(&self, name: &str) -> Option<bool> {
        let tried = self.tried.borrow();
        tried.iter().find(|(tried, _)| *tried == name).map(|(_, connection)| connection.is_some())
    }

    /// Whether any of `plans` may still work.
    pub(crate) fn may_serve(&self, plans: &[&GpuPlan]) -> bool {
        let may_connect = |plan: &&GpuPlan| self.is_connected(plan.plugin.name) != Some(false);
        !self.is_aborted.get() && plans.iter().any(may_connect)
    }

    fn check(&self) -> Result<()> {
        if self.is_aborted.get() {
            return Err(error!(Transport, "another GPU collective of the same ranks has failed"));
        }
        Ok(())
    }

    /// Opens this rank's end of a connection.
    pub(crate) fn open(&self, plugin: &Imported, setup: &Setup) -> Result<Member> {
        with_gpu_current(|| {
            let mut connection = plugin.open(setup)?;
            let own = Member { gpu: gpu().identity()?, address: connection.address()? };
            self.tried.borrow_mut().push((plugin.name, Some(connection)));
            Ok(own)
        })
    }

    /// Notes that some rank could not connect, and closes this end if it was opened.
    pub(crate) fn give_up(&self, name: &'static str) {
        let mut tried = self.tried.borrow_mut();
        let connection = tried.pop_if(|(tried, _)| *tried == name);
        tried.push((name, None));
        let _ = with_gpu_current(|| {
            drop(connection);
            Ok(())
        });
    }

    /// Calls the connection of the transport `name`.
    pub(crate) fn with<T>(
        &self,
        name: &str,
        action: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        self.check()?;
        let mut tried = self.tried.borrow_mut();
        let entry = tried.iter_mut().find(|(tried, _)| *tried == name);
        let connection = entry.and_then(|(_, connection)| connection.as_mut());
        with_gpu_current(|| action(connection.expect("it was connected")))
    }

    pub(crate) fn own_stream(&self) -> Result<Stream> {
        let stream = self.stream.get().map_or_else(|| gpu().open_stream(), Ok)?;
        self.stream.set(Some(stream));
        Ok(stream)
    }

    /// Makes `stream` wait for the last launch.
    pub(crate) fn continue_on(&self, stream: Stream) -> Result<()> {
        self.last.borrow().as_ref().map_or(Ok(()), |last| last.precede(stream))
    }

    /// Notes that the last launch ends where `stream` does now.
    pub(crate) fn record_end(&self, stream: Stream) -> Result<Rc<Event>> {
        Ok(self.last.borrow_mut().insert(Rc::new(Event::record(stream)?)).clone())
    }

    /// Refuses all further calls, and makes the launched ones end without waiting for peers.
    #[cold]
    pub(crate) fn abort(&self) {
        if self.is_aborted.replace(true) {
            return;
        }
        let (start, last) = (Instant::now(), self.last.take());
        loop {
            for connection in self.tried.borrow_mut().iter_mut().filter_map(|it| it.1.as_mut()) {
                let _ = with_gpu_current(|| connection.abort());
            }
            if last.as_ref().is_none_or(|last| last.is_complete() != Ok(false)) {
                return;
            }
            if start.elapsed() > DRAIN {
                return log::warn!("a failed collective is still queued on its CUDA stream");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for GpuCommunicator {
    fn drop(&mut self) {
        let connections = self.tried.take();
        let _ = with_gpu_current(|| {
            drop(connections);
            self.stream.get().map_or(Ok(()), |stream| gpu().close_stream(stream))
        });
    }
}
