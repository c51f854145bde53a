//! The process's one GPU, reached through the services of a plug-in.

use std::sync::OnceLock;

use plenum_components::{
    Result,
    device::{
        Services, Stream,
        table::{Gpu, Imported},
    },
};

static GPU: OnceLock<Gpu> = OnceLock::new();

/// Takes the services of `plugin` for the whole process, if it has any and sees a GPU.
pub fn look_for_gpu(plugin: &Imported, insist: bool) {
    if let Some(services) = plugin.services().filter(|_| !is_present()) {
        match plugin.probe(insist) {
            Ok(_) => _ = GPU.set(services),
            Err(cause) => log::info!("{}: {cause}", plugin.name),
        }
    }
}

/// Whether this process has the means to reach GPU memory.
#[inline]
pub fn is_present() -> bool {
    GPU.get().is_some()
}

pub(crate) fn gpu() -> Gpu {
    *GPU.get().expect("nothing in this crate runs unless a GPU is present")
}

/// Runs `action` with the GPU current on this thread, as the transports need it.
pub(crate) fn with_gpu_current<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    gpu().enter()?;
    let result = action();
    gpu().leave().and(result)
}

/// A point in a stream: a CUDA event.
pub(crate) struct Event(usize);

impl Event {
    pub(crate) fn record(stream: Stream) -> Result<Self> {
        gpu().record_event(stream).map(Self)
    }

    /// Makes the later work of `stream` wait for this event.
    pub(crate) fn precede(&self, stream: Stream) -> Result<()> {
        gpu().wait_event(stream, self.0)
    }

    pub(crate) fn is_complete(&self) -> Result<bool> {
        gpu().query_event(self.0)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = gpu().release_event(self.0);
    }
}

/// Holds back a stream's later work until it is dropped.
pub(crate) struct Gate(usize);

impl Gate {
    pub(crate) fn close(stream: Stream) -> Result<Self> {
        gpu().close_gate(stream).map(Self)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = gpu().open_gate(self.0);
    }
}
