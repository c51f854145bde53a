//! One member's description of one collective, in bytes.
//!
//! There is no in-place flag: a call is in place when its input is its output, or this member's
//! block of it. A side that the member's role leaves unused is empty.

#![allow(missing_docs, reason = "`src`, `dst`, `root` and `reduction` mean the same throughout")]

use crate::{Blocks, Buf, Signature};
use plenum_components::{Kind, Result, error};
use plenum_kernels::Reduction;

/// A collective and its arguments. With [`Blocks::Varied`] it is the `v` form, on every member.
pub enum Collective {
    Barrier(Barrier),
    Fanin(Fan),
    Fanout(Fan),
    Bcast(Bcast),
    Allreduce(Allreduce),
    Reduce(Reduce),
    ReduceScatter(ReduceScatter),
    Allgather(Allgather),
    Gather(Gather),
    Scatter(Scatter),
    Alltoall(Alltoall),
}

/// Nobody leaves before everybody has come.
pub struct Barrier;

/// Half a barrier: the root waits for all (fanin), or all wait for the root (fanout).
pub struct Fan {
    pub root: usize,
}

/// The root's `buf` goes to everybody's.
pub struct Bcast {
    pub buf: Buf,
    pub root: usize,
}

/// Everybody gets the reduction of everybody's `src`.
pub struct Allreduce {
    pub src: Buf,
    pub dst: Buf,
    pub reduction: Reduction,
}

/// The root gets the reduction of everybody's `src`.
pub struct Reduce {
    pub src: Buf,
    pub dst: Buf,
    pub reduction: Reduction,
    pub root: usize,
}

/// Member `i` gets the reduction of everybody's block `i`.
pub struct ReduceScatter {
    pub src: Blocks,
    pub dst: Buf,
    pub reduction: Reduction,
}

/// Member `i`'s `src` goes to everybody's block `i`.
pub struct Allgather {
    pub src: Buf,
    pub dst: Blocks,
}

/// Member `i`'s `src` goes to the root's block `i`.
pub struct Gather {
    pub src: Buf,
    pub dst: Blocks,
    pub root: usize,
}

/// The root's block `i` goes to member `i`'s `dst`.
pub struct Scatter {
    pub src: Blocks,
    pub dst: Buf,
    pub root: usize,
}

/// Member `i`'s block `j` goes to member `j`'s block `i`.
pub struct Alltoall {
    pub src: Blocks,
    pub dst: Blocks,
}

impl Collective {
    /// Which of the sixteen this is, and the size that selection goes by, which all `members` share.
    #[inline(always)]
    pub fn kind_and_bytes(&self, members: usize) -> (Kind, usize) {
        match self {
            Self::Barrier(_) => (Kind::Barrier, 0),
            Self::Fanin(_) => (Kind::Fanin, 0),
            Self::Fanout(_) => (Kind::Fanout, 0),
            Self::Bcast(call) => (Kind::Bcast, call.buf.len()),
            Self::Allreduce(call) => (Kind::Allreduce, call.src.len()),
            Self::Reduce(call) => (Kind::Reduce, call.src.len()),
            Self::ReduceScatter(call) => match &call.src {
                Blocks::Varied(_) => (Kind::ReduceScatterv, call.src.total()),
                Blocks::Even { stride, .. } => (Kind::ReduceScatter, *stride),
            },
            Self::Allgather(call) if call.dst.is_varied() => (Kind::Allgatherv, call.dst.total()),
            Self::Allgather(call) => (Kind::Allgather, call.dst.total()),
            Self::Gather(call) if call.dst.is_varied() => (Kind::Gatherv, 0),
            Self::Gather(call) => (Kind::Gather, call.src.len().saturating_mul(members)),
            Self::Scatter(call) if call.src.is_varied() => (Kind::Scatterv, 0),
            Self::Scatter(call) => (Kind::Scatter, call.dst.len().saturating_mul(members)),
            Self::Alltoall(call) if call.dst.is_varied() => (Kind::Alltoallv, 0),
            Self::Alltoall(call) => (Kind::Alltoall, call.dst.total()),
        }
    }

    /// The root, if the collective has one.
    #[inline(always)]
    pub fn root(&self) -> Option<usize> {
        match *self {
            Self::Fanin(Fan { root })
            | Self::Fanout(Fan { root })
            | Self::Bcast(Bcast { root, .. })
            | Self::Reduce(Reduce { root, .. })
            | Self::Gather(Gather { root, .. })
            | Self::Scatter(Scatter { root, .. }) => Some(root),
            _ => None,
        }
    }

    /// The reduction, if the collective has one.
    #[inline(always)]
    pub(crate) fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Allreduce(Allreduce { reduction, .. })
            | Self::Reduce(Reduce { reduction, .. })
            | Self::ReduceScatter(ReduceScatter { reduction, .. }) => Some(reduction),
            _ => None,
        }
    }

    /// Whether dropping it frees anything.
    #[inline(always)]
    pub fn owns_memory(&self) -> bool {
        let has_list = match self {
            Self::ReduceScatter(ReduceScatter { src: blocks, .. })
            | Self::Allgather(Allgather { dst: blocks, .. })
            | Self::Gather(Gather { dst: blocks, .. })
            | Self::Scatter(Scatter { src: blocks, .. }) => blocks.is_varied(),
            Self::Alltoall(call) => call.src.is_varied() || call.dst.is_varied(),
            _ => false,
        };
        has_list || self.reduction().is_some_and(|reduction| reduction.predefined().is_none())
    }

    /// Checks that the arguments fit `rank` of `members`, and gives what all must agree on.
    #[inline(always)]
    pub fn check(&self, rank: usize, members: usize) -> Result<Signature> {
        let (kind, bytes) = self.kind_and_bytes(members);
        let root = self.root().unwrap_or(0);
        if root >= members {
            return Err(error!(Invalid, "{kind}: root {root} is outside a team of {members}"));
        }
        if bytes > Buf::MAX_LEN {
            return Err(error!(Invalid, "{kind}: the counts add up to more bytes than can exist"));
        }
        let own = |blocks| own_block(kind, blocks, rank, members);
        let (src, dst) = match self {
            Self::Allreduce(call) => (call.src, call.dst),
            Self::Reduce(call) if rank == root => (call.src, call.dst),
            Self::ReduceScatter(call) => (own(&call.src)?, call.dst),
            Self::Allgather(call) => (call.src, own(&call.dst)?),
            Self::Gather(call) if rank == root => (call.src, own(&call.dst)?),
            Self::Scatter(call) if rank == root => (own(&call.src)?, call.dst),
            Self::Alltoall(call) if call.src.is_varied() != call.dst.is_varied() => {
                return Err(error!(Invalid, "{kind}: only one side has per-member counts"));
            }
            Self::Alltoall(call) => (own(&call.src)?, own(&call.dst)?),
            _ => (Buf::EMPTY, Buf::EMPTY),
        };
        let (sent, received) = (src.len(), dst.len());
        if sent != received {
            return Err(error!(
                Invalid,
                "{kind}: rank {rank}'s own share is {sent} bytes of the source but {received} of \
                 the destination"
            ));
        }
        if self.reduction().is_some() && src.start() != dst.start() && src.overlaps(dst) {
            return Err(error!(Invalid, "{kind}: source and destination overlap in part"));
        }
        Ok(Signature::new(kind, bytes, root, self.reduction().map(Reduction::predefined)))
    }

    /// Runs the collective on a team of one, where it is a copy or a reduction of one input.
    #[inline]
    pub fn run_alone(&self) -> Result<()> {
        match self {
            Self::Barrier(_) | Self::Fanin(_) | Self::Fanout(_) | Self::Bcast(_) => {}
            Self::Allreduce(call) => call.dst.fold(&call.reduction, &[call.src])?,
            Self::Reduce(call) => call.dst.fold(&call.reduction, &[call.src])?,
            Self::ReduceScatter(call) => call.dst.fold(&call.reduction, &[call.src.get(0)])?,
            Self::Allgather(call) => call.dst.get(0).fill(call.src)?,
            Self::Gather(call) => call.dst.get(0).fill(call.src)?,
            Self::Scatter(call) => call.dst.fill(call.src.get(0))?,
            Self::Alltoall(call) => call.dst.get(0).fill(call.src.get(0))?,
        }
        Ok(())
    }
}

/// The block of `rank`, after checking that there is a whole one for each member.
#[inline(always)]
fn own_block(kind: Kind, blocks: &Blocks, rank: usize, members: usize) -> Result<Buf> {
    match blocks {
        Blocks::Even { whole, stride } if stride.checked_mul(members) != Some(whole.len()) => {
            Err(error!(Invalid, "{kind}: {} bytes are not {members} equal blocks", whole.len()))
        }
        Blocks::Varied(list) if list.len() != members => {
            Err(error!(Invalid, "{kind}: {} counts for a team of {members}", list.len()))
        }
        _ => Ok(blocks.get(rank)),
    }
}
