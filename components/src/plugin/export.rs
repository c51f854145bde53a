//! The plug-in's side of the table: C functions that call a [`Plugin`].
//!
//! Plenum passes only handles that `open` gave, one call at a time, and pointers that are valid for
//! the call. That is the reason for every `unsafe` here.

use std::{
    cell::RefCell,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::null,
    sync::OnceLock,
};

use bytemuck::Zeroable;

use super::{Plugin, table::*};
use crate::{
    Result, error,
    link::{Audience, Event, Header, Outgoing, Patience, Payload, Sent, Sizes},
};

thread_local! {
    /// The last error, address or description, kept for Plenum to copy.
    static ANSWER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The table of `P`.
pub const fn table<P: Plugin>() -> Table {
    Table {
        version: VERSION,
        score: P::SCORE,
        name: P::NAME.as_ptr(),
        start_logging,
        last_error,
        probe: probe::<P>,
        open: open::<P>,
        close: close::<P>,
        address: address::<P>,
        sizes: sizes::<P>,
        connect: connect::<P>,
        send: send::<P>,
        has_room: has_room::<P>,
        poll: poll::<P>,
        expect: expect::<P>,
        release: release::<P>,
        fetch: fetch::<P>,
        reaches_gpu: reaches_gpu::<P>,
        send_from_gpu: send_from_gpu::<P>,
        is_gone: is_gone::<P>,
        abort: abort::<P>,
    }
}

pub(crate) fn answer(bytes: impl Into<Vec<u8>>) -> Bytes {
    // Calls made while the thread or process exits have nowhere to keep an answer.
    let _ = ANSWER.try_with(|answer| answer.replace(bytes.into()));
    last_error()
}

/// Runs `action`; on an error or a panic, keeps the reason and gives `failed`.
#[inline]
pub(crate) fn guarded<T>(failed: T, action: impl FnOnce() -> Result<T>) -> T {
    let result = catch_unwind(AssertUnwindSafe(action));
    result.unwrap_or_else(|_| Err(error!(Transport, "the plug-in panicked"))).unwrap_or_else(
        |error| {
            answer(error.to_string());
            failed
        },
    )
}

#[inline]
unsafe fn with<P, T>(link: Handle, failed: T, action: impl FnOnce(&mut P) -> Result<T>) -> T {
    // SAFETY: see the module.
    guarded(failed, || action(unsafe { &mut *link.cast() }))
}

fn code(sent: Sent) -> i32 {
    match sent {
        Sent::Done => DONE,
        Sent::Lent => LENT,
        Sent::Full => FULL,
    }
}

struct Forward(Log);

impl log::Log for Forward {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        // SAFETY: the text outlives the call.
        unsafe { self.0(record.level() as u32, Bytes::new(record.args().to_string().as_bytes())) }
    }

    fn flush(&self) {}
}

pub(crate) extern "C" fn start_logging(log: Log, max_level: u32) {
    static FORWARD: OnceLock<Forward> = OnceLock::new();
    if log::set_logger(FORWARD.get_or_init(|| Forward(log))).is_ok() {
        log::set_max_level(
            log::LevelFilter::iter().nth(max_level as usize).unwrap_or(log::LevelFilter::Trace),
        );
    }
}

pub(crate) extern "C" fn last_error() -> Bytes {
    ANSWER.try_with(|answer| Bytes::new(&answer.borrow())).unwrap_or(Bytes::new(&[]))
}

unsafe extern "C" fn probe<P: Plugin>(about: *mut Bytes) -> bool {
    // SAFETY: see the module.
    guarded(false, || P::probe().map(|text| unsafe { about.write(answer(text)) }).map(|()| true))
}

extern "C" fn open<P: Plugin>(peers: usize) -> Handle {
    guarded(std::ptr::null_mut(), || Ok(Box::into_raw(Box::new(P::open(peers)?)).cast()))
}

unsafe extern "C" fn close<P: Plugin>(link: Handle) {
    // SAFETY: see the module; this is the handle's last use.
    let link = unsafe { Box::from_raw(link.cast::<P>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(link)));
}

unsafe extern "C" fn address<P: Plugin>(link: Handle) -> Bytes {
    // SAFETY: see the module.
    unsafe { with(link, Bytes::new(&[]), |link: &mut P| Ok(answer(link.address()))) }
}

unsafe extern "C" fn sizes<P: Plugin>(link: Handle) -> Sizes {
    // SAFETY: see the module.
    unsafe { with(link, Sizes::zeroed(), |link: &mut P| Ok(link.sizes())) }
}

unsafe extern "C" fn connect<P: Plugin>(link: Handle, peer: usize, address: Bytes) -> bool {
    // SAFETY: see the module.
    unsafe { with(link, false, |link: &mut P| link.connect(peer, address.get()).map(|()| true)) }
}

unsafe extern "C" fn send<P: Plugin>(
    link: Handle,
    to: usize,
    header: *const Header,
    start: *const u8,
    ticket: u64,
    audience: Audience,
) -> i32 {
    // SAFETY: see the module.
    unsafe {
        let (header, payload) = (&*header, Bytes { start, len: (*header).len as usize }.get());
        with(link, FAILED, |link: &mut P| {
            link.send_zcopy(Outgoing { to, header, payload, ticket, audience }).map(code)
        })
    }
}

unsafe extern "C" fn has_room<P: Plugin>(link: Handle, peer: usize) -> bool {
    // SAFETY: see the module.
    unsafe { with(link, true, |link: &mut P| Ok(link.has_room(peer))) }
}

unsafe extern "C" fn poll<P: Plugin>(link: Handle, from: usize, polled: *mut Polled) -> i32 {
    // SAFETY: see the module.
    let polled = unsafe { &mut *polled };
    let translate = |link: &mut P| match link.poll((from != ANY_PEER).then_some(from)) {
        None => Ok(NOTHING),
        Some(Event::Returned(ticket, result)) => {
            polled.token = ticket;
            result.map(|()| RETURNED)
        }
        Some(Event::Arrived(mut header, payload)) => {
            let kind;
            (kind, polled.start, polled.token) = match payload {
                Payload::Borrowed(bytes) => {
                    header.len = bytes.len() as u32;
                    (BORROWED, bytes.as_ptr(), 0)
                }
                Payload::Held(held) => (HELD, held.start, held.handle),
                Payload::Remote(handle) => (REMOTE, null(), handle),
            };
            polled.header = header;
            Ok(kind)
        }
    };
    // SAFETY: see the module.
    unsafe { with(link, FAILED, translate) }
}

unsafe extern "C" fn expect<P: Plugin>(
    link: Handle,
    from: usize,
    header: *const Header,
    room: *mut u8,
    patience: *mut Patience,
) -> *const u8 {
    // SAFETY: see the module.
    unsafe {
        with(link, null(), |link: &mut P| {
            let room = match room.is_null() {
                true => &mut [],
                false => std::slice::from_raw_parts_mut(room, (*header).len as usize),
            };
            let payload = link.expect(from, &*header, room, &mut *patience);
            assert!(payload.is_none_or(|payload| payload.len() == (*header).len as usize));
            Ok(payload.map_or(null(), <[u8]>::as_ptr))
        })
    }
}

unsafe extern "C" fn release<P: Plugin>(link: Handle, handle: u64) {
    let release = |link: &mut P| {
        link.release(handle);
        Ok(())
    };
    // SAFETY: see the module.
    unsafe { with(link, (), release) }
}

unsafe extern "C" fn fetch<P: Plugin>(
    link: Handle,
    handle: u64,
    into: *mut u8,
    len: usize,
    ticket: u64,
) -> i32 {
    // SAFETY: see the module; the caller has the same duty as that of `Link::fetch`.
    unsafe { with(link, FAILED, |link: &mut P| link.fetch(handle, into, len, ticket).map(code)) }
}

unsafe extern "C" fn reaches_gpu<P: Plugin>(link: Handle, len: usize) -> bool {
    // SAFETY: see the module.
    unsafe { with(link, false, |link: &mut P| Ok(link.reaches_gpu(len))) }
}

unsafe extern "C" fn send_from_gpu<P: Plugin>(
    link: Handle,
    to: usize,
    header: *const Header,
    start: *const u8,
    ticket: u64,
) -> i32 {
    // SAFETY: see the module; the caller has the same duty as that of `Link::send_from_gpu`.
    unsafe {
        with(link, FAILED, |link: &mut P| link.send_from_gpu(to, &*header, start, ticket).map(code))
    }
}

unsafe extern "C" fn is_gone<P: Plugin>(link: Handle, peer: usize) -> bool {
    // SAFETY: see the module.
    unsafe { with(link, false, |link: &mut P| Ok(link.is_gone(peer))) }
}

unsafe extern "C" fn abort<P: Plugin>(link: Handle, peer: usize) {
    let abort = |link: &mut P| {
        link.abort(peer);
        Ok(())
    };
    // SAFETY: see the module.
    unsafe { with(link, (), abort) }
}
