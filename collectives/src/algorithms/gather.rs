//! Gather and scatter, with equal or varied blocks.

use super::flat;
use crate::{
    Gather, Scatter,
    p2p::{Group, Outcome},
};

/// Everybody sends its block to the root.
///
/// One round; the root takes in `(p-1) b` bytes.
pub(super) async fn direct(group: Group<'_>, args: &Gather<'_>) -> Outcome {
    if group.rank() != args.root {
        return group.send([args.root], args.src).await;
    }
    let total = args.dst.total();
    let own = args.dst.get(args.root).slice(0, args.src.len());
    group.copy(group.output(own, total), args.src).await?;
    for step in group.steps(args.dst.lens(group.size()), None, 0) {
        flat::gather(group, step, &args.dst, total).await?;
    }
    Ok(())
}

/// The root sends each rank its block.
///
/// One round; the root sends `(p-1) b` bytes.
pub(super) async fn scatter_direct(group: Group<'_>, args: &Scatter<'_>) -> Outcome {
    let dst = group.output(args.dst, args.dst.len());
    if group.rank() != args.root {
        let receive = |fragment| group.recv_block(args.root, fragment, dst);
        return group.each_fragment(dst.len(), None, receive).await;
    }
    for step in group.steps(args.src.lens(group.size()), None, 0) {
        flat::scatter(group, step, &args.src).await?;
    }
    group.copy(dst, args.src.get(args.root)).await
}
