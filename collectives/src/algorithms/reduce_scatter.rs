//! Reduce-scatter, with equal or varied blocks.

use super::flat;
use crate::{
    ReduceScatter,
    p2p::{Group, Started, steps},
};

/// Each block goes straight to the rank that owns it, which reduces all `p` of them in rank order.
///
/// One round; `(p-1) b` bytes.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, args: &'a ReduceScatter<'a>) -> Started<'a> {
    let (ReduceScatter { src, dst, reduction }, len) = (args, args.dst.len());
    let (longest, lens) = (src.longest(), src.lens(group.size()));
    group.pipeline(longest, lens, Some(reduction), 1, #[inline(always)] move |sending, receiving| steps! {
        flat::scatter(group, sending, src);
        if let Some(fragment) = (receiving.fragment(len)) {
            flat::reduce(group, reduction, fragment, src.get(group.rank()), group.output(*dst, len))
        }
    })
}
