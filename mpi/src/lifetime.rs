//! The layer's start, at the end of `MPI_Init`, and its end, at the start of `MPI_Finalize`.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use plenum::{Bootstrap, Context, Library, Op, Result, Settings};
use plenum_components::with_default_floats;
use plenum_config::{Caller, Gpu, StandardDescriptors, logging, run_report};

use crate::{
    abi::Handle,
    attached::{Attached, Attribute},
    communicator::Communicators,
    layer::Layer,
    link, loader,
    mpi::{Mpi, Waiting},
    summary::Summary,
};

/// After this long, ranks that wait at start-up say so.
const WARNING_TIME: Duration = Duration::from_secs(3);

/// The tag of the first messages, which are on `MPI_COMM_WORLD`. Every MPI allows it, and few programs use it.
const HANDSHAKE_TAG: i32 = 32749;

/// Each reason for the whole job to stand aside, and whether this rank has it.
fn objections(mpi: &Mpi, settings: &Settings) -> [(bool, &'static str); 4] {
    let has_nvidia = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    let may_use_cuda = match settings.gpu {
        Gpu::Auto => has_nvidia && !mpi.refuses_cuda(),
        gpu => gpu == Gpu::Yes,
    };
    [
        (!settings.mpi_layer, "UCC_MPI_LAYER is no"),
        (
            mpi.is_fault_tolerant(),
            "the MPI is in its fault-tolerant mode, and a revoke could not end a wait in Plenum",
        ),
        (
            settings.gpu != Gpu::No && mpi.accepts_other_gpus(),
            "the MPI accepts GPU memory, which the layer does not serve. If no collective's buffer is on a GPU, \
             set UCC_GPU=no",
        ),
        (
            may_use_cuda,
            "a rank has an NVIDIA GPU, whose memory the layer does not serve. If no collective's buffer is on a \
             GPU, set UCC_GPU=no. Otherwise `plenum run --via ucc` serves them",
        ),
    ]
}

/// Which of some facts hold on any rank.
fn on_any_rank<const N: usize>(mpi: &Mpi, mine: [bool; N], waiting: Waiting) -> [bool; N] {
    let any = mpi.allreduce(mpi.abi.comm_world, &mine.map(f64::from), Op::Max, waiting);
    std::array::from_fn(|fact| any[fact] != 0.0)
}

/// Starts the layer, if all ranks can. `MPI_Init` was called at `began`.
pub(crate) fn start(began: Instant) {
    // An MPI's `MPI_Init` may call its `MPI_Init_thread`, and a profiler's calls `PMPI_Init`.
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.swap(true, Relaxed) || !loader::has_mpi() {
        return;
    }
    let _reserved = StandardDescriptors::reserve();
    let mut settings = Settings::read(Some("OMPI"), None).expect("only a named file is an error");
    settings.set_caller(Caller::MpiLayer);
    match Mpi::get() {
        Ok(mpi) => with_default_floats(|| agree_and_install(mpi, settings, began)),
        Err(why) => say_why_aside(why, log::Level::Warn),
    }
}

fn agree_and_install(mpi: &'static Mpi, mut settings: Settings, began: Instant) {
    let (all, is_first) = (mpi.abi.comm_world, mpi.rank(mpi.abi.comm_world) == 0);
    let waiting = &mut waiting_for_layers(mpi, settings.mpi_start_time);
    mpi.handshake(all, HANDSHAKE_TAG, waiting);
    let objections = objections(mpi, &settings);
    let [off, fault_tolerant, other_gpu, cuda] = objections.map(|(holds, _)| holds);
    let (checks, prints, writes) =
        (settings.mpi_check, settings.summary, !settings.summary_file.is_empty());
    let [checks, prints, writes, objected @ ..] =
        on_any_rank(mpi, [checks, prints, writes, off, fault_tolerant, other_gpu, cuda], waiting);
    let mut aside = objected.iter().position(|&holds| holds).map(|at| objections[at].1.to_owned());
    let [is_off, is_fault_tolerant, ..] = objected;
    // A summary is a collective at the end, which a fault-tolerant job may not live to see.
    let counts = (checks || prints || writes) && !is_fault_tolerant;

    if aside.is_none() || counts {
        let private = [all, mpi.abi.comm_self].map(|comm| mpi.duplicate(comm, waiting));
        mpi.return_errors(private[1]);
        (settings.gpu, settings.summary) = (Gpu::No, prints);
        // A wire-up fails on all ranks or on none.
        let context = aside.is_none().then(|| connect(mpi, private[0], &settings)).transpose();
        let context = context.unwrap_or_else(|error| {
            aside = Some(error.to_string());
            None
        });
        let summary = counts.then(|| {
            Summary::new(began, checks, checks || prints, &settings.summary_file, aside.clone())
        });
        Layer::install(mpi, private, Communicators::new(mpi, context), summary);
        // `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, the newest first. So the layer
        // lasts through the callbacks of all the program's, which may call collectives.
        Attached::new(mpi).attach(mpi.abi.comm_self, End);
    }
    if let Some(why) = aside.filter(|_| is_first) {
        say_why_aside(&why, if is_off { log::Level::Info } else { log::Level::Warn });
    }
}

/// Under `plenum run`, the user has asked for Plenum, and is told whatever the log's level.
fn say_why_aside(why: &str, level: log::Level) {
    let message = format!("the MPI layer stands aside: {why}");
    match std::env::var_os(run_report::VARIABLE) {
        Some(_) => logging::print("WARN", format_args!("{message}")),
        None => log::log!(level, "{message}"),
    }
    run_report::note_use();
}

/// What to do while start-up waits for ranks that may never come. It cannot go on without them: its
/// messages cannot be withdrawn, and a wildcard receive of the program's would take them.
fn waiting_for_layers(mpi: &Mpi, limit: Duration) -> impl FnMut(Duration) {
    let (rank, began) = (mpi.rank(mpi.abi.comm_world), Instant::now());
    // Few ranks warn, and low ranks end the job first, so that a large job prints few lines.
    let mut warns = rank == 0 || rank.is_power_of_two();
    let deadline = limit.saturating_add(Duration::from_millis(200) * (rank + 1).ilog2());
    move |_| {
        let waited = began.elapsed();
        let message = || {
            format!(
                "MPI_Init on rank {rank} has waited {} s for ranks that probably do not have the layer. Preload \
                 libplenum_mpi.so into all ranks or none: Open MPI's mpirun needs `-x LD_PRELOAD` for other hosts",
                waited.as_secs()
            )
        };
        if waited >= deadline {
            mpi.end_job(&format!("{}. UCC_MPI_START_TIME is the limit", message()));
        }
        if waited >= WARNING_TIME && std::mem::take(&mut warns) {
            log::warn!("{}", message());
        }
    }
}

fn connect(mpi: &'static Mpi, world: Handle, settings: &Settings) -> Result<Context> {
    let library = Library::with_network(settings.clone(), Some(link::transport(mpi, world)?));
    mpi.new_context(&library, &mut Allgather { mpi, world, all: None })
}

/// The MPI's allgather on a private communicator.
struct Allgather {
    mpi: &'static Mpi,
    world: Handle,
    all: Option<Vec<u8>>,
}

impl Bootstrap for Allgather {
    fn rank(&self) -> usize {
        self.mpi.rank(self.world)
    }

    fn size(&self) -> usize {
        self.mpi.size(self.world)
    }

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        self.all = Some(self.mpi.allgather(self.world, &mine, &mut drop));
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.all.take())
    }
}

/// Ends the layer when it is dropped.
struct End;

impl Attribute for End {
    const IS_FOR_DATATYPES: bool = false;
}

impl Drop for End {
    fn drop(&mut self) {
        let Some(layer) = Layer::get() else { return };
        if let Some(summary) = &layer.summary {
            with_default_floats(|| summary.finish(layer.mpi, layer.world));
        }
        if let Some(Err(error)) = layer.communicators.context.as_ref().map(Context::close) {
            log::warn!("MPI_Finalize: {error}");
        }
        layer.uninstall();
    }
}
