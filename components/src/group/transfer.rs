//! Transfers between members, a piece at a time or whole.

use super::{Group, Message, Piece, Pieces, message::Part};
use crate::{Buf, Outcome, mailbox::Body};

impl<'a> Group<'a> {
    /// Sends `piece` of `src` to each of `members`. On shared memory they all read one copy.
    #[inline]
    pub(crate) fn send_piece(
        self,
        members: impl IntoIterator<Item = usize>,
        piece: Piece,
        src: Buf,
    ) -> impl Future<Output = Outcome> {
        self.send_as_piece(members, piece, piece.of(src))
    }

    /// Sends `payload`, which is as long as `piece`, to each of `members`.
    #[inline]
    pub(crate) async fn send_as_piece(
        self,
        members: impl IntoIterator<Item = usize>,
        piece: Piece,
        payload: Buf,
    ) -> Outcome {
        let mut repeated = false;
        for to in members {
            if piece.needs_credit() {
                self.take(to, piece, Part::Credit, None).await?;
            }
            self.put(to, piece, Part::Data, payload, repeated).await?;
            repeated = true;
        }
        Ok(())
    }

    /// Receives `piece` of `dst`.
    #[inline]
    pub(crate) async fn recv_piece(self, from: usize, piece: Piece, dst: Buf) -> Outcome {
        let dst = piece.of(dst);
        // In place, `dst` may be lent to the very send that the peer is about to take.
        let writable = self.call.poll_returned(Some(dst))?.is_ready();
        let message = self.receive(from, piece, writable.then_some(dst)).await?;
        match message.letter.payload() {
            Some(payload) => self.copy(dst, payload).await,
            None => Ok(()),
        }
    }

    /// Receives `piece` wherever it lies, to be reduced from there without a copy.
    #[inline]
    pub(crate) fn view_piece(
        self,
        from: usize,
        piece: Piece,
    ) -> impl Future<Output = Outcome<Message<'a>>> {
        self.receive(from, piece, None)
    }

    /// Takes a piece and grants the next. If the payload must be moved anyway, it goes to `into`.
    #[inline]
    async fn receive(self, from: usize, piece: Piece, into: Option<Buf>) -> Outcome<Message<'a>> {
        let mut message = self.take(from, piece, Part::Data, into).await?;
        if let Some(later) = piece.grants() {
            self.put(from, later, Part::Credit, Buf::EMPTY, false).await?;
        }
        if let Body::Remote { .. } = message.letter.body {
            match into {
                Some(into) => self.fetch(from, &mut message, into).await?,
                None => {
                    let scratch = self.scratch(piece.len());
                    self.fetch(from, &mut message, scratch.buf()).await?;
                    message.letter.body = Body::Copied(scratch.into_block());
                }
            }
        }
        Ok(message)
    }

    /// Sends all of `src` to each of `members`.
    #[inline]
    pub(crate) async fn send(
        self,
        members: impl IntoIterator<Item = usize> + Clone,
        src: Buf,
    ) -> Outcome {
        for piece in self.pieces(src.len(), 1).iter() {
            self.send_piece(members.clone(), piece, src).await?;
        }
        Ok(())
    }

    /// Receives all of `dst`.
    #[inline]
    pub(crate) async fn recv(self, from: usize, dst: Buf) -> Outcome {
        for piece in self.pieces(dst.len(), 1).iter() {
            self.recv_piece(from, piece, dst).await?;
        }
        Ok(())
    }

    /// Tells `to` that this member has got this far.
    #[inline]
    pub(crate) fn signal(self, to: usize) -> impl Future<Output = Outcome> {
        self.put(to, Pieces::signal(), Part::Data, Buf::EMPTY, false)
    }

    /// Waits for the signal of `from`.
    #[inline]
    pub(crate) async fn await_signal(self, from: usize) -> Outcome {
        self.take(from, Pieces::signal(), Part::Data, None).await.map(drop)
    }
}
