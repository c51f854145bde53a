//! The caller's way for processes to find each other.

use crate::Result;

/// An allgather among the processes that are to be connected. It need not be fast.
///
/// One exchange runs at a time, and all members give the same number of bytes. No lock is held during
/// these calls, so they may call [`Context::progress`](crate::Context::progress).
pub trait Bootstrap: Send {
    /// This process's rank among the members.
    fn rank(&self) -> usize;

    /// The number of members.
    fn size(&self) -> usize;

    /// Starts an exchange. If a member dies, it is never polled to its end.
    fn start(&mut self, mine: Vec<u8>) -> Result<()>;

    /// Advances the exchange. Once it is done, gives every member's bytes, in order.
    fn poll(&mut self) -> Result<Option<Vec<u8>>>;
}

/// A bootstrap of one, which is never asked to exchange anything.
pub(crate) struct Alone;

impl Bootstrap for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn start(&mut self, _: Vec<u8>) -> Result<()> {
        unreachable!("a wire-up of one skips its bootstrap")
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        unreachable!("a wire-up of one skips its bootstrap")
    }
}
