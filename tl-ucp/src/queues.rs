//! The state that UCX's callbacks share with the link: what has arrived, and what has completed.
//!
//! UCX calls back only from within a call on its worker, so no cell here may be borrowed across one.

#![forbid(unsafe_code)]

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ffi::c_void,
    ptr::NonNull,
};

use plenum_components::Result;
use plenum_components::link::{Header, Ticket};
use plenum_kernels::AdaptiveCopy;
use plenum_ucx_sys::ucs_status_t;

/// Up to this size, a payload is cheaper to copy than to hold and release.
pub(crate) const SHORT: usize = 4096;

/// How many events are searched for an expected message.
const MAX_SEARCHED: usize = 16;

/// How many buffers are pooled for copies of later payloads.
const MAX_SPARE: usize = 32;

/// A `ucp_ep_h`. It is valid until it is closed.
pub(crate) type Endpoint = NonNull<c_void>;

/// The payload of an active message that has arrived.
pub(crate) enum RecvData {
    Copied(Vec<u8>),
    /// In a receive descriptor, which must be released to UCX.
    Descriptor(*mut c_void),
    /// Still at the link `origin`. Its request to send came on the endpoint `via`.
    Rendezvous {
        descriptor: *mut c_void,
        origin: u64,
        via: Option<Endpoint>,
    },
}

impl RecvData {
    /// Where the payload is, unless it is still at its sender.
    #[inline]
    pub(crate) fn start(&self) -> Option<*const u8> {
        match self {
            Self::Copied(bytes) => Some(bytes.as_ptr()),
            Self::Descriptor(data) => Some(data.cast_const().cast()),
            Self::Rendezvous { .. } => None,
        }
    }
}

/// What waits for the next `Link::poll`.
pub(crate) enum WorkerEvent {
    /// An aborted send, which ends without waiting for UCX to complete it.
    Returned(Ticket, Result<()>),
    Arrived(Header, RecvData),
    /// UCX has completed the request with index `key`, which it knows as `handle`.
    Completed {
        key: usize,
        handle: *mut c_void,
        status: ucs_status_t,
    },
}

/// What the link handles internally, on whichever thread progresses the worker.
pub(crate) enum Control {
    EndpointFailed(Endpoint),
    /// A control message from the link `origin`.
    Message {
        origin: u64,
        code: u64,
    },
}

#[derive(Default)]
pub(crate) struct Queues {
    pub(crate) events: RefCell<VecDeque<WorkerEvent>>,
    pub(crate) control: RefCell<Vec<Control>>,
    /// How many [`RecvData::Descriptor`]s have not been released.
    pub(crate) descriptors: Cell<usize>,
    /// The receive that `Link::expect` has posted: a header, and a buffer for its payload. A matching
    /// message that would become [`RecvData::Copied`] is copied there instead, and clears this.
    pub(crate) posted: Cell<Option<(NonNull<Header>, *mut u8)>>,
    spare: RefCell<Vec<Vec<u8>>>,
    /// Chooses between cached and streaming stores when a send is packed.
    pub(crate) packer: RefCell<AdaptiveCopy>,
}

impl Queues {
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.events.borrow().is_empty()
    }

    /// Whether the completion of the request `key` is waiting to be polled.
    pub(crate) fn has_completed(&self, key: usize) -> bool {
        let is_it = |it: &_| matches!(*it, WorkerEvent::Completed { key: done, .. } if done == key);
        self.events.borrow().iter().any(is_it)
    }

    /// Takes the eager message with `header`, if it is among the first events.
    #[inline]
    pub(crate) fn take(&self, header: &Header) -> Option<RecvData> {
        let mut events = self.events.borrow_mut();
        let is_it = |event: &WorkerEvent| match event {
            WorkerEvent::Arrived(found, data) => found == header && data.start().is_some(),
            _ => false,
        };
        let taken = match events.iter().take(MAX_SEARCHED).position(is_it)? {
            0 => events.pop_front(),
            index => events.remove(index),
        };
        let Some(WorkerEvent::Arrived(_, data)) = taken else { unreachable!("it was just found") };
        Some(data)
    }

    #[inline]
    pub(crate) fn copy(&self, payload: &[u8]) -> Vec<u8> {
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
