//! What `perftest` and `tune` measure with: memory, data with known results, and timed calls.

mod buffer;
#[allow(unsafe_code)]
mod calls;
mod pattern;
mod timing;
mod workload;

pub(crate) use buffer::MEMORIES;
pub(crate) use timing::{Schedule, Times};
pub(crate) use workload::{Counts, Operation, Spec, Workload};
