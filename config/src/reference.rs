//! The reference UCC's settings that have no effect here. Sites set them, so they are accepted.

/// The transports that Plenum or the reference has. Those that Plenum lacks come last.
pub(super) const TRANSPORTS: [&str; 8] =
    ["self", "shm", "ucp", "cuda", "nccl", "mlx5", "sharp", "rccl"];
pub(super) const BUILT_IN: &[&str] = TRANSPORTS.split_at(2).0;
pub(super) const OWN_TRANSPORTS: &[&str] = TRANSPORTS.split_at(5).0;

/// Any name that starts with one of these is accepted.
pub(super) const PREFIXES: [&str; 8] =
    ["TL_CUDA_", "TL_NCCL_", "TL_MLX5_", "TL_SHARP_", "TL_RCCL_", "MC_", "EC_", "CL_DOCA_UROM_"];

/// Keys that every layer and transport has.
pub(super) const OF_EVERY_COMPONENT: [&str; 3] = ["LOG_LEVEL", "USE_TUNING", "MIN_TEAM_SIZE"];

/// Single keys, grouped by their common prefix.
const KEYS: [(&str, &str); 5] = [
    (
        "",
        "PROFILE_MODE PROFILE_FILE PROFILE_LOG_SIZE LOG_FILE_SIZE LOG_FILE_ROTATE LOG_BUFFER
         LOG_DATA_SIZE LOG_PRINT_ENABLE LOG_LEVEL_TRIGGER CHECK_ASYMMETRIC_DT LOCK_FREE_PROGRESS_Q
         TEAM_IDS_POOL_SIZE INTERNAL_OOB THROTTLE_PROGRESS NET_DEVICES USE_TUNING MIN_TEAM_SIZE",
    ),
    ("CL_BASIC_", "LOG_LEVEL USE_TUNING MIN_TEAM_SIZE TUNE"),
    (
        "CL_HIER_",
        "LOG_LEVEL USE_TUNING MIN_TEAM_SIZE TLS NODE_SBGP_TLS NODE_LEADERS_SBGP_TLS NET_SBGP_TLS
         FULL_SBGP_TLS ALLTOALLV_SPLIT_NODE_THRESH ALLREDUCE_SPLIT_RAIL_PIPELINE
         ALLREDUCE_RAB_PIPELINE BCAST_2STEP_PIPELINE REDUCE_2STEP_PIPELINE",
    ),
    (
        // The 1.8 release has no such transport, but other builds of the reference do.
        "TL_SHM_",
        "N_CONCURRENT_COLLS CS DS BCAST_ALG BCAST_BASE_RADIX BCAST_TOP_RADIX REDUCE_BASE_RADIX
         REDUCE_TOP_RADIX FANIN_BASE_RADIX FANIN_TOP_RADIX FANOUT_BASE_RADIX FANOUT_TOP_RADIX
         BARRIER_BASE_RADIX BARRIER_TOP_RADIX NPOLLS MAX_TREES_CACHED BASE_TREE_ONLY
         SET_PERF_PARAMS GROUP_MODE",
    ),
    (
        "TL_UCP_",
        "ALLGATHER_BATCHED_NUM_POSTS ALLTOALL_PAIRWISE_NUM_POSTS ALLTOALLV_PAIRWISE_NUM_POSTS
         ALLTOALLV_HYBRID_NUM_SCRATCH_SENDS ALLTOALLV_HYBRID_NUM_SCRATCH_RECVS
         ALLTOALLV_HYBRID_PAIRWISE_NUM_POSTS ALLTOALLV_HYBRID_BUFF_SIZE
         ALLTOALLV_HYBRID_CHUNK_BYTE_LIMIT ALLTOALL_ONESIDED_PERCENT_BW ALLTOALL_ONESIDED_ALG
         BARRIER_KN_RADIX FANIN_KN_RADIX FANOUT_KN_RADIX ALLREDUCE_KN_RADIX
         ALLREDUCE_SLIDING_WIN_BUF_SIZE ALLREDUCE_SLIDING_WIN_PUT_WINDOW_SIZE
         ALLREDUCE_SLIDING_WIN_NUM_GET_BUFS ALLREDUCE_SRA_KN_RADIX ALLREDUCE_SRA_KN_PIPELINE
         REDUCE_SCATTER_KN_RADIX ALLGATHER_KN_RADIX BCAST_KN_RADIX BCAST_SAG_KN_RADIX
         REDUCE_KN_RADIX REDUCE_SRG_KN_PIPELINE REDUCE_SRG_KN_RADIX GATHER_KN_RADIX
         GATHERV_LINEAR_NUM_POSTS SCATTER_KN_RADIX SCATTER_KN_ENABLE_RECV_ZCOPY
         SCATTERV_LINEAR_NUM_POSTS REDUCE_AVG_PRE_OP REDUCE_SCATTER_RING_BIDIRECTIONAL
         REDUCE_SCATTERV_RING_BIDIRECTIONAL USE_TOPO RANKS_REORDERING PRECONNECT NPOLLS OOB_NPOLLS
         PRE_REG_MEM SERVICE_WORKER SERVICE_THROTTLING_THRESH LOCAL_COPY_TYPE MEMTYPE_COPY_ENABLE
         EXPORTED_MEMORY_HANDLE",
    ),
];

/// Whether `name`, without `UCC_`, is one of the single keys.
pub(super) fn has(name: &str) -> bool {
    KEYS.iter().any(|(start, keys)| {
        name.strip_prefix(start).is_some_and(|rest| keys.split_whitespace().any(|key| key == rest))
    })
}

/// The single keys, with `UCC_`.
pub(super) fn names() -> impl Iterator<Item = String> {
    KEYS.iter().flat_map(|(start, keys)| {
        keys.split_whitespace().map(move |key| format!("UCC_{start}{key}"))
    })
}
