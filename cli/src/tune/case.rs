//! The calls that tuning measures.

use anyhow::Result;
use plenum::{Datatype, Kind, Op, Team};
use plenum_components::Memory;

use crate::bench::{Counts, Operation, Spec, Workload};

const DATATYPE: Datatype = Datatype::Float32;

/// A collective at one size.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Case {
    pub(super) kind: Kind,
    /// The message size by which the library selects an algorithm.
    pub(super) bytes: usize,
    count: usize,
    /// The sizes that its result is applied to.
    pub(super) range: (u64, u64),
}

impl Case {
    /// The cases of `kind` in which no buffer exceeds `largest` bytes.
    pub(super) fn all(kind: Kind, ranks: usize, largest: usize) -> Vec<Self> {
        // The message size covers `blocks` blocks, and the largest buffer is `sizes` times that size.
        let (blocks, sizes) = match kind {
            Kind::Barrier => return vec![Self { kind, bytes: 0, count: 0, range: (0, u64::MAX) }],
            Kind::Bcast | Kind::Allreduce | Kind::Reduce => (1, 1),
            Kind::ReduceScatter => (1, ranks),
            _ => (ranks, 1),
        };
        let series = std::iter::successors(Some(8), |bytes| Some(bytes * 4));
        let series = series.take_while(|bytes| bytes * sizes <= largest);
        let case = |bytes: usize| {
            let range = (bytes as u64 / 2, bytes as u64 * 2);
            Self { kind, bytes, count: bytes / blocks / DATATYPE.size(), range }
        };
        let mut cases: Vec<_> = series.map(case).filter(|case| case.count > 0).collect();
        cases.first_mut().into_iter().for_each(|case| case.range.0 = 0);
        // Beyond the caches the ranking no longer changes, so such a case stands for all larger sizes.
        let beyond_caches = cases.last_mut().filter(|case| case.bytes * sizes >= 8 << 20);
        beyond_caches.into_iter().for_each(|case| case.range.1 = u64::MAX);
        cases
    }

    /// The message size on a team of `ranks`: `bytes`, rounded down to whole blocks.
    pub(super) fn bytes_among(&self, ranks: usize) -> usize {
        match self.kind {
            Kind::Barrier | Kind::Bcast | Kind::Allreduce | Kind::Reduce | Kind::ReduceScatter => {
                self.bytes
            }
            _ => self.count * DATATYPE.size() * ranks,
        }
    }

    pub(super) fn workload(&self, team: &Team) -> Result<Workload> {
        let (operation, memory) = (Operation::Collective(self.kind), Memory::Host);
        let spec = Spec {
            operation,
            datatype: DATATYPE,
            op: Op::Sum,
            memory,
            dst_memory: memory,
            in_place: false,
            inputs: 1,
            seed: 0,
        };
        let mut workload = Workload::new(spec, &Counts::Each(self.count), team)?;
        workload.prepare(0)?;
        Ok(workload)
    }

    /// This case and the two ends of its range, but none larger than `largest`.
    pub(super) fn with_ends(self, largest: usize) -> Vec<Self> {
        let half = Self { bytes: self.bytes / 2, count: self.count / 2, ..self };
        let twice = Self { bytes: self.bytes * 2, count: self.count * 2, ..self };
        let ends = [half, twice].into_iter().filter(|end| end.count > 0 && end.bytes <= largest);
        [self].into_iter().chain(ends).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cases_of_a_collective_cover_every_size_once() {
        for (kind, ranks) in [(Kind::Allreduce, 2), (Kind::Alltoall, 48), (Kind::ReduceScatter, 5)]
        {
            let ranges = Vec::from_iter(Case::all(kind, ranks, 32 << 20).iter().map(|it| it.range));
            assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (0, u64::MAX));
            assert!(ranges.windows(2).all(|pair| pair[0].1 == pair[1].0));
        }
    }
}
