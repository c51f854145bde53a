//! A collective in NCCL's calls: its own where it has one, and sends and receives elsewhere.

use std::ffi::c_void;

use plenum_components::{
    Datatype, Kind, Op, Result,
    device::{CallInfo, GpuCall, Pair, Region},
};
use plenum_cuda_sys::{cuda::CUstream, nccl::*};

use crate::call;

/// NCCL's names for a reduction, if it has it.
pub(crate) fn reduction(what: &CallInfo) -> Option<(ncclDataType_t, ncclRedOp_t)> {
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

/// The bytes that an alltoall replaces in place, and so must send from copies.
fn bytes_replaced(job: &GpuCall<'_>, rank: usize) -> usize {
    let is_alltoall = matches!(job.what.kind, Kind::Alltoall | Kind::Alltoallv);
    let others = job.pairs.iter().enumerate().filter(|&(peer, _)| is_alltoall && peer != rank);
    others.filter(|(_, pair)| is_in_place(pair)).map(|(_, pair)| pair.send.len()).sum()
}

fn is_in_place(pair: &Pair) -> bool {
    pair.send.address() == pair.recv.address()
}

fn at(region: Region) -> *mut c_void {
    region.address() as _
}

/// Where one group of NCCL calls goes.
pub(crate) struct Group {
    pub(crate) comm: ncclComm_t,
    pub(crate) rank: usize,
    pub(crate) stream: CUstream,
    /// A byte of GPU memory for barriers to reduce.
    pub(crate) token: u64,
}

// SAFETY: any thread may use a communicator or a stream, one at a time.
unsafe impl Send for Group {}

impl Group {
    /// Puts `job` on the stream.
    pub(crate) fn run(self, job: &GpuCall<'_>) -> Result<()> {
        let mut copies = 0;
        if let len @ 1.. = bytes_replaced(job, self.rank) {
            call!(cuda::cuMemAllocAsync(&mut copies, len, self.stream))?;
        }
        call!(nccl::ncclGroupStart())?;
        let added = self.add(job, copies);
        let ended = call!(nccl::ncclGroupEnd());
        if copies != 0 {
            call!(cuda::cuMemFreeAsync(copies, self.stream))?;
        }
        added.and(ended.map_err(Into::into))
    }

    /// `copies` has room for [`bytes_replaced`].
    fn add(&self, job: &GpuCall<'_>, copies: u64) -> Result<()> {
        let (pairs, comm, on) = (&*job.pairs, self.comm, self.stream.cast());
        let Pair { send, recv } = pairs[self.rank];
        let (datatype, op) = reduction(job.what).unwrap_or((ncclUint8, ncclSum));
        let count = |region: Region| region.len() / job.what.datatype.size();
        match job.what.kind {
            Kind::Barrier | Kind::Fanin | Kind::Fanout => {
                let token = self.token as *mut c_void;
                call!(nccl::ncclAllReduce(token, token, 1, ncclUint8, ncclSum, comm, on))?;
            }
            Kind::Allreduce => {
                call!(nccl::ncclAllReduce(at(send), at(recv), count(send), datatype, op, comm, on))?
            }
            Kind::ReduceScatter => {
                let (all, count) = (at(pairs[0].send), count(recv));
                call!(nccl::ncclReduceScatter(all, at(recv), count, datatype, op, comm, on))?;
            }
            Kind::Reduce | Kind::ReduceScatterv => {
                for (root, pair) in (0..).zip(pairs).filter(|(_, pair)| !pair.send.is_empty()) {
                    let to = at(if root == self.rank as i32 { recv } else { Region::EMPTY });
                    let (from, count) = (at(pair.send), count(pair.send));
                    call!(nccl::ncclReduce(from, to, count, datatype, op, root, comm, on))?;
                }
            }
            Kind::Allgather => {
                let all = at(pairs[0].recv);
                call!(nccl::ncclAllGather(at(send), all, send.len(), ncclUint8, comm, on))?;
            }
            Kind::Bcast => {
                let (buf, root) = (pairs[job.root].recv, job.root as i32);
                call!(nccl::ncclBroadcast(at(buf), at(buf), buf.len(), ncclUint8, root, comm, on))?;
            }
            _ => self.exchange(pairs, copies)?,
        }
        Ok(())
    }

    fn exchange(&self, pairs: &[Pair], mut copies: u64) -> Result<()> {
        let (comm, on) = (self.comm, self.stream.cast());
        for (peer, pair @ &Pair { send, recv }) in (0..).zip(pairs) {
            let (mut from, len) = (send.address(), send.len());
            if peer == self.rank as i32 {
                if len > 0 && !is_in_place(pair) {
                    call!(cuda::cuMemcpyAsync(recv.address(), from, len, self.stream))?;
                }
                continue;
            }
            if len > 0 {
                if is_in_place(pair) {
                    call!(cuda::cuMemcpyAsync(copies, from, len, self.stream))?;
                    (from, copies) = (copies, copies + len as u64);
                }
                call!(nccl::ncclSend(from as _, len, ncclUint8, peer, comm, on))?;
            }
            if !recv.is_empty() {
                call!(nccl::ncclRecv(at(recv), recv.len(), ncclUint8, peer, comm, on))?;
            }
        }
        Ok(())
    }
}
