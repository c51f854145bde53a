//! Sends, receives and local copies, of one fragment or of a whole buffer.

use plenum_components::{link::Audience, outlined};
use plenum_kernels::Store;

use super::{fragments::Fragment, group::Group, local::is_staged, started::Started};
use crate::Buf;

impl<'a> Group<'a> {
    /// Sends `payload`, which is as long as `fragment`, to each of `ranks`. On shared memory they all
    /// read one copy.
    #[inline(always)]
    pub(crate) fn send_fragment(
        self,
        ranks: impl IntoIterator<Item = usize, IntoIter: 'a>,
        fragment: Fragment,
        payload: Buf<'a>,
    ) -> Started<'a> {
        let mut ranks = ranks.into_iter();
        let audience = if ranks.size_hint().1 == Some(1) { Audience::One } else { Audience::First };
        if is_staged(payload) {
            return self.later(move || self.send_staged(ranks, fragment, payload, audience));
        }
        while let Some(to) = ranks.next() {
            if !self.send_tiny(to, fragment, payload) {
                return outlined(move || {
                    self.send_by_link([to].into_iter().chain(ranks), fragment, payload, audience)
                });
            }
        }
        Started::DONE
    }

    /// The general case of [`Self::send_fragment`] from host memory. The `audience` is that of the first send.
    #[inline(always)]
    fn send_by_link(
        self,
        mut ranks: impl Iterator<Item = usize> + 'a,
        fragment: Fragment,
        payload: Buf<'a>,
        mut audience: Audience,
    ) -> Started<'a> {
        while let Some(to) = ranks.next() {
            // After an error too, the future tries again, and then reports it.
            if fragment.needs_credit()
                || !matches!(self.try_send(to, fragment, payload, audience), Ok(true))
            {
                return self.later(move || async move {
                    for to in [to].into_iter().chain(ranks) {
                        self.await_credit(to, fragment).await?;
                        self.retry(to, move || self.try_send(to, fragment, payload, audience))
                            .await?;
                        audience = Audience::Further;
                    }
                    Ok(())
                });
            }
            audience = Audience::Further;
        }
        Started::DONE
    }

    /// Receives `fragment` into `dst`, which is as long as the fragment.
    #[inline(always)]
    pub(crate) fn recv_fragment(
        self,
        from: usize,
        fragment: Fragment,
        dst: Buf<'a>,
    ) -> Started<'a> {
        if self.recv_tiny_into(from, fragment, dst) {
            return self.send_credit(from, fragment);
        }
        outlined(move || self.recv_by_link(from, fragment, dst))
    }

    /// Receives `fragment` into `dst`, if it is tiny and has come.
    #[inline(always)]
    pub(super) fn recv_tiny_into(self, from: usize, fragment: Fragment, dst: Buf<'a>) -> bool {
        !is_staged(dst)
            && self.call.matcher.has_no_loans()
            && self
                .recv_tiny(
                    from,
                    fragment,
                    #[inline(always)]
                    |data| dst.copy_from(data),
                )
                .is_some()
    }

    /// The general case of [`Self::recv_fragment`].
    #[inline(always)]
    pub(super) fn recv_by_link(self, from: usize, fragment: Fragment, dst: Buf<'a>) -> Started<'a> {
        if is_staged(dst) {
            return self.later(move || self.recv_staged(from, fragment, dst));
        }
        // In place, `dst` may be lent to the very send that the peer is about to receive.
        let is_writable = self.call.is_writable(dst);
        // A link writes its `room` through the cache, which a streamed output must bypass.
        let room = if dst.store() == Store::Cached { dst } else { Buf::EMPTY };
        if is_writable
            && self
                .try_recv(
                    from,
                    fragment,
                    room,
                    #[inline(always)]
                    move |data| dst.copy_from(data),
                )
                .is_some()
        {
            return self.send_credit(from, fragment);
        }
        self.later(move || async move {
            let mut message = self.recv_message(from, fragment, is_writable.then_some(dst)).await?;
            if is_writable {
                message.fetch(dst).await?;
            } else {
                message.fetch_copy(self).await?;
            }
            match message.received.payload() {
                Some(payload) => self.copy(dst, payload).await,
                None => Ok(()),
            }
        })
    }

    /// Sends all of `src` to each of `ranks`.
    #[inline(always)]
    pub(crate) fn send(
        self,
        ranks: impl IntoIterator<Item = usize, IntoIter: 'a> + Clone + 'a,
        src: Buf<'a>,
    ) -> Started<'a> {
        self.each_fragment(
            src.len(),
            None,
            #[inline(always)]
            move |fragment| self.send_fragment(ranks.clone(), fragment, fragment.of(src)),
        )
    }

    /// Receives all of `dst`.
    #[inline(always)]
    pub(crate) fn recv(self, from: usize, dst: Buf<'a>) -> Started<'a> {
        self.each_fragment(
            dst.len(),
            None,
            #[inline(always)]
            move |fragment| self.recv_block(from, fragment, dst),
        )
    }

    /// Sends an empty message to each of `ranks`.
    #[inline(always)]
    pub fn signal(self, ranks: impl IntoIterator<Item = usize, IntoIter: 'a>) -> Started<'a> {
        self.send_fragment(ranks, Fragment::whole(0), Buf::EMPTY)
    }

    /// Waits for the signal of `from`.
    #[inline(always)]
    pub fn await_signal(self, from: usize) -> Started<'a> {
        self.recv_fragment(from, Fragment::whole(0), Buf::EMPTY)
    }

    /// Copies `src` to `dst`, unless they are the same.
    #[inline(always)]
    pub(crate) fn copy(self, dst: Buf<'a>, src: Buf<'a>) -> Started<'a> {
        if dst.start() == src.start() || self.call.is_writable(dst) {
            return Started::ended(self.call, self.call.copy(dst, src));
        }
        self.later(move || async move {
            self.call.returned(Some(dst)).await?;
            Ok(self.call.copy(dst, src)?)
        })
    }
}
