//! The built-in rules, in the grammar of `UCC_TL_*_TUNE`. A later rule overrides an earlier one.

/// For any transport, where no other rule applies. The scans' rules are here so that the order of their
/// operands does not depend on a host's cores or caches.
pub(super) const ANY: &str = "\
    @direct#\
    alltoall,alltoallv:@pairwise#\
    scan,exscan:[13-inf]:@knomial#\
    scan,exscan:8k-inf:[4-inf]:@doubling#\
    scan,exscan:32k-inf:[3-4]:@chain#\
    scan,exscan:256k-inf:[5-16]:@chain#\
    scan,exscan:512k-inf:[17-64]:@chain#\
    scan,exscan:4m-inf:[65-256]:@chain#\
    scan,exscan:16m-inf:[257-inf]:@chain";

/// Shared memory. Beyond 128 ranks, long transfers to all at once would fit a rank's memory only in tiny fragments.
pub(super) const ON_ONE_HOST: &str = "\
    allreduce:8k-inf:[3-inf]:@sliced#\
    reduce:32k-inf:[3-inf]:@sliced#\
    allreduce,reduce,reduce_scatterv:512k-inf:[129-inf]:@circulant#\
    reduce_scatter:2k-inf:[129-inf]:@circulant";

/// Shared memory, for more than `UCC_TL_SHM_FLAT_RANKS` ranks. A crowded host stays flat whatever their number,
/// because each dependent step there waits for the scheduler.
pub(super) const MANY_ON_ONE_HOST: &str = "\
    barrier:@dissemination#\
    fanin,fanout:@knomial#\
    allreduce,bcast,reduce:@knomial#\
    allreduce,reduce:2k-inf:@circulant#\
    allreduce,reduce:2k-inf:[2-24]:@sliced#\
    allreduce,reduce:16k-inf:[25-64]:@sliced#\
    bcast:4k-inf:[2-64]:@direct#\
    allgather,allgatherv,reduce_scatterv:0-16k:[25-inf]:@circulant#\
    reduce_scatter:0-256:[25-inf]:@circulant#\
    gather,scatter:0-4k:[25-63]:@knomial#\
    gather,scatter:0-16k:[64-255]:@knomial#\
    gather,scatter:0-64k:[256-inf]:@knomial#\
    alltoall:0-4k:[25-inf]:@bruck";

/// On top of those, if the ranks fall into L3 or NUMA domains.
pub(super) const IN_CACHE_DOMAINS: &str = "\
    barrier,allreduce,bcast,reduce:@leaders#\
    allreduce:1k-inf:@rails";

/// Networks. The limits are near where the simulator's model gives two algorithms the same time, except
/// that only gather and scatter are direct beyond 16 ranks: the model has no congestion, and no cost of
/// connecting. In those two the root's port carries the same bytes either way, and a tree adds copies.
pub(super) const ON_A_NETWORK: &str = "\
    barrier:[13-inf]:@dissemination#\
    fanin,fanout,allreduce,bcast,reduce:[13-inf]:@knomial#\
    allreduce:24k-inf:[3-4]:@sliced#\
    allreduce:6k-inf:[5-16]:@sliced#\
    allreduce:24k-inf:[17-inf]:@circulant#\
    allreduce:2m-inf:[17-64]:@ring#\
    bcast,reduce:8k-inf:[5-12]:@knomial#\
    bcast,reduce:32k-inf:[3-inf]:@double_tree#\
    allgather,allgatherv,reduce_scatter,reduce_scatterv:[17-inf]:@circulant#\
    allgather:8m-inf:[17-256]:@ring#\
    allgatherv,reduce_scatterv:2m-inf:[17-inf]:@ring#\
    reduce_scatter:32k-inf:[17-inf]:@ring#\
    gather,scatter:0-32k:[33-63]:@knomial#\
    gather,scatter:0-64k:[64-255]:@knomial#\
    gather,scatter:0-512k:[256-1023]:@knomial#\
    gather,scatter:0-2m:[1024-inf]:@knomial#\
    alltoall:0-16k:[32-127]:@bruck#\
    alltoall:0-96k:[128-1023]:@bruck#\
    alltoall:0-512k:[1024-inf]:@bruck";

/// On top of those, if ranks share a host's port. A ring crosses it once, not once for each of them.
pub(super) const SHARING_PORTS: &str = "\
    allreduce:64k-inf:[5-32]:@ring#\
    allreduce:512k-inf:[33-256]:@ring#\
    allgather,allgatherv,reduce_scatterv:64k-inf:[5-32]:@ring#\
    allgather,allgatherv,reduce_scatterv:256k-inf:[33-256]:@ring#\
    allgather,allgatherv,reduce_scatterv:4m-inf:[257-inf]:@ring#\
    scan,exscan:64k-inf:[5-64]:@chain#\
    scan,exscan:256k-inf:[65-256]:@chain#\
    reduce_scatter:2k-inf:[5-inf]:@ring";

/// The hierarchy across hosts. A score of 0 leaves a range to the network's flat algorithms.
pub(super) const ACROSS_HOSTS: &str = "\
    barrier,allreduce,bcast,reduce,allgather,alltoall,gather,scatter:@leaders#\
    allreduce:2k-inf:@rails#\
    gather,scatter:[3-8]:0#\
    gather,scatter:12k-inf:[9-32]:0#\
    gather,scatter:48k-inf:[33-63]:0#\
    gather,scatter:96k-inf:[64-255]:0#\
    gather,scatter:768k-inf:[256-1023]:0#\
    gather,scatter:3m-inf:0#\
    allgather,alltoall:[3-4]:0#\
    allgather:64k-inf:[5-32]:0#\
    allgather:256k-inf:[33-256]:0#\
    allgather:4m-inf:0#\
    alltoall:2k-inf:[5-63]:0#\
    alltoall:4k-inf:0";

/// On top of those, if ranks outnumber cores. A message then costs more in processor time than in latency,
/// so the fewest messages win.
pub(super) const ACROSS_CROWDED_HOSTS: &str = "\
    allreduce:0-16k:@leaders#\
    allgather,alltoall:0-32k:30";

/// Above any other, so that shared memory wins wherever it reaches.
pub const SHM_SCORE: u32 = 40;
/// Above any network's, so that the hierarchy wins wherever it has an algorithm.
pub const HIERARCHY_SCORE: u32 = 30;
pub(super) const NETWORK_RADIX: usize = 4;
pub(super) const SHARED_RADIX: usize = 8;
/// How many peers a pairwise alltoall talks to at once.
pub(super) const WINDOW: usize = 8;
/// Blocks this long fill a network on their own. More at once would only queue at their receivers.
pub(super) const NETWORK_WINDOW_BYTES: usize = 256 << 10;
/// The scratch of a flat algorithm. It does not follow a transport's own choice of fragment, because it
/// decides the order of a `circulant` reduce's operands.
pub(super) const SCRATCH: usize = 2 << 20;
/// The same in fragments, where the user sets their size.
pub(super) const SCRATCH_FRAGMENTS: usize = 16;
/// The most segments of a one-way hierarchical collective between two barriers.
pub(super) const SEGMENTS_AHEAD: usize = 16;
/// The memory for scratch and unexpected messages that the ranks of a host share, and the bounds of a share.
pub(super) const HOST_MEMORY: usize = 256 << 20;
pub(super) const LEAST_MEMORY: usize = 1 << 20;
pub(super) const MOST_MEMORY: usize = 64 << 20;
