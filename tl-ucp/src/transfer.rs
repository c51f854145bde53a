//! What UCX points at while an operation goes on, and the datatype through which it reads a payload.
//!
//! UCX cannot cancel a send, short of closing its endpoint, which hurts every team that uses it. So
//! a send that may have to queue gives UCX no pointer to the payload: UCX asks for the bytes when it
//! has room. Until then the lent buffer can be swapped for a copy, and returned.

use std::{
    cell::{Cell, RefCell},
    ffi::c_void,
    ptr,
    rc::Rc,
};

use bytemuck::Zeroable;
use plenum_components::link::Header;
use plenum_ucx_sys::ucp_generic_dt_ops_t;

use crate::{envelope::Envelope, inbox::Inbox};

pub(crate) struct Transfer {
    pub(crate) envelope: Envelope,
    /// The number by which the engine knows it.
    pub(crate) key: usize,
    pub(crate) inbox: Rc<Inbox>,
    /// Where [`PACKING`] finds the payload.
    pub(crate) source: Cell<*const u8>,
    copy: RefCell<Vec<u8>>,
}

impl Transfer {
    pub(crate) fn new(key: usize, origin: u64, inbox: Rc<Inbox>) -> Self {
        let envelope = Envelope { origin, header: Header::zeroed() };
        Self { envelope, key, inbox, source: Cell::new(ptr::null()), copy: RefCell::default() }
    }

    fn len(&self) -> usize {
        self.envelope.header.len as usize
    }

    /// Goes on from a copy of the payload.
    ///
    /// # Safety
    /// The payload is still at `source`.
    pub(crate) unsafe fn detach(&self) {
        // SAFETY: the caller's promise.
        let copy = unsafe { std::slice::from_raw_parts(self.source.get(), self.len()) }.to_vec();
        self.source.set(copy.as_ptr());
        self.copy.replace(copy);
    }

    /// Frees the copy, once the operation has ended.
    pub(crate) fn clear(&self) {
        self.copy.take();
    }
}

/// The datatype whose one element is a [`Transfer`], and whose bytes are that transfer's payload.
pub(crate) static PACKING: ucp_generic_dt_ops_t = ucp_generic_dt_ops_t {
    start_pack: Some(start_pack),
    start_unpack: None,
    packed_size: Some(packed_size),
    pack: Some(pack),
    unpack: None,
    finish: Some(finish),
};

extern "C" fn start_pack(_: *mut c_void, transfer: *const c_void, _count: usize) -> *mut c_void {
    transfer.cast_mut()
}

unsafe extern "C" fn packed_size(transfer: *mut c_void) -> usize {
    // SAFETY: it is what `start_pack` gave, and stays in place until its operation ends.
    unsafe { &*transfer.cast::<Transfer>() }.len()
}

unsafe extern "C" fn pack(
    transfer: *mut c_void,
    offset: usize,
    into: *mut c_void,
    room: usize,
) -> usize {
    // SAFETY: as above; `source` is the lent payload or its copy, and UCX has `room` at `into`.
    unsafe {
        let transfer = &*transfer.cast::<Transfer>();
        let len = room.min(transfer.len() - offset);
        // On shared memory, `into` is a segment that the peer will read.
        let mut handover = transfer.inbox.handover.borrow_mut();
        handover.copy(into.cast(), transfer.source.get().add(offset), len, 0);
        len
    }
}

extern "C" fn finish(_: *mut c_void) {}
