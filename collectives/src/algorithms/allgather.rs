//! Allgather, with equal or varied blocks.

use super::flat;
use crate::{
    Allgather,
    p2p::{Group, Started, steps},
};

/// Everybody sends its block to everybody at once.
///
/// One round; `(p-1) b` bytes, of which shared memory copies only `b` in.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, args: &'a Allgather<'a>) -> Started<'a> {
    let (Allgather { src, dst }, total) = (args, args.dst.total());
    let (longest, lens) = (dst.longest(), dst.lens(group.size()));
    group.pipeline(longest, lens, None, 1, #[inline(always)] move |sending, receiving| steps! {
        if let Some(fragment) = (sending.fragment(src.len())) {
            group.send_fragment(group.others(), fragment, fragment.of(*src));
            group.copy(group.output(fragment.of(dst.get(group.rank())), total), fragment.of(*src))
        }
        flat::gather(group, receiving, dst, total)
    })
}
