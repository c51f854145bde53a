//! What the layer keeps from `MPI_Init` to `MPI_Finalize`.

use std::{
    ffi::c_int,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use plenum::Error;

use crate::{
    abi::Handle, communicator::Communicators, datatype::Types, mpi::Mpi, summary::Summary,
};

/// An MPI has room for only so many error codes of a program's own.
const MOST_ERROR_CODES: usize = 64;

static LAYER: OnceLock<Layer> = OnceLock::new();
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
/// Whether it has been installed without a summary, and has not ended.
static IS_UNCOUNTED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Layer {
    pub(crate) mpi: &'static Mpi,
    /// Private copies of `MPI_COMM_WORLD` and `MPI_COMM_SELF`. The second returns errors.
    pub(crate) world: Handle,
    pub(crate) alone: Handle,
    pub(crate) communicators: Communicators,
    pub(crate) types: Types,
    pub(crate) summary: Option<Summary>,
    /// A receive that never ends. Testing it is the one way to make every MPI progress.
    idle_receive: Mutex<Handle>,
    error_codes: Mutex<Vec<(Error, c_int)>>,
}

impl Layer {
    /// The layer, unless all calls go straight to the MPI.
    #[inline(always)]
    pub(crate) fn get() -> Option<&'static Self> {
        LAYER.get().filter(|_| !HAS_ENDED.load(Relaxed))
    }

    /// The layer, if it serves calls and does not count them.
    #[inline(always)]
    pub(crate) fn uncounted() -> Option<&'static Self> {
        LAYER.get().filter(|_| IS_UNCOUNTED.load(Relaxed))
    }

    pub(crate) fn install(
        mpi: &'static Mpi,
        [world, alone]: [Handle; 2],
        communicators: Communicators,
        summary: Option<Summary>,
    ) {
        let (types, idle_receive) = (Types::new(mpi, alone), mpi.idle_receive(alone).into());
        let error_codes = Mutex::default();
        IS_UNCOUNTED.store(summary.is_none(), Relaxed);
        LAYER.get_or_init(|| Self {
            mpi,
            world,
            alone,
            communicators,
            types,
            summary,
            idle_receive,
            error_codes,
        });
    }

    /// Sends all later calls straight to the MPI, and gives back what the layer has of the MPI's.
    pub(crate) fn uninstall(&self) {
        HAS_ENDED.store(true, Relaxed);
        IS_UNCOUNTED.store(false, Relaxed);
        self.mpi.cancel(*self.idle_receive.lock().unwrap_or_else(PoisonError::into_inner));
        self.mpi.free_comm(self.alone);
        self.mpi.free_comm(self.world);
    }

    /// Lets the MPI's own transfers go on. A peer may be waiting for one before it joins a collective.
    pub(crate) fn progress_mpi(&self) {
        if let Ok(mut receive) = self.idle_receive.try_lock() {
            self.mpi.test(&mut receive);
        }
    }

    /// Gives `error` to the error handler of `comm`, as a code of `class` that has its message.
    #[cold]
    pub(crate) fn raise(&self, comm: Handle, class: c_int, error: Error) -> c_int {
        let mut codes = self.error_codes.lock().unwrap_or_else(PoisonError::into_inner);
        if codes.len() < MOST_ERROR_CODES && codes.iter().all(|(known, _)| *known != error) {
            codes.push((error.clone(), self.mpi.new_error_code(class, &error.to_string())));
        }
        let code = codes.iter().find(|(known, _)| *known == error).map_or(class, |&(_, code)| code);
        // The handler may call a collective.
        drop(codes);
        self.mpi.raise(comm, code)
    }
}
