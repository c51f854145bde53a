//! Gates, at which a stream waits for the host. A gate is a counter, which the host increments to open it.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering;

use plenum_components::{Result, device::Stream, error};

use crate::driver::Counters;

const COUNT: usize = 1 << 16;

pub(crate) struct Gates {
    counters: Counters,
    free: Vec<u16>,
}

impl Gates {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { counters: Counters::new(COUNT)?, free: (0..=u16::MAX).collect() })
    }

    /// Takes a closed gate. The result puts it on a stream, which may block, so call it without the lock.
    pub(crate) fn take(&mut self) -> Result<impl FnOnce(Stream) -> Result<usize> + use<>> {
        let full = || error!(NoResource, "{COUNT} triggered collectives are in flight");
        let gate = usize::from(self.free.pop().ok_or_else(full)?);
        let counters = self.counters;
        let open = counters.values[gate].load(Ordering::Relaxed).wrapping_add(1);
        Ok(move |stream| counters.block(stream, gate, open).map(|()| gate))
    }

    pub(crate) fn open(&mut self, gate: usize) {
        self.counters.values[gate].fetch_add(1, Ordering::Release);
        self.free.push(gate as u16);
    }
}
