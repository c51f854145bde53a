//! Plenum's side of the table: a [`Link`] that calls a plug-in.
//!
//! The table is trusted by [`Imported::new`], the handle is open, and `&mut self` keeps calls apart.
//! That is the reason for every `unsafe` here.

use std::ffi::CStr;

use bytemuck::Zeroable;

use super::table::*;
use crate::{
    Error, Result, error,
    link::{Event, Header, Held, Link, Outgoing, Patience, Payload, Peer, Sent, Sizes, Ticket},
};

/// A loaded plug-in.
#[derive(Clone, Copy)]
pub struct Imported {
    table: &'static Table,
    name: &'static str,
}

pub(crate) unsafe extern "C" fn log(level: u32, text: Bytes) {
    let level =
        log::Level::iter().find(|&known| known as u32 == level).unwrap_or(log::Level::Trace);
    // SAFETY: the plug-in keeps the text during the call.
    log::log!(level, "{}", String::from_utf8_lossy(unsafe { text.get() }));
}

impl Imported {
    /// Checks the table that a plug-in's entry point gave.
    ///
    /// # Safety
    /// `table` is null or begins with a version. If that is ours, it is a correct table of a shared
    /// object that is never unloaded.
    pub unsafe fn new(table: *const Table) -> Result<Self> {
        // SAFETY: the caller's promise.
        let version = unsafe { table.cast::<u32>().as_ref() }
            .ok_or_else(|| error!(Invalid, "it gave no table"))?;
        if *version != VERSION {
            return Err(error!(Unsupported, "it has component version {version}, not {VERSION}"));
        }
        // SAFETY: the caller's promise.
        let (table, name) = unsafe { (&*table, CStr::from_ptr((*table).name).to_str()) };
        let plain = |name: &&str| {
            !name.is_empty()
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        let name = name
            .ok()
            .filter(plain)
            .ok_or_else(|| error!(Invalid, "its name is not a lower-case word"))?;
        // SAFETY: see the module.
        unsafe { (table.start_logging)(log, log::max_level() as u32) };
        Ok(Self { table, name })
    }

    /// Its name in settings and traces.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its default score.
    pub fn score(self) -> u32 {
        self.table.score
    }

    /// What it would run on, or why it cannot run here.
    pub fn probe(self) -> Result<String> {
        let mut about = Bytes::new(&[]);
        // SAFETY: see the module; the answer is copied at once.
        unsafe {
            if (self.table.probe)(&mut about) {
                Ok(String::from_utf8_lossy(about.get()).into())
            } else {
                Err(self.failure())
            }
        }
    }

    /// Opens a link for a context that expects about `peers` peers.
    pub fn open(self, peers: usize) -> Result<Box<dyn Link>> {
        // SAFETY: see the module.
        let handle = unsafe { (self.table.open)(peers) };
        if handle.is_null() {
            Err(self.failure())
        } else {
            Ok(Box::new(Foreign { plugin: self, handle }))
        }
    }

    #[cold]
    fn failure(self) -> Error {
        // SAFETY: see the module; the answer is copied at once.
        error!(Transport, "{}", String::from_utf8_lossy(unsafe { (self.table.last_error)().get() }))
    }

    fn sent(self, code: i32) -> Result<Sent> {
        match code {
            DONE => Ok(Sent::Done),
            LENT => Ok(Sent::Lent),
            FULL => Ok(Sent::Full),
            _ => Err(self.failure()),
        }
    }
}

struct Foreign {
    plugin: Imported,
    handle: Handle,
}

// SAFETY: a plug-in's link is `Send`, as the trait demands of it.
unsafe impl Send for Foreign {}

macro_rules! call {
    ($link:ident.$entry:ident($($argument:expr),*)) => {
        // SAFETY: see the module.
        unsafe { ($link.plugin.table.$entry)($link.handle $(, $argument)*) }
    };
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
        if call!(self.connect(peer, Bytes::new(address))) {
            Ok(())
        } else {
            Err(self.plugin.failure())
        }
    }

    fn send(
        &mut self,
        Outgoing { to, header, payload, ticket, audience }: Outgoing<'_>,
    ) -> Result<Sent> {
        assert_eq!(header.len as usize, payload.len());
        self.plugin.sent(call!(self.send(to, header, payload.as_ptr(), ticket, audience)))
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        call!(self.has_room(peer))
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        let mut polled = Polled { header: Header::zeroed(), start: std::ptr::null(), token: 0 };
        let kind = call!(self.poll(from.unwrap_or(ANY_PEER), &mut polled));
        let Polled { header, start, token } = polled;
        let payload = match kind {
            BORROWED => {
                // SAFETY: it lasts until the next call, which the borrow of `self` keeps off.
                Payload::Borrowed(unsafe { Bytes { start, len: header.len as usize }.get() })
            }
            HELD => Payload::Held(Held { start, handle: token }),
            REMOTE => Payload::Remote(token),
            RETURNED => return Some(Event::Returned(token, Ok(()))),
            FAILED => return Some(Event::Returned(token, Err(self.plugin.failure()))),
            _ => return None,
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
        let room = if room.len() == header.len as usize {
            room.as_mut_ptr()
        } else {
            std::ptr::null_mut()
        };
        let start = call!(self.expect(from, header, room, patience));
        // SAFETY: it lasts until the next call, which the borrow of `self` keeps off.
        (!start.is_null()).then(|| unsafe { Bytes { start, len: header.len as usize }.get() })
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
        self.plugin.sent(call!(self.fetch(handle, into, len, ticket)))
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
        self.plugin.sent(call!(self.send_from_gpu(to, header, start, ticket)))
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        call!(self.is_gone(peer))
    }

    fn abort(&mut self, peer: Peer) {
        call!(self.abort(peer))
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        call!(self.close())
    }
}
