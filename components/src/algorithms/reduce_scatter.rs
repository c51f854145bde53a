//! Reduce-scatter, with equal or varied blocks.

use super::flat;
use crate::{Outcome, ReduceScatter, group::Group};

/// Each block goes straight to the member that owns it, which reduces all `p` of them.
///
/// One round; `(p-1) b` bytes.
pub(super) async fn direct(group: Group<'_>, call: &ReduceScatter) -> Outcome {
    let unit = call.reduction.element_size();
    let (own, dst) = (call.src.get(group.rank()), group.output(call.dst, call.dst.len()));
    let pieces = group.pieces(own.len(), unit);
    for turn in 0..flat::turns(group, &call.src, unit) + 1 {
        flat::scatter(group, turn, &call.src, unit).await?;
        if let Some(piece) = pieces.due(turn, 1) {
            flat::fold(group, &call.reduction, piece, own, piece.of(dst)).await?;
        }
    }
    Ok(())
}
