//! Reduce, by algorithms in which every rank talks to the root.

use super::flat;
use crate::{
    Blocks, Reduce,
    p2p::{Group, Outcome, Started},
};

/// Everybody sends its vector to the root, which reduces all `p` of them in rank order.
///
/// One round; the root takes in `(p-1) n` bytes.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, args: &'a Reduce<'a>) -> Started<'a> {
    let (len, reduction) = (args.src.len(), &args.reduction);
    group.each_fragment(
        len,
        Some(reduction),
        #[inline(always)]
        move |fragment| {
            if group.rank() == args.root {
                flat::reduce(group, reduction, fragment, args.src, group.output(args.dst, len))
            } else {
                group.send_fragment([args.root], fragment, fragment.of(args.src))
            }
        },
    )
}

/// The vector is cut into `p` slices. Each rank reduces one and sends the result to the root.
///
/// Two rounds; the root takes in `2 n (p-1) / p` bytes.
pub(super) async fn sliced(group: Group<'_>, args: &Reduce<'_>) -> Outcome {
    let (size, reduction) = (group.size(), &args.reduction);
    let src = Blocks::split(args.src, size, reduction.element_size());
    let dst = Blocks::split(args.dst, size, reduction.element_size());
    let (own, is_root) = (src.get(group.rank()), group.rank() == args.root);
    let (inputs, results) = (group.phase(0), group.phase(1));

    for step in group.steps(src.lens(size), Some(reduction), 2) {
        flat::scatter(inputs, step, &src).await?;
        match step.behind(1).fragment(own.len()) {
            Some(fragment) if is_root => {
                flat::reduce(inputs, reduction, fragment, own, dst.get(args.root)).await?;
            }
            Some(fragment) => {
                let result = group.scratch(fragment.len())?;
                inputs
                    .recv_reduce(0..size, reduction, fragment, fragment.of(own), result.buf())
                    .await?;
                results.send_fragment([args.root], fragment, result.buf()).await?;
            }
            None => {}
        }
        if is_root {
            flat::gather(results, step.behind(2), &dst, args.dst.len()).await?;
        }
    }
    Ok(())
}
