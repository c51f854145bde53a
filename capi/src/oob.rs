//! Adapts the caller's out-of-band allgather (`ucc_oob_coll_t`) to the core's [`Bootstrap`].

use std::{ffi::c_void, mem, ptr};

use plenum::{Bootstrap, Result, raw::Status};
use plenum_components::error;

use crate::{
    abi::{Allgather, OnRequest, OobColl},
    pointers::null,
    status::describe,
};

pub(crate) struct Oob {
    given: OobColl,
    exchange: Option<Exchange>,
}

/// An allgather in flight. The callbacks may use both buffers until `req_test` has succeeded.
struct Exchange {
    request: *mut c_void,
    _mine: Vec<u8>,
    all: Vec<u8>,
}

// SAFETY: the callbacks run only inside the caller's own calls, on whatever thread it makes them.
unsafe impl Send for Oob {}

impl Oob {
    /// # Safety
    /// The callbacks in `given` behave as the header requires.
    pub(crate) unsafe fn new(given: OobColl) -> Result<Self> {
        let (rank, size) = (given.oob_ep, given.n_oob_eps);
        if rank >= size {
            return Err(error!(Invalid, "oob_ep {rank} is not below n_oob_eps {size}"));
        }
        let oob = Self { given, exchange: None };
        if size > 1 {
            oob.callbacks()?;
        }
        Ok(oob)
    }

    fn callbacks(&self) -> Result<(Allgather, OnRequest, OnRequest)> {
        match (self.given.allgather, self.given.req_test, self.given.req_free) {
            (Some(allgather), Some(test), Some(free)) => Ok((allgather, test, free)),
            _ => Err(null("a callback of the oob")),
        }
    }
}

impl Bootstrap for Oob {
    fn rank(&self) -> usize {
        self.given.oob_ep as usize
    }

    fn size(&self) -> usize {
        self.given.n_oob_eps as usize
    }

    fn start(&mut self, mut mine: Vec<u8>) -> Result<()> {
        let (allgather, ..) = self.callbacks()?;
        let (mut all, mut request) = (vec![0; mine.len() * self.size()], ptr::null_mut());
        let info = self.given.coll_info;
        // SAFETY: both buffers have the sizes that the header promises, and outlast the exchange.
        let status = unsafe {
            allgather(mine.as_mut_ptr(), all.as_mut_ptr(), mine.len(), info, &mut request)
        };
        self.exchange = Some(Exchange { request, _mine: mine, all });
        check("allgather", status)
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        let (_, test, free) = self.callbacks()?;
        let request = self.exchange.as_ref().expect("an exchange has started").request;
        // SAFETY: `allgather` made the request, and it has not been freed.
        let status = unsafe { test(request) };
        check("req_test", status)?;
        if status != Status::OK {
            return Ok(None);
        }
        let finished = self.exchange.take();
        // SAFETY: as above.
        check("req_free", unsafe { free(request) })?;
        Ok(finished.map(|exchange| exchange.all))
    }
}

impl Drop for Oob {
    /// An exchange cannot be cancelled, and `req_free` may wait for a dead rank, so it is leaked.
    fn drop(&mut self) {
        mem::forget(self.exchange.take());
    }
}

fn check(callback: &str, status: Status) -> Result<()> {
    if status.0 < 0 {
        return Err(error!(Transport, "the oob's {callback} returned {:?}", describe(status)));
    }
    Ok(())
}
