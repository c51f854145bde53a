//! What happens when init rejects a call: a count may be repaired, and an MPI's other ranks are told.

use std::{ffi::c_void, fmt::Display, ptr};

use plenum::{
    Error, Kind, Result, Team,
    raw::{Barrier, Callback, Collective, Options, Status},
};
use plenum_config::Caller;

use crate::{
    abi::{self, CollArgs},
    datatype::Type,
    pointers::RequestHandle,
};

/// A copy of `args` with a count put right, if the caller is known to pass it that way.
///
/// Where `src` and `dst` each give the call's size, the reference reads only one of them, so programs
/// that work there may have the other wrong. Open MPI 5.0 lets a root's total overflow an `int`.
///
/// # Safety
/// The caller has filled `args` in, as the header requires for `kind` on this rank.
pub(crate) unsafe fn repair_count(
    args: &CollArgs,
    kind: Kind,
    in_place: bool,
    team: &Team,
    caller: Caller,
) -> Option<CollArgs> {
    // SAFETY: the caller's promise. Both sides are `info` for these kinds, but in place one is unused.
    unsafe {
        let (mut args, size) = (ptr::read(args), team.size() as u64);
        let is_root = || args.root.get() == team.rank();
        let (repaired, trusted) = match kind {
            Kind::Gather if is_root() => (&mut args.dst, &args.src),
            Kind::Scatter if is_root() && caller.is_open_mpi() => (&mut args.src, &args.dst),
            Kind::Reduce if is_root() => (&mut args.src, &args.dst),
            Kind::Alltoall => (&mut args.dst, &args.src),
            Kind::Allgather | Kind::Allreduce | Kind::ReduceScatter => (&mut args.src, &args.dst),
            _ => return None,
        };
        let is_roots_total = matches!(kind, Kind::Gather | Kind::Scatter);
        if in_place && !(is_roots_total && caller.is_open_mpi()) {
            return None;
        }
        let abi::BufferInfo { count, datatype, .. } = &mut repaired.info;
        let implied = (!in_place).then(|| {
            let bytes =
                trusted.info.count.checked_mul(Type(trusted.info.datatype).size().ok()? as u64)?;
            let elements = bytes / Type(*datatype).size().ok()? as u64;
            match kind {
                Kind::Gather | Kind::Scatter | Kind::ReduceScatter => elements.checked_mul(size),
                Kind::Allgather => Some(elements / size),
                _ => Some(elements),
            }
        });
        *count = match caller {
            Caller::Direct => {
                implied.flatten().filter(|&right| is_usual_slip(kind, *count, right, size))?
            }
            _ if is_roots_total && caller.is_open_mpi() => unwrapped(*count, implied.flatten())?,
            _ => return None,
        };
        Some(args)
    }
}

/// Whether `given`, in place of `right`, is one rank's count for all ranks' or the reverse, or is the
/// unset count of a reduction's input. Any other count stays an error.
fn is_usual_slip(kind: Kind, given: u64, right: u64, size: u64) -> bool {
    match kind {
        Kind::Allreduce | Kind::Reduce => given == 0,
        Kind::ReduceScatter if given == 0 => true,
        Kind::Allgather => right.checked_mul(size) == Some(given),
        _ => given.checked_mul(size) == Some(right),
    }
}

/// The total that became `count` when it was stored in an `int`. With no `implied` one, the least such.
fn unwrapped(count: u64, implied: Option<u64>) -> Option<u64> {
    let as_int = |total: u64| total as i32 as u64;
    let total = implied.filter(|&total| as_int(total) == count).unwrap_or((count as u32).into());
    (count == as_int(count)).then_some(total)
}

/// Keeps an MPI from hanging on a call that init has rejected with `error`.
///
/// The MPI now runs its own collective on this rank. That is right if every rank's call was rejected,
/// which no rank can tell by itself. So a barrier takes the call's place in the team's order: it ends if
/// all ranks post one, and is a mismatch, which ends the job, if any has posted the call.
pub(crate) fn post_barrier_instead(team: &Team, error: &Error) -> Error {
    // The mismatch may end the process at once, so the cause is printed first.
    log::error!("ucc_collective_init: {error}");
    if let Err(error) = post_barrier(team)
        && team.with_settings(|settings| settings.aborts_on(error.kind())).unwrap_or(false)
    {
        end_job(&error);
    }
    let outcome = "the MPI will run the call itself. A barrier stands in for it here, so unless \
                   every rank's call is rejected too, a mismatch with that barrier follows";
    Error::new(error.kind(), outcome)
}

/// For a failure that the other ranks of an MPI cannot be told of.
pub(crate) fn end_job(cause: &dyn Display) -> ! {
    log::error!("{cause}");
    log::error!(
        "ending the job, since the other ranks would wait for this one (UCC_ON_ERROR=return goes on)"
    );
    std::process::abort()
}

fn post_barrier(team: &Team) -> Result<()> {
    unsafe extern "C" fn finalize(handle: *mut c_void, _: Status) {
        // SAFETY: it is the box made below, and the callback runs once.
        let handle = unsafe { Box::<Option<RequestHandle>>::from_raw(handle.cast()) };
        _ = handle.map(|handle| handle.get()?.finalize());
    }

    let place = Box::into_raw(Box::new(None::<RequestHandle>));
    let callback = Some(Callback { function: finalize, data: place.cast() });
    // SAFETY: a barrier has no buffers, any thread may run the callback, and only that frees `place`.
    unsafe {
        let request =
            team.init(Collective::Barrier(Barrier), &Options { callback, ..Options::default() })?;
        (*place).insert(RequestHandle::new(request)).get()?.post()
    }
}
