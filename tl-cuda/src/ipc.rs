//! Collectives over CUDA IPC. Each is an exchange in which members push straight to each other.
//!
//! An exchange runs in rounds, each of which moves at most one fragment each way between two members.
//! Both know how many rounds their pair needs, and each keeps the pair's sequence number itself, so no
//! size has to be known to all.

use std::{ffi::CStr, sync::OnceLock};

use bytemuck::Zeroable;
use plenum_components::{
    Kind, Result,
    device::{
        Address, CallInfo, GpuCall, List, Member, Pair, Plugin, Region, Setup, Stream, Transport,
    },
    error,
};
use plenum_cuda_sys::{call, cuda::CU_STREAM_WAIT_VALUE_GEQ};

use crate::{
    driver::{self, Kernel, raw},
    gpu::{Gpu, lock},
    kernel::{self, COPY, MAX_MEMBERS, PUSH, REDUCE, Round, SYNC},
    workspace::{ALL_FLAGS, FLAGS, Workspace},
};

const TWO_SHOT: usize = 1;

pub(crate) struct Ipc {
    kernel: &'static Kernel,
    rank: usize,
    /// The most bytes that a pair moves each way in a round.
    fragment: usize,
    own: Workspace,
    /// By rank, as far as they are open.
    workspaces: Vec<Workspace>,
    /// How many rounds this member has had with each other one.
    sequences: [u64; MAX_MEMBERS],
    /// Processes on one GPU are time-sliced, so there the stream waits for peers, and the kernel does not.
    shares_gpu: bool,
    aborted: bool,
}

/// What tells this process from the others, whatever their PID namespaces.
fn process() -> [u8; 8] {
    use std::hash::{BuildHasher, RandomState};
    static PROCESS: OnceLock<u64> = OnceLock::new();
    PROCESS.get_or_init(|| RandomState::new().hash_one(std::process::id())).to_ne_bytes()
}

impl Ipc {
    /// Each member reduces one slice of the vector, and then hands it to all.
    ///
    /// Two exchanges and `2 n (p-1) / p` bytes, where a single one moves `(p-1) n`.
    fn two_shot(&mut self, call: &GpuCall<'_>, stream: Stream) -> Result<()> {
        let (Pair { send: src, recv: dst }, members) = (call.pairs[self.rank], call.pairs.len());
        let stride = src.len().div_ceil(members).next_multiple_of(16);
        let slice = |whole: Region, member: usize| whole.slice(member * stride, stride);
        let own = slice(dst, self.rank);
        self.exchange(call, |member| Pair { send: slice(src, member), recv: own }, REDUCE, stream)?;
        self.exchange(call, |member| Pair { send: own, recv: slice(dst, member) }, COPY, stream)
    }

    /// Sends and receives `pair_with` each member, and applies the phase `take`, `COPY` or `REDUCE`, to what came.
    fn exchange(
        &mut self,
        call: &GpuCall<'_>,
        pair_with: impl Fn(usize) -> Pair,
        take: u32,
        stream: Stream,
    ) -> Result<()> {
        let members = call.pairs.len();
        let is_barrier = call.what.kind.is_signal();
        let longest =
            (0..members).map(&pair_with).map(|pair| pair.send.len().max(pair.recv.len())).max();
        for offset in (0..longest.unwrap_or(0).max(is_barrier.into())).step_by(self.fragment) {
            let mut round = Round::new(call.what, members, call.patience);
            for (member, entry) in round.pairs[..members].iter_mut().enumerate() {
                let Pair { send, recv } = pair_with(member);
                let [send, recv] = [send, recv].map(|whole| whole.slice(offset, self.fragment));
                *entry = self.plan(member, Pair { send, recv }, is_barrier);
            }
            self.run(&mut round, take, stream)?;
        }
        Ok(())
    }

    /// One round's work with `member`.
    fn plan(&mut self, member: usize, Pair { send, recv }: Pair, is_barrier: bool) -> kernel::Pair {
        let mut pair = kernel::Pair::zeroed();
        (pair.recv, pair.recv_len) = (recv.address(), recv.len() as u64);
        if member == self.rank {
            pair.inbox = send.address();
        } else if is_barrier || !send.is_empty() || !recv.is_empty() {
            self.sequences[member] += 1;
            let (theirs, members, sequence) =
                (self.workspaces[member], self.workspaces.len(), self.sequences[member]);
            (pair.send, pair.send_len, pair.sequence) =
                (send.address(), send.len() as u64, sequence);
            (pair.outbox, pair.their_flags) =
                (theirs.buffer(self.rank, members, sequence), theirs.flags(self.rank));
            (pair.inbox, pair.our_flags) =
                (self.own.buffer(member, members, sequence), self.own.flags(member));
        }
        pair
    }

    fn run(&self, round: &mut Round, take: u32, stream: Stream) -> Result<()> {
        // SAFETY: `plan` took each address from a `Region` of the call, or from an open workspace.
        unsafe {
            if !self.shares_gpu {
                return self.kernel.launch(round, PUSH | SYNC | take, stream);
            }
            self.kernel.launch(round, PUSH, stream)?;
            let peers = round.pairs.iter().filter(|pair| pair.sequence != 0);
            let (on, at_least) = (raw(stream), CU_STREAM_WAIT_VALUE_GEQ as u32);
            for pair in peers.clone() {
                call!(cuda::cuStreamWriteValue32_v2(
                    on,
                    pair.their_flags,
                    pair.sequence as u32,
                    0
                ))?;
            }
            for &kernel::Pair { our_flags, sequence, .. } in peers {
                call!(cuda::cuStreamWaitValue32_v2(on, our_flags, sequence as u32, at_least))?;
            }
            self.kernel.launch(round, take, stream)
        }
    }
}

impl Plugin for Ipc {
    const NAME: &'static CStr = c"cuda";
    const SCORE: u32 = 40;
    const ALGORITHMS: &'static CStr = c"one_shot two_shot";
    // A large broadcast sends the root's bytes once for each peer, so it is left to NCCL's rings.
    const RULES: &'static CStr =
        c"allreduce:512k-inf:[3-4]:@two_shot#allreduce:256k-inf:[5-inf]:@two_shot#bcast,reduce:1m-inf:[3-inf]:10";

    fn probe(insist: bool) -> Result<String> {
        crate::probe::probe(insist)
    }

    fn serves(call: &CallInfo) -> bool {
        call.one_host
            && call.members <= MAX_MEMBERS
            && (!call.reduces || kernel::reduces(call.datatype))
    }

    fn open(setup: &Setup) -> Result<Self> {
        let gpu = Gpu::get()?;
        let kernel = gpu.kernel.as_ref().map_err(Clone::clone)?;
        let capacity = Workspace::capacity(setup.members);
        let fragment =
            if setup.chunk_size == 0 { capacity } else { capacity.min(setup.chunk_size / 16 * 16) };
        let (own, stream) = (Workspace::take()?, lock(&gpu.staging).stream);
        // SAFETY: a workspace starts with its flags, and is never freed.
        unsafe { call!(cuda::cuMemsetD32Async(own.0, 0, ALL_FLAGS as usize / 4, raw(stream))) }?;
        driver::synchronize(stream)?;
        let (workspaces, sequences) = Default::default();
        Ok(Self {
            kernel,
            rank: setup.rank,
            fragment,
            own,
            workspaces,
            sequences,
            shares_gpu: false,
            aborted: false,
        })
    }
}

impl Transport for Ipc {
    fn address(&mut self) -> Result<Address> {
        let mut address = Address([0; 128]);
        address.0[..64].copy_from_slice(&driver::ipc_export(self.own.0)?);
        address.0[64..72].copy_from_slice(&process());
        Ok(address)
    }

    fn connect(&mut self, members: List<'_, Member>) -> Result<()> {
        for (rank, member) in members.iter().enumerate() {
            self.shares_gpu |= members[..rank].iter().any(|earlier| earlier.gpu == member.gpu);
            let (exported, process_there) = (&member.address.0[..64], &member.address.0[64..72]);
            self.workspaces.push(if rank == self.rank {
                self.own
            } else if process_there == process() {
                return Err(error!(Unsupported, "rank {rank} is in the same process"));
            } else {
                Workspace(driver::ipc_import(exported)?)
            });
        }
        Ok(())
    }

    fn launch(&mut self, call: &GpuCall<'_>, stream: Stream) -> Result<()> {
        if call.what.kind == Kind::Allreduce && call.algorithm == TWO_SHOT {
            return self.two_shot(call, stream);
        }
        let take = if call.what.reduces { REDUCE } else { COPY };
        self.exchange(call, |member| call.pairs[member], take, stream)
    }

    fn poll(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Sets the flags as if every peer were far ahead. The value ends both 32-bit and 64-bit waits.
    fn abort(&mut self) -> Result<()> {
        self.aborted = true;
        let stream = raw(lock(&Gpu::get()?.staging).stream);
        for (member, &sequence) in self.sequences[..self.workspaces.len()].iter().enumerate() {
            let ahead = (sequence as u32).wrapping_add(1 << 16) | 1 << 16;
            let flags = self.own.flags(member);
            // SAFETY: they are in our own workspace.
            unsafe { call!(cuda::cuMemsetD32Async(flags, ahead, FLAGS as usize / 4, stream)) }?;
        }
        Ok(())
    }
}

impl Drop for Ipc {
    fn drop(&mut self) {
        // After an abort, kernels here and elsewhere may still be using the workspaces.
        if !self.aborted {
            for workspace in self.workspaces.iter().filter(|workspace| workspace.0 != self.own.0) {
                // SAFETY: `connect` opened it, and every call on this connection has ended.
                let _ = unsafe { call!(cuda::cuIpcCloseMemHandle(workspace.0)) };
            }
            self.own.give_back();
        }
    }
}
