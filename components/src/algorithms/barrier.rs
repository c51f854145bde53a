//! Barrier, and its two halves.

use crate::{Barrier, Fan, Outcome, group::Group};

/// Everybody signals everybody.
///
/// One round; `p-1` messages.
pub(super) async fn direct(group: Group<'_>, _: &Barrier) -> Outcome {
    for member in group.others() {
        group.signal(member).await?;
    }
    for member in group.others() {
        group.await_signal(member).await?;
    }
    Ok(())
}

/// Everybody signals the root.
pub(super) async fn fanin_direct(group: Group<'_>, call: &Fan) -> Outcome {
    if group.rank() != call.root {
        return group.signal(call.root).await;
    }
    for member in group.others() {
        group.await_signal(member).await?;
    }
    Ok(())
}

/// The root signals everybody.
pub(super) async fn fanout_direct(group: Group<'_>, call: &Fan) -> Outcome {
    if group.rank() != call.root {
        return group.await_signal(call.root).await;
    }
    for member in group.others() {
        group.signal(member).await?;
    }
    Ok(())
}
