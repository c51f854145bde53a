//! UCX's callbacks, and the news that they leave for the engine.
//!
//! UCX calls back only from within a call on its worker, during which the engine borrows nothing
//! here. Each callback's argument is the pointer that the worker registered with it.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ffi::c_void,
    ptr::NonNull,
};

use plenum_components::link::{Header, Ticket};
use plenum_kernels as kernels;
use plenum_kernels::{AdaptiveCopy, Store};
use plenum_ucx_sys::*;

use crate::{envelope, transfer::Transfer, worker::Endpoint};

/// Up to this size, a payload is cheaper to copy than to hold and release.
pub(crate) const SHORT: usize = 4096;

/// Payloads left in UCX's receive buffers at one time. Each takes a whole segment, whatever its size.
const MAX_KEPT: usize = 32;

/// News that is looked through for an expected message.
const MAX_SEARCHED: usize = 16;

/// Buffers kept for copies of later payloads.
const MAX_SPARE: usize = 32;

/// A payload that has arrived, or can be fetched.
pub(crate) enum Parcel {
    Copied(Vec<u8>),
    /// In a receive buffer of UCX.
    Kept(*mut c_void),
    /// Still at the link `origin`, which offered it over `via`.
    Offered {
        offer: *mut c_void,
        origin: u64,
        via: Option<Endpoint>,
    },
}

impl Parcel {
    /// Where the payload is, unless it is still at its sender.
    #[inline]
    pub(crate) fn start(&self) -> Option<*const u8> {
        match self {
            Self::Copied(bytes) => Some(bytes.as_ptr()),
            Self::Kept(data) => Some(data.cast_const().cast()),
            Self::Offered { .. } => None,
        }
    }
}

pub(crate) enum News {
    /// A send that the engine has given up, ahead of UCX.
    Cancelled(Ticket),
    /// A send that goes on from a copy, so that its buffer is free. It may be another team's.
    Detached(Ticket),
    Arrived(Header, Parcel),
    Ended {
        key: usize,
        request: *mut c_void,
        status: ucs_status_t,
    },
}

/// What the engine sees to by itself, on whichever thread drives it.
pub(crate) enum Chore {
    Broken(Endpoint),
    /// The link `origin` has a word for this one.
    Word {
        origin: u64,
        word: u64,
    },
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) news: RefCell<VecDeque<News>>,
    pub(crate) chores: RefCell<Vec<Chore>>,
    pub(crate) kept: Cell<usize>,
    /// While the engine waits for one message: its header, and room for its payload. A message that
    /// would otherwise be copied to a parcel lands there instead, and clears this.
    pub(crate) awaited: Cell<Option<(NonNull<Header>, *mut u8)>>,
    spare: RefCell<Vec<Vec<u8>>>,
    pub(crate) handover: RefCell<AdaptiveCopy>,
}

impl Inbox {
    /// Whether the end of the transfer `key` is among the news.
    pub(crate) fn has_ended(&self, key: usize) -> bool {
        let news = self.news.borrow();
        news.iter().any(|news| matches!(news, News::Ended { key: ended, .. } if *ended == key))
    }

    /// Takes the message with `header`, if it is here and among the first news.
    #[inline]
    pub(crate) fn take(&self, header: &Header) -> Option<Parcel> {
        let mut news = self.news.borrow_mut();
        let is_it = |news: &News| matches!(news, News::Arrived(found, parcel) if found == header && parcel.start().is_some());
        let taken = match news.iter().take(MAX_SEARCHED).position(is_it)? {
            0 => news.pop_front(),
            index => news.remove(index),
        };
        let Some(News::Arrived(_, parcel)) = taken else { unreachable!("it was just found") };
        Some(parcel)
    }

    #[inline]
    fn copy(&self, payload: &[u8]) -> Vec<u8> {
        let mut buffer = self.spare.borrow_mut().pop().unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(payload);
        buffer
    }

    #[inline]
    pub(crate) fn recycle(&self, buffer: Vec<u8>) {
        let mut spare = self.spare.borrow_mut();
        if spare.len() < MAX_SPARE {
            spare.push(buffer);
        }
    }
}

pub(crate) unsafe extern "C" fn on_message(
    inbox: *mut c_void,
    envelope: *const c_void,
    envelope_len: usize,
    data: *mut c_void,
    len: usize,
    about: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: see the module; UCX's pointers are valid during the call.
    let (inbox, about, bytes) =
        unsafe { (&*inbox.cast::<Inbox>(), &*about, slice(envelope, envelope_len)) };
    let Some((header, origin)) = envelope::open(bytes, len) else { return UCS_OK };
    if header.len as usize != len {
        log::debug!("dropped a message of {len} bytes whose header says {}", header.len);
        return UCS_OK;
    }
    if let (Some(origin), 0) = (origin, len) {
        inbox.chores.borrow_mut().push(Chore::Word { origin, word: header.step });
        return UCS_OK;
    }
    let has = |flag| about.recv_attr & flag != 0;
    let (parcel, status) = if has(UCP_AM_RECV_ATTR_FLAG_RNDV) {
        let origin = origin.unwrap_or_default();
        let via = NonNull::new(about.reply_ep).filter(|_| has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP));
        (Parcel::Offered { offer: data, origin, via: via.map(Endpoint) }, UCS_INPROGRESS)
    } else if len > SHORT && has(UCP_AM_RECV_ATTR_FLAG_DATA) && inbox.kept.get() < MAX_KEPT {
        inbox.kept.set(inbox.kept.get() + 1);
        (Parcel::Kept(data), UCS_INPROGRESS)
    } else if let Some((awaited, room)) = inbox.awaited.get()
        // SAFETY: the engine keeps the header while it waits.
        && header == unsafe { awaited.read() }
    {
        // SAFETY: it keeps the room too, and an eager message's payload is there during the call.
        unsafe { kernels::copy(room, data.cast(), len, Store::Cached) };
        inbox.awaited.set(None);
        return UCS_OK;
    } else {
        // SAFETY: as above.
        (Parcel::Copied(inbox.copy(unsafe { slice(data, len) })), UCS_OK)
    };
    inbox.news.borrow_mut().push_back(News::Arrived(header, parcel));
    status
}

pub(crate) unsafe extern "C" fn on_done(
    request: *mut c_void,
    status: ucs_status_t,
    transfer: *mut c_void,
) {
    // SAFETY: see the module; a transfer stays in place until the engine has had this news.
    let transfer = unsafe { &*transfer.cast::<Transfer>() };
    transfer.inbox.news.borrow_mut().push_back(News::Ended { key: transfer.key, request, status });
}

pub(crate) unsafe extern "C" fn on_fetched(
    request: *mut c_void,
    status: ucs_status_t,
    _len: usize,
    transfer: *mut c_void,
) {
    // SAFETY: the same arguments mean the same.
    unsafe { on_done(request, status, transfer) }
}

pub(crate) unsafe extern "C" fn on_broken(inbox: *mut c_void, endpoint: ucp_ep_h, _: ucs_status_t) {
    // SAFETY: see the module.
    let inbox = unsafe { &*inbox.cast::<Inbox>() };
    inbox.chores.borrow_mut().extend(NonNull::new(endpoint).map(Endpoint).map(Chore::Broken));
}

/// # Safety
/// Unless `len` is 0, that many bytes at `start` are readable for `'a`.
#[inline]
unsafe fn slice<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), len) } }
}
