//! Collectives over NCCL: a communicator's life.
//!
//! NCCL is opened only when a GPU collective first needs it, so a program that brings its own copy
//! has loaded that by then. Any of its calls may stop to connect a peer, so no communicator blocks:
//! Plenum polls it, and meanwhile watches for timeouts and dead ranks.
//!
//! Every `unsafe` block here is a call to NCCL or the driver. Its pointers are to local variables, to
//! memory that this crate allocated, or to a `Region`, which Plenum keeps valid until the work is done.

mod calls;

use std::{ffi::CStr, ptr::null_mut};

use plenum_components::{
    Result,
    device::{Address, Job, List, Member, Plugin, Question, Setup, Stream, Transport},
    error,
};
use plenum_cuda_sys::{
    cuda::{self, CUstream},
    finished,
    nccl::{self, ncclComm_t, ncclUniqueId},
};

plenum_components::export_device!(Nccl);

/// Calls the driver or NCCL.
macro_rules! call {
    ($($call:tt)*) => {
        // SAFETY: see the crate.
        unsafe { plenum_cuda_sys::call!($($call)*) }
    };
}
use call;

const IN_PROGRESS: u32 = nccl::ncclInProgress as u32;

struct Nccl {
    rank: usize,
    /// Null before `connect` and after `abort`.
    comm: ncclComm_t,
    /// A byte of GPU memory for barriers to reduce.
    token: u64,
    /// Memory to free, on its stream, once the last launch is through.
    spent: Option<(u64, CUstream)>,
}

// SAFETY: any thread may use a communicator or a stream, one at a time.
unsafe impl Send for Nccl {}

impl Plugin for Nccl {
    const NAME: &'static CStr = c"nccl";
    const SCORE: u32 = 20;
    const ALGORITHMS: &'static CStr = c"nccl";
    const RULES: &'static CStr = c"";

    fn probe(_: bool) -> Result<String> {
        nccl::load().map_err(|cause| error!(NotFound, "no NCCL 2.14 or later: {cause}"))?;
        let mut version = 0;
        call!(nccl::ncclGetVersion(&mut version))?;
        Ok(format!("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100))
    }

    fn serves(question: &Question) -> bool {
        !question.reduces || calls::reduction(question).is_some()
    }

    fn open(setup: &Setup) -> Result<Self> {
        Self::probe(true)?;
        cuda::load()?;
        let mut token = 0;
        call!(cuda::cuMemAlloc_v2(&mut token, 1))?;
        Ok(Self { rank: setup.rank, comm: null_mut(), token, spent: None })
    }
}

impl Transport for Nccl {
    fn address(&mut self) -> Result<Address> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        if self.rank == 0 {
            call!(nccl::ncclGetUniqueId(&mut id))?;
        }
        Ok(Address(bytemuck::cast(id.internal)))
    }

    /// Whether two ranks may share a GPU is left to NCCL, whose settings can allow it.
    fn connect(&mut self, members: List<'_, Member>) -> Result<()> {
        let id = ncclUniqueId { internal: bytemuck::cast(members[0].address) };
        let (size, rank, mut config) = (members.len() as i32, self.rank as i32, nccl::NOT_BLOCKING);
        let comm = &mut self.comm;
        let started = call!(nccl::ncclCommInitRankConfig(comm, size, id, rank, &mut config));
        finished(started, IN_PROGRESS).map(drop)
    }

    fn launch(&mut self, job: &Job<'_>, stream: Stream) -> Result<()> {
        let Self { comm, rank, token, .. } = *self;
        let (stream, mut copies) = (stream.handle() as CUstream, 0);
        if let len @ 1.. = calls::bytes_replaced(job, rank) {
            call!(cuda::cuMemAllocAsync(&mut copies, len, stream))?;
            self.spent = Some((copies, stream));
        }
        call!(nccl::ncclGroupStart())?;
        let added = calls::Group { comm, rank, stream, token, copies }.add(job);
        added.and(finished(call!(nccl::ncclGroupEnd()), IN_PROGRESS)).map(drop)
    }

    fn poll(&mut self) -> Result<bool> {
        let mut state = 0u32;
        call!(nccl::ncclCommGetAsyncError(self.comm, (&raw mut state).cast()))?;
        if state != 0 && state != IN_PROGRESS {
            return Err(error!(Transport, "NCCL failed: {} ({state})", nccl::describe(state)));
        }
        if let Some((address, stream)) = self.spent.take_if(|_| state == 0) {
            call!(cuda::cuMemFreeAsync(address, stream))?;
        }
        Ok(state == 0)
    }

    fn abort(&mut self) -> Result<()> {
        let comm = std::mem::replace(&mut self.comm, null_mut());
        if !comm.is_null() {
            call!(nccl::ncclCommAbort(comm))?;
        }
        Ok(())
    }
}

impl Drop for Nccl {
    /// `ncclCommDestroy` may wait for peers. An abort loses nothing: a call ends only once all have run it.
    fn drop(&mut self) {
        let _ = self.abort();
        let _ = call!(cuda::cuMemFree_v2(self.token));
    }
}
