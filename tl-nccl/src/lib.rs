//! Collectives over NCCL: its own where it has one, and grouped sends and receives elsewhere.
//!
//! NCCL is opened only when a GPU collective first needs it, so a program that brings its own copy
//! has loaded that by then.
//!
//! Every `unsafe` block here is a call to NCCL or the driver. Its pointers are to local variables, to
//! memory that this crate allocated, or to a `Region`, which Plenum keeps valid until the work is done.

use std::ffi::CStr;

use plenum_components::{
    Datatype, Kind, Op, Result,
    device::{Address, Job, List, Member, Plugin, Question, Setup, Stream, Transport},
    error,
};
use plenum_cuda_sys::{cuda, finished, nccl::*};

plenum_components::export_device!(Nccl);

/// Calls the driver or NCCL, and returns early if that fails.
macro_rules! call {
    ($($function:ident)::+($($argument:expr),*)) => {
        // SAFETY: see the crate.
        unsafe { $($function)::+($($argument),*) }?
    };
}

struct Nccl {
    rank: usize,
    /// A communicator that does not block starts a thread for each call, so triggered posts avoid it.
    blocking: bool,
    /// Zero before `connect` and after `abort`.
    comm: usize,
    /// A byte of GPU memory for barriers to reduce.
    token: u64,
    /// Memory to free, on its stream, once the last launch is through.
    spent: Option<(u64, usize)>,
}

fn reduction(what: &Question) -> Option<(u32, u32)> {
    let datatype = match what.datatype {
        Datatype::Int8 => ncclInt8,
        Datatype::Uint8 => ncclUint8,
        Datatype::Int32 => ncclInt32,
        Datatype::Uint32 => ncclUint32,
        Datatype::Int64 => ncclInt64,
        Datatype::Uint64 => ncclUint64,
        Datatype::Float16 => ncclFloat16,
        Datatype::Bfloat16 => ncclBfloat16,
        Datatype::Float32 => ncclFloat32,
        Datatype::Float64 => ncclFloat64,
        _ => return None,
    };
    let op = match what.op {
        Op::Sum => ncclSum,
        Op::Prod => ncclProd,
        Op::Max => ncclMax,
        Op::Min => ncclMin,
        Op::Avg => ncclAvg,
        _ => return None,
    };
    Some((datatype, op))
}

impl Nccl {
    /// Adds `job` to the open group.
    fn submit(&self, job: &Job<'_>, copies: u64, stream: usize) -> Result<()> {
        let (pairs, comm, root) = (&*job.pairs, self.comm, job.root as i32);
        let (send, recv) = (pairs[self.rank].send, pairs[self.rank].recv);
        let (datatype, op) = reduction(&job.what).unwrap_or((ncclUint8, ncclSum));
        let count = |bytes: usize| bytes / job.what.datatype.size();
        match job.what.kind {
            Kind::Barrier | Kind::Fanin | Kind::Fanout => {
                call!(ncclAllReduce(self.token, self.token, 1, ncclUint8, ncclSum, comm, stream))
            }
            Kind::Allreduce => call!(ncclAllReduce(
                send.address(),
                recv.address(),
                count(send.len()),
                datatype,
                op,
                comm,
                stream
            )),
            Kind::ReduceScatter => {
                call!(ncclReduceScatter(
                    pairs[0].send.address(),
                    recv.address(),
                    count(recv.len()),
                    datatype,
                    op,
                    comm,
                    stream
                ))
            }
            Kind::Reduce | Kind::ReduceScatterv => {
                for (owner, pair) in
                    pairs.iter().enumerate().filter(|(_, pair)| !pair.send.is_empty())
                {
                    let result = if owner == self.rank { recv.address() } else { 0 };
                    call!(ncclReduce(
                        pair.send.address(),
                        result,
                        count(pair.send.len()),
                        datatype,
                        op,
                        owner as i32,
                        comm,
                        stream
                    ));
                }
            }
            Kind::Allgather => call!(ncclAllGather(
                send.address(),
                pairs[0].recv.address(),
                send.len(),
                ncclUint8,
                comm,
                stream
            )),
            Kind::Bcast => {
                let buf = pairs[job.root].recv;
                call!(ncclBroadcast(
                    buf.address(),
                    buf.address(),
                    buf.len(),
                    ncclUint8,
                    root,
                    comm,
                    stream
                ));
            }
            _ => self.exchange(job, copies, stream)?,
        }
        Ok(())
    }

    /// Sends and receives each pair. A block that is replaced in place is sent from `copies`.
    fn exchange(&self, job: &Job<'_>, mut copies: u64, stream: usize) -> Result<()> {
        for (peer, pair) in job.pairs.iter().enumerate() {
            let (mut send, recv, len) = (pair.send.address(), pair.recv.address(), pair.send.len());
            if peer == self.rank {
                if len > 0 && send != recv {
                    call!(cuda::cuMemcpyAsync(recv, send, len, stream));
                }
                continue;
            }
            if len > 0 {
                if send == recv {
                    call!(cuda::cuMemcpyAsync(copies, send, len, stream));
                    (send, copies) = (copies, copies + len as u64);
                }
                call!(ncclSend(send, len, ncclUint8, peer as i32, self.comm, stream));
            }
            if !pair.recv.is_empty() {
                call!(ncclRecv(recv, pair.recv.len(), ncclUint8, peer as i32, self.comm, stream));
            }
        }
        Ok(())
    }

    /// Room for the blocks that an alltoall replaces in place, if any.
    fn room_for_copies(&mut self, job: &Job<'_>, stream: usize) -> Result<u64> {
        let replaced = job.pairs.iter().enumerate().filter(|&(peer, pair)| {
            peer != self.rank && pair.send.address() == pair.recv.address()
        });
        let (mut address, len) = (0, replaced.map(|(_, pair)| pair.send.len()).sum());
        if len > 0 && matches!(job.what.kind, Kind::Alltoall | Kind::Alltoallv) {
            call!(cuda::cuMemAllocAsync(&mut address, len, stream));
            self.spent = Some((address, stream));
        }
        Ok(address)
    }
}

impl Plugin for Nccl {
    const NAME: &'static CStr = c"nccl";
    const SCORE: u32 = 20;
    const ALGORITHMS: &'static CStr = c"nccl";
    const RULES: &'static CStr = c"";

    fn probe(_: bool) -> Result<String> {
        load().map_err(|cause| error!(NotFound, "no NCCL 2.14 or later: {cause}"))?;
        let mut version = 0;
        call!(ncclGetVersion(&mut version));
        Ok(format!("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100))
    }

    fn serves(question: &Question) -> bool {
        !question.reduces || reduction(question).is_some()
    }

    fn open(setup: &Setup) -> Result<Self> {
        Self::probe(true)?;
        cuda::load()?;
        let mut token = 0;
        call!(cuda::cuMemAlloc_v2(&mut token, 1));
        Ok(Self { rank: setup.rank, blocking: setup.may_block, comm: 0, token, spent: None })
    }
}

impl Transport for Nccl {
    fn address(&mut self) -> Result<Address> {
        let mut id = UniqueId([0; 128]);
        if self.rank == 0 {
            call!(ncclGetUniqueId(&mut id));
        }
        Ok(Address(id.0))
    }

    /// Whether two ranks may share a GPU is left to NCCL, whose settings can allow it.
    fn connect(&mut self, members: List<'_, Member>) -> Result<()> {
        let (id, mut config) = (UniqueId(members[0].address.0), Config::new(self.blocking));
        // SAFETY: see the crate.
        let started = unsafe {
            ncclCommInitRankConfig(
                &mut self.comm,
                members.len() as i32,
                id,
                self.rank as i32,
                &mut config,
            )
        };
        finished(started, ncclInProgress).map(drop)
    }

    fn launch(&mut self, job: &Job<'_>, stream: Stream) -> Result<()> {
        let copies = self.room_for_copies(job, stream.handle())?;
        call!(ncclGroupStart());
        let submitted = self.submit(job, copies, stream.handle());
        // SAFETY: see the crate.
        let ended = finished(unsafe { ncclGroupEnd() }, ncclInProgress);
        submitted.and(ended).map(drop)
    }

    fn poll(&mut self) -> Result<bool> {
        let mut state = 0;
        call!(ncclCommGetAsyncError(self.comm, &mut state));
        if state != 0 && state != ncclInProgress {
            return Err(error!(Transport, "NCCL failed: {} ({state})", describe(state)));
        }
        if let Some((address, stream)) = self.spent.take_if(|_| state == 0) {
            call!(cuda::cuMemFreeAsync(address, stream));
        }
        Ok(state == 0)
    }

    fn abort(&mut self) -> Result<()> {
        if self.comm != 0 {
            call!(ncclCommAbort(std::mem::take(&mut self.comm)));
        }
        Ok(())
    }
}

impl Drop for Nccl {
    /// `ncclCommDestroy` may wait for peers. An abort loses nothing: a call ends only once all have run it.
    fn drop(&mut self) {
        let _ = self.abort();
        // SAFETY: see the crate.
        let _ = unsafe { cuda::cuMemFree_v2(self.token) };
    }
}
