//! The parameters that a transport's algorithms run with: fragment sizes, radix and so on.

use plenum_components::{
    Kind,
    link::{KernelCopy, Sizes},
};
use plenum_config::{Layout, Settings};

use super::{
    defaults,
    facts::{Facts, TransportInfo},
    rules::Calls,
};
use crate::p2p::{FragmentSizes, Tuning};

/// Any less for one peer would make fragments that cost more to send than to copy.
const LEAST_UNREAD: usize = 4 << 10;

/// Shared memory with shorter fragments than this, or than the network needs, would slow the network down.
const LEAST_FOR_NETWORK: u32 = 256 << 10;

/// Across hosts, ranks that share a host use `shared` memory between them, if its fragments are long enough.
pub(super) fn tuning(
    kind: Kind,
    transport: &TransportInfo,
    shared: Option<&TransportInfo>,
    settings: &Settings,
    facts: &Facts,
) -> Tuning {
    let (own, one_host) = (settings.transport(&transport.name), transport.one_host);
    let Sizes { least, usual, largest, within_host } = transport.sizes;
    let Layout { hosts, max_ppn, .. } = facts.layout;
    let shared = shared.filter(|shared| {
        hosts > 1 && max_ppn > 1 && shared.sizes.largest >= least.min(LEAST_FOR_NETWORK)
    });
    let limit = match shared {
        Some(shared) => largest.min(shared.sizes.largest),
        None if max_ppn > 1 => largest.min(within_host),
        None => largest,
    };
    // A rank has up to four fragments in flight to a peer, which should stay in its core's cache.
    let in_cache = (1 << (facts.caches.private / 4).max(1).ilog2()).max(2 * least as usize);
    let usual = if one_host { in_cache.min(largest as usize) as u32 } else { usual };
    let (least, usual) = match kind {
        _ if !one_host => (least, usual),
        // Each further fragment would make ranks that share a core wait for the scheduler once more.
        Kind::Bcast if facts.crowded => (u32::MAX, usual),
        // Ranks that share a core share its caches too, which all fragments in flight must fit.
        _ if facts.crowded => (least, least.min(usual)),
        // An alltoall has the most fragments in flight.
        Kind::Alltoall | Kind::Alltoallv => (least, (usual / 2).max(least.min(usual))),
        _ => (least, usual),
    };
    let largest = own.chunk_size.unwrap_or(usual as usize).min(limit as usize);
    let radix = if one_host { defaults::SHARED_RADIX } else { defaults::NETWORK_RADIX };
    // Rounds within a host leave the network idle, unless others run beside them.
    let is_mixed = shared.is_some() && facts.layout.team_size <= defaults::WINDOW;
    let limits_window = !one_host && own.window.is_none() && !is_mixed;
    // It cuts some reductions, and so decides the order of their sums. The link's limits must not enter.
    let scratch =
        own.chunk_size.map_or(defaults::SCRATCH, |size| defaults::SCRATCH_FRAGMENTS * size);
    let segment = settings.cl_hier_segment_size;
    // An output that does not fit in the caches beside its input would only push that out.
    let streaming_threshold =
        settings.streaming_threshold.unwrap_or((facts.caches.private + facts.caches.shared) / 2);
    let mut fragment = FragmentSizes::new(largest.min(least as usize), largest);
    // With its receiver alone to copy, a sender that has no other work would leave its core idle.
    let is_one_way =
        matches!(kind, Kind::Bcast | Kind::Gather | Kind::Gatherv | Kind::Scatter | Kind::Scatterv);
    let sender_writes = one_host && is_one_way && transport.peers_may_write && !facts.crowded;
    if let Some(outputs) = outputs_for_kernel(kind, sender_writes, facts).filter(|_| one_host) {
        let KernelCopy { from, beats_streaming } = transport.kernel_copy;
        let most = if beats_streaming != 0 { usize::MAX } else { streaming_threshold / outputs };
        fragment.for_kernel = (from, if from == u32::MAX { 0 } else { most });
        fragment.kernel_fragment = own.chunk_size.unwrap_or(usize::MAX).min(limit as usize) as u32;
    }
    Tuning {
        link: transport.link,
        local_link: shared.map(|shared| shared.link),
        fragment,
        sender_writes,
        lead: if facts.crowded && one_host { 1 } else { 2 },
        window: own.window.unwrap_or(defaults::WINDOW),
        window_bytes: if limits_window { defaults::NETWORK_WINDOW_BYTES } else { usize::MAX },
        radix: own.radix.unwrap_or(radix),
        scratch: scratch.min(facts.memory / 2),
        segment: match kind {
            Kind::Allreduce | Kind::Bcast => segment,
            // These keep up to four segments in scratch, and their stages need some too.
            _ => segment.min(facts.memory / 8),
        },
        segments_ahead: (facts.memory / segment).clamp(1, defaults::SEGMENTS_AHEAD),
        streaming_threshold,
    }
}

/// If the kernel may copy the transfers of a collective, how many of them make up a rank's output. It is no
/// use where several ranks read one copy in shared memory, or where they reduce straight out of that.
fn outputs_for_kernel(kind: Kind, sender_writes: bool, facts: &Facts) -> Option<usize> {
    let ranks = facts.layout.team_size;
    match kind {
        Kind::Alltoall => Some(ranks),
        Kind::Bcast if sender_writes && ranks == 2 => Some(1),
        Kind::Gather | Kind::Scatter if sender_writes => Some(1),
        _ => None,
    }
}

/// Shortens the fragments of an `algorithm` in which every rank sends different data to many
/// peers, until all that may be unread fits in `memory`. Shared memory could not hold it at the senders.
pub(super) fn fit_fragments(tuning: &mut Tuning, calls: Calls, algorithm: &str, memory: usize) {
    let peers = match (calls.kind, algorithm) {
        (Kind::ReduceScatter | Kind::ReduceScatterv, "direct") | (_, "sliced") => calls.team_size,
        (_, "pairwise") => calls.team_size.min(tuning.window),
        (_, "circulant" | "doubling") => calls.team_size.ilog2().max(1) as usize,
        _ => return,
    };
    tuning.fragment.limit_unread((memory / peers.next_power_of_two()).max(LEAST_UNREAD));
}
