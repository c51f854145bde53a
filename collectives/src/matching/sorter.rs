//! Files the events of links: each message goes to the call that waits for it, or is kept.

use std::{collections::VecDeque, rc::Rc};

use rustc_hash::FxHashMap;

use super::{LinkId, Route, Task, loans::Loans, notices};
use crate::{
    Buf, Signature,
    pool::{Block, Pool},
};
use plenum_components::link::{Event, Header, Payload};

/// What a message is known by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(super) sender: u64,
    pub(super) call: u64,
    pub(super) step: u64,
}

impl Key {
    #[inline]
    pub(super) fn of(header: &Header) -> Self {
        Self { sender: header.sender, call: header.call, step: header.step }
    }
}

/// A message that has arrived.
pub(crate) struct Letter {
    pub(crate) signature: Signature,
    pub(crate) len: u32,
    pub(crate) body: Body,
}

/// Where a letter's payload is.
pub(crate) enum Body {
    /// Where the receiver wanted it; or there is none.
    Delivered,
    Copied(Block),
    Held {
        link: LinkId,
        handle: u64,
        start: *const u8,
    },
    Remote {
        link: LinkId,
        handle: u64,
    },
}

impl Body {
    /// What its link must be told once the payload is no longer needed.
    #[inline]
    pub(super) fn handle(&self) -> Option<(LinkId, u64)> {
        match *self {
            Self::Held { link, handle, .. } | Self::Remote { link, handle } => Some((link, handle)),
            Self::Delivered | Self::Copied(_) => None,
        }
    }
}

pub(super) enum Slot {
    Awaited { route: Route, into: Option<Buf> },
    Arrived(Letter),
}

pub(super) struct Sorter {
    pool: Rc<Pool>,
    pub(super) slots: FxHashMap<Key, Slot>,
    pub(super) ready: VecDeque<Task>,
    pub(super) loans: Loans,
    pub(super) notices: Vec<(u64, Vec<u8>)>,
    /// Payloads to release once their link is no longer borrowed by an event.
    pub(super) unwanted: Vec<(LinkId, u64)>,
}

impl Sorter {
    pub(super) fn new(pool: Rc<Pool>) -> Self {
        let (slots, ready, loans, notices, unwanted) = Default::default();
        Self { pool, slots, ready, loans, notices, unwanted }
    }

    #[cold]
    pub(super) fn has_slot(&self, header: &Header) -> bool {
        self.slots.contains_key(&Key::of(header))
    }

    pub(super) fn file(&mut self, link: LinkId, event: Event<'_>) {
        match event {
            Event::Returned(ticket, result) => self.ready.extend(self.loans.settle(ticket, result)),
            Event::Arrived(header, payload) if header.call == notices::CALL => {
                let letter = self.accept(link, &header, payload, None);
                self.notices
                    .extend(letter.payload().map(|buf| (header.sender, buf.bytes().to_vec())));
                self.unwanted.extend(letter.body.handle());
            }
            Event::Arrived(header, payload) => {
                let key = Key::of(&header);
                let mut target = None;
                match self.slots.get(&key) {
                    Some(Slot::Awaited { route, into }) => {
                        self.ready.push_back(route.task);
                        target = *into;
                    }
                    Some(Slot::Arrived(twin)) => self.unwanted.extend(twin.body.handle()),
                    None => {}
                }
                let letter = self.accept(link, &header, payload, target);
                self.slots.insert(key, Slot::Arrived(letter));
            }
        }
    }

    /// Makes a letter that outlives the event.
    #[inline(always)]
    pub(super) fn accept(
        &self,
        link: LinkId,
        header: &Header,
        payload: Payload<'_>,
        into: Option<Buf>,
    ) -> Letter {
        let mut len = header.len;
        let body = match payload {
            Payload::Held(held) => {
                let (start, handle) = held.into_parts();
                Body::Held { link, handle, start }
            }
            Payload::Remote(handle) => Body::Remote { link, handle },
            Payload::Borrowed(bytes) => {
                len = bytes.len() as u32;
                // SAFETY: it is only read, and only while `bytes` is borrowed.
                let bytes = unsafe { Buf::new(bytes.as_ptr(), bytes.len()) };
                match into {
                    _ if bytes.is_empty() => Body::Delivered,
                    Some(into) if into.len() == bytes.len() => {
                        into.fill_on_host(bytes);
                        Body::Delivered
                    }
                    _ => {
                        let block = self.pool.take(bytes.len());
                        block.buf().fill_on_host(bytes);
                        Body::Copied(block)
                    }
                }
            }
        };
        let signature = Signature::from_words(header.kind_and_bytes, header.type_and_root);
        Letter { signature, len, body }
    }
}

impl Letter {
    /// The payload, if it is here and not yet delivered. It lasts until the letter is released.
    #[inline]
    pub(crate) fn payload(&self) -> Option<Buf> {
        match &self.body {
            Body::Copied(block) => Some(block.buf()),
            // SAFETY: by the contract of `Held::new`; payloads are only ever read.
            Body::Held { start, .. } => Some(unsafe { Buf::new(*start, self.len as usize) }),
            Body::Delivered | Body::Remote { .. } => None,
        }
    }
}
