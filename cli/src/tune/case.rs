//! The calls that tuning measures.

use anyhow::Result;
use plenum::{Datatype, Kind, Op, Team};
use plenum_components::Memory;

use crate::bench::{Counts, Operation, Spec, Workload};

const DATATYPE: Datatype = Datatype::Float32;

/// A collective at one size. Its result is applied to the sizes from half to twice that.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Case {
    pub(super) kind: Kind,
    /// The message size by which the library selects an algorithm.
    pub(super) bytes: usize,
    count: usize,
    is_first: bool,
    is_last: bool,
}

impl Case {
    /// The cases of `kind` in which no buffer exceeds `largest` bytes.
    pub(super) fn all(kind: Kind, ranks: usize, largest: usize) -> Vec<Self> {
        // The message size covers `blocks` blocks, and the largest buffer is `sizes` times that size.
        let (blocks, sizes) = match kind {
            Kind::Barrier => {
                return vec![Self { kind, bytes: 0, count: 0, is_first: true, is_last: true }];
            }
            Kind::Bcast | Kind::Allreduce | Kind::Reduce => (1, 1),
            Kind::ReduceScatter => (1, ranks),
            _ => (ranks, 1),
        };
        let series = std::iter::successors(Some(8), |bytes| Some(bytes * 4));
        let series = series.take_while(|bytes| bytes * sizes <= largest);
        let case = |bytes| Self {
            kind,
            bytes,
            count: bytes / blocks / DATATYPE.size(),
            is_first: false,
            is_last: false,
        };
        let mut cases: Vec<_> = series.map(case).filter(|case| case.count > 0).collect();
        cases.first_mut().into_iter().for_each(|case| case.is_first = true);
        // Beyond the caches the ranking no longer changes, so such a case stands for all larger sizes.
        cases.last_mut().into_iter().for_each(|case| case.is_last = case.bytes * sizes >= 8 << 20);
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

    pub(super) fn range(&self) -> (u64, u64) {
        let bytes = self.bytes as u64;
        (if self.is_first { 0 } else { bytes / 2 }, if self.is_last { u64::MAX } else { bytes * 2 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cases_of_a_collective_cover_every_size_once() {
        for (kind, ranks) in [(Kind::Allreduce, 2), (Kind::Alltoall, 48), (Kind::ReduceScatter, 5)]
        {
            let ranges: Vec<_> = Case::all(kind, ranks, 32 << 20).iter().map(Case::range).collect();
            assert_eq!((ranges[0].0, ranges[ranges.len() - 1].1), (0, u64::MAX));
            assert!(ranges.windows(2).all(|pair| pair[0].1 == pair[1].0));
        }
    }
}
