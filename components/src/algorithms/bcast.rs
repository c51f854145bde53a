//! Broadcast.

use crate::{Bcast, Outcome, group::Group};

/// The root streams to everybody at once.
///
/// One round; the root sends `(p-1) n` bytes, of which shared memory copies only `n` in.
pub(super) async fn direct(group: Group<'_>, call: &Bcast) -> Outcome {
    if group.rank() == call.root {
        group.send(group.others(), call.buf).await
    } else {
        group.recv(call.root, group.output(call.buf, call.buf.len())).await
    }
}
