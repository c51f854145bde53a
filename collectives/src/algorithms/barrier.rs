//! Barrier, and its two halves.

use crate::{
    Barrier, Fan,
    p2p::{Group, Started, steps},
};

/// Everybody signals everybody.
///
/// One round; `p-1` messages.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, _: &Barrier) -> Started<'a> {
    steps! {
        group.signal(group.others());
        for peer in (group.others()) { group.await_signal(peer) }
    }
}

/// Everybody signals the root.
pub(super) fn fanin_direct<'a>(group: Group<'a>, args: &Fan) -> Started<'a> {
    if group.rank() == args.root {
        steps! { for peer in (group.others()) { group.await_signal(peer) } }
    } else {
        group.signal([args.root])
    }
}

/// The root signals everybody.
pub(super) fn fanout_direct<'a>(group: Group<'a>, args: &Fan) -> Started<'a> {
    if group.rank() == args.root {
        group.signal(group.others())
    } else {
        group.await_signal(args.root)
    }
}
