//! `ucc_coll_req_h`: posting and finalizing a request. `ucc_collective_test` is inline in the header.

use plenum::raw::Status;

use crate::{pointers::RequestHandle, status::guard};

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_post(request: RequestHandle) -> Status {
    guard(
        "ucc_collective_post",
        #[inline(always)]
        || request.get()?.post(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_finalize(request: RequestHandle) -> Status {
    guard(
        "ucc_collective_finalize",
        #[inline(always)]
        || request.get()?.finalize(),
    )
}
