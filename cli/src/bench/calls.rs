//! Calls the library on a workload's buffers, and times the calls.
//!
//! As in the reference's `ucc_perftest`, a sample covers init, post, wait and finalize (for a
//! persistent request, post and wait), and an untimed barrier follows each.

use std::time::Instant;

use anyhow::Result;
use plenum::{Kind, Team, raw::*};
use plenum_kernels as kernels;

use super::{Schedule, Times, Workload, workload::BlockRanges};

impl Workload {
    /// Makes the calls on `team`, and the barriers on `control`. The outer error is the library's;
    /// the inner one is a wrong result.
    pub(crate) fn time(
        &mut self,
        team: &Team,
        control: &Team,
        schedule: Schedule,
    ) -> Result<(Times, Result<()>)> {
        let persistent = if schedule.persistent && self.spec.operation.kind().is_some() {
            let options = Options { persistent: true, blocking: true, ..Options::default() };
            // SAFETY: there is no callback; the request is waited for whenever it is posted, and
            // is finalized below.
            Some(unsafe { team.init(self.collective(schedule.root), &options) }?)
        } else {
            None
        };
        let outcome = self.repeat(team, control, schedule, persistent.as_ref());
        persistent.map(Request::finalize).transpose()?;
        outcome
    }

    fn repeat(
        &mut self,
        team: &Team,
        control: &Team,
        schedule: Schedule,
        persistent: Option<&Request>,
    ) -> Result<(Times, Result<()>)> {
        let (mut samples, mut root) = (Vec::with_capacity(schedule.iterations), schedule.root);
        let shift = if persistent.is_some() { 0 } else { schedule.root_shift % team.size() };
        control.barrier().run()?;
        for iteration in 0..schedule.warmup + schedule.iterations {
            let start = Instant::now();
            self.call(team, root, persistent, schedule.stream)?;
            let time = start.elapsed();
            if iteration >= schedule.warmup {
                samples.push(time.as_secs_f32() * 1e6);
            }
            root = (root + shift) % team.size();
            control.barrier().run()?;
        }
        let mut verdict = Ok(());
        if schedule.check {
            self.prepare(1)?;
            self.call(team, root, persistent, schedule.stream)?;
            verdict = self.verify(1, root);
        }
        Ok((Times::of(samples), verdict))
    }

    #[inline]
    fn call(
        &mut self,
        team: &Team,
        root: usize,
        persistent: Option<&Request>,
        stream: Option<Stream>,
    ) -> plenum::Result<()> {
        match persistent {
            Some(request) => run(request, stream),
            None if self.spec.operation.kind().is_none() => self.run_locally(),
            None => self.once(team, root, stream, |_| Ok(())),
        }
    }

    /// Runs the collective once, and lets `inspect` see the request before it is finalized.
    #[inline]
    pub(crate) fn once<T>(
        &mut self,
        team: &Team,
        root: usize,
        stream: Option<Stream>,
        inspect: impl FnOnce(&Request) -> plenum::Result<T>,
    ) -> plenum::Result<T> {
        let options = Options { blocking: true, ..Options::default() };
        // SAFETY: there is no callback, and the collective has ended on return.
        let request = unsafe { team.init(self.collective(root), &options) }?;
        let outcome = run(&request, stream).and_then(|()| inspect(&request));
        request.finalize().and(outcome)
    }

    /// The message size by which the library selects an algorithm.
    pub(crate) fn selection_bytes(&mut self) -> usize {
        // SAFETY: the collective is not run.
        unsafe { self.collective(self.rank) }.kind_and_bytes(self.ranks).1
    }

    /// # Safety
    /// The workload must outlive the collective, and must not be touched while that runs.
    #[inline]
    unsafe fn collective(&mut self, root: usize) -> Collective<'static> {
        use Kind::*;
        use plenum::raw::{self as call, Collective as C};
        let kind = self.spec.operation.kind().expect("`run_locally` runs the others");
        let [src, dst] = [&self.src, &self.dst].map(|side| {
            let (start, on_gpu) = self.buffers[side.buffer].address(side.whole());
            // SAFETY: the bytes lie in the buffer, and the caller promises the rest.
            let buf = unsafe { Buf::new(start, side.whole().len()) };
            if on_gpu { buf.in_memory(plenum::raw::MemoryKind::Unknown) } else { buf }
        });
        let is_v = matches!(kind, Allgatherv | Alltoallv | Gatherv | ReduceScatterv | Scatterv);
        let blocks = |whole: Buf<'static>, side: &BlockRanges, used: bool| match (is_v, used) {
            (false, true) => Blocks::Even { whole, stride: side.offsets[1] },
            (false, false) => Blocks::NONE,
            (true, _) => {
                let blocks = side.offsets.windows(2).filter(|_| used);
                Blocks::Varied(blocks.map(|at| whole.slice(at[0], at[1] - at[0])).collect())
            }
        };
        let (sources, results) =
            (|used| blocks(src, &self.src, used), |used| blocks(dst, &self.dst, used));
        let reduction = || self.reduction.clone().expect("a reduction has one");
        let is_root = self.rank == root;
        match kind {
            Barrier => C::Barrier(call::Barrier),
            Fanin => C::Fanin(Fan { root }),
            Fanout => C::Fanout(Fan { root }),
            Bcast => C::Bcast(call::Bcast { buf: dst, root }),
            Allreduce => C::Allreduce(call::Allreduce { src, dst, reduction: reduction() }),
            Scan | Exscan => C::Scan(call::Scan {
                src,
                dst,
                reduction: reduction(),
                is_exclusive: kind == Exscan,
            }),
            Reduce => {
                let dst = if is_root { dst } else { Buf::EMPTY };
                C::Reduce(call::Reduce { src, dst, reduction: reduction(), root })
            }
            ReduceScatter | ReduceScatterv => C::ReduceScatter(call::ReduceScatter {
                src: sources(true),
                dst,
                reduction: reduction(),
            }),
            Allgather | Allgatherv => C::Allgather(call::Allgather { src, dst: results(true) }),
            Gather | Gatherv => C::Gather(call::Gather { src, dst: results(is_root), root }),
            Scatter | Scatterv => C::Scatter(call::Scatter { src: sources(is_root), dst, root }),
            Alltoall | Alltoallv => {
                C::Alltoall(call::Alltoall { src: sources(true), dst: results(true) })
            }
        }
    }

    /// Runs a local copy or reduction.
    fn run_locally(&mut self) -> plenum::Result<()> {
        let (store, len) = (kernels::Store::Cached, self.src.offsets[1]);
        let sides = [&self.src, &self.dst].map(|at| self.buffers[at.buffer].address(at.whole()));
        let [(src, false), (dst, false)] = sides else { unreachable!("it needs host memory") };
        // SAFETY: the two sides are apart, hold these blocks, and are used only during this call.
        unsafe {
            let offsets = (0..self.spec.inputs).map(|input| input * len);
            let Some(reduction) = &self.reduction else {
                offsets.for_each(|at| kernels::copy(dst.add(at), src.add(at), len, store));
                return Ok(());
            };
            self.inputs.clear();
            self.inputs.extend(offsets.map(|at| src.add(at).cast_const()));
            reduction.reduce(dst, &self.inputs, len, store)
        }
    }
}

#[inline]
fn run(request: &Request, stream: Option<Stream>) -> plenum::Result<()> {
    stream.map_or_else(|| request.post(), |stream| request.post_on(stream))?;
    request.wait()
}
