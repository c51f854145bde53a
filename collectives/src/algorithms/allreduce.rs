//! Allreduce, by algorithms in which every rank talks to every other.

use super::flat;
use crate::{
    Allreduce, Blocks,
    p2p::{Group, Outcome, Started, steps},
};

/// Everybody sends its whole vector to everybody, and reduces all `p` of them in rank order.
///
/// One round; `(p-1) n` bytes. Best for short vectors, and for two ranks.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, args: &'a Allreduce<'a>) -> Started<'a> {
    let len = args.src.len();
    // A fragment is reduced one step after it is sent, when the peers' are likely to be here.
    let lag = 1;
    group.pipeline(
        len,
        [len],
        Some(&args.reduction),
        lag,
        #[inline(always)]
        move |sending, receiving| {
            steps! {
                if let Some(fragment) = (sending.fragment(len)) {
                    group.send_fragment(group.others(), fragment, fragment.of(args.src))
                }
                if let Some(fragment) = (receiving.fragment(len)) {
                    flat::reduce(group, &args.reduction, fragment, args.src, group.output(args.dst, len))
                }
            }
        },
    )
}

/// The vector is cut into `p` slices. Each rank reduces one and sends the result to all, fragment by
/// fragment, while it is still in the cache.
///
/// Two rounds; `2 n (p-1) / p` bytes.
pub(super) async fn sliced(group: Group<'_>, args: &Allreduce<'_>) -> Outcome {
    let (size, reduction) = (group.size(), &args.reduction);
    let src = Blocks::split(args.src, size, reduction.element_size());
    let dst = Blocks::split(args.dst, size, reduction.element_size());
    let (own, result) = (src.get(group.rank()), dst.get(group.rank()));
    let (inputs, results) = (group.phase(0), group.phase(1));

    for step in group.steps(src.lens(size), Some(reduction), 2) {
        flat::scatter(inputs, step, &src).await?;
        if let Some(fragment) = step.behind(1).fragment(own.len()) {
            flat::reduce(inputs, reduction, fragment, own, result).await?;
            results.send_fragment(group.others(), fragment, fragment.of(result)).await?;
        }
        flat::gather(results, step.behind(2), &dst, args.dst.len()).await?;
    }
    Ok(())
}
