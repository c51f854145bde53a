//! Adapts the caller's out-of-band allgather (`ucc_oob_coll_t`) to the core's [`Bootstrap`].

use std::{ffi::c_void, mem::ManuallyDrop, ptr};

use plenum::{Bootstrap, Result, raw::Status};
use plenum_components::error;

use crate::{
    abi::{Allgather, OnRequest, OobColl},
    pointers::null,
    status::describe,
};

pub(crate) struct Oob {
    given: OobColl,
    request: *mut c_void,
    /// The send and receive buffers of the allgather in flight. An allgather cannot be cancelled, and
    /// `req_free` may wait for a dead rank, so one that does not finish is leaked.
    buffers: ManuallyDrop<Option<[Vec<u8>; 2]>>,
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
        let oob = Self { given, request: ptr::null_mut(), buffers: ManuallyDrop::default() };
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

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        let ((allgather, ..), len) = (self.callbacks()?, mine.len());
        let mut buffers = [mine, vec![0; len * self.size()]];
        let [mine, all] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr());
        self.buffers = ManuallyDrop::new(Some(buffers));
        // SAFETY: both buffers have the sizes that the header promises, and outlast the exchange.
        let status = unsafe { allgather(mine, all, len, self.given.coll_info, &mut self.request) };
        check("allgather", status)
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        let (_, test, free) = self.callbacks()?;
        assert!(self.buffers.is_some(), "an exchange has started");
        // SAFETY: `allgather` made the request, and it has not been freed.
        let status = unsafe { test(self.request) };
        if status != Status::OK {
            return check("req_test", status).map(|()| None);
        }
        let buffers = self.buffers.take();
        // SAFETY: as above.
        check("req_free", unsafe { free(self.request) }).map(|()| buffers.map(|[_, all]| all))
    }
}

fn check(callback: &str, status: Status) -> Result<()> {
    if status.0 < 0 {
        return Err(error!(Transport, "the oob's {callback} returned {:?}", describe(status)));
    }
    Ok(())
}
