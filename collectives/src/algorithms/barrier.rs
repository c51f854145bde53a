//! Barrier, and its two halves.

use crate::{
    Barrier, Fan,
    group::{Group, Started, steps},
};

/// Everybody signals everybody.
///
/// One round; `p-1` messages.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, _: &Barrier) -> Started<'a> {
    steps! {
        group.signal(group.others());
        for member in (group.others()) { group.await_signal(member) }
    }
}

/// Everybody signals the root.
pub(super) fn fanin_direct<'a>(group: Group<'a>, call: &Fan) -> Started<'a> {
    if group.rank() == call.root {
        steps! { for member in (group.others()) { group.await_signal(member) } }
    } else {
        group.signal([call.root])
    }
}

/// The root signals everybody.
pub(super) fn fanout_direct<'a>(group: Group<'a>, call: &Fan) -> Started<'a> {
    if group.rank() == call.root {
        group.signal(group.others())
    } else {
        group.await_signal(call.root)
    }
}
