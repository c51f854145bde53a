//! Gather and scatter, with equal or varied blocks.

use super::flat;
use crate::{Gather, Outcome, Scatter, group::Group};

/// Everybody streams its block to the root.
///
/// One round; the root takes in `(p-1) b` bytes.
pub(super) async fn direct(group: Group<'_>, call: &Gather) -> Outcome {
    if group.rank() != call.root {
        return group.send([call.root], call.src).await;
    }
    let total = call.dst.total();
    group.copy(group.output(call.dst.get(call.root), total), call.src).await?;
    for turn in 0..flat::turns(group, &call.dst, 1) {
        flat::gather(group, turn, &call.dst, 1, total).await?;
    }
    Ok(())
}

/// The root streams each member's block to it.
///
/// One round; the root sends `(p-1) b` bytes.
pub(super) async fn scatter_direct(group: Group<'_>, call: &Scatter) -> Outcome {
    let dst = group.output(call.dst, call.dst.len());
    if group.rank() != call.root {
        return group.recv(call.root, dst).await;
    }
    for turn in 0..flat::turns(group, &call.src, 1) {
        flat::scatter(group, turn, &call.src, 1).await?;
    }
    group.copy(dst, call.src.get(call.root)).await
}
