//! The columns of the matrix. To add one, add an entry to [`Backend::all`].

use plenum::Library;
use plenum_tests::{build_for_gpu, can_make_hosts, left_out};

use crate::{
    gpu::{anywhere, on_gpu},
    trial::{Allocate, in_heap_or_not, on_host},
};

/// A transport in one set-up, and the teams to try it with.
pub(crate) struct Backend {
    pub(crate) name: String,
    pub(crate) about: &'static str,
    /// What must serve the algorithms that are not hierarchical.
    pub(crate) transport: String,
    /// What must serve the hierarchical ones, if the teams are split so that they can run.
    pub(crate) hierarchy: Option<&'static str>,
    /// The variables of its ranks.
    pub(crate) env: Vec<(String, String)>,
    /// The prefix with which they read their settings, which says who the caller is.
    pub(crate) prefix: Option<&'static str>,
    pub(crate) sizes: Vec<usize>,
    /// A job that takes longer has hung.
    pub(crate) seconds: u64,
    /// The host of each rank, if there are several. A smaller team takes the first ones.
    pub(crate) hosts: &'static [usize],
    /// Whether a forced algorithm works in fragments of 1 KiB, so that short cases have many.
    pub(crate) small_fragments: bool,
    pub(crate) allocate: Allocate,
    /// With buffers on a GPU, the transport that must run some of each row's calls.
    pub(crate) gpu: Option<&'static str>,
}

impl Backend {
    pub(crate) fn all() -> Vec<Self> {
        let shm = |name, about, sizes| Self::new(name, about, "shm", sizes);
        let ucp = |name, about, sizes| Self::new(name, about, "ucp", sizes);
        let tcp = |name, about, sizes| ucp(name, about, sizes).with("UCX_TLS", "tcp,self");
        let hosts = |name, about, sizes, hosts| Self {
            hierarchy: Some("hier"),
            hosts,
            ..tcp(name, about, sizes).with("UCC_TLS", "all")
        };
        let gpu = |name, about, sizes, transport, allocate| {
            Self { allocate, gpu: Some(transport), ..shm(name, about, sizes) }
                .with("UCC_TLS", &format!("shm,{transport}"))
                .with("UCC_GPU", "yes")
                .with("UCC_GPU_VOTE_THRESHOLD", "64")
        };
        let one_to_17 = Vec::from_iter(1..=17);
        vec![
            shm("shm", "shared memory", &one_to_17),
            Self {
                hierarchy: Some("shm"),
                ..shm("groups", "shared memory in cache groups of 3", &[4, 9, 11, 64])
            }
            .with("UCC_TL_SHM_GROUP_SIZE", "3")
            .with("UCC_TL_SHM_FLAT_RANKS", "3"),
            shm("named", "shared memory in /dev/shm", &[2, 5, 17])
                .with("UCC_TL_SHM_BACKING", "named"),
            Self {
                small_fragments: false,
                allocate: in_heap_or_not,
                prefix: Some("OMPI"),
                ..shm("single", "single copy, by the kernel and from the shared heap", &[2, 3, 5])
            }
            .with("UCC_TL_SHM_SINGLE_COPY", "yes")
            .with("UCC_CROWDED", "no")
            .with("UCC_SPIN_COUNT", "50"),
            ucp("ucx-shm", "UCX on shared memory", &[2, 3, 5, 8]).with("UCX_TLS", "sm,self"),
            Self {
                small_fragments: false,
                ..ucp("ucx-big", "UCX with its usual fragments, which go by rendezvous", &[3, 4])
            }
            .with("UCX_RNDV_THRESH", "8k"),
            tcp("ucx-tcp", "UCX on TCP", &[2, 3, 6]),
            Self {
                small_fragments: false,
                prefix: Some("OMPI"),
                ..tcp("ucx-mpi", "UCX without error handling, as under an MPI, by rendezvous", &[3])
            }
            .with("UCX_RNDV_THRESH", "8k"),
            hosts(
                "uneven",
                "network namespaces with 2, 1 and 3 ranks",
                &[3, 6],
                &[0, 0, 1, 2, 2, 2],
            ),
            hosts(
                "mixed",
                "two network namespaces with ranks placed round-robin",
                &[4, 7],
                &[0, 1, 0, 1, 0, 1, 0],
            ),
            gpu(
                "staged",
                "any kind of GPU or host memory on each rank",
                &[3],
                "shm",
                anywhere as Allocate,
            ),
            gpu("cuda", "CUDA IPC", &[2, 5], "cuda", on_gpu),
            gpu("nccl", "NCCL", &[2, 5], "nccl", on_gpu),
        ]
    }

    /// Those that need an RDMA adapter, which `UCX_NET_DEVICES` names. They run only when asked for.
    fn on_rdma() -> [Self; 3] {
        let verbs = |name, about, sizes| {
            let mut backend =
                Self::new(name, about, "ucp", sizes).with("UCX_TLS", "rc_verbs,ud_verbs:aux");
            backend.env.retain(|(name, _)| name != "UCX_NET_DEVICES");
            // The adapter may be emulated.
            Self { seconds: 3600, ..backend }
        };
        let big = |name, about| Self { small_fragments: false, ..verbs(name, about, &[2, 3]) };
        [
            verbs("rc", "UCX on rc_verbs", &[2, 3]),
            big("rc-big", "UCX on rc_verbs with its usual fragments"),
            Self {
                prefix: Some("OMPI"),
                ..big("rc-mpi", "the same without error handling, as under an MPI")
            },
        ]
    }

    /// The backend called `name`, or else the plug-in of that name, on one host.
    pub(crate) fn named(name: &str) -> Self {
        let known =
            Self::all().into_iter().chain(Self::on_rdma()).find(|backend| backend.name == name);
        known.unwrap_or_else(|| Self::new(name, "the plug-in of that name", name, &[2, 3, 5, 8]))
    }

    fn new(name: &str, about: &'static str, transport: &str, sizes: &[usize]) -> Self {
        let plain = Self {
            name: name.into(),
            about,
            transport: transport.into(),
            hierarchy: None,
            env: Vec::new(),
            prefix: None,
            sizes: sizes.into(),
            seconds: 300,
            hosts: &[],
            small_fragments: true,
            allocate: on_host,
            gpu: None,
        };
        // `on-hosts` names its own device.
        plain.with("UCC_TLS", transport).with("UCX_NET_DEVICES", "lo").with("UCC_CONFIG_FILE", "")
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Whether this machine has what it needs. If not, that has been said, or has failed CI.
    pub(crate) fn can_run(&self, library: &Library, on_stand_ins: bool) -> bool {
        let Self { name, transport, .. } = self;
        let plugin = library.components().iter().find(|found| found.name() == Some(transport));
        let obstacle = match plugin {
            _ if transport == "shm" => None,
            Some(plugin) => plugin.probe().err().map(|obstacle| obstacle.to_string()),
            None => Some(format!("UCC_COMPONENT_PATH has no libplenum_tl_{transport}.so")),
        };
        obstacle.inspect(|obstacle| left_out(&format!("backend {name}: {obstacle}"))).is_none()
            && (self.hosts.is_empty() || can_make_hosts())
            && (self.gpu.is_none() || !on_stand_ins || build_for_gpu(&["stand-ins"]).is_some())
    }
}
