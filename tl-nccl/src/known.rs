//! The calls for which a communicator has all its connections.
//!
//! NCCL connects two ranks at the first send from the one to the other. From 2.22, it also connects each
//! algorithm at its first use, and picks that by the collective, its type, operation and size. Its
//! thresholds are its own, so a collective is known only if the very same one has run.

use std::collections::HashSet;

use plenum_components::{Kind, device::GpuCall, mix};

use crate::calls::reduction;

/// With more entries than this, all are forgotten. That only makes calls new again.
const LIMIT: usize = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
enum Use {
    SendTo(usize),
    ReceiveFrom(usize),
    /// A digest of all that the choice of algorithm depends on.
    Collective(u64),
}

#[derive(Default)]
pub(crate) struct Known(HashSet<Use>);

impl Known {
    /// Notes `job`, and says whether it is new.
    pub(crate) fn learn(&mut self, job: &GpuCall<'_>) -> bool {
        use Kind::*;
        if self.0.len() > LIMIT {
            self.0.clear();
        }
        let before = self.0.len();
        if let Alltoall | Alltoallv | Allgatherv | Gather | Gatherv | Scatter | Scatterv =
            job.what.kind
        {
            for (peer, pair) in job.pairs.iter().enumerate() {
                self.0.extend((!pair.send.is_empty()).then_some(Use::SendTo(peer)));
                self.0.extend((!pair.recv.is_empty()).then_some(Use::ReceiveFrom(peer)));
            }
        } else {
            let how = reduction(job.what).map_or(0, |(of, op)| mix(of as u64, op as u64));
            let lens = job.pairs.iter().flat_map(|pair| [pair.send.len(), pair.recv.len()]);
            let start = mix(how, job.what.kind as u64);
            self.0.insert(Use::Collective(lens.fold(start, |all, len| mix(all, len as u64))));
        }
        self.0.len() > before
    }
}
