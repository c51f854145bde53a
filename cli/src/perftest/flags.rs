//! The command line of `perftest`: the reference's flags, and ours.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;
use plenum::{Datatype, Kind, Op, raw::Reduction};
use plenum_components::Memory;
use plenum_cuda_sys::caller::Device;
use strum::VariantArray;

use super::sizes::Generator;
use crate::{
    bench::{MEMORIES, Operation, Schedule, Spec},
    ranks::RankFlags,
    values::{one_of, size, within},
};

const EXAMPLES: &str = "\
Examples:
  plenum perftest                           allreduce on this host, from 8 B to 4 MiB
  plenum perftest --ranks 4 -c bcast,alltoall -b 1 -e 1M -F --chart times.svg
  mpirun -n 64 ucc_perftest -c allreduce -d float64 -b 1K -e 16M --json run.json";

const MAX_ITERATIONS: u64 = 100_000_000;
/// A call with this many elements on either side gets fewer iterations.
const LARGE: usize = 1 << 16;

/// Time collectives and check their results
///
/// Each sample covers one call from init to finalize. Times are in microseconds: avg, min and max
/// of the ranks' means, the mean of their medians, and the highest of their 99th percentiles.
/// It runs under mpirun, prterun, oshrun and srun --mpi=pmix, or starts ranks on this host itself.
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Flags {
    /// The collectives or local operations to time, joined by commas
    #[arg(short = 'c', long = "collective", value_name = "NAME", default_value = "allreduce")]
    #[arg(value_delimiter = ',', ignore_case = true, value_parser = one_of(Operation::all()))]
    #[arg(action = clap::ArgAction::Set)]
    pub(super) operations: Vec<Operation>,
    /// The first number of elements for each rank, such as 128 or 4K
    #[arg(short = 'b', long, value_name = "COUNT", value_parser = size)]
    pub(super) begin: Option<usize>,
    /// The last number of elements for each rank
    #[arg(short = 'e', long, value_name = "COUNT", value_parser = size)]
    pub(super) end: Option<usize>,
    /// Multiply the count by this from row to row
    #[arg(short = 'f', long, value_name = "N", default_value_t = 2, value_parser = within(2..))]
    pub(super) factor: usize,
    /// The type of the elements
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "float32", ignore_case = true)]
    #[arg(value_parser = one_of(Datatype::VARIANTS.iter().copied()))]
    pub(super) datatype: Datatype,
    /// The reduction
    #[arg(short = 'o', long, default_value = "sum", ignore_case = true)]
    #[arg(value_parser = one_of([Op::Sum, Op::Prod, Op::Min, Op::Max, Op::Avg]))]
    op: Op,
    /// Where the buffers live
    #[arg(short = 'm', long, value_name = "KIND", default_value = "host")]
    #[arg(value_parser = one_of(MEMORIES.map(|(name, _)| name)).map(memory_named))]
    memory: Memory,
    /// Where the destination lives, if not with the source
    #[arg(long, value_name = "KIND", conflicts_with = "in_place")]
    #[arg(value_parser = one_of(MEMORIES.map(|(name, _)| name)).map(memory_named))]
    dst_memory: Option<Memory>,
    /// Timed calls in a row [default: 1000, and 200 from 64K elements]
    #[arg(short = 'n', long, value_name = "N", value_parser = within(1..=MAX_ITERATIONS))]
    iterations: Option<usize>,
    /// Untimed calls before those [default: 100, and 20 from 64K elements]
    #[arg(short = 'w', long, value_name = "N", value_parser = within(0..=MAX_ITERATIONS))]
    warmup: Option<usize>,
    /// The root
    #[arg(short = 'r', long, value_name = "RANK", default_value_t = 0)]
    pub(super) root: usize,
    /// Move the root on by this after each call, unless the request is persistent
    #[arg(short = 'S', long, value_name = "N", default_value_t = 0)]
    root_shift: usize,
    /// Run in place
    #[arg(short = 'i', long)]
    in_place: bool,
    /// Init one request and post it again and again
    #[arg(short = 'p', long)]
    persistent: bool,
    /// Post on a GPU stream
    #[arg(short = 'T', long)]
    triggered: bool,
    /// Accepted for the reference's sake: Plenum needs no memory to be mapped
    #[arg(short = 'M', long, value_name = "MODE", value_parser = ["none", "local", "global"])]
    map: Option<String>,
    /// The number of inputs of a local operation [default: 1 for memcpy, or else 2]
    #[arg(short = 'N', long, value_name = "N", value_parser = within(1..=4096))]
    buffers: Option<usize>,
    /// Take the counts from exp:min=N[@max=M], or for alltoallv from file:name=F[@nrep=N] or
    /// matrix:kind=0-3[@nrep=N][@token_size=KB][@num_tokens=N][@tgt_group_size=N][@shuffle=0|1]
    #[arg(long = "gen", value_name = "SPEC")]
    pub(super) generator: Option<Generator>,
    /// The seed of the data and of generated matrices
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,
    /// Do not check the results
    #[arg(long)]
    no_check: bool,

    /// Add the bus bandwidth to the table
    #[arg(short = 'F', long, help_heading = "Output")]
    pub(super) bandwidth: bool,
    /// Print the reference's columns and no others, as ucc_perftest always does
    #[arg(long, help_heading = "Output")]
    pub(super) plain: bool,
    /// Save the rows as JSON; with no FILE, print that instead of the table
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) json: Option<Option<PathBuf>>,
    /// Save the rows as CSV; with no FILE, print that instead of the table
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) csv: Option<Option<PathBuf>>,
    /// Draw latency and bandwidth as SVG
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) chart: Option<PathBuf>,

    #[command(flatten)]
    pub(super) ranks: RankFlags,
}

fn memory_named(name: &str) -> Memory {
    MEMORIES.iter().find(|(known, _)| *known == name).expect("it is one of them").1
}

impl Flags {
    /// Refuses flags that do not fit together, before any rank is started.
    pub(super) fn check(&self) -> Result<()> {
        if let Some((begin, end)) = self.begin.zip(self.end) {
            ensure!(begin <= end, "-b {begin} is above -e {end}");
        }
        if self.operations.iter().any(|operation| operation.reduces()) {
            Reduction::builtin(self.datatype, self.op)?;
        }
        if self.generator.as_ref().is_some_and(Generator::makes_matrices) {
            let is_alltoallv = self.operations == [Operation::Collective(Kind::Alltoallv)];
            ensure!(is_alltoallv && !self.in_place, "this --gen needs -c alltoallv, without -i");
        }
        let has_sizes = self.operations.iter().any(|operation| operation.moves_data());
        ensure!(has_sizes || self.chart.is_none(), "--chart needs a collective that has a size");
        let uses_host = self.memories().contains(&Memory::Host);
        ensure!(!self.triggered || !uses_host, "-T needs GPU memory: add -m cuda");
        let is_local = self.operations.iter().any(|operation| operation.kind().is_none());
        ensure!(
            !is_local || !self.uses_gpu(),
            "the local operations are measured only with -m host"
        );
        ensure!(
            self.json != Some(None) || self.csv != Some(None),
            "only one of --json and --csv can be printed: give the other a file"
        );
        Ok(())
    }

    pub(super) fn uses_gpu(&self) -> bool {
        self.memories().iter().any(|memory| matches!(memory, Memory::Cuda | Memory::CudaManaged))
    }

    /// Where the source and the destination live.
    fn memories(&self) -> [Memory; 2] {
        [self.memory, self.dst_memory.unwrap_or(self.memory)]
    }

    pub(super) fn spec(&self, operation: Operation) -> Spec {
        let [memory, dst_memory] = self.memories();
        Spec {
            operation,
            datatype: self.datatype,
            op: self.op,
            memory,
            dst_memory: if operation.kind() == Some(Kind::Bcast) { memory } else { dst_memory },
            in_place: self.in_place && operation.kind().is_some(),
            inputs: self.buffers.unwrap_or(if operation == Operation::Memcpy { 1 } else { 2 }),
            seed: self.seed,
        }
    }

    /// The calls for a row whose larger side has `elements`.
    pub(super) fn schedule(&self, elements: usize) -> Schedule {
        let (warmup, iterations) = if elements < LARGE { (100, 1000) } else { (20, 200) };
        Schedule {
            warmup: self.warmup.unwrap_or(warmup),
            iterations: self.iterations.unwrap_or(iterations),
            root: self.root,
            root_shift: self.root_shift,
            persistent: self.persistent,
            stream: Device::chosen().ok().filter(|_| self.triggered).map(Device::stream),
            check: !self.no_check,
        }
    }
}
