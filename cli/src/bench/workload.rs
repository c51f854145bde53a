//! Lays out the buffers of one operation at one size, writes its inputs and checks its output.
//!
//! Every operation reads a list of blocks and writes a list of blocks. In a call in place, both
//! lie in the source's buffer.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use plenum::{
    Datatype, Kind, Op, Team,
    raw::{Buf, Reduction},
};
use plenum_components::{Memory, mix};
use strum::VariantArray;

use super::{
    buffer::{Buffer, PAGE},
    pattern::{self, Reduced},
};

/// A collective, or a local copy or reduction that times one of the library's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Collective(Kind),
    Memcpy,
    Reducedt,
    ReducedtStrided,
}

impl Operation {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let collectives = Kind::VARIANTS.iter().copied().map(Self::Collective);
        collectives.chain([Self::Memcpy, Self::Reducedt, Self::ReducedtStrided])
    }

    pub(crate) fn kind(self) -> Option<Kind> {
        if let Self::Collective(kind) = self { Some(kind) } else { None }
    }

    pub(crate) fn reduces(self) -> bool {
        use Kind::*;
        self.kind().map_or(self != Self::Memcpy, |kind| {
            matches!(kind, Allreduce | Reduce | ReduceScatter | ReduceScatterv | Scan | Exscan)
        })
    }

    pub(crate) fn moves_data(self) -> bool {
        !self.kind().is_some_and(Kind::is_signal)
    }
}

impl From<Operation> for &'static str {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Collective(kind) => kind.into(),
            Operation::Memcpy => "memcpy",
            Operation::Reducedt => "reducedt",
            Operation::ReducedtStrided => "reducedt_strided",
        }
    }
}

/// Everything about a workload except its size.
#[derive(Clone, Copy)]
pub(crate) struct Spec {
    pub(crate) operation: Operation,
    pub(crate) datatype: Datatype,
    pub(crate) op: Op,
    pub(crate) memory: Memory,
    /// Ignored when the destination overlaps the source, as in a call in place.
    pub(crate) dst_memory: Memory,
    pub(crate) in_place: bool,
    /// How many blocks a local operation reads.
    pub(crate) inputs: usize,
    pub(crate) seed: u64,
}

impl Spec {
    pub(crate) fn is_on_gpu(&self) -> bool {
        [self.memory, self.dst_memory] != [Memory::Host; 2]
    }

    /// `cuda`, or `cuda to host`.
    pub(crate) fn memories(&self) -> String {
        let Self { memory, dst_memory, .. } = self;
        if memory == dst_memory { memory.to_string() } else { format!("{memory} to {dst_memory}") }
    }
}

/// How many elements are in a block.
#[derive(Clone)]
pub(crate) enum Counts {
    Each(usize),
    /// For alltoallv: a row for each sender, with a column for each receiver.
    Matrix(Vec<usize>),
}

/// The source or the destination: consecutive blocks in a buffer.
pub(super) struct BlockRanges {
    /// An index into [`Workload::buffers`].
    pub(super) buffer: usize,
    start: usize,
    /// Where each block starts, counted from `start`, and then where the last one ends.
    pub(super) offsets: Vec<usize>,
}

impl BlockRanges {
    fn new(counts: impl Iterator<Item = usize>, size: usize) -> Option<Self> {
        let mut offsets = vec![0usize];
        for count in counts {
            offsets.push(offsets.last()?.checked_add(count.checked_mul(size)?)?);
        }
        (*offsets.last()? <= Buf::MAX_LEN).then_some(Self { buffer: 0, start: 0, offsets })
    }

    fn blocks(&self) -> usize {
        self.offsets.len() - 1
    }

    fn block(&self, number: usize) -> Range<usize> {
        self.start + self.offsets[number]..self.start + self.offsets[number + 1]
    }

    pub(super) fn whole(&self) -> Range<usize> {
        self.start..self.start + self.offsets[self.blocks()]
    }
}

/// One operation at one size, with its buffers. `calls.rs` runs it.
pub(crate) struct Workload {
    pub(crate) spec: Spec,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) reduction: Option<Reduction>,
    pub(super) buffers: [Buffer; 2],
    pub(super) src: BlockRanges,
    pub(super) dst: BlockRanges,
    /// Room for the addresses of a local reduction's inputs, so that a timed call allocates nothing.
    pub(super) inputs: Vec<*const u8>,
}

impl Workload {
    pub(crate) fn new(spec: Spec, counts: &Counts, team: &Team) -> Result<Self> {
        use Kind::*;
        let (rank, ranks) = (team.rank(), team.size());
        let (sources, results) = match spec.operation.kind() {
            None if spec.operation == Operation::Memcpy => (spec.inputs, spec.inputs),
            None => (spec.inputs, 1),
            Some(Barrier | Fanin | Fanout) => (0, 0),
            Some(Allreduce | Reduce | Bcast | Scan | Exscan) => (1, 1),
            Some(Allgather | Allgatherv | Gather | Gatherv) => (1, ranks),
            Some(ReduceScatter | ReduceScatterv | Scatter | Scatterv) => (ranks, 1),
            Some(Alltoall | Alltoallv) => (ranks, ranks),
        };
        let count = |from: usize, to: usize| match counts {
            Counts::Each(count) => *count,
            Counts::Matrix(matrix) => matrix[from * ranks + to],
        };
        let size = spec.datatype.size();
        let src = BlockRanges::new((0..sources).map(|to| count(rank, to)), size);
        let dst = BlockRanges::new((0..results).map(|from| count(from, rank)), size);
        let (mut src, mut dst) = src.zip(dst).context("no memory is as large as that count")?;
        if !spec.in_place && spec.operation.kind() != Some(Bcast) {
            dst.buffer = 1;
        } else if sources != results && sources == 1 {
            src.start = dst.block(rank).start;
        } else if sources != results {
            dst.start = src.block(rank).start;
        }
        let reduction =
            spec.operation.reduces().then(|| Reduction::builtin(spec.datatype, spec.op));
        let over = if spec.operation.kind().is_some() { ranks } else { spec.inputs };
        let reduction = reduction.transpose()?.map(|reduction| reduction.over(over));
        let (src_end, dst_end) = (src.whole().end, dst.whole().end);
        let lens = if dst.buffer == 0 { [src_end.max(dst_end), 0] } else { [src_end, dst_end] };
        let buffers = [Buffer::new(spec.memory, lens[0])?, Buffer::new(spec.dst_memory, lens[1])?];
        Ok(Self { spec, rank, ranks, reduction, buffers, src, dst, inputs: Vec::new() })
    }

    /// The sizes of the source and the destination, as on a root.
    pub(crate) fn bytes(&self) -> (usize, usize) {
        (self.src.whole().len(), self.dst.whole().len())
    }

    fn reduced(&self, round: u64, block: usize) -> Reduced {
        let Spec { datatype, op, seed, operation, inputs, .. } = self.spec;
        let inputs = if operation.kind().is_some() { self.ranks } else { inputs };
        let operands = match operation.kind() {
            Some(Kind::Scan) => self.rank + 1,
            Some(Kind::Exscan) => self.rank,
            _ => inputs,
        };
        Reduced { seed: mix(mix(seed, round), block as u64), datatype, op, inputs, operands }
    }

    /// Fills the output with junk and writes the inputs, which are different in each `round`.
    pub(crate) fn prepare(&mut self, round: u64) -> Result<()> {
        self.buffers[self.dst.buffer].fill(self.dst.whole(), &[0xee; PAGE])?;
        for block in 0..self.src.blocks() {
            let range = self.src.block(block);
            let tile = match (&self.reduction, self.spec.operation.kind()) {
                (None, _) => pattern::moved(mix(self.spec.seed, round), self.rank, block),
                (Some(_), None) => self.reduced(round, 0).input(block, range.len()),
                (Some(_), Some(_)) => self.reduced(round, block).input(self.rank, range.len()),
            };
            self.buffers[self.src.buffer].fill(range, &tile)?;
        }
        Ok(())
    }

    /// Checks the output of one call on the inputs of `round`.
    pub(super) fn verify(&self, round: u64, root: usize) -> Result<()> {
        use Kind::*;
        let (kind, rank) = (self.spec.operation.kind(), self.rank);
        let is_for_root = matches!(kind, Some(Reduce | Gather | Gatherv));
        if (is_for_root && rank != root) || (kind == Some(Exscan) && rank == 0) {
            return Ok(());
        }
        let own = if kind.is_some() && self.src.blocks() > 1 { rank } else { 0 };
        for block in 0..self.dst.blocks() {
            let bytes = self.buffers[self.dst.buffer].read(self.dst.block(block))?;
            let mismatch = if self.reduction.is_some() {
                self.reduced(round, own).mismatch(&bytes)
            } else {
                let (from, sent_as) = match kind {
                    None => (rank, block),
                    Some(Bcast | Scatter | Scatterv) => (root, own),
                    Some(_) => (block, own),
                };
                let tile = pattern::moved(mix(self.spec.seed, round), from, sent_as);
                let offset = pattern::first_difference(&bytes, &tile);
                offset.map(|offset| format!("byte {offset} is not the one that rank {from} sent"))
            };
            if let Some(mismatch) = mismatch {
                let (name, len) = (<&str>::from(self.spec.operation), bytes.len());
                bail!("wrong result of {name} on rank {rank}: in {len} bytes, {mismatch}");
            }
        }
        Ok(())
    }
}
