//! Single messages: the two futures that every transfer is made of.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use super::{Group, Piece};
use crate::{
    Buf, CallState, Fault, Outcome, Signature,
    matching::{Body, Key, Letter, Route},
};
use plenum_components::link::{Audience, Header};

/// Which of a piece's two messages is meant.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Data,
    Credit,
}

/// A received message, whose payload goes back to its link when this is dropped.
pub(crate) struct Message<'a> {
    call: &'a CallState,
    pub(super) letter: Letter,
}

impl Message<'_> {
    /// The payload, to be read only while the message lives, and never sent on.
    #[inline]
    pub(crate) fn buf(&self) -> Buf {
        self.letter.payload().unwrap_or(Buf::EMPTY)
    }
}

impl Drop for Message<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.call.matcher.release(&self.letter.body);
    }
}

impl<'a> Group<'a> {
    #[inline(always)]
    fn route(self, member: usize) -> Route {
        let nearby = self.tuning.neighbours_link.filter(|_| self.comm.is_neighbour(member));
        Route {
            link: nearby.unwrap_or(self.tuning.link),
            peer: self.comm.members().get(member),
            task: self.call.task,
        }
    }

    #[inline]
    fn step_of(self, piece: Piece, part: Part) -> u64 {
        self.step.wrapping_add(2 * piece.index as u64 + part as u64)
    }

    #[inline(always)]
    fn header(self, piece: Piece, part: Part, len: usize) -> Header {
        let signature = self.call.signature.of_transfer(piece.total());
        self.call.matcher.header(self.call.id, self.step_of(piece, part), signature, len)
    }

    /// Sends one message, if the link has room.
    #[inline(always)]
    fn try_put(
        self,
        to: usize,
        piece: Piece,
        part: Part,
        payload: Buf,
        audience: Audience,
    ) -> Poll<Outcome> {
        let (route, header) = (self.route(to), self.header(piece, part, payload.len()));
        // A repeat reuses the copy made for the last put, which must have been on the same link.
        // With two links, it may have been on the other.
        let audience = if self.tuning.neighbours_link.is_some() { Audience::One } else { audience };
        match self.call.matcher.put(route, &header, payload, audience) {
            Ok(true) => Poll::Ready(Ok(())),
            Ok(false) => Poll::Pending,
            Err(error) => Poll::Ready(Err(Fault::link(route.peer, error))),
        }
    }

    /// Sends a piece, unless the link is full or fails. Trying again then shows which.
    #[inline(always)]
    pub(super) fn put_at_once(
        self,
        to: usize,
        piece: Piece,
        payload: Buf,
        audience: Audience,
    ) -> bool {
        matches!(self.try_put(to, piece, Part::Data, payload, audience), Poll::Ready(Ok(())))
    }

    /// Lets `read` have a piece, if that is the next thing to come, within the call's patience.
    #[inline(always)]
    pub(super) fn take_at_once<T>(
        self,
        from: usize,
        piece: Piece,
        room: Buf,
        read: impl FnOnce(Buf) -> T,
    ) -> Option<T> {
        let header = self.header(piece, Part::Data, piece.len());
        let mut patience = self.call.patience.get();
        let taken =
            self.call.matcher.take_next(self.route(from), header, room, &mut patience, read);
        if taken.is_none() && patience.looks() == 0 {
            // The future that takes over is not to wait as long again.
            self.call.patience.take();
        }
        taken
    }

    /// Sends one message, as soon as the link has room.
    pub(super) fn put(
        self,
        to: usize,
        piece: Piece,
        part: Part,
        payload: Buf,
        audience: Audience,
    ) -> impl Future<Output = Outcome> {
        poll_fn(move |_| self.try_put(to, piece, part, payload, audience))
    }

    /// Waits for one message, and checks that it belongs to the same call.
    #[inline(always)]
    pub(super) fn take(self, from: usize, piece: Piece, part: Part, into: Option<Buf>) -> Take<'a> {
        let (call, route) = (self.call, self.route(from));
        Take {
            call,
            route,
            key: call.matcher.key(route.peer, call.id, self.step_of(piece, part)),
            signature: call.signature.of_transfer(piece.total()),
            len: match part {
                Part::Data => piece.len(),
                Part::Credit => 0,
            },
            into,
            waiting: false,
        }
    }

    /// Brings the payload of a message that is still at its sender to `into`.
    pub(super) async fn fetch(self, from: usize, message: &mut Message<'a>, into: Buf) -> Outcome {
        if let Body::Remote { link, handle } = message.letter.body {
            message.letter.body = Body::Delivered;
            let route = Route { link, ..self.route(from) };
            self.call
                .matcher
                .fetch(route, handle, into)
                .map_err(|error| Fault::link(route.peer, error))?;
            self.call.returned(into).await?;
        }
        Ok(())
    }
}

/// The wait for one message. Once it is dropped, nothing more is written for it.
pub(super) struct Take<'a> {
    call: &'a CallState,
    route: Route,
    key: Key,
    signature: Signature,
    len: usize,
    into: Option<Buf>,
    waiting: bool,
}

impl<'a> Future for Take<'a> {
    type Output = Outcome<Message<'a>>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        let call = self.call;
        let letter = call.matcher.take(self.route, self.key, self.into, call.patience.get());
        self.waiting = letter.is_none();
        let Some(letter) = letter else { return Poll::Pending };
        let (theirs, found) = (letter.signature, letter.len as usize);
        let message = Message { call, letter };
        Poll::Ready(if (theirs, found) == (self.signature, self.len) {
            Ok(message)
        } else {
            Err(self.disagreement(theirs, found))
        })
    }
}

impl Take<'_> {
    #[cold]
    fn disagreement(&self, theirs: Signature, found: usize) -> Box<Fault> {
        let (peer, ours) = (self.route.peer, self.signature);
        Box::new(if theirs == ours {
            Fault::Length { peer, expected: self.len, found }
        } else {
            Fault::Mismatch { peer, ours, theirs }
        })
    }
}

impl Drop for Take<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.waiting {
            self.call.matcher.abandon(self.key);
        }
    }
}
