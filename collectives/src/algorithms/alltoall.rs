//! Alltoall, with equal or varied blocks.

use std::ops::Range;

use crate::{
    Alltoall, Blocks, Buf,
    p2p::{Group, Started, Step, Tuning, steps},
};

/// In round `r`, the ranks that add up to `r` (modulo `p`) swap blocks. A window of rounds runs at once.
/// A fragment is sent before its counterpart is received, and both ends of every pair come to it in the
/// same round, so the swap works in place. Empty blocks cost no message.
///
/// `p / window` rounds; `(p-1) b` bytes.
#[inline(always)]
pub(super) fn pairwise<'a>(group: Group<'a>, args: &'a Alltoall<'a>) -> Started<'a> {
    let (size, window) = (group.size(), window(group, args));
    let longest = args.src.longest().max(args.dst.longest());
    // Two ranks have only one swap to make, whatever the window.
    if size <= window.max(2) {
        return swap(group, args, longest, 0..size);
    }
    let firsts = (0..size).step_by(window);
    steps! { for first in (firsts) { swap(group, args, longest, first..size.min(first + window)) } }
}

/// How many rounds run at once.
#[inline(always)]
fn window(group: Group<'_>, args: &Alltoall<'_>) -> usize {
    let Tuning { window, window_bytes, .. } = *group.tuning;
    match args.dst {
        Blocks::Even { stride, .. } if (group.size() - 1) * stride > window_bytes => {
            (window_bytes / stride).clamp(1, window)
        }
        _ => window,
    }
}

#[inline(always)]
fn swap<'a>(
    group: Group<'a>,
    args: &'a Alltoall<'a>,
    longest: usize,
    rounds: Range<usize>,
) -> Started<'a> {
    let (Alltoall { src, dst }, rank, size, total) =
        (args, group.rank(), group.size(), args.dst.total());
    let partner =
        move |round: usize| if round >= rank { round - rank } else { round + size - rank };
    // In one round a rank is its own partner, and copies its own block.
    let own_round = if 2 * rank < size { 2 * rank } else { 2 * rank - size };
    let has_own_round = rounds.len() == size || rounds.contains(&own_round);
    // Counting the other rounds, where a filter would do, lets the compiler see that two ranks need no loop.
    let (first, end) = (rounds.start, rounds.end - usize::from(has_own_round));
    let skip_own = move |round| round + usize::from(has_own_round && round >= own_round);
    let peers = move || (first..end).map(skip_own).map(partner);
    let lens = peers().flat_map(|peer| [src.get(peer).len(), dst.get(peer).len()]);
    let due = |step: Step, block: Buf| step.fragment(block.len()).filter(|_| !block.is_empty());

    group.pipeline(
        longest,
        lens,
        None,
        group.tuning.lead,
        #[inline(always)]
        move |sending, receiving| {
            steps! {
                for (peer, src, dst) in (peers().map(|peer| (peer, src.get(peer), dst.get(peer)))) {
                    if let Some(fragment) = (due(receiving, dst)) {
                        group.recv_block(peer, fragment, group.output(dst, total))
                    }
                    // The send follows at once, so that shared memory can reuse the lines that were just read.
                    if let Some(fragment) = (due(sending, src)) {
                        group.send_fragment([peer], fragment, fragment.of(src))
                    }
                }
                // This comes while the first fragments are on their way.
                if (sending.is_first() && has_own_round) {
                    group.copy(group.output(dst.get(rank), total), src.get(rank))
                }
            }
        },
    )
}
