//! The plug-in's side of the link table: C functions that call a [`Plugin`].
//!
//! No panic may cross the table, and several entries have no way to report a failure. So a panic in any
//! entry marks the link as failed, and `poll` reports that.

use std::ptr::null;

use bytemuck::Zeroable;

use super::{Hints, Plugin, table::*};
use crate::{
    Error, Result,
    abi::{self, answer, guarded},
    link::{Audience, Event, Header, NO_TICKET, Outgoing, Patience, Payload, Sizes},
};

/// What a [`Handle`] points to.
struct Exported<P> {
    link: P,
    panic: Option<Error>,
}

impl<P> Exported<P> {
    /// The link, unless it has panicked and may be in any state.
    #[inline]
    fn link(&mut self) -> Result<&mut P> {
        self.panic.clone().map_or(Ok(&mut self.link), Err)
    }
}

/// Defines [`table`], with a C function for each entry that takes a handle. The value after `else` is
/// what the entry answers when it fails.
macro_rules! entries {
    ($(fn $name:ident($this:ident $(, $argument:ident: $type:ty)*) -> $answer:ty, else $failed:expr => $body:expr;)*) => {
        /// The table of `P`.
        pub const fn table<P: Plugin>() -> Table {
            $(unsafe extern "C" fn $name<P: Plugin>(handle: Handle $(, $argument: $type)*) -> $answer {
                // SAFETY: the library passes a handle that `open` gave, one call at a time, and pointers
                // that are valid for the call. It has the duties that the method of `Link` states.
                unsafe {
                    let $this = &mut *handle.cast::<Exported<P>>();
                    let result = abi::catch(|| -> Result<$answer> { Ok($body) });
                    abi::or_failed($failed, result.unwrap_or_else(|panic| Err($this.panic.get_or_insert(panic).clone())))
                }
            })*
            Table {
                version: VERSION,
                score: P::SCORE,
                name: P::NAME.as_ptr(),
                start_logging: abi::start_logging,
                last_error: abi::last_error,
                probe: probe::<P>,
                open: open::<P>,
                open_with: Some(open_with::<P>),
                connects_lazily: Some(connects_lazily::<P>),
                close: abi::close::<Exported<P>>,
                $($name: $name::<P>,)*
            }
        }
    };
}

unsafe extern "C" fn probe<P: Plugin>(about: *mut Bytes) -> bool {
    // SAFETY: the library passes a place for the answer.
    guarded(false, || P::probe().map(|text| unsafe { about.write(answer(text)) }).map(|()| true))
}

extern "C" fn open<P: Plugin>(peers: usize) -> Handle {
    abi::open(|| Ok(Exported { link: P::open(peers)?, panic: None }))
}

unsafe extern "C" fn open_with<P: Plugin>(peers: usize, hints: Bytes) -> Handle {
    // SAFETY: the library keeps the text during the call.
    let hints = String::from_utf8_lossy(unsafe { hints.get() });
    abi::open(|| Ok(Exported { link: P::open_with(peers, Hints(&hints))?, panic: None }))
}

extern "C" fn connects_lazily<P: Plugin>() -> bool {
    P::CONNECTS_LAZILY
}

entries! {
    fn address(this) -> Bytes, else Bytes::new(&[]) => answer(this.link()?.address());
    fn sizes(this) -> Sizes, else Sizes::zeroed() => this.link()?.sizes();
    fn connect(this, peer: usize, address: Bytes) -> bool, else false => {
        this.link()?.connect(peer, address.get()).map(|()| true)?
    };
    fn send(this, to: usize, header: *const Header, start: *const u8, ticket: u64, audience: Audience)
    -> i32, else FAILED => {
        let (header, payload) = (&*header, Bytes { start, len: (*header).len as usize }.get());
        this.link()?.send_zcopy(Outgoing { audience, ..Outgoing::new(to, header, payload, ticket) })? as i32
    };
    // A failed link has room, so that the send is tried and reports the failure.
    fn has_room(this, peer: usize) -> bool, else true => this.link()?.has_room(peer);
    fn poll(this, from: usize, polled: *mut Polled) -> i32, else FAILED => {
        (*polled).token = NO_TICKET;
        let event = this.link()?.poll((from != ANY_PEER).then_some(from));
        event.map_or(Ok(NOTHING), |event| describe(event, &mut *polled))?
    };
    fn expect(this, from: usize, header: *const Header, room: *mut u8, patience: *mut Patience)
    -> *const u8, else null() => {
        let len = (*header).len as usize;
        let room = if room.is_null() { &mut [] } else { std::slice::from_raw_parts_mut(room, len) };
        let payload = this.link()?.expect(from, &*header, room, &mut *patience);
        assert!(payload.is_none_or(|payload| payload.len() == len), "`expect` gave a wrong length");
        payload.map_or(null(), <[u8]>::as_ptr)
    };
    fn fetch(this, remote: u64, into: *mut u8, len: usize, ticket: u64) -> i32, else FAILED => {
        this.link()?.fetch(remote, into, len, ticket)? as i32
    };
    fn reaches_gpu(this, len: usize) -> bool, else false => this.link()?.reaches_gpu(len);
    fn send_from_gpu(this, to: usize, header: *const Header, start: *const u8, ticket: u64)
    -> i32, else FAILED => this.link()?.send_from_gpu(to, &*header, start, ticket)? as i32;
    fn is_gone(this, peer: usize) -> bool, else false => this.link()?.is_gone(peer);
    // These two reach a failed link too, so that it lets go of its buffers.
    fn release(this, payload: u64) -> (), else () => this.link.release(payload);
    fn abort(this, peer: usize) -> (), else () => this.link.abort(peer);
}

/// Writes `event` to `polled`, and gives the code of its kind.
#[inline]
fn describe(event: Event<'_>, polled: &mut Polled) -> Result<i32> {
    let (mut header, payload) = match event {
        Event::Arrived(header, payload) => (header, payload),
        Event::Returned(ticket, result) => {
            polled.token = ticket;
            return result.map(|()| RETURNED);
        }
    };
    let (kind, start, token) = match payload {
        Payload::Borrowed(bytes) => {
            header.len = bytes.len() as u32;
            (BORROWED, bytes.as_ptr(), 0)
        }
        Payload::Held(held) => (HELD, held.start, held.handle),
        Payload::Remote(handle) => (REMOTE, null(), handle),
    };
    *polled = Polled { header, start, token };
    Ok(kind)
}
