//! Collectives over NCCL: a communicator's life.
//!
//! NCCL is opened only when a GPU collective first needs it, so a program that brings its own copy
//! has loaded that by then.
//!
//! Communicators block. With the other sort, NCCL may start a thread for every call, and before 2.28
//! it lets a thread have only one call in progress. But a blocking call waits for any peer that it has
//! to connect. So the creation, and each call that is new, run on a `Helper`, while
//! Plenum watches for timeouts and dead ranks. All other calls are made on the caller's thread.
//!
//! Every `unsafe` block here is a call to NCCL or the driver. Its pointers are to local variables, to
//! memory that this crate allocated, or to a `Region`, which Plenum keeps valid until the work is done.

mod calls;
mod helper;
mod known;

use std::{ffi::CStr, ptr::null_mut, time::Duration};

use plenum_components::{
    Error, Result,
    device::{Address, CallInfo, GpuCall, List, Member, Plugin, Setup, Stream, Transport},
    error,
};
use plenum_cuda_sys::{
    cuda, finished,
    nccl::{self, ncclComm_t, ncclUniqueId},
};

use crate::{calls::Group, helper::Helper, known::Known};

plenum_components::export_device!(Nccl);

/// Calls the driver or NCCL.
macro_rules! call {
    ($($call:tt)*) => {
        // SAFETY: see the crate.
        unsafe { plenum_cuda_sys::call!($($call)*) }
    };
}
use call;

/// How long an abort waits for the helper to come out of NCCL.
const GRACE: Duration = Duration::from_millis(250);

struct Nccl {
    rank: usize,
    /// `None` until it is made, and after `abort`.
    comm: Option<Communicator>,
    /// A byte of GPU memory for barriers to reduce.
    token: u64,
    known: Known,
    /// While there is one, the communicator is its alone. The first one makes it.
    helper: Option<Helper<Option<Communicator>>>,
    failure: Option<Error>,
}

struct Communicator(ncclComm_t);

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Communicator {}

impl Communicator {
    fn join(id: ncclUniqueId, rank: i32, size: i32) -> Result<Self> {
        let mut comm = Self(null_mut());
        let made = call!(nccl::ncclCommInitRankConfig(&mut comm.0, size, id, rank, null_mut()));
        if finished(made, nccl::ncclInProgress as u32)? {
            Ok(comm)
        } else {
            Err(error!(Unsupported, "NCCL_COMM_BLOCKING=0 forbids blocking communicators"))
        }
    }

    fn check(&self) -> Result<()> {
        let mut state = 0u32;
        call!(nccl::ncclCommGetAsyncError(self.0, (&raw mut state).cast()))?;
        match state {
            0 => Ok(()),
            _ => Err(error!(Transport, "NCCL failed: {} ({state})", nccl::describe(state))),
        }
    }
}

impl Drop for Communicator {
    /// `ncclCommDestroy` may wait for peers. An abort loses nothing: a call ends only once all have run it.
    fn drop(&mut self) {
        if !self.0.is_null() {
            let _ = call!(nccl::ncclCommAbort(self.0));
        }
    }
}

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

    fn serves(question: &CallInfo) -> bool {
        !question.reduces || calls::reduction(question).is_some()
    }

    fn open(setup: &Setup) -> Result<Self> {
        Self::probe(true)?;
        cuda::load()?;
        let mut token = 0;
        call!(cuda::cuMemAlloc_v2(&mut token, 1))?;
        let known = Known::default();
        Ok(Self { rank: setup.rank, comm: None, token, known, helper: None, failure: None })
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
        let (rank, size) = (self.rank as i32, members.len() as i32);
        self.helper = Some(Helper::start(move || Communicator::join(id, rank, size).map(Some))?);
        Ok(())
    }

    fn launch(&mut self, job: &GpuCall<'_>, stream: Stream) -> Result<()> {
        let comm = self.comm.as_ref().expect("connect is through").0;
        let group =
            Group { comm, rank: self.rank, stream: stream.handle() as _, token: self.token };
        if !self.known.learn(job) {
            return group.run(job);
        }
        let GpuCall { what: &what, root, algorithm, patience, .. } = *job;
        let pairs = job.pairs.to_vec();
        self.helper = Some(Helper::start(move || {
            group.run(&GpuCall {
                what: &what,
                root,
                algorithm,
                patience,
                pairs: pairs[..].into(),
            })?;
            Ok(None)
        })?);
        Ok(())
    }

    fn poll(&mut self) -> Result<bool> {
        match self.helper.take_if(|helper| helper.ends_within(Duration::ZERO)).map(Helper::result) {
            Some(Ok(Some(made))) => self.comm = Some(made),
            Some(Err(failure)) => self.failure = Some(failure),
            _ => {}
        }
        match (&self.failure, &self.helper, &self.comm) {
            (Some(failure), ..) => Err(failure.clone()),
            (None, None, Some(comm)) => comm.check().map(|()| true),
            _ => Ok(false),
        }
    }

    /// NCCL's manual wants no thread inside a communicator that is aborted, so the helper gets time to
    /// leave. If it stays, it is waiting for a peer. Only the abort can end that wait, release earlier
    /// kernels and keep this one from being launched after its call has failed.
    ///
    /// A creation has nothing to abort yet. Its helper is left to drop whatever it makes.
    fn abort(&mut self) -> Result<()> {
        let helper = self.helper.take();
        if let Some(comm) = self.comm.take() {
            let stuck = helper.filter(|helper| !helper.ends_within(GRACE));
            drop(comm);
            if stuck.is_some_and(|helper| !helper.ends_within(GRACE)) {
                return Err(error!(Transport, "a call to NCCL has outlasted its abort"));
            }
        }
        Ok(())
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        let _ = self.abort();
        let _ = call!(cuda::cuMemFree_v2(self.token));
    }
}
