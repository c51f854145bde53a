//! Copies and reductions within one rank. Those that touch staged memory go to the call's [`Staging`].

use arrayvec::ArrayVec;
use plenum_components::{Result, outlined};
use plenum_kernels::Reduction;

use super::call::{CallState, Staging};
use crate::{Buf, Collective, MAX_INPUTS, MemoryKind};

#[inline(always)]
pub(super) fn is_staged(buf: Buf<'_>) -> bool {
    buf.is_in(MemoryKind::Staged)
}

impl CallState {
    pub(super) fn staging(&self) -> &'static dyn Staging {
        self.staging.get().expect("whoever marks a buffer as staged sets the staging")
    }

    /// Copies `src` to `dst`, which no link may be using.
    #[inline(always)]
    pub(crate) fn copy(&self, dst: Buf<'_>, src: Buf<'_>) -> Result<()> {
        if is_staged(dst) | is_staged(src) {
            return outlined(move || self.staging().copy(dst, src));
        }
        dst.copy_from(src);
        Ok(())
    }

    /// Reduces `inputs`, in order, into `dst`, which no link may be using.
    #[inline(always)]
    pub(super) fn reduce<'b>(
        &self,
        dst: Buf<'_>,
        reduction: &Reduction,
        inputs: impl Iterator<Item = Buf<'b>> + Clone,
    ) -> Result<()> {
        if inputs.clone().fold(is_staged(dst), |any, input| any | is_staged(input)) {
            let inputs = ArrayVec::<_, MAX_INPUTS>::from_iter(inputs);
            return self.staging().reduce(dst, reduction, &inputs);
        }
        dst.reduce(reduction, inputs)
    }

    /// Reduces this rank's input and one that it has received into `dst`, with `own` first if `is_first`.
    #[inline(always)]
    pub(super) fn reduce_two(
        &self,
        dst: Buf<'_>,
        reduction: &Reduction,
        [own, theirs]: [Buf<'_>; 2],
        is_first: bool,
    ) -> Result<()> {
        if is_staged(dst) | is_staged(own) {
            let inputs = move || if is_first { [own, theirs] } else { [theirs, own] };
            return outlined(move || self.staging().reduce(dst, reduction, &inputs()));
        }
        dst.reduce_two(reduction, [own, theirs], is_first)
    }

    /// Runs `collective` on a team of one, where it is a copy or a reduction of one input.
    #[inline]
    pub fn run_alone(&self, collective: &Collective<'_>) -> Result<()> {
        let reduce = |dst, reduction, src| self.reduce(dst, reduction, [src].into_iter());
        match collective {
            Collective::Allreduce(args) => reduce(args.dst, &args.reduction, args.src),
            Collective::Reduce(args) => reduce(args.dst, &args.reduction, args.src),
            Collective::ReduceScatter(args) => reduce(args.dst, &args.reduction, args.src.get(0)),
            Collective::Allgather(args) => self.copy(args.dst.get(0), args.src),
            Collective::Gather(args) => self.copy(args.dst.get(0), args.src),
            Collective::Scatter(args) => self.copy(args.dst, args.src.get(0)),
            Collective::Alltoall(args) => self.copy(args.dst.get(0), args.src.get(0)),
            Collective::Scan(args) if args.is_exclusive => Ok(()),
            Collective::Scan(args) => reduce(args.dst, &args.reduction.partial(), args.src),
            Collective::Put(args) => {
                let src = args.src.get(0);
                self.copy(args.target(0, args.offsets[0], src.len())?, src)
            }
            Collective::Barrier(_)
            | Collective::Fanin(_)
            | Collective::Fanout(_)
            | Collective::Bcast(_) => Ok(()),
        }
    }
}
