//! A UCX worker, with its endpoints and its outstanding requests.
//!
//! One thread at a time has the worker, every endpoint in its table is open, and a request stays in
//! place until it completes. That is the reason for every `unsafe` block here that gives no other.

use std::{
    cell::Cell,
    ffi::c_void,
    ptr::{self, null, null_mut},
    rc::Rc,
};

use bytemuck::{Zeroable, bytes_of};
use plenum_components::{
    Result, error,
    link::{Header, Peer, Sent, Ticket},
};
use plenum_ucx_sys::*;
use slab::Slab;

use crate::{
    callbacks::{PACKING, Request, on_done, on_error, on_fetched, on_message},
    caller_thread::protected,
    context::{Context, printed, quietly},
    header::{CompactHeader, ExtendedHeader},
    queues::{Endpoint, Queues, RecvData, WorkerEvent},
};

/// The id of our one kind of active message.
const AM_ID: u32 = 0;

pub(crate) struct Worker {
    pub(crate) context: Context,
    handle: ucp_worker_h,
    /// UCX's handle for [`PACKING`].
    packing: u64,
    /// The id by which other links know this one.
    id: u64,
    /// As `Protocols::handles_errors`.
    handles_errors: bool,
    /// By peer.
    endpoints: Vec<Option<Endpoint>>,
    outstanding: Slab<Operation>,
    /// The request for each key of `outstanding`. They are reused, and boxed so that they never move.
    #[expect(clippy::vec_box)]
    requests: Vec<Box<Request>>,
    pub(crate) queues: Rc<Queues>,
}

// SAFETY: UCX's serialized thread mode allows any thread, one at a time. Every clone of `queues` is
// in `requests`, and so moves with the worker.
unsafe impl Send for Worker {}

/// What a request is for.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    /// With `zcopy`, UCX has the payload's address, so only closing the endpoint frees the buffer.
    Send {
        ticket: Ticket,
        to: Peer,
        zcopy: bool,
    },
    Fetch {
        ticket: Ticket,
        origin: u64,
        via: Option<Endpoint>,
    },
    /// A flush of a new endpoint, to learn whether it reaches the peer.
    Probe(Peer),
    /// A flush before the link closes.
    Flush(Peer),
    /// A control message or a close, which the link briefly waits for when it shuts down.
    Shutdown,
    /// Nothing waits for it.
    Ignored,
}

/// The status of an operation that completed at once, or `None` if it is in progress.
type Started = Option<ucs_status_t>;

impl Worker {
    pub(crate) fn open(context: Context, id: u64, handles_errors: bool) -> Result<Self> {
        let (ucx, handle) = (context.ucx, null_mut());
        let (packing, endpoints, outstanding, requests, queues) = Default::default();
        let mut worker = Self {
            context,
            handle,
            packing,
            id,
            handles_errors,
            endpoints,
            outstanding,
            requests,
            queues,
        };
        // SAFETY: the functions are static.
        let status =
            unsafe { (ucx.ucp_dt_create_generic)(&PACKING, null_mut(), &mut worker.packing) };
        worker.context.check("make a datatype", status)?;
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            flags: UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK,
            ..Default::default()
        };
        // UCX would warn of our settings for the transports that it does not use.
        // SAFETY: see the module.
        let status = quietly("invalid configuration", || unsafe {
            (ucx.ucp_worker_create)(worker.context.handle, &params, &mut worker.handle)
        });
        worker.context.check("create a worker", status)?;
        let handler = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: AM_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(on_message),
            arg: Rc::as_ptr(&worker.queues).cast_mut().cast(),
        };
        // SAFETY: the queues outlive the worker.
        let status = unsafe { (ucx.ucp_worker_set_am_recv_handler)(worker.handle, &handler) };
        worker.context.check("receive active messages", status)?;
        Ok(worker)
    }

    /// The link's id, a byte that says whether it handles errors, and the worker's address.
    pub(crate) fn address(&self) -> Result<Vec<u8>> {
        let (ucx, mut start, mut len) = (self.context.ucx, null_mut(), 0);
        // SAFETY: see the module; the address is copied before its release.
        unsafe {
            let status = (ucx.ucp_worker_get_address)(self.handle, &mut start, &mut len);
            self.context.check("give its address", status)?;
            let (id, mode) = (self.id.to_le_bytes(), [self.handles_errors.into()]);
            let address = [&id[..], &mode, std::slice::from_raw_parts(start.cast(), len)].concat();
            (ucx.ucp_worker_release_address)(self.handle, start);
            Ok(address)
        }
    }

    /// Lets UCX work and call back. Says whether it had anything to do.
    #[inline]
    pub(crate) fn progress(&self) -> bool {
        // SAFETY: see the module.
        unsafe { (self.context.ucx.ucp_worker_progress)(self.handle) != 0 }
    }

    #[inline]
    pub(crate) fn endpoint(&self, peer: Peer) -> Option<Endpoint> {
        *self.endpoints.get(peer)?
    }

    pub(crate) fn peer_of(&self, endpoint: Endpoint) -> Option<Peer> {
        self.endpoints.iter().position(|&open| open == Some(endpoint))
    }

    /// Opens the endpoint to `peer`, whose worker has `address`. A later failure is queued as a `Control`.
    pub(crate) fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<Endpoint> {
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr().cast(),
            err_mode: if self.handles_errors {
                UCP_ERR_HANDLING_MODE_PEER
            } else {
                UCP_ERR_HANDLING_MODE_NONE
            },
            // Even without error handling: UCX aborts the process on an adapter's error that has no handler.
            err_handler: ucp_err_handler_t {
                cb: Some(on_error),
                arg: Rc::as_ptr(&self.queues).cast_mut().cast(),
            },
        };
        let mut endpoint = null_mut();
        // SAFETY: see the module; the queues outlive the worker.
        let status =
            unsafe { (self.context.ucx.ucp_ep_create)(self.handle, &params, &mut endpoint) };
        self.context.check("connect", status)?;
        self.endpoints.resize(self.endpoints.len().max(peer + 1), None);
        Ok(*self.endpoints[peer].insert(Endpoint::new(endpoint).expect("UCX reported success")))
    }

    /// Whether messages to `peer` go by TCP. UCX then prints `# lane[0]: 1:tcp/lo.0 md[1] -> md[1]/tcp am`.
    pub(crate) fn uses_tcp(&self, peer: Peer) -> bool {
        let Some(endpoint) = self.endpoint(peer) else { return false };
        // SAFETY: see the module.
        let text =
            printed(|to| unsafe { (self.context.ucx.ucp_ep_print_info)(endpoint.as_ptr(), to) });
        text.lines().any(|line| line.contains(":tcp/") && line.split(' ').any(|word| word == "am"))
    }

    /// Makes the UCX `call` with a free request, and records `operation` if it stays in progress.
    #[inline]
    fn start(
        &mut self,
        operation: Operation,
        call: impl FnOnce(&Ucx, &mut Request) -> ucs_status_ptr_t,
    ) -> Started {
        let key = self.outstanding.vacant_key();
        if key == self.requests.len() {
            let extended = ExtendedHeader { origin: self.id, header: Header::zeroed() };
            let (queues, source, copy) =
                (self.queues.clone(), Cell::new(null()), Default::default());
            self.requests.push(Box::new(Request { key, queues, extended, source, copy }));
        }
        let started = started(call(self.context.ucx, &mut self.requests[key]));
        match started {
            None => _ = self.outstanding.insert(operation),
            Some(_) => _ = self.requests[key].copy.take(),
        }
        started
    }

    #[inline]
    fn sent(&self, action: &str, started: Started) -> Result<Sent> {
        let Some(status) = started else { return Ok(Sent::Lent) };
        self.context.check(action, status).map(|()| Sent::Done)
    }

    /// Sends a message if UCX's short protocol takes it at once.
    ///
    /// # Safety
    /// `endpoint` is open, and the payload is at `start`, on the host.
    #[inline]
    pub(crate) unsafe fn try_send(
        &self,
        endpoint: Endpoint,
        header: &Header,
        start: *const u8,
    ) -> Option<Result<Sent>> {
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            memory_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        let (compact, len) = (CompactHeader::of(header), header.len as usize);
        let header = compact.as_ref().map_or(bytes_of(header), bytes_of);
        // SAFETY: the caller's promise; with these flags UCX keeps no pointer.
        let answer = unsafe { am_send(self.context.ucx, endpoint, header, start, len, &params) };
        let status = started(answer).filter(|&status| status != UCS_ERR_NO_RESOURCE)?;
        Some(self.sent("send", Some(status)))
    }

    /// Sends a message as soon as there is room: with `zcopy` by any protocol, and otherwise eagerly,
    /// through [`PACKING`]. With `COPY`, UCX is given a copy of the payload.
    ///
    /// # Safety
    /// The payload is at `start`. It is on the host unless UCX has CUDA, `zcopy` is set and `COPY` is not.
    /// Without `COPY`, it stays there after [`Sent::Lent`] until `ticket` is returned.
    pub(crate) unsafe fn send<const COPY: bool>(
        &mut self,
        to: Peer,
        header: &Header,
        start: *const u8,
        ticket: Ticket,
        zcopy: bool,
    ) -> Result<Sent> {
        let endpoint = self.endpoint(to).expect("the caller has connected");
        let (len, packing, has_cuda) = (header.len as usize, self.packing, self.context.has_cuda);
        // SAFETY: see the module, and the caller's promise.
        let started = self.start(Operation::Send { ticket, to, zcopy }, |ucx, request| unsafe {
            request.extended.header = *header;
            request.source.set(start);
            if COPY {
                request.detach();
            }
            let Request { extended, source, .. } = &*request;
            if zcopy {
                let params = params(request, on_done as _, UCP_AM_SEND_FLAG_REPLY, has_cuda);
                return am_send(ucx, endpoint, bytes_of(extended), source.get(), len, &params);
            }
            let mut params = params(request, on_done as _, UCP_AM_SEND_FLAG_EAGER, false);
            if len > 0 {
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
                params.datatype = packing;
            }
            let element = ptr::from_ref(request).cast();
            am_send(ucx, endpoint, bytes_of(&extended.header), element, len.min(1), &params)
        });
        self.sent("send", started)
    }

    /// Sends a control message. Says whether it is on its way.
    pub(crate) fn send_control(&mut self, to: Peer, code: u64) -> bool {
        let Some(endpoint) = self.endpoint(to) else { return false };
        let started = self.start(Operation::Shutdown, |ucx, request| {
            request.extended.header = Header { step: code, ..Header::zeroed() };
            let params = params(request, on_done as _, UCP_AM_SEND_FLAG_EAGER, false);
            // SAFETY: see the module.
            unsafe { am_send(ucx, endpoint, bytes_of(&request.extended), null(), 0, &params) }
        });
        started.is_none_or(|status| status == UCS_OK)
    }

    /// Receives the payload of a rendezvous.
    ///
    /// # Safety
    /// `data` came from this worker's queues, and `len` bytes at `into` stay valid until the transfer is done.
    pub(crate) unsafe fn fetch(
        &mut self,
        data: RecvData,
        into: *mut u8,
        len: usize,
        ticket: Ticket,
    ) -> Result<Sent> {
        let RecvData::Rendezvous { descriptor, origin, via } = data else {
            unreachable!("an eager payload is not fetched")
        };
        let (handle, has_cuda) = (self.handle, self.context.has_cuda);
        let started = self.start(Operation::Fetch { ticket, origin, via }, |ucx, request| {
            let params = params(request, on_fetched as _, 0, has_cuda);
            // SAFETY: see the module, and the caller's promise.
            unsafe { (ucx.ucp_am_recv_data_nbx)(handle, descriptor, into.cast(), len, &params) }
        });
        self.sent("receive", started)
    }

    /// Frees a payload. For a rendezvous, that also completes the send.
    ///
    /// # Safety
    /// `data` came from this worker's queues.
    pub(crate) unsafe fn release(&self, data: RecvData) {
        let descriptor = match data {
            RecvData::Copied(bytes) => return self.queues.recycle(bytes),
            RecvData::Rendezvous { descriptor, .. } => descriptor,
            RecvData::Descriptor(descriptor) => {
                self.queues.descriptors.update(|held| held - 1);
                descriptor
            }
        };
        // SAFETY: the caller's promise; `data` was the descriptor's only owner.
        unsafe { (self.context.ucx.ucp_am_data_release)(self.handle, descriptor) }
    }

    /// Frees a completed request, and says what it was for.
    ///
    /// # Safety
    /// The arguments are those of a [`WorkerEvent::Completed`] just taken from this worker's queues.
    pub(crate) unsafe fn retire(&mut self, key: usize, handle: *mut c_void) -> Operation {
        // SAFETY: the caller's promise.
        unsafe { (self.context.ucx.ucp_request_free)(handle) };
        self.requests[key].copy.take();
        self.outstanding.remove(key)
    }

    /// Starts to flush the endpoint to `peer`, as `operation`. Says whether that succeeded at once.
    pub(crate) fn flush(&mut self, peer: Peer, operation: fn(Peer) -> Operation) -> bool {
        let Some(endpoint) = self.endpoint(peer) else { return false };
        // SAFETY: see the module.
        let started = self.start(operation(peer), |ucx, request| unsafe {
            (ucx.ucp_ep_flush_nbx)(endpoint.as_ptr(), &params(request, on_done as _, 0, false))
        });
        started == Some(UCS_OK)
    }

    /// Starts to close all endpoints.
    pub(crate) fn close_all(&mut self) {
        for endpoint in std::mem::take(&mut self.endpoints).into_iter().flatten() {
            self.force_close(endpoint, Operation::Shutdown);
        }
    }

    /// Whether a control message or [`Self::close_all`] is still in progress.
    pub(crate) fn is_shutting_down(&self) -> bool {
        self.in_progress().any(|operation| matches!(operation, Operation::Shutdown))
    }

    pub(crate) fn in_progress(&self) -> impl Iterator<Item = Operation> {
        let operations = self.outstanding.iter();
        operations.filter_map(|(key, &it)| (!self.queues.has_completed(key)).then_some(it))
    }

    /// Frees every buffer of a transfer with `peer`, whose link has `id`. It closes an endpoint only if
    /// UCX has the address of such a buffer. Without error handling it cannot, and that transfer goes on.
    pub(crate) fn abort(&mut self, peer: Peer, id: u64) {
        let next_to_close = |worker: &Self| {
            worker.in_progress().find_map(|operation| match operation {
                Operation::Send { to, zcopy: true, .. } if to == peer => worker.endpoint(peer),
                Operation::Fetch { origin, via, .. } if origin == id => via,
                _ => None,
            })
        };
        while self.handles_errors
            && let Some(endpoint) = next_to_close(self)
        {
            self.close_endpoint(endpoint);
        }
        self.cancel_sends(peer);
    }

    /// Closes an open `endpoint` at once, which fails its transfers. It need not be in the table: UCX
    /// makes its own for a rendezvous that it receives.
    pub(crate) fn close_endpoint(&mut self, endpoint: Endpoint) {
        for (_, operation) in &mut self.outstanding {
            if let Operation::Fetch { via, .. } = operation {
                via.take_if(|via| *via == endpoint);
            }
        }
        if let Some(peer) = self.peer_of(endpoint) {
            self.endpoints[peer] = None;
            self.cancel_sends(peer);
        }
        self.force_close(endpoint, Operation::Ignored);
    }

    /// UCX refuses that without error handling, and its other close would flush to a peer that may have
    /// gone. The endpoint is then left to the worker's destruction.
    fn force_close(&mut self, endpoint: Endpoint, operation: Operation) {
        if !self.handles_errors {
            return;
        }
        self.start(operation, |ucx, request| {
            let params = params(request, on_done as _, UCP_EP_CLOSE_FLAG_FORCE, false);
            // SAFETY: it was open, and both callers have dropped it from the table.
            unsafe { (ucx.ucp_ep_close_nbx)(endpoint.as_ptr(), &params) }
        });
    }

    /// Returns the tickets of the sends to `peer` without waiting for UCX, which in 1.13 never completes
    /// a send that waits for a full queue. A zero-copy one is kept while its endpoint is open.
    fn cancel_sends(&mut self, peer: Peer) {
        let is_open = self.endpoint(peer).is_some();
        for (key, operation) in &mut self.outstanding {
            if let Operation::Send { ticket, to, zcopy } = *operation
                && to == peer
                && !(zcopy && is_open)
                && !self.queues.has_completed(key)
            {
                if !zcopy {
                    // SAFETY: its ticket has not been returned yet.
                    unsafe { self.requests[key].detach() };
                }
                // A send that goes on from a copy does not fail, since it may be another team's.
                let goes_on = is_open.then_some(());
                let result = goes_on.ok_or_else(|| error!(Transport, "the send was broken off"));
                self.queues.events.borrow_mut().push_back(WorkerEvent::Returned(ticket, result));
                *operation = Operation::Ignored;
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: this is the handles' last use. What UCX points at is dropped afterwards.
        let destroy = || unsafe {
            if !self.handle.is_null() {
                (self.context.ucx.ucp_worker_destroy)(self.handle);
            }
            if self.packing != 0 {
                (self.context.ucx.ucp_dt_destroy)(self.packing);
            }
        };
        protected(|| quietly("", destroy));
    }
}

/// # Safety
/// As for `ucp_am_send_nbx`.
#[inline]
unsafe fn am_send(
    ucx: &Ucx,
    to: Endpoint,
    header: &[u8],
    data: *const u8,
    count: usize,
    params: &ucp_request_param_t,
) -> ucs_status_ptr_t {
    let (start, len) = (header.as_ptr().cast(), header.len());
    // SAFETY: the caller's promise.
    unsafe { (ucx.ucp_am_send_nbx)(to.as_ptr(), AM_ID, start, len, data.cast(), count, params) }
}

#[inline]
fn started(answer: ucs_status_ptr_t) -> Started {
    let code = answer as isize;
    (isize::from(UCS_ERR_LAST)..=0).contains(&code).then_some(code as ucs_status_t)
}

/// With `any_memory`, UCX detects whether the buffer is on a GPU. Without, it is on the host.
#[inline]
fn params(
    request: &Request,
    cb: *const c_void,
    flags: u32,
    any_memory: bool,
) -> ucp_request_param_t {
    ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK
            | UCP_OP_ATTR_FIELD_USER_DATA
            | UCP_OP_ATTR_FIELD_FLAGS
            | if any_memory { 0 } else { UCP_OP_ATTR_FIELD_MEMORY_TYPE },
        flags,
        cb,
        user_data: ptr::from_ref(request).cast_mut().cast(),
        memory_type: UCS_MEMORY_TYPE_HOST,
        ..Default::default()
    }
}
