//! Broadcast.

use crate::{
    Bcast,
    group::{Group, Started},
};

/// The root streams to everybody at once.
///
/// One round; the root sends `(p-1) n` bytes, of which shared memory copies only `n` in.
#[inline(always)]
pub(super) fn direct<'a>(group: Group<'a>, call: &Bcast) -> Started<'a> {
    if group.rank() == call.root {
        group.send(group.others(), call.buf)
    } else {
        group.recv(call.root, group.output(call.buf, call.buf.len()))
    }
}
