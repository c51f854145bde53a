//! Broadcast.

use crate::{
    Bcast,
    p2p::{Group, Started},
};

/// The root sends to everybody at once.
///
/// One round; the root sends `(p-1) n` bytes, of which shared memory copies only `n` in.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, args: &Bcast<'a>) -> Started<'a> {
    if group.rank() == args.root {
        group.send(group.others(), args.buf)
    } else {
        group.recv(args.root, group.output(args.buf, args.buf.len()))
    }
}
