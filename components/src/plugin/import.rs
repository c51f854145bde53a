//! The library's side of the link table: a [`Link`] that calls a plug-in.

use std::ptr::{null, null_mut};

use bytemuck::Zeroable;

use super::table::*;
use crate::{
    Error, Result,
    abi::{self, ENTRY_SIZE, LastError, OLDEST, Opened, Version, Versioned},
    error,
    link::*,
};

// SAFETY: each entry after the first 19 is an `Option` of a function.
unsafe impl Versioned for Table {
    const SIZES: &[usize] = &[8 + 19 * ENTRY_SIZE, 8 + 21 * ENTRY_SIZE];
}
const _: () = assert!(VERSION + 1 - OLDEST == Table::SIZES.len() as u32);

/// A loaded link plug-in.
#[derive(Clone, Copy)]
pub struct Imported {
    table: &'static Table,
    name: &'static str,
}

impl Imported {
    /// Checks the table that a plug-in's entry point gave.
    ///
    /// # Safety
    /// `table` is null or begins with a version. If this library knows that version, it is a correct
    /// table of a shared object that is never unloaded.
    pub unsafe fn new(table: *const Table) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let table = Version::of(table)?.read(table);
            let name = abi::text(table.name)?;
            let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            if name.is_empty() || !name.bytes().all(is_plain) {
                return Err(error!(Invalid, "its name is not a lower-case word"));
            }
            (table.start_logging)(abi::write_log, log::max_level() as u32);
            Ok(Self { table, name })
        }
    }

    /// Its name in settings and traces.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its default score.
    pub fn score(self) -> u32 {
        self.table.score
    }

    /// As [`Plugin::CONNECTS_LAZILY`](super::Plugin::CONNECTS_LAZILY).
    pub fn connects_lazily(self) -> bool {
        self.table.connects_lazily.is_some_and(|answer| answer())
    }

    /// What it would run on, or why it cannot run here.
    pub fn probe(self) -> Result<String> {
        let mut about = Bytes::new(&[]);
        // SAFETY: the table is trusted, and its answer is copied at once.
        unsafe {
            (self.table.probe)(&mut about).then(|| String::from_utf8_lossy(about.get()).into())
        }
        .ok_or_else(|| LastError(self.table.last_error).error())
    }

    /// Opens a link for a context that expects about `peers` peers.
    pub fn open(self, peers: usize) -> Result<Box<dyn Link>> {
        self.open_with(peers, "")
    }

    /// The same, with the text of its [`Hints`](super::Hints).
    pub fn open_with(self, peers: usize, hints: &str) -> Result<Box<dyn Link>> {
        let table = self.table;
        // SAFETY: the table is trusted.
        let handle = unsafe {
            match table.open_with {
                Some(open_with) => open_with(peers, Bytes::new(hints.as_bytes())),
                None => (table.open)(peers),
            }
        };
        let opened = Opened::new(handle, LastError(table.last_error), table.close)?;
        let may_hide_panic = table.version == OLDEST && !opened.last_error.is(HIDDEN_PANIC);
        let link = Foreign {
            table,
            opened,
            copies: Vec::new(),
            failure: None,
            empty_polls: 0,
            may_hide_panic,
        };
        // These two entries cannot return an error. If either panics, the sizes are zero.
        link.address();
        if link.sizes().largest == 0 {
            return Err(error!(Transport, "it gave no sizes: {}", link.opened.last_error.text()));
        }
        Ok(Box::new(link))
    }
}

const HIDDEN_PANIC: &str = "the plug-in panicked";

/// A plug-in's open link.
struct Foreign {
    table: &'static Table,
    /// Comes before `copies`, so that it is closed before they are freed.
    opened: Opened,
    /// The payloads that [`Link::send`] has copied, and that the plug-in is still reading.
    copies: Vec<(Ticket, Vec<u8>)>,
    /// Why the link has failed, once `poll` has reported that.
    failure: Option<Error>,
    /// Each time that it wraps, `poll` looks for a panic that the plug-in has not reported.
    empty_polls: u8,
    /// False for a newer plug-in, and if the trace of an earlier link's panic is still there.
    may_hide_panic: bool,
}

macro_rules! call {
    ($link:ident.$entry:ident($($argument:expr),*)) => {
        // SAFETY: the table is trusted, the handle is open, and a link is not `Sync`.
        unsafe { ($link.table.$entry)($link.opened.handle $(, $argument)*) }
    };
}

impl Foreign {
    /// Starts a transfer through an entry that answers as `send` does, unless the link has failed.
    #[inline]
    fn transfer(&self, start: impl FnOnce() -> i32) -> Result<Sent> {
        self.failure.clone().map_or(Ok(()), Err)?;
        match start() {
            DONE => Ok(Sent::Done),
            LENT => Ok(Sent::Lent),
            FULL => Ok(Sent::Full),
            _ => Err(self.opened.last_error.error()),
        }
    }

    /// The end of the transfer `ticket`, or the failure of the whole link.
    fn returned(&mut self, ticket: Ticket, result: Result<()>) -> Option<Event<'static>> {
        self.copies.retain(|(copied, _)| *copied != ticket);
        if ticket == NO_TICKET {
            self.failure = result.clone().err();
        }
        Some(Event::Returned(ticket, result))
    }

    /// A plug-in that was built with release 0.1.0 goes on after a panic in an entry that cannot fail,
    /// such as `expect`. The only trace is [`HIDDEN_PANIC`] in `last_error`.
    #[cold]
    fn find_hidden_panic(&mut self) -> Option<Event<'static>> {
        let last_error = self.opened.last_error;
        let has_panicked = self.may_hide_panic && last_error.is(HIDDEN_PANIC);
        if has_panicked { self.returned(NO_TICKET, Err(last_error.error())) } else { None }
    }
}

impl Link for Foreign {
    fn address(&self) -> Vec<u8> {
        let address = call!(self.address());
        // SAFETY: it is copied before the next call.
        unsafe { address.get() }.to_vec()
    }

    fn sizes(&self) -> Sizes {
        call!(self.sizes())
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let connected = call!(self.connect(peer, Bytes::new(address)));
        if connected { Ok(()) } else { Err(self.opened.last_error.error()) }
    }

    /// The table's `send` may keep the payload, so it is given a copy.
    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let (ticket, copy) = (message.ticket, message.payload.to_vec());
        if ticket == NO_TICKET || self.copies.iter().any(|(copied, _)| *copied == ticket) {
            return Err(error!(Invalid, "ticket {ticket} is in use"));
        }
        let message = Outgoing::new(message.to, message.header, &copy, ticket);
        // SAFETY: the copy is kept until its ticket returns or the link is closed.
        let sent = unsafe { self.send_zcopy(message) }?;
        if sent == Sent::Lent {
            self.copies.push((ticket, copy));
        }
        Ok(sent)
    }

    unsafe fn send_zcopy(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let Outgoing { to, header, payload, ticket, audience, .. } = message;
        assert_eq!(header.len as usize, payload.len());
        self.transfer(|| call!(self.send(to, header, payload.as_ptr(), ticket, audience)))
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        self.failure.is_some() || call!(self.has_room(peer))
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        if self.failure.is_some() {
            return None;
        }
        // A plug-in that fails without naming a transfer leaves the token as it is.
        let mut polled = Polled { header: Header::zeroed(), start: null(), token: NO_TICKET };
        let kind = call!(self.poll(from.unwrap_or(ANY_PEER), &mut polled));
        let Polled { header, start, token } = polled;
        let payload = match kind {
            BORROWED => {
                // SAFETY: it lasts until the next call, which the borrow of `self` prevents.
                Payload::Borrowed(unsafe { Bytes { start, len: header.len as usize }.get() })
            }
            HELD => Payload::Held(Held { start, handle: token }),
            REMOTE => Payload::Remote(token),
            RETURNED => return self.returned(token, Ok(())),
            FAILED => return self.returned(token, Err(self.opened.last_error.error())),
            _ => {
                self.empty_polls = self.empty_polls.wrapping_add(1);
                return if self.empty_polls == 0 { self.find_hidden_panic() } else { None };
            }
        };
        Some(Event::Arrived(header, payload))
    }

    fn expect<'a>(
        &'a mut self,
        from: Peer,
        header: &Header,
        room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        if self.failure.is_some() {
            return None;
        }
        let len = header.len as usize;
        let room = if room.len() == len { room.as_mut_ptr() } else { null_mut() };
        let start = call!(self.expect(from, header, room, patience));
        // SAFETY: it lasts until the next call, which the borrow of `self` prevents.
        (!start.is_null()).then(|| unsafe { Bytes { start, len }.get() })
    }

    fn release(&mut self, handle: u64) {
        call!(self.release(handle))
    }

    unsafe fn fetch(
        &mut self,
        handle: u64,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        self.transfer(|| call!(self.fetch(handle, into, len, ticket)))
    }

    fn reaches_gpu(&self, len: usize) -> bool {
        call!(self.reaches_gpu(len))
    }

    unsafe fn send_from_gpu(
        &mut self,
        to: Peer,
        header: &Header,
        start: *const u8,
        ticket: Ticket,
    ) -> Result<Sent> {
        self.transfer(|| call!(self.send_from_gpu(to, header, start, ticket)))
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        call!(self.is_gone(peer))
    }

    fn abort(&mut self, peer: Peer) {
        call!(self.abort(peer))
    }
}
