//! Trials on GPU memory.

use std::{collections::BTreeSet, sync::Mutex};

use plenum_cuda_sys::caller::{Allocation, Source};

use crate::trial::{Memory, on_host};

/// The transports that have run a trial in this process.
pub(crate) static SERVED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

struct OnGpu(Allocation, usize);

fn from(source: Source, contents: &[u8]) -> Box<dyn Memory> {
    let mut allocation = Allocation::new(source, contents.len()).unwrap();
    allocation.write(0, contents).unwrap();
    Box::new(OnGpu(allocation, contents.len()))
}

/// From a pool, because freeing any other kind waits for the collectives in flight.
pub(crate) fn on_gpu(contents: &[u8]) -> Box<dyn Memory> {
    from(Source::Pool, contents)
}

/// Each member draws for itself.
pub(crate) fn anywhere(contents: &[u8]) -> Box<dyn Memory> {
    match fastrand::u8(..4) {
        0 => on_host(contents),
        1 => from(Source::Managed, contents),
        _ => from(Source::Plain, contents),
    }
}

impl Memory for OnGpu {
    fn address(&mut self) -> *mut u8 {
        self.0.address(0..self.1)
    }

    fn contents(&self) -> Vec<u8> {
        self.0.read(0..self.1).unwrap()
    }
}
