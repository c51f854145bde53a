//! `ucc_coll_req_h`, which is the core's own handle of a request.

use plenum::{
    Result,
    raw::{Request, Status},
};

use crate::{
    abi::{CollArgs, CollReq},
    arguments::Arguments,
    handle::Handle,
    pointers::{In, Out, null},
    status::guard,
    team::Team,
};

/// # Safety
/// `handle` is NULL or came from `ucc_collective_init`, and its context still exists.
#[inline(always)]
pub(crate) unsafe fn request_of(handle: CollReq) -> Result<Request> {
    // SAFETY: the caller's promise.
    handle.map(|handle| unsafe { Request::from_raw(handle) }).ok_or_else(|| null("the request"))
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn ucc_collective_init(
    args: In<CollArgs>,
    mut request: Out<CollReq>,
    team: Handle<Team>,
) -> Status {
    guard(
        "ucc_collective_init",
        #[inline(always)]
        || {
            let (args, team, request) =
                (args.get("args")?, team.get()?.made()?, request.get("request")?);
            // SAFETY: the header asks this of the caller.
            let made = unsafe { Arguments::new(args, team) }.init()?;
            request.write(Some(made.into_raw()));
            Ok(())
        },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_post(request: CollReq) -> Status {
    // SAFETY: the header asks this of the caller.
    guard(
        "ucc_collective_post",
        #[inline(always)]
        || unsafe { request_of(request) }?.post(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_init_and_post(
    args: In<CollArgs>,
    mut request: Out<CollReq>,
    team: Handle<Team>,
) -> Status {
    let status = ucc_collective_init(args, request.reborrow(), team);
    if status != Status::OK {
        return status;
    }
    guard("ucc_collective_init_and_post", || {
        // SAFETY: init has just stored it.
        let made = unsafe { request_of(request.get("request")?.assume_init()) }?;
        // The callback may finalize the request, but runs only if the post succeeds.
        made.post().or_else(|error| made.finalize().and(Err(error)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_collective_finalize(request: CollReq) -> Status {
    // SAFETY: the header asks this of the caller.
    guard(
        "ucc_collective_finalize",
        #[inline(always)]
        || unsafe { request_of(request) }?.finalize(),
    )
}
