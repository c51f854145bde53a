//! The layer that lets the same algorithms run on GPU memory.
//!
//! It wraps the four things that are ever done to a buffer: copying, reducing, sending and receiving. A
//! fragment on a GPU is *staged*, that is copied through host memory, unless its link can reach it there.
//! Peers see the same messages either way, so ranks may differ in where their buffers are.

use arrayvec::ArrayVec;
use plenum_components::{Result, link::Audience};
use plenum_kernels::Reduction;

use super::{
    call::{CallState, Outcome, Staging},
    fragments::Fragment,
    group::{Group, Scratch},
    matching::{LinkId, Location},
};
use crate::{Buf, Collective, MAX_INPUTS, MemoryKind};

#[inline(always)]
pub(super) fn is_staged(buf: Buf<'_>) -> bool {
    buf.is_in(MemoryKind::Gpu)
}

impl CallState {
    fn staging(&self) -> &'static dyn Staging {
        self.staging.get().expect("whoever marks a buffer as on a GPU sets the staging")
    }

    /// Copies `src` to `dst`, which no link may be using.
    #[inline(always)]
    pub(crate) fn copy(&self, dst: Buf<'_>, src: Buf<'_>) -> Result<()> {
        if is_staged(dst) | is_staged(src) {
            return self.staging().copy(dst, src);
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

    /// Whether `link` may be lent `len` bytes of GPU memory.
    fn may_lend(&self, link: LinkId, len: usize) -> bool {
        self.staging().may_lend() && self.matcher.with_link(link, |link| link.reaches_gpu(len))
    }
}

impl Group<'_> {
    /// Sends a fragment from GPU memory to each of `ranks`. Those that need a copy share one.
    pub(super) async fn send_staged(
        self,
        ranks: impl Iterator<Item = usize>,
        fragment: Fragment,
        payload: Buf<'_>,
        first: Audience,
    ) -> Outcome {
        let (call, mut copy) = (self.call, None);
        for to in ranks {
            self.await_credit(to, fragment).await?;
            let (route, header) = (self.route(to), self.data_header(fragment));
            if call.may_lend(route.link, payload.len()) {
                let send = || {
                    call.staging().flush()?;
                    // SAFETY: a loan is recorded, so the payload stays as it is until it is returned.
                    call.matcher.send_by(route, payload, |link, ticket| unsafe {
                        link.send_from_gpu(route.peer, &header, payload.start(), ticket)
                    })
                };
                self.retry(to, send).await?;
            } else {
                let (copy, audience) = match &copy {
                    Some(copy) => (Scratch::buf(copy), Audience::Further),
                    None => {
                        let copy = copy.insert(self.scratch(payload.len())?).buf();
                        call.copy(copy, payload)?;
                        (copy, first)
                    }
                };
                self.retry(to, || self.try_send(to, fragment, copy, audience)).await?;
            }
        }
        Ok(())
    }

    /// Receives a fragment into GPU memory.
    pub(super) async fn recv_staged(
        self,
        from: usize,
        fragment: Fragment,
        dst: Buf<'_>,
    ) -> Outcome {
        let (call, mut message) = (self.call, self.recv_message(from, fragment, None).await?);
        if let Location::Remote { link, .. } = message.received.location
            && call.is_writable(dst)
            && call.may_lend(link, dst.len())
        {
            call.staging().flush()?;
            message.fetch(dst).await?;
            return Ok(call.staging().flush()?);
        }
        message.fetch_copy(self).await?;
        call.returned(Some(dst)).await?;
        Ok(message.received.payload().map_or(Ok(()), |payload| call.copy(dst, payload))?)
    }
}
