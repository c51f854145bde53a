//! A link plug-in, exported and imported again within this process.

use std::{cell::Cell, ffi::CStr, slice};

use bytemuck::Zeroable;
use plenum_components::{
    Result,
    link::*,
    plugin::{Imported, Plugin, export},
};

thread_local! {
    /// The method in which this test's link panics.
    static PANIC_IN: Cell<&'static str> = const { Cell::new("") };
}

fn enter(method: &str) {
    assert!(PANIC_IN.get() != method, "a bug in {method}");
}

/// A link to itself, written as 0.1.0 allowed: `send` keeps the buffer, and only `poll` reads it.
#[derive(Default)]
struct Lazy {
    lent: Option<(Header, usize, Ticket)>,
    read: Option<Ticket>,
}

impl Plugin for Lazy {
    const NAME: &'static CStr = c"lazy";
    const SCORE: u32 = 1;

    fn probe() -> Result<String> {
        Ok("nothing".into())
    }

    fn open(_: usize) -> Result<Self> {
        Ok(Self::default())
    }
}

impl Link for Lazy {
    fn address(&self) -> Vec<u8> {
        enter("address");
        Vec::new()
    }

    fn sizes(&self) -> Sizes {
        enter("sizes");
        Sizes::all(4096)
    }

    fn connect(&mut self, _: Peer, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let start = message.payload.as_ptr().expose_provenance();
        self.lent = Some((*message.header, start, message.ticket));
        Ok(Sent::Lent)
    }

    fn has_room(&mut self, _: Peer) -> bool {
        enter("has_room");
        true
    }

    fn poll(&mut self, _: Option<Peer>) -> Option<Event<'_>> {
        enter("poll");
        let Some((header, start, ticket)) = self.lent.take() else {
            return self.read.take().map(|ticket| Event::Returned(ticket, Ok(())));
        };
        self.read = Some(ticket);
        let start = std::ptr::with_exposed_provenance(start);
        // SAFETY: what the table's `send` was lent stays valid until its ticket is returned.
        let payload = unsafe { slice::from_raw_parts(start, header.len as usize) };
        Some(Event::Arrived(header, Payload::Borrowed(payload)))
    }

    fn expect<'a>(
        &'a mut self,
        _: Peer,
        _: &Header,
        _: &'a mut [u8],
        _: &mut Patience,
    ) -> Option<&'a [u8]> {
        enter("expect");
        None
    }

    fn release(&mut self, _: u64) {
        enter("release");
    }

    fn reaches_gpu(&self, _: usize) -> bool {
        enter("reaches_gpu");
        false
    }

    fn is_gone(&mut self, _: Peer) -> bool {
        enter("is_gone");
        false
    }

    fn abort(&mut self, _: Peer) {
        enter("abort");
    }
}

fn open() -> Result<Box<dyn Link>> {
    // SAFETY: it is a correct table, and constant.
    unsafe { Imported::new(const { &export::table::<Lazy>() }) }?.open(1)
}

fn header() -> Header {
    Header { len: 4, ..Header::zeroed() }
}

fn arrived(link: &mut dyn Link) -> &[u8] {
    let Some(Event::Arrived(_, Payload::Borrowed(payload))) = link.poll(None) else {
        panic!("nothing has arrived");
    };
    payload
}

#[test]
fn the_safe_send_does_not_let_a_plugin_keep_the_buffer() {
    let (mut link, header) = (open().unwrap(), header());
    // The second round shows that the ticket is free again.
    for text in [b"once", b"more"] {
        let mut buffer = *text;
        assert_eq!(link.send(Outgoing::new(0, &header, &buffer, 7)), Ok(Sent::Lent));
        std::hint::black_box(&mut buffer).fill(0);
        // A second copy under one ticket could be freed by the return of the first.
        assert!(link.send(Outgoing::new(0, &header, &buffer, 7)).is_err());
        assert_eq!(arrived(&mut *link), text);
        assert!(matches!(link.poll(None), Some(Event::Returned(7, Ok(())))));
    }
}

#[test]
fn send_zcopy_lends_the_buffer_itself() {
    let (mut link, buffer) = (open().unwrap(), *b"lent");
    // SAFETY: the link does not read the buffer after this function.
    assert_eq!(unsafe { link.send_zcopy(Outgoing::new(0, &header(), &buffer, 7)) }, Ok(Sent::Lent));
    assert_eq!(arrived(&mut *link).as_ptr(), buffer.as_ptr());
}

#[test]
fn a_panic_in_any_method_fails_the_link() {
    for method in ["poll", "expect", "release", "has_room", "reaches_gpu", "is_gone", "abort"] {
        let (mut link, header) = (open().unwrap(), header());
        PANIC_IN.set(method);
        assert!(link.has_room(0) && !link.reaches_gpu(8) && !link.is_gone(0));
        assert_eq!(link.expect(0, &header, &mut [], &mut Patience::default()), None);
        link.release(0);
        link.abort(0);
        let Some(Event::Returned(NO_TICKET, Err(error))) = link.poll(None) else {
            panic!("the panic in {method} is lost");
        };
        assert_eq!(error.to_string(), format!("the plug-in panicked: a bug in {method}"));
        assert!(link.poll(None).is_none());
        assert_eq!(link.send(Outgoing::new(0, &header, b"late", 7)), Err(error));
    }
}

#[test]
fn a_link_that_panics_when_it_is_described_does_not_open() {
    for method in ["address", "sizes"] {
        PANIC_IN.set(method);
        let error = open().err().unwrap().to_string();
        assert!(error.ends_with(&format!("the plug-in panicked: a bug in {method}")), "{error}");
    }
}
