//! The calls for which a communicator has all its connections.
//!
//! NCCL connects two ranks at the first send from the one to the other. From 2.22, it also connects each
//! algorithm at its first use, and picks that by the collective, its type, operation and size. Its
//! thresholds are its own, so a collective counts as connected only if the very same one has run.

#![forbid(unsafe_code)]

use std::collections::HashSet;

use plenum_components::{Kind, device::GpuCall, mix};

use crate::arguments::reduction;

/// With more entries than this, all are forgotten. The next calls then merely take a thread again.
const LIMIT: usize = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
enum Use {
    SendTo(usize),
    ReceiveFrom(usize),
    /// A digest of all that the choice of algorithm depends on.
    Collective(u64),
}

#[derive(Default)]
pub(crate) struct Connected(HashSet<Use>);

impl Connected {
    /// Records `call`, and says whether it may have to connect.
    pub(crate) fn insert(&mut self, call: &GpuCall<'_>) -> bool {
        use Kind::*;
        if self.0.len() > LIMIT {
            self.0.clear();
        }
        let before = self.0.len();
        if let Alltoall | Alltoallv | Allgatherv | Gather | Gatherv | Scatter | Scatterv =
            call.what.kind
        {
            for (peer, pair) in call.pairs.iter().enumerate() {
                self.0.extend((!pair.send.is_empty()).then_some(Use::SendTo(peer)));
                self.0.extend((!pair.recv.is_empty()).then_some(Use::ReceiveFrom(peer)));
            }
        } else {
            let how = reduction(call.what).map_or(0, |(of, op)| mix(of as u64, op as u64));
            let lens = call.pairs.iter().flat_map(|pair| [pair.send.len(), pair.recv.len()]);
            let start = mix(how, call.what.kind as u64);
            self.0.insert(Use::Collective(lens.fold(start, |all, len| mix(all, len as u64))));
        }
        self.0.len() > before
    }
}
