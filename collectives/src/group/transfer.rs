//! Transfers between members, a piece at a time or whole.

use super::{Group, Message, Piece, Pieces, Started, message::Part};
use crate::{Buf, Outcome, device::staging, matching::Body};
use plenum_components::{Result, link::Audience};
use plenum_kernels::Store;

/// Ranks to send to.
pub(crate) trait Members<'a>: IntoIterator<Item = usize, IntoIter: 'a> + 'a {}

impl<'a, T: IntoIterator<Item = usize, IntoIter: 'a> + 'a> Members<'a> for T {}

impl<'a> Group<'a> {
    /// Sends `piece` of `src` to each of `members`. On shared memory they all read one copy.
    #[inline(always)]
    pub(crate) fn send_piece(
        self,
        members: impl Members<'a>,
        piece: Piece,
        src: Buf,
    ) -> Started<'a> {
        self.send_as_piece(members, piece, piece.of(src))
    }

    /// Sends `payload`, which is as long as `piece`, to each of `members`.
    #[inline(always)]
    pub(crate) fn send_as_piece(
        self,
        members: impl Members<'a>,
        piece: Piece,
        payload: Buf,
    ) -> Started<'a> {
        let mut members = members.into_iter();
        let is_one = members.size_hint().1 == Some(1);
        let mut audience = if is_one { Audience::One } else { Audience::First };
        while let Some(to) = members.next() {
            if piece.needs_credit() || !self.put_at_once(to, piece, payload, audience) {
                return self.send_later([to].into_iter().chain(members), piece, payload, audience);
            }
            audience = Audience::Further;
        }
        Started::DONE
    }

    /// Sends to `members`, waiting for credit and for room.
    #[inline(always)]
    fn send_later(
        self,
        members: impl Members<'a>,
        piece: Piece,
        payload: Buf,
        mut audience: Audience,
    ) -> Started<'a> {
        self.later(move || async move {
            for to in members {
                if piece.needs_credit() {
                    self.take(to, piece, Part::Credit, None).await?;
                }
                self.put(to, piece, Part::Data, payload, audience).await?;
                audience = Audience::Further;
            }
            Ok(())
        })
    }

    /// Receives `piece` of `dst`.
    #[inline(always)]
    pub(crate) fn recv_piece(self, from: usize, piece: Piece, dst: Buf) -> Started<'a> {
        self.recv_as_piece(from, piece, piece.of(dst))
    }

    /// Receives `piece` into `dst`, which is as long as the piece.
    #[inline(always)]
    pub(crate) fn recv_as_piece(self, from: usize, piece: Piece, dst: Buf) -> Started<'a> {
        // In place, `dst` may be lent to the very send that the peer is about to take.
        let writable = self.call.is_writable(dst);
        // A link fills its room through the cache, which a streamed output is to bypass.
        let room = if dst.store() == Store::Cached { dst } else { Buf::EMPTY };
        if writable
            && !dst.is_on_gpu()
            && self.take_at_once(from, piece, room, |payload| dst.fill_on_host(payload)).is_some()
        {
            return self.grant(from, piece);
        }
        self.later(move || async move {
            let message = self.receive(from, piece, writable.then_some(dst)).await?;
            match message.letter.payload() {
                Some(payload) => self.copy(dst, payload).await,
                None => Ok(()),
            }
        })
    }

    /// Receives `piece`, and lets `work` read it where it lies and write to `dst`.
    #[inline(always)]
    pub(crate) fn use_piece(
        self,
        from: usize,
        piece: Piece,
        dst: Buf,
        work: impl Fn(Buf) -> Result<()> + 'a,
    ) -> Started<'a> {
        #[expect(clippy::redundant_closure, reason = "through a reference it would not be inlined")]
        if self.call.is_writable(dst)
            && let Some(result) = self.take_at_once(
                from,
                piece,
                Buf::EMPTY,
                #[inline(always)]
                |payload| work(payload),
            )
        {
            return self.ended(result).then(move || self.grant(from, piece));
        }
        self.later(move || async move {
            let message = self.view_piece(from, piece).await?;
            self.call.returned(dst).await?;
            Ok(work(message.buf())?)
        })
    }

    /// Receives `piece` wherever it lies, to be reduced from there without a copy.
    pub(crate) fn view_piece(
        self,
        from: usize,
        piece: Piece,
    ) -> impl Future<Output = Outcome<Message<'a>>> {
        self.receive(from, piece, None)
    }

    /// Tells the sender of `piece`, which has come, that it may send more.
    #[inline(always)]
    fn grant(self, from: usize, piece: Piece) -> Started<'a> {
        match piece.grants() {
            Some(later) => {
                self.later(move || self.put(from, later, Part::Credit, Buf::EMPTY, Audience::One))
            }
            None => Started::DONE,
        }
    }

    /// Takes a piece and grants the next. If the payload must be moved anyway, it goes to `into`.
    async fn receive(self, from: usize, piece: Piece, into: Option<Buf>) -> Outcome<Message<'a>> {
        let on_host = into.filter(|into| !into.is_on_gpu());
        let mut message = self.take(from, piece, Part::Data, on_host).await?;
        self.grant(from, piece).await?;
        let Body::Remote { link, .. } = message.letter.body else { return Ok(message) };
        match into {
            Some(into) if !into.is_on_gpu() => self.fetch(from, &mut message, into).await?,
            Some(into) if self.call.matcher.reaches_gpu(self.call.task, link, into.len()) => {
                staging::flush()?;
                self.fetch(from, &mut message, into).await?;
                staging::flush()?;
            }
            _ => {
                let scratch = self.scratch(piece.len());
                self.fetch(from, &mut message, scratch.buf()).await?;
                message.letter.body = scratch.into_block().map_or(Body::Delivered, Body::Copied);
            }
        }
        Ok(message)
    }

    /// Sends all of `src` to each of `members`.
    #[inline(always)]
    pub(crate) fn send(self, members: impl Members<'a> + Clone, src: Buf) -> Started<'a> {
        if let Some(piece) = self.only_piece(src.len()) {
            return self.send_as_piece(members, piece, src);
        }
        self.later(move || async move {
            for piece in self.pieces(src.len(), 1).iter() {
                self.send_piece(members.clone(), piece, src).await?;
            }
            Ok(())
        })
    }

    /// Receives all of `dst`.
    #[inline(always)]
    pub(crate) fn recv(self, from: usize, dst: Buf) -> Started<'a> {
        if let Some(piece) = self.only_piece(dst.len()) {
            return self.recv_as_piece(from, piece, dst);
        }
        self.later(move || async move {
            for piece in self.pieces(dst.len(), 1).iter() {
                self.recv_piece(from, piece, dst).await?;
            }
            Ok(())
        })
    }

    /// Tells `members` that this one has got this far.
    #[inline(always)]
    pub(crate) fn signal(self, members: impl Members<'a>) -> Started<'a> {
        self.send_as_piece(members, Pieces::only(0), Buf::EMPTY)
    }

    /// Waits for the signal of `from`.
    #[inline(always)]
    pub(crate) fn await_signal(self, from: usize) -> Started<'a> {
        self.recv_as_piece(from, Pieces::only(0), Buf::EMPTY)
    }
}
