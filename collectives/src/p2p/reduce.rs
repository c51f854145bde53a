//! Receiving one fragment from several ranks and reducing them, where possible straight from the memory
//! that they arrive in.
//!
//! The inputs are always combined in the order given, whichever arrives first. That is why every rank,
//! and every run, gets the same bits.

use arrayvec::ArrayVec;
use plenum_components::outlined;
use plenum_kernels::Reduction;

use super::{
    call::Outcome,
    fragments::Fragment,
    group::{Group, Scratch},
    message::Message,
    started::Started,
};
use crate::{Buf, MAX_INPUTS};

/// An input of up to this many bytes is quicker to copy than to keep where it arrived.
const WORTH_COPYING: usize = 1024;

/// One fragment's reduction, of which `own` is this rank's input and `dst` the result.
#[derive(Clone, Copy)]
struct Operands<'a> {
    reduction: &'a Reduction,
    fragment: Fragment,
    own: Buf<'a>,
    dst: Buf<'a>,
}

enum Input<'a> {
    Local(Buf<'a>),
    Received(Message<'a>),
}

impl Input<'_> {
    fn buf(&self) -> Buf<'_> {
        match self {
            Self::Local(buf) => *buf,
            Self::Received(message) => message.received.payload().unwrap_or(Buf::EMPTY),
        }
    }

    fn check_read(&self) -> Outcome {
        if let Self::Received(message) = self { message.check_read() } else { Ok(()) }
    }
}

impl<'a> Group<'a> {
    /// Sets `dst` to the reduction of `fragment` from each of `ranks`, in that order. This rank is one
    /// of them, and its input is `own`. Both buffers are as long as the fragment, and may be the same.
    #[inline(always)]
    pub(crate) fn recv_reduce(
        self,
        ranks: impl Iterator<Item = usize> + Clone + 'a,
        reduction: &'a Reduction,
        fragment: Fragment,
        own: Buf<'a>,
        dst: Buf<'a>,
    ) -> Started<'a> {
        let operands = Operands { reduction, fragment, own, dst };
        if let Some((peer, is_first)) = self.only_peer(ranks.clone())
            && self.call.matcher.has_no_loans()
            && let Some(result) = self.recv_tiny(
                peer,
                fragment,
                #[inline(always)]
                move |theirs| self.call.reduce_two(dst, reduction, [own, theirs], is_first),
            )
        {
            return Started::ended(self.call, result)
                .then(move || self.send_credit(peer, fragment));
        }
        outlined(move || self.recv_reduce_by_link(ranks, operands))
    }

    /// If `ranks` are two, the other one, and whether this rank comes first.
    #[inline(always)]
    fn only_peer(self, mut ranks: impl Iterator<Item = usize>) -> Option<(usize, bool)> {
        let (first, second) = (ranks.next()?, ranks.next()?);
        let is_first = first == self.rank();
        ranks.next().is_none().then_some((if is_first { second } else { first }, is_first))
    }

    /// The general case of [`Self::recv_reduce`].
    #[inline(always)]
    fn recv_reduce_by_link(
        self,
        ranks: impl Iterator<Item = usize> + Clone + 'a,
        operands: Operands<'a>,
    ) -> Started<'a> {
        let Operands { reduction, fragment, own, dst } = operands;
        let (call, count, len) = (self.call, ranks.clone().count(), fragment.len());
        let nth = |index| ranks.clone().nth(index).expect("it is below the count");

        // The one input from a peer is reduced as it arrives.
        if let Some((peer, is_first)) = self.only_peer(ranks.clone())
            && call.is_writable(dst)
            && let Some(result) = self.try_recv(
                peer,
                fragment,
                Buf::EMPTY,
                #[inline(always)]
                |theirs| call.reduce_two(dst, reduction, [own, theirs], is_first),
            )
        {
            return Started::ended(call, result).then(move || self.send_credit(peer, fragment));
        }
        let is_short = len <= WORTH_COPYING && fragment.grants().is_none();
        if !is_short || !(3..=MAX_INPUTS).contains(&count) {
            return self.later(move || self.await_inputs(ranks, operands, None));
        }

        // Of several short inputs, all but the last are copied out, and that one is read where it arrives.
        let own_index = ranks.clone().take_while(|&rank| rank != self.rank()).count();
        let last = if own_index == count - 1 { count - 2 } else { count - 1 };
        let Ok(copies) = self.scratch(last * len) else {
            return self.later(move || self.await_inputs(ranks, operands, None));
        };
        let copy_of = |index| copies.buf().slice(index * len, len);
        let mut copied = 0;
        for rank in ranks.clone().take(last) {
            let copy = copy_of(copied);
            if copied != own_index
                && !self.recv_tiny_into(rank, fragment, copy)
                && self.try_recv(rank, fragment, copy, |data| copy.copy_from(data)).is_none()
            {
                break;
            }
            copied += 1;
        }
        if copied == last
            && call.is_writable(dst)
            && let Some(result) = self.try_recv(nth(last), fragment, Buf::EMPTY, |theirs| {
                let input = |index| match index {
                    _ if index == own_index => own,
                    _ if index == last => theirs,
                    _ => copy_of(index),
                };
                call.reduce(dst, reduction, (0..count).map(input))
            })
        {
            return Started::ended(call, result);
        }
        self.later(move || self.await_inputs(ranks, operands, Some((copied, copies))))
    }

    /// The general case, after the inputs of so many ranks may have been `copied` to scratch. Each of
    /// the others stays where it arrives, until there are as many as one pass can read.
    async fn await_inputs(
        self,
        ranks: impl Iterator<Item = usize> + Clone,
        Operands { reduction, fragment, own, dst }: Operands<'_>,
        copied: Option<(usize, Scratch<'_>)>,
    ) -> Outcome {
        let len = fragment.len();
        let subtotal = self.scratch(if ranks.clone().count() > MAX_INPUTS { len } else { 0 })?;
        let mut inputs = ArrayVec::<Input, MAX_INPUTS>::new();
        for (index, rank) in ranks.enumerate() {
            if inputs.is_full() {
                let sum = subtotal.buf();
                self.call.reduce(sum, &reduction.partial(), inputs.iter().map(Input::buf))?;
                inputs.drain(..).try_for_each(|input| input.check_read())?;
                inputs.push(Input::Local(sum));
            }
            inputs.push(if rank == self.rank() {
                Input::Local(own)
            } else if let Some((_, copies)) = copied.as_ref().filter(|(count, _)| index < *count) {
                Input::Local(copies.buf().slice(index * len, len))
            } else {
                let mut message = self.recv_message(rank, fragment, None).await?;
                // In place, `dst` may be lent to this very sender, who would wait for this rank in turn.
                match self.call.is_writable(dst) {
                    true => message.view(self).await?,
                    false => message.fetch_copy(self).await?,
                }
                Input::Received(message)
            });
        }
        self.call.returned(Some(dst)).await?;
        self.call.reduce(dst, reduction, inputs.iter().map(Input::buf))?;
        inputs.iter().try_for_each(Input::check_read)
    }
}
