//! The built-in rules, in the grammar of `UCC_TL_*_TUNE`. A later rule overrides an earlier one.

/// Where no other rule speaks.
pub(super) const ANY: &str = "@direct#alltoall,alltoallv:@pairwise";

/// Shared memory.
pub(super) const ON_ONE_HOST: &str = "\
    allreduce:8k-inf:[3-inf]:@sliced#\
    reduce:32k-inf:[3-inf]:@sliced";

/// Shared memory, for more members than go flat. A crowded host stays flat whatever their number,
/// because each dependent step there waits for the scheduler.
pub(super) const MANY_ON_ONE_HOST: &str = "\
    barrier:@dissemination#\
    fanin,fanout:@knomial#\
    allreduce,bcast,reduce:@knomial#\
    allreduce:2k-inf:@circulant#\
    bcast,reduce:64k-inf:@double_tree#\
    allgather,allgatherv:0-64k:@circulant#\
    reduce_scatter:0-1k:@circulant#\
    reduce_scatterv:0-64k:@circulant#\
    alltoall:0-2k:[32-inf]:@bruck";

/// Over those, if the members fall into L3 or NUMA groups.
pub(super) const IN_CACHE_GROUPS: &str = "\
    barrier,allreduce,bcast,reduce:@leaders#\
    allreduce:8k-inf:@rails";

/// Networks. The limits are where the simulator's model has two algorithms draw level.
pub(super) const ON_A_NETWORK: &str = "\
    barrier:[5-inf]:@dissemination#\
    fanin,fanout,allreduce,bcast,reduce:[5-inf]:@knomial#\
    allreduce:8k-inf:[3-inf]:@circulant#\
    bcast,reduce:32k-inf:[3-inf]:@double_tree#\
    allgather,allgatherv,reduce_scatter,reduce_scatterv:[9-inf]:@circulant#\
    alltoall:0-8k:[16-inf]:@bruck";

/// The hierarchy across hosts. A score of 0 leaves a range to the network's flat algorithms.
pub(super) const ACROSS_HOSTS: &str = "\
    barrier,allreduce,bcast,reduce,allgather,alltoall:@leaders#\
    allreduce:8k-inf:@rails#\
    allgather:1m-inf:0#\
    alltoall:8k-inf:0";

/// Above any transport's, so that the hierarchy wins wherever it bids.
pub(super) const HIERARCHY_SCORE: u32 = 30;
pub(super) const NETWORK_RADIX: usize = 4;
pub(super) const SHARED_RADIX: usize = 8;
/// How many peers a pairwise alltoall talks to at once.
pub(super) const WINDOW: usize = 8;
/// The scratch of a flat algorithm, in pieces.
pub(super) const SCRATCH_PIECES: usize = 16;
