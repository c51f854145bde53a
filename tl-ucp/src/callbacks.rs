//! The functions that UCX calls: for an active message, a completion, a failed endpoint, and to pack a send.
//!
//! Each one's user argument is the pointer that the worker registered with it: to the [`Queues`], which
//! outlive the worker, or to a [`Request`], which stays in place until its completion has been polled.

use std::{
    cell::{Cell, RefCell},
    ffi::c_void,
    ptr::NonNull,
    rc::Rc,
};

use plenum_kernels::{self as kernels, Store};
use plenum_ucx_sys::*;

use crate::{
    header::{self, ExtendedHeader},
    queues::{Control, Queues, RecvData, SHORT, WorkerEvent},
};

/// The most receive descriptors that are held at once. Each takes a whole segment, whatever its size.
const MAX_DESCRIPTORS: usize = 32;

/// Our part of a UCX request: everything that UCX points at until it completes.
pub(crate) struct Request {
    /// Its index in the worker's table.
    pub(crate) key: usize,
    pub(crate) queues: Rc<Queues>,
    pub(crate) extended: ExtendedHeader,
    /// The payload of a send: the caller's buffer, or `copy`.
    pub(crate) source: Cell<*const u8>,
    pub(crate) copy: RefCell<Vec<u8>>,
}

impl Request {
    fn len(&self) -> usize {
        self.extended.header.len as usize
    }

    /// Replaces the caller's buffer with a copy of it.
    ///
    /// # Safety
    /// The payload is still at `source`, on the host.
    pub(crate) unsafe fn detach(&self) {
        // SAFETY: the caller's promise.
        let copy = unsafe { slice(self.source.get().cast(), self.len()) }.to_vec();
        self.source.set(copy.as_ptr());
        self.copy.replace(copy);
    }
}

pub(crate) unsafe extern "C" fn on_message(
    queues: *mut c_void,
    header: *const c_void,
    header_len: usize,
    data: *mut c_void,
    len: usize,
    about: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: see the module; UCX's pointers are valid during the call.
    let (queues, about, bytes) =
        unsafe { (&*queues.cast::<Queues>(), &*about, slice(header, header_len)) };
    let Some((header, origin)) = header::decode(bytes, len) else { return UCS_OK };
    if header.len as usize != len {
        log::debug!("dropped a message of {len} bytes whose header says {}", header.len);
        return UCS_OK;
    }
    if let (Some(origin), 0) = (origin, len) {
        queues.control.borrow_mut().push(Control::Message { origin, code: header.step });
        return UCS_OK;
    }
    let has = |flag| about.recv_attr & flag != 0;
    let held = &queues.descriptors;
    let (data, status) = if has(UCP_AM_RECV_ATTR_FLAG_RNDV) {
        let origin = origin.unwrap_or_default();
        let via = NonNull::new(about.reply_ep).filter(|_| has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP));
        (RecvData::Rendezvous { descriptor: data, origin, via }, UCS_INPROGRESS)
    } else if len > SHORT && has(UCP_AM_RECV_ATTR_FLAG_DATA) && held.get() < MAX_DESCRIPTORS {
        held.set(held.get() + 1);
        (RecvData::Descriptor(data), UCS_INPROGRESS)
    } else if let Some((expected, buffer)) = queues.posted.get()
        // SAFETY: `expect` borrows the header for as long as the receive is posted.
        && header == unsafe { expected.read() }
    {
        // SAFETY: it borrows the buffer too, and an eager payload is valid during the call.
        unsafe { kernels::copy(buffer, data.cast(), len, Store::Cached) };
        queues.posted.set(None);
        return UCS_OK;
    } else {
        // SAFETY: an eager payload is valid during the call.
        (RecvData::Copied(queues.copy(unsafe { slice(data, len) })), UCS_OK)
    };
    queues.events.borrow_mut().push_back(WorkerEvent::Arrived(header, data));
    status
}

pub(crate) unsafe extern "C" fn on_done(
    handle: *mut c_void,
    status: ucs_status_t,
    request: *mut c_void,
) {
    // SAFETY: see the module.
    let &Request { key, ref queues, .. } = unsafe { &*request.cast() };
    queues.events.borrow_mut().push_back(WorkerEvent::Completed { key, handle, status });
}

pub(crate) unsafe extern "C" fn on_fetched(
    handle: *mut c_void,
    status: ucs_status_t,
    _len: usize,
    request: *mut c_void,
) {
    // SAFETY: the arguments mean the same there.
    unsafe { on_done(handle, status, request) }
}

pub(crate) unsafe extern "C" fn on_error(queues: *mut c_void, endpoint: ucp_ep_h, _: ucs_status_t) {
    // SAFETY: see the module.
    let queues = unsafe { &*queues.cast::<Queues>() };
    queues.control.borrow_mut().extend(NonNull::new(endpoint).map(Control::EndpointFailed));
}

/// A generic datatype whose one element is a [`Request`], and whose packed form is its payload.
///
/// UCX can cancel a send only by closing its endpoint, which fails every team that uses it. With this
/// datatype UCX never has the payload's address, so a queued send can be [detached](Request::detach).
pub(crate) static PACKING: ucp_generic_dt_ops_t = ucp_generic_dt_ops_t {
    start_pack: Some(start_pack),
    start_unpack: None,
    packed_size: Some(packed_size),
    pack: Some(pack),
    unpack: None,
    finish: Some(finish),
};

extern "C" fn start_pack(_: *mut c_void, request: *const c_void, _count: usize) -> *mut c_void {
    request.cast_mut()
}

unsafe extern "C" fn packed_size(request: *mut c_void) -> usize {
    // SAFETY: it is what `start_pack` returned; see the module.
    unsafe { &*request.cast::<Request>() }.len()
}

unsafe extern "C" fn pack(
    request: *mut c_void,
    offset: usize,
    into: *mut c_void,
    room: usize,
) -> usize {
    // SAFETY: as above; `source` is the payload or its copy, and UCX has `room` at `into`.
    unsafe {
        let request = &*request.cast::<Request>();
        let len = room.min(request.len() - offset);
        // On shared memory, `into` is a segment that the peer will read.
        let mut packer = request.queues.packer.borrow_mut();
        packer.copy(into.cast(), request.source.get().add(offset), len, 0);
        len
    }
}

extern "C" fn finish(_: *mut c_void) {}

/// # Safety
/// Unless `len` is 0, that many bytes at `start` are readable for `'a`.
#[inline]
unsafe fn slice<'a>(start: *const c_void, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), len) } }
}
