//! Asks Open MPI what it does not tell UCC about a team's communicator.

use std::{
    ffi::{c_int, c_void},
    ptr,
};

use crate::caller::SharedObject;

/// The address of a communicator or a group.
type Handle = usize;

/// More communicators than this are not searched.
const FORTRAN_HANDLES: c_int = 1 << 16;

/// Open MPI's functions and variables. It stays loaded while it has a context.
#[derive(Clone, Copy)]
pub(crate) struct OpenMpi {
    /// The address of its count of the communicators that span jobs.
    spanning_count: usize,
    is_initialized: unsafe extern "C" fn(*mut c_int) -> c_int,
    f2c: unsafe extern "C" fn(c_int) -> Handle,
    group_of: unsafe extern "C" fn(Handle, *mut Handle) -> c_int,
    size_of: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    translate: unsafe extern "C" fn(Handle, c_int, *const c_int, Handle, *mut c_int) -> c_int,
    free: unsafe extern "C" fn(*mut Handle) -> c_int,
    is_revoked: Option<unsafe extern "C" fn(Handle, *mut c_int) -> c_int>,
    get_failed: Option<unsafe extern "C" fn(Handle, *mut Handle) -> c_int>,
}

/// What the parameters of a team say about its communicator.
#[derive(Clone, Copy)]
pub(crate) enum Clue {
    World,
    /// The argument of the ep_map's callback. Up to Open MPI 5.0 that is the communicator.
    Argument(*mut c_void),
}

impl OpenMpi {
    pub(crate) fn in_object(object: &SharedObject) -> Option<Self> {
        // SAFETY: the functions have these types in Open MPI.
        unsafe {
            Some(Self {
                is_initialized: object.function(c"PMPI_Initialized")?,
                spanning_count: object.find(c"ompi_comm_num_dyncomm")?.as_ptr().expose_provenance(),
                f2c: object.function(c"PMPI_Comm_f2c")?,
                group_of: object.function(c"PMPI_Comm_group")?,
                size_of: object.function(c"PMPI_Group_size")?,
                translate: object.function(c"PMPI_Group_translate_ranks")?,
                free: object.function(c"PMPI_Group_free")?,
                is_revoked: object.function(c"PMPIX_Comm_is_revoked"),
                get_failed: object.function(c"PMPIX_Comm_get_failed"),
            })
        }
    }

    /// Its symbol will not do, because a program that names it has a copy that takes its place.
    fn world(&self) -> Handle {
        // SAFETY: the function takes any number.
        unsafe { (self.f2c)(0) }
    }

    fn communicator(&self, clue: Clue) -> Option<Handle> {
        match clue {
            Clue::World => Some(self.world()),
            // SAFETY: the function takes any number.
            Clue::Argument(argument) => (0..FORTRAN_HANDLES)
                .map(|number| unsafe { (self.f2c)(number) })
                .find(|&known| known != 0 && known == argument.addr()),
        }
    }

    /// Whether a communicator of `size` members is known to have one from another job.
    ///
    /// Its ep_map gives each member's rank in its own job, so a stranger can look like a member of this one.
    pub(crate) fn spans_jobs(&self, clue: Clue, size: usize) -> bool {
        // SAFETY: the count is an `int`, and the functions get a communicator and arrays of its size.
        unsafe {
            let mut is_initialized = 0;
            (self.is_initialized)(&mut is_initialized);
            // Translating ranks takes quadratic time, so ordinary jobs are spared it. Within `MPI_Init`
            // no jobs are merged yet, and Open MPI 4 would abort on these calls.
            if is_initialized == 0
                || ptr::with_exposed_provenance::<c_int>(self.spanning_count).read() == 0
            {
                return false;
            }
            let Some(communicator) = self.communicator(clue) else { return false };
            let (ranks, mut in_job) = (Vec::from_iter(0..size as c_int), vec![0; size]);
            let (mut members, mut job) = (0, 0);
            if (self.group_of)(communicator, &mut members) != 0
                || (self.group_of)(self.world(), &mut job) != 0
            {
                return false;
            }
            (self.translate)(members, size as c_int, ranks.as_ptr(), job, in_job.as_mut_ptr());
            (self.free)(&mut members);
            (self.free)(&mut job);
            // `MPI_UNDEFINED` is negative.
            in_job.iter().any(|&rank| rank < 0)
        }
    }

    /// A test of whether the communicator is revoked or has a dead member. A rank that knows of either fails
    /// its collectives without calling this library. The test may be used until the team is destroyed.
    pub(crate) fn probe(self, clue: Clue) -> Option<Box<dyn Fn() -> Option<String> + Send>> {
        let (is_revoked, communicator) = (self.is_revoked?, self.communicator(clue)?);
        Some(Box::new(move || {
            let mut flag = 0;
            // SAFETY: Open MPI destroys a team before it frees the communicator.
            unsafe {
                if is_revoked(communicator, &mut flag) == 0 && flag != 0 {
                    return Some("has been revoked".into());
                }
                let rank = self.dead_member(communicator)?;
                Some(format!("has lost rank {rank} of the job, which Open MPI has found dead"))
            }
        }))
    }

    /// The rank in the job of a member that Open MPI knows to be dead. This sends no message.
    ///
    /// # Safety
    /// The communicator exists.
    unsafe fn dead_member(&self, communicator: Handle) -> Option<c_int> {
        let (mut dead, mut count, mut job, mut rank) = (0, 0, 0, 0);
        // SAFETY: the caller's promise. Each group is freed once.
        unsafe {
            (self.get_failed?(communicator, &mut dead) == 0).then_some(())?;
            (self.size_of)(dead, &mut count);
            if count > 0 && (self.group_of)(self.world(), &mut job) == 0 {
                (self.translate)(dead, 1, &0, job, &mut rank);
                (self.free)(&mut job);
            }
            (self.free)(&mut dead);
        }
        (count > 0).then_some(rank)
    }
}
