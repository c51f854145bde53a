//! The kernel of `kernels/exchange.cu`, and its argument.

use std::ptr::null_mut;

use bytemuck::Zeroable;
use plenum_components::{Datatype, Result, device::CallInfo};
use plenum_cuda_sys::cuda::{CUfunction, CUstream};

use crate::cu;

const PTX: &str = concat!(include_str!("../kernels/exchange.ptx"), "\0");

pub(crate) const MAX_MEMBERS: usize = 16;
const THREADS: u32 = 512;
/// The most blocks of a launch that meets peers. It is enough for NVLink, and leaves room for the caller.
pub(crate) const MAX_BLOCKS: u64 = 64;

/// The phases of a round.
pub(crate) const PUSH: u32 = 1;
pub(crate) const MEET: u32 = 2;
pub(crate) const COPY: u32 = 4;
pub(crate) const REDUCE: u32 = 8;

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub(crate) struct Pair {
    pub(crate) send: u64,
    pub(crate) send_len: u64,
    pub(crate) outbox: u64,
    pub(crate) inbox: u64,
    pub(crate) recv_len: u64,
    pub(crate) recv: u64,
    pub(crate) their_flags: u64,
    pub(crate) our_flags: u64,
    pub(crate) turn: u64,
}

#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Round {
    pub(crate) pairs: [Pair; MAX_MEMBERS],
    patience: u64,
    members: u32,
    phases: u32,
    datatype: u32,
    op: u32,
    divisor: u32,
}

impl Round {
    pub(crate) fn new(what: &CallInfo, members: usize, patience: u64) -> Self {
        let (datatype, op, divisor) = (what.datatype as u32, what.op as u32, what.members as u32);
        Self { patience, members: members as u32, datatype, op, divisor, ..Self::zeroed() }
    }
}

/// Whether the kernel has this type. It then has every operation that the host has for it.
pub(crate) fn reduces(datatype: Datatype) -> bool {
    use Datatype::*;
    !matches!(datatype, Int128 | Uint128 | Float128 | Float128Complex)
}

pub(crate) struct Kernel(CUfunction);

// SAFETY: any thread may launch a function.
unsafe impl Sync for Kernel {}

impl Kernel {
    pub(crate) fn load() -> Result<Self> {
        let (mut module, mut function) = (null_mut(), null_mut());
        cu!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
        cu!(cuModuleGetFunction(&mut function, module, c"plenum_exchange".as_ptr()))?;
        Ok(Self(function))
    }

    /// Puts `phases` of `round` on `stream`, with a thread for each 16 bytes as far as the blocks go.
    pub(crate) fn launch(&self, round: &mut Round, phases: u32, stream: CUstream) -> Result<()> {
        round.phases = phases;
        let longest = round.pairs.iter().map(|pair| pair.send_len.max(pair.recv_len)).max();
        let most = if phases & MEET == 0 { 16 * MAX_BLOCKS } else { MAX_BLOCKS };
        let blocks = longest.unwrap_or(0).div_ceil(16 * u64::from(THREADS)).clamp(1, most) as u32;
        let (arguments, none) = (&mut (&raw mut *round).cast(), null_mut());
        Ok(cu!(cuLaunchKernel(self.0, blocks, 1, 1, THREADS, 1, 1, 0, stream, arguments, none))?)
    }
}
