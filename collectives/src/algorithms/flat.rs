//! Pipeline steps that involve every rank at once, from which the direct algorithms are put together.

use plenum_kernels::Reduction;

use crate::{
    Blocks, Buf,
    p2p::{Fragment, Group, Started, Step, steps},
};

/// Sends each other rank the fragment of its block that is due in `step`.
#[inline(always)]
pub(super) fn scatter<'a>(group: Group<'a>, step: Step, src: &'a Blocks<'a>) -> Started<'a> {
    steps! {
        for peer in (group.others()) {
            if let Some(fragment) = (step.fragment(src.get(peer).len())) {
                group.send_fragment([peer], fragment, fragment.of(src.get(peer)))
            }
        }
    }
}

/// Receives from each other rank the fragment of its block that is due in `step`. The whole call writes
/// `total` bytes.
#[inline(always)]
pub(super) fn gather<'a>(
    group: Group<'a>,
    step: Step,
    dst: &'a Blocks<'a>,
    total: usize,
) -> Started<'a> {
    steps! {
        for peer in (group.others()) {
            if let Some(fragment) = (step.fragment(dst.get(peer).len())) {
                group.recv_block(peer, fragment, group.output(dst.get(peer), total))
            }
        }
    }
}

/// Sets `fragment` of `dst` to the reduction, in rank order, of that fragment of everybody's `own`.
#[inline(always)]
pub(super) fn reduce<'a>(
    group: Group<'a>,
    reduction: &'a Reduction,
    fragment: Fragment,
    own: Buf<'a>,
    dst: Buf<'a>,
) -> Started<'a> {
    group.recv_reduce(0..group.size(), reduction, fragment, fragment.of(own), fragment.of(dst))
}
