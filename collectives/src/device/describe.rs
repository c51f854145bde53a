//! A collective as the GPU transports see it: where its buffers are, and what each pair exchanges.

use smallvec::SmallVec;

use super::{CallInfo, Pair, Region, Services, staging::gpu};
use crate::{Buf, Collective, Communicator};
use plenum_components::{Datatype, Kind, Memory, Op, Result, mix};

pub(super) type Pairs = SmallVec<[Pair; 8]>;

/// An input of up to this many bytes is seldom cut into pieces.
const SHORT: usize = 32 << 10;

/// Which kinds of memory a member's buffers are in. With no bytes, neither.
#[derive(Default)]
pub(super) struct Whereabouts {
    pub(super) on_gpu: bool,
    pub(super) on_host: bool,
    /// The inputs on the GPU that are worth reading ahead in.
    pub(super) long_inputs: SmallVec<[Region; 2]>,
}

impl Collective {
    /// Asks the driver about each buffer that may be anywhere, and marks those on the GPU.
    pub(super) fn locate(&mut self) -> Result<Whereabouts> {
        let mut found = Whereabouts::default();
        let mut last = None;
        let (inputs, outputs): (&mut [Buf], &mut [Buf]) = {
            use std::slice::from_mut as one;
            match self {
                Self::Barrier(_) | Self::Fanin(_) | Self::Fanout(_) => (&mut [], &mut []),
                Self::Bcast(call) => (one(&mut call.buf), &mut []),
                Self::Allreduce(call) => (one(&mut call.src), one(&mut call.dst)),
                Self::Reduce(call) => (one(&mut call.src), one(&mut call.dst)),
                Self::ReduceScatter(call) => (call.src.regions(), one(&mut call.dst)),
                Self::Allgather(call) => (one(&mut call.src), call.dst.regions()),
                Self::Gather(call) => (one(&mut call.src), call.dst.regions()),
                Self::Scatter(call) => (call.src.regions(), one(&mut call.dst)),
                Self::Alltoall(call) => (call.src.regions(), call.dst.regions()),
            }
        };
        for buf in inputs.iter_mut().chain(outputs).filter(|buf| !buf.is_empty()) {
            let memory = match last {
                Some((start, memory)) if start == buf.start() => memory,
                _ if !buf.may_be_on_gpu() => Memory::Host,
                _ => gpu().locate(buf.start().addr() as u64)?,
            };
            last = Some((buf.start(), memory));
            if memory == Memory::Host {
                found.on_host = true;
            } else {
                (found.on_gpu, *buf) = (true, buf.on_gpu());
            }
        }
        let long = inputs.iter().filter(|buf| buf.is_on_gpu() && buf.len() > SHORT);
        found.long_inputs.extend(long.map(|&buf| buf.into()));
        Ok(found)
    }

    /// `None` for a user-defined reduction, which only the host can run.
    pub(super) fn question(&self, kind: Kind, comm: &Communicator) -> Option<CallInfo> {
        let reduction = self.reduction();
        let (datatype, op) =
            reduction.map_or(Some((Datatype::Uint8, Op::Sum)), |it| it.predefined())?;
        let (one_host, members) = (comm.is_on_one_host(), comm.size());
        Some(CallInfo { kind, reduces: reduction.is_some(), datatype, op, one_host, members })
    }

    pub(super) fn pairs(&self, comm: &Communicator) -> Pairs {
        let (rank, root) = (comm.rank(), self.root());
        let pair = |member| {
            // In a rooted call data goes one way, and only between the root and each member.
            let at =
                |end, buf: &dyn Fn() -> Buf| if root == Some(end) { buf() } else { Buf::EMPTY };
            let (send, recv) = match self {
                Self::Barrier(_) | Self::Fanin(_) | Self::Fanout(_) => (Buf::EMPTY, Buf::EMPTY),
                Self::Bcast(call) => (at(rank, &|| call.buf), at(member, &|| call.buf)),
                Self::Allreduce(call) => (call.src, call.dst),
                Self::Reduce(call) => (at(member, &|| call.src), at(rank, &|| call.dst)),
                Self::ReduceScatter(call) => (call.src.get(member), call.dst),
                Self::Allgather(call) => (call.src, call.dst.get(member)),
                Self::Gather(call) => {
                    (at(member, &|| call.src), at(rank, &|| call.dst.get(member)))
                }
                Self::Scatter(call) => {
                    (at(rank, &|| call.src.get(member)), at(member, &|| call.dst))
                }
                Self::Alltoall(call) => (call.src.get(member), call.dst.get(member)),
            };
            Pair { send: send.into(), recv: recv.into() }
        };
        (0..comm.size()).map(pair).collect()
    }
}

/// Summed over all members, this is zero if each receives just as many bytes as it is sent.
pub(super) fn balance(rank: usize, pairs: &[Pair]) -> u64 {
    let digest =
        |from: usize, to: usize, len: usize| mix(mix(mix(0, from as u64), to as u64), len as u64);
    pairs.iter().enumerate().fold(0, |sum: u64, (member, pair)| {
        sum.wrapping_add(digest(rank, member, pair.send.len())).wrapping_sub(digest(
            member,
            rank,
            pair.recv.len(),
        ))
    })
}
