//! The layer's start, at the end of `MPI_Init`, and its end, at the start of `MPI_Finalize`.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use plenum::{Bootstrap, Context, Library, Op, Result, Settings};
use plenum_components::with_default_floats;
use plenum_config::{Caller, Gpu, StandardDescriptors, run_report};

use crate::{
    abi::Handle,
    attached::{Attached, Attribute},
    communicator::Communicators,
    layer::Layer,
    link, loader,
    mpi::Mpi,
    summary::Summary,
};

/// After this long, ranks that wait at start-up say so.
const WARNING_TIME: Duration = Duration::from_secs(3);

/// Why one rank makes the whole job stand aside.
const OBJECTIONS: [&str; 4] = [
    "UCC_MPI_LAYER is no",
    "the MPI is in its fault-tolerant mode, and a revoke could not end a wait in Plenum",
    "the MPI accepts GPU memory, which the layer does not serve. If no collective's buffer is on a GPU, \
     set UCC_GPU=no",
    "a rank has an NVIDIA GPU, whose memory the layer does not serve. If no collective's buffer is on a \
     GPU, set UCC_GPU=no. Otherwise `plenum run --via ucc` serves them",
];

/// Which of the [`OBJECTIONS`] this rank has.
fn objections(mpi: &Mpi, settings: &Settings) -> [bool; 4] {
    let may_use_gpu = settings.gpu != Gpu::No;
    let has_device = |file| Path::new(file).exists();
    let has_nvidia =
        settings.gpu == Gpu::Yes || has_device("/dev/nvidiactl") || has_device("/dev/dxg");
    [
        !settings.mpi_layer,
        mpi.is_fault_tolerant(),
        may_use_gpu && mpi.accepts_other_gpus(),
        may_use_gpu && has_nvidia,
    ]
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
    // Each rank learns which of these hold on any.
    let wishes = [settings.mpi_check, settings.summary, !settings.summary_file.is_empty()];
    let mine = wishes.into_iter().chain(objections(mpi, &settings)).map(f64::from);
    let any = mpi.allreduce(all, &Vec::from_iter(mine), Op::Max, waiting);
    let [checks, prints, writes, objected @ ..] =
        std::array::from_fn::<_, 7, _>(|at| any[at] != 0.0);
    let mut aside = objected.iter().position(|&holds| holds).map(|at| OBJECTIONS[at].to_owned());
    // A summary is a collective at the end, which a fault-tolerant job may not live to see.
    let [is_off, is_fault_tolerant, ..] = objected;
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
        let is_expected = is_off && std::env::var_os(run_report::VARIABLE).is_none();
        say_why_aside(&why, if is_expected { log::Level::Info } else { log::Level::Warn });
    }
}

fn say_why_aside(why: &str, level: log::Level) {
    log::log!(level, "the MPI layer stands aside: {why}");
    run_report::note_use();
}

/// What to do while start-up waits for ranks that may never come. It cannot go on without them: a collective
/// cannot be withdrawn, and would match a later one of the program's.
fn waiting_for_layers(mpi: &Mpi, limit: Duration) -> impl FnMut(Duration) {
    let rank = mpi.rank(mpi.abi.comm_world);
    // Few ranks warn, and low ranks end the job first, so that a large job prints few lines.
    let mut warns = rank == 0 || rank.is_power_of_two();
    let deadline = limit.saturating_add(Duration::from_millis(200) * (rank + 1).ilog2());
    move |waited| {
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
