//! The two messages that a fragment may need, its data and its credit: their headers, and sending and
//! receiving one.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use plenum_components::{
    Result, cold_path,
    link::{Audience, Header, SingleCopy},
};
use plenum_tl_shm::TINY;

use super::{
    call::{CallState, Fault, Outcome},
    fragments::Fragment,
    group::Group,
    matching::{Key, Location, Received, Route},
    started::Started,
};
use crate::{Buf, Signature, topology::Endpoint};

#[derive(Clone, Copy)]
enum Content {
    Data,
    Credit,
}

/// A received fragment. Its payload goes back to the link when this is dropped.
pub(super) struct Message<'a> {
    call: &'a CallState,
    /// Where it came from.
    pub(super) route: Route,
    pub(super) received: Received,
    /// Whether its payload is read in its sender's own memory.
    is_viewed: bool,
}

impl Drop for Message<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.call.matcher.release(&self.received);
    }
}

impl<'a> Group<'a> {
    #[inline(always)]
    pub(super) fn route(self, rank: usize) -> Route {
        let local = self.tuning.local_link.filter(|_| self.topology.is_on_this_host(rank));
        let (link, peer) = (local.unwrap_or(self.tuning.link), self.topology.peers.get(rank));
        Route { link, peer, task: self.call.task }
    }

    /// The number that tells a message from the others between the same two ranks in this call.
    fn step(self, fragment: Fragment, content: Content) -> u64 {
        self.phase.wrapping_add(2 * fragment.index as u64 + content as u64)
    }

    #[inline(always)]
    fn header(self, fragment: Fragment, content: Content, len: usize) -> Header {
        let signature = self.call.signature.of_transfer(fragment.total());
        self.call.matcher.header(self.call.id, self.step(fragment, content), signature, len)
    }

    #[inline(always)]
    pub(super) fn data_header(self, fragment: Fragment) -> Header {
        self.header(fragment, Content::Data, fragment.len())
    }

    /// The endpoint of `rank`, for a tiny fragment of a call on shared memory alone.
    ///
    /// Its channel may be used. No link closes while a call runs, and the matcher, which alone borrows
    /// links, runs no algorithm meanwhile.
    #[inline(always)]
    fn direct(self, rank: usize, len: usize) -> Option<&'a Endpoint> {
        if len <= TINY
            && let Some(endpoint) = self.on_shared_memory(rank)
        {
            return Some(endpoint);
        }
        cold_path();
        None
    }

    /// Sends a fragment's data from host memory without a call to its link, if it is tiny and need not wait.
    #[inline(always)]
    pub(super) fn send_tiny(self, to: usize, fragment: Fragment, payload: Buf<'_>) -> bool {
        if let Some(endpoint) = self.direct(to, payload.len())
            && !fragment.needs_credit()
            && let header = self.header(fragment, Content::Data, payload.len())
            // SAFETY: see `direct`.
            && unsafe { endpoint.channel().try_send(&header, payload.bytes()) }
        {
            endpoint.sent.add(1);
            return true;
        }
        false
    }

    /// Lets `read` have a fragment's data without a call to its link, if it is tiny and the next to have come.
    #[inline(always)]
    pub(super) fn recv_tiny<T>(
        self,
        from: usize,
        fragment: Fragment,
        read: impl FnOnce(Buf<'_>) -> T,
    ) -> Option<T> {
        let endpoint = self.direct(from, fragment.len())?;
        // SAFETY: see `direct`, and `read` neither keeps the payload nor receives.
        let payload =
            unsafe { endpoint.channel().try_recv(&self.data_header(fragment), fragment.len()) }?;
        endpoint.received.add(1);
        Some(read(Buf::of_input(payload)))
    }

    /// Gives a link a fragment's data in host memory. Says whether the link had room.
    #[inline(always)]
    pub(super) fn try_send(
        self,
        to: usize,
        fragment: Fragment,
        payload: Buf<'_>,
        audience: Audience,
    ) -> Result<bool> {
        let single_copy = SingleCopy {
            by_kernel: self.tuning.fragment.is_for_kernel(fragment.total()),
            sender_writes: self.tuning.sender_writes && audience == Audience::One,
        };
        // A link serves `Further` from the copy that it made for the last send. With two links, that
        // send may have gone to the other one.
        let audience = if self.tuning.local_link.is_some() { Audience::One } else { audience };
        let header = self.header(fragment, Content::Data, payload.len());
        self.call.matcher.send(self.route(to), &header, payload, audience, single_copy)
    }

    /// Repeats `send`, each time that the link to `to` has room, until it is taken.
    pub(super) fn retry(
        self,
        to: usize,
        send: impl Fn() -> Result<bool>,
    ) -> impl Future<Output = Outcome> {
        poll_fn(move |_| match send() {
            Ok(true) => Poll::Ready(Ok(())),
            Ok(false) => Poll::Pending,
            Err(error) => Poll::Ready(Err(Fault::link(self.route(to).peer, error))),
        })
    }

    /// Lets `read` have a fragment's data where it lies, if that is the next message to come within the
    /// call's patience. The link may put it in `room`.
    #[inline(always)]
    pub(super) fn try_recv<T>(
        self,
        from: usize,
        fragment: Fragment,
        room: Buf<'_>,
        read: impl FnOnce(Buf<'_>) -> T,
    ) -> Option<T> {
        let (header, mut patience) = (self.data_header(fragment), self.call.patience.get());
        let result =
            self.call.matcher.try_recv(self.route(from), header, room, &mut patience, read);
        if result.is_none() && patience.looks() == 0 {
            // The future that takes over must not spin for as long again.
            self.call.patience.take();
        }
        result
    }

    /// Receives a fragment's data and sends its credit. A payload that cannot stay in the link is copied
    /// to `into`, if that is given.
    pub(super) async fn recv_message(
        self,
        from: usize,
        fragment: Fragment,
        into: Option<Buf<'a>>,
    ) -> Outcome<Message<'a>> {
        let message = self.receive(from, fragment, Content::Data, into).await?;
        self.send_credit(from, fragment).await?;
        Ok(message)
    }

    /// Tells the sender of `fragment`, which has come, that it may send more.
    #[inline(always)]
    pub(super) fn send_credit(self, from: usize, fragment: Fragment) -> Started<'a> {
        let Some(granted) = fragment.grants() else { return Started::DONE };
        self.later(move || {
            self.retry(from, move || {
                let header = self.header(granted, Content::Credit, 0);
                self.call.matcher.send(
                    self.route(from),
                    &header,
                    Buf::EMPTY,
                    Audience::One,
                    SingleCopy::default(),
                )
            })
        })
    }

    /// Waits until `to` allows `fragment` to be sent.
    pub(super) async fn await_credit(self, to: usize, fragment: Fragment) -> Outcome {
        if fragment.needs_credit() {
            self.receive(to, fragment, Content::Credit, None).await?;
        }
        Ok(())
    }

    #[inline(always)]
    fn receive(
        self,
        from: usize,
        fragment: Fragment,
        content: Content,
        into: Option<Buf<'a>>,
    ) -> Receive<'a> {
        let (call, route) = (self.call, self.route(from));
        Receive {
            call,
            route,
            key: call.matcher.key(route.peer, call.id, self.step(fragment, content)),
            signature: call.signature.of_transfer(fragment.total()),
            len: if let Content::Data = content { fragment.len() } else { 0 },
            into,
            is_posted: false,
        }
    }
}

impl Message<'_> {
    pub(super) fn is_remote(&self) -> bool {
        matches!(self.received.location, Location::Remote { .. })
    }

    /// Brings the payload to `into`, if it is still at its sender.
    pub(super) async fn fetch(&mut self, into: Buf<'_>) -> Outcome {
        if let Location::Remote { link, handle } = self.received.location {
            self.received.location = Location::Delivered;
            let fetching = self.call.matcher.fetch(Route { link, ..self.route }, handle, into);
            fetching.map_err(|error| Fault::link(self.route.peer, error))?;
            self.call.returned(Some(into)).await?;
        }
        Ok(())
    }

    /// Makes a payload that is still at its sender readable: there if it can be, and otherwise in a copy.
    /// [`Self::check_read`] must follow the reading. The sender waits until the message is dropped.
    pub(super) async fn view(&mut self, group: Group<'_>) -> Outcome {
        if let Location::Remote { link, handle } = self.received.location
            && let Some(held) = self.call.matcher.with_link(link, |link| link.view(handle))
        {
            let (start, handle) = held.into_parts();
            (self.received.location, self.is_viewed) =
                (Location::Held { link, handle, start }, true);
        }
        self.fetch_copy(group).await
    }

    /// Fails if the sender has taken back the payload while it was being read.
    pub(super) fn check_read(&self) -> Outcome {
        match self.received.location {
            Location::Held { link, handle, .. } if self.is_viewed => {
                let checked = self.call.matcher.with_link(link, |link| link.check_view(handle));
                checked.map_err(|error| Fault::link(self.route.peer, error))
            }
            _ => Ok(()),
        }
    }

    /// Brings the payload to a copy of the message's own, if it is still at its sender.
    pub(super) async fn fetch_copy(&mut self, group: Group<'_>) -> Outcome {
        if self.is_remote() {
            let mut scratch = group.scratch(self.received.len as usize)?;
            self.fetch(scratch.buf()).await?;
            let copy = scratch.memory.take();
            self.received.location = copy.map_or(Location::Delivered, Location::Copied);
        }
        Ok(())
    }
}

/// Waits for one message, and checks that its sender is in the same call as this rank.
struct Receive<'a> {
    call: &'a CallState,
    route: Route,
    key: Key,
    signature: Signature,
    len: usize,
    into: Option<Buf<'a>>,
    is_posted: bool,
}

impl<'a> Future for Receive<'a> {
    type Output = Outcome<Message<'a>>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { call, route, key, into, signature: ours, len: expected, .. } = *self;
        let into = into.map(|into| (into, ours));
        // SAFETY: `into` outlives this future, which cancels the receive when it is dropped.
        let received = unsafe { call.matcher.recv(route, key, into, call.patience.get()) };
        let received = received.map_err(|error| Fault::link(route.peer, error))?;
        self.is_posted = received.is_none();
        let Some(received) = received else { return Poll::Pending };
        let (peer, theirs, found) = (route.peer, received.signature, received.len as usize);
        if theirs != ours {
            // If this rank only gives too much room, it may receive the message again.
            call.matcher.put_back(peer, key, received);
            return Poll::Ready(Err(Box::new(Fault::Mismatch { peer, ours, theirs })));
        }
        let message = Message { call, route, received, is_viewed: false };
        Poll::Ready(if found != expected {
            Err(Box::new(Fault::Length { peer, expected, found }))
        } else if let Location::Lost(error) = &message.received.location {
            Err(error.clone().into())
        } else {
            Ok(message)
        })
    }
}

impl Drop for Receive<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_posted {
            self.call.matcher.cancel(self.key);
        }
    }
}
