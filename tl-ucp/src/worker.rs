//! A UCX context and its one worker: the calls to UCX, with Rust's types.
//!
//! The handles are live and one thread at a time has the worker. That is the reason for every
//! `unsafe` here that gives no other.

use std::{
    ffi::{CStr, c_void},
    ptr::{NonNull, null, null_mut},
    rc::Rc,
};

use bytemuck::bytes_of;
use plenum_components::{Error, Result, error, link::Header};
use plenum_ucx_sys::*;

use crate::{
    envelope::Abridged,
    inbox::{self, Inbox},
    library::{self, OLDEST, hushing},
    transfer::{PACKING, Transfer},
};

/// The number of our one kind of active message.
const MESSAGE_ID: u32 = 0;

pub(crate) struct Worker {
    ucx: &'static Ucx,
    context: ucp_context_h,
    handle: ucp_worker_h,
    /// UCX's number for [`PACKING`].
    packing: u64,
    /// Whether UCX takes GPU memory. It then finds out for itself where a long payload is.
    pub(crate) has_cuda: bool,
    /// Where UCX's callbacks leave their news.
    pub(crate) inbox: Rc<Inbox>,
}

/// A connection to one peer. It is valid until it is closed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Endpoint(pub(crate) NonNull<c_void>);

/// The name of a UCX setting, or a pattern of names, and its value.
type Setting<'a> = (&'a CStr, &'a CStr);

/// An operation's result, or `None` if it goes on and will end in the inbox.
pub(crate) type Started = Option<ucs_status_t>;

impl Worker {
    pub(crate) fn open<'a>(
        peers: usize,
        settings: impl Iterator<Item = Setting<'a>>,
    ) -> Result<Self> {
        let ucx = library::load()?;
        let (context, handle) = (null_mut(), null_mut());
        let mut worker =
            Self { ucx, context, handle, packing: 0, has_cuda: false, inbox: Rc::default() };
        // SAFETY: the functions are static.
        let status =
            unsafe { (ucx.ucp_dt_create_generic)(&PACKING, null_mut(), &mut worker.packing) };
        worker.check("make a datatype", status)?;
        worker.create_context(peers, settings)?;
        worker.has_cuda = worker.supports_cuda();
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_FLAGS,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            flags: UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK,
            ..Default::default()
        };
        // UCX would warn of our settings for the transports that it does not use.
        // SAFETY: see the module.
        let status = hushing("invalid configuration", || unsafe {
            (ucx.ucp_worker_create)(worker.context, &params, &mut worker.handle)
        });
        worker.check("create a worker", status)?;
        let handler = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(inbox::on_message),
            arg: Rc::as_ptr(&worker.inbox).cast_mut().cast(),
        };
        // SAFETY: the inbox outlives the worker.
        let status = unsafe { (ucx.ucp_worker_set_am_recv_handler)(worker.handle, &handler) };
        worker.check("receive active messages", status)?;
        Ok(worker)
    }

    fn create_context<'a>(
        &mut self,
        peers: usize,
        settings: impl Iterator<Item = Setting<'a>>,
    ) -> Result<()> {
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
            features: UCP_FEATURE_AM,
            estimated_num_eps: peers.max(1),
            ..Default::default()
        };
        let (ucx, mut config) = (self.ucx, null_mut());
        // SAFETY: see the module; `config` is used only between its reading and its release.
        let status = unsafe {
            self.check("read its settings", (ucx.ucp_config_read)(null(), null(), &mut config))?;
            for (name, value) in settings {
                if (ucx.ucp_config_modify)(config, name.as_ptr(), value.as_ptr()) != UCS_OK {
                    log::debug!("UCX refuses {name:?}={value:?}");
                }
            }
            let status =
                (ucx.ucp_init_version)(OLDEST.0, OLDEST.1, &params, config, &mut self.context);
            (ucx.ucp_config_release)(config);
            status
        };
        self.check("start (see UCX_TLS and UCX_NET_DEVICES)", status)
    }

    /// Before 1.19, UCX needs the buffer's CUDA context to be current on every thread that calls it.
    fn supports_cuda(&self) -> bool {
        let mut about =
            ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES, ..Default::default() };
        let both = 1 << UCS_MEMORY_TYPE_CUDA | 1 << UCS_MEMORY_TYPE_CUDA_MANAGED;
        // SAFETY: see the module.
        let status = unsafe { (self.ucx.ucp_context_query)(self.context, &mut about) };
        status == UCS_OK
            && about.memory_types & both == both
            && library::version(self.ucx) >= (1, 19, 0)
    }

    /// `params`, for a payload that is on a GPU if UCX can reach one.
    fn anywhere(&self, mut params: ucp_request_param_t) -> ucp_request_param_t {
        if self.has_cuda {
            params.op_attr_mask &= !UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        }
        params
    }

    pub(crate) fn check(&self, action: &str, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(self.error(action, status)) }
    }

    #[cold]
    fn error(&self, action: &str, status: ucs_status_t) -> Error {
        error!(Transport, "UCX could not {action}: {}", library::describe(self.ucx, status))
    }

    /// The names of the transports that UCX may use. It tells them only in print, on lines such as
    /// `# resource 1 : md 1 dev 1 flags -- tcp/lo`.
    pub(crate) fn transports(&self) -> Vec<String> {
        // SAFETY: see the module.
        let text = printed(|to| unsafe { (self.ucx.ucp_context_print_info)(self.context, to) });
        let resources = text.lines().filter(|line| line.contains(" resource "));
        let names = resources.filter_map(|line| line.split_once('/')?.0.rsplit(' ').next());
        names.map(str::to_owned).collect()
    }

    /// Whether messages on `endpoint` go by TCP: `# lane[0]: 1:tcp/lo.0 md[1] -> md[1]/tcp am`.
    ///
    /// # Safety
    /// `endpoint` is open.
    pub(crate) unsafe fn uses_tcp(&self, Endpoint(endpoint): Endpoint) -> bool {
        // SAFETY: see the module, and the caller's promise.
        let text = printed(|to| unsafe { (self.ucx.ucp_ep_print_info)(endpoint.as_ptr(), to) });
        text.lines().any(|line| line.contains(":tcp/") && line.split(' ').any(|word| word == "am"))
    }

    pub(crate) fn address(&self) -> Result<Vec<u8>> {
        let (mut start, mut len) = (null_mut(), 0);
        // SAFETY: see the module; the address is copied before its release.
        unsafe {
            let status = (self.ucx.ucp_worker_get_address)(self.handle, &mut start, &mut len);
            self.check("give its address", status)?;
            let address = std::slice::from_raw_parts(start.cast::<u8>(), len).to_vec();
            (self.ucx.ucp_worker_release_address)(self.handle, start);
            Ok(address)
        }
    }

    /// Lets UCX work and call back. Says whether it had anything to do.
    #[inline]
    pub(crate) fn progress(&self) -> bool {
        // SAFETY: see the module.
        unsafe { (self.ucx.ucp_worker_progress)(self.handle) != 0 }
    }

    /// Opens an endpoint to the worker that gave `address`. Its failure will show in the inbox.
    pub(crate) fn connect(&self, address: &[u8]) -> Result<Endpoint> {
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr().cast(),
            err_mode: UCP_ERR_HANDLING_MODE_PEER,
            err_handler: ucp_err_handler_t {
                cb: Some(inbox::on_broken),
                arg: Rc::as_ptr(&self.inbox).cast_mut().cast(),
            },
            ..Default::default()
        };
        let mut endpoint = null_mut();
        // SAFETY: see the module; the inbox outlives the worker.
        let status = unsafe { (self.ucx.ucp_ep_create)(self.handle, &params, &mut endpoint) };
        self.check("connect", status)?;
        Ok(Endpoint(NonNull::new(endpoint).expect("UCX reported success")))
    }

    /// Sends a message if UCX's short protocol takes it this instant.
    ///
    /// # Safety
    /// `to` is open, and the payload is at `start`.
    #[inline]
    pub(crate) unsafe fn try_send(
        &self,
        to: Endpoint,
        header: &Header,
        start: *const u8,
    ) -> Started {
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            memory_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        let (start, len) = (start.cast(), header.len as usize);
        let abridged = Abridged::of(header);
        let header = abridged.as_ref().map_or(bytes_of(header), bytes_of);
        // SAFETY: the caller's promise; UCX keeps no pointer.
        unsafe { self.send(to, header, start, len, &params) }
            .filter(|&status| status != UCS_ERR_NO_RESOURCE)
    }

    /// Sends `transfer`'s header and source eagerly, as soon as there is room.
    ///
    /// # Safety
    /// `to` is open. If the transfer goes on, it and its source stay in place until it ends.
    pub(crate) unsafe fn send_packed(&self, to: Endpoint, transfer: &Transfer) -> Started {
        let (header, element) = (&transfer.envelope.header, std::ptr::from_ref(transfer).cast());
        let mut params = params(transfer, inbox::on_done as _, UCP_AM_SEND_FLAG_EAGER);
        if header.len > 0 {
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
            params.datatype = self.packing;
        }
        // SAFETY: the caller's promise.
        unsafe { self.send(to, bytes_of(header), element, header.len.min(1) as usize, &params) }
    }

    /// Sends `transfer`'s envelope and source, by whichever protocol UCX finds best.
    ///
    /// # Safety
    /// As for [`Self::send_packed`].
    pub(crate) unsafe fn send_in_place(&self, to: Endpoint, transfer: &Transfer) -> Started {
        let Transfer { envelope, source, .. } = transfer;
        let params = self.anywhere(params(transfer, inbox::on_done as _, UCP_AM_SEND_FLAG_REPLY));
        let len = envelope.header.len as usize;
        // SAFETY: the caller's promise.
        unsafe { self.send(to, bytes_of(envelope), source.get().cast(), len, &params) }
    }

    /// Sends `transfer`'s envelope alone.
    ///
    /// # Safety
    /// As for [`Self::send_packed`].
    pub(crate) unsafe fn send_envelope(&self, to: Endpoint, transfer: &Transfer) -> Started {
        let params = params(transfer, inbox::on_done as _, UCP_AM_SEND_FLAG_EAGER);
        // SAFETY: the caller's promise.
        unsafe { self.send(to, bytes_of(&transfer.envelope), null(), 0, &params) }
    }

    #[inline]
    unsafe fn send(
        &self,
        Endpoint(to): Endpoint,
        header: &[u8],
        data: *const c_void,
        count: usize,
        params: &ucp_request_param_t,
    ) -> Started {
        let (start, len) = (header.as_ptr().cast(), header.len());
        // SAFETY: the callers' promises.
        started(unsafe {
            (self.ucx.ucp_am_send_nbx)(to.as_ptr(), MESSAGE_ID, start, len, data, count, params)
        })
    }

    /// Brings the payload that `offer` stands for to `into`.
    ///
    /// # Safety
    /// `offer` is unused. `transfer` and `len` bytes at `into` stay in place until it ends.
    pub(crate) unsafe fn fetch(
        &self,
        offer: *mut c_void,
        transfer: &Transfer,
        into: *mut u8,
        len: usize,
    ) -> Started {
        let params = self.anywhere(params(transfer, inbox::on_fetched as _, 0));
        // SAFETY: see the module, and the caller's promise.
        started(unsafe {
            (self.ucx.ucp_am_recv_data_nbx)(self.handle, offer, into.cast(), len, &params)
        })
    }

    /// Waits in `transfer` until what was sent on `endpoint`, or on all, no longer needs us.
    ///
    /// # Safety
    /// `endpoint` is open. `transfer` stays in place until it ends.
    pub(crate) unsafe fn flush(&self, endpoint: Option<Endpoint>, transfer: &Transfer) -> Started {
        let params = params(transfer, inbox::on_done as _, 0);
        // SAFETY: see the module, and the caller's promise.
        started(unsafe {
            match endpoint {
                Some(endpoint) => (self.ucx.ucp_ep_flush_nbx)(endpoint.0.as_ptr(), &params),
                None => (self.ucx.ucp_worker_flush_nbx)(self.handle, &params),
            }
        })
    }

    /// Closes `endpoint` without a word with its peer. Its transfers end, cancelled.
    ///
    /// # Safety
    /// `endpoint` is open, and is not used again.
    pub(crate) unsafe fn disconnect(&self, endpoint: Endpoint, transfer: &Transfer) -> Started {
        let params = params(transfer, inbox::on_done as _, UCP_EP_CLOSE_FLAG_FORCE);
        // SAFETY: see the module, and the caller's promise.
        started(unsafe { (self.ucx.ucp_ep_close_nbx)(endpoint.0.as_ptr(), &params) })
    }

    /// Gives back a payload or an offer that the inbox has kept.
    ///
    /// # Safety
    /// It is not used again.
    #[inline]
    pub(crate) unsafe fn release(&self, data: *mut c_void) {
        // SAFETY: see the module, and the caller's promise.
        unsafe { (self.ucx.ucp_am_data_release)(self.handle, data) }
    }

    /// # Safety
    /// `request` has ended, and is not used again.
    pub(crate) unsafe fn free(&self, request: *mut c_void) {
        // SAFETY: the caller's promise.
        unsafe { (self.ucx.ucp_request_free)(request) }
    }
}

/// What `print` writes to a C stream.
fn printed(print: impl FnOnce(*mut libc::FILE)) -> String {
    let (mut start, mut len) = (null_mut(), 0);
    // SAFETY: once the stream is closed, `start` has `len` bytes, which are ours to free.
    unsafe {
        let stream = libc::open_memstream(&mut start, &mut len);
        if stream.is_null() {
            return String::new();
        }
        print(stream);
        libc::fclose(stream);
        let text = String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), len)).into();
        libc::free(start.cast());
        text
    }
}

#[inline]
fn started(answer: ucs_status_ptr_t) -> Started {
    let code = answer as isize;
    (isize::from(UCS_ERR_LAST)..=0).contains(&code).then_some(code as ucs_status_t)
}

#[inline]
fn params(transfer: &Transfer, callback: *const c_void, flags: u32) -> ucp_request_param_t {
    ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK
            | UCP_OP_ATTR_FIELD_USER_DATA
            | UCP_OP_ATTR_FIELD_FLAGS
            | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        flags,
        cb: callback,
        user_data: std::ptr::from_ref(transfer).cast_mut().cast(),
        memory_type: UCS_MEMORY_TYPE_HOST,
        ..Default::default()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: see the module; this is the handles' last use.
        hushing("", || unsafe {
            if !self.handle.is_null() {
                (self.ucx.ucp_worker_destroy)(self.handle);
            }
            if self.packing != 0 {
                (self.ucx.ucp_dt_destroy)(self.packing);
            }
            if !self.context.is_null() {
                (self.ucx.ucp_cleanup)(self.context);
            }
        });
    }
}
