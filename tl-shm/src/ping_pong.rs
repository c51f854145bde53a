//! Ping-pong buffers, which pass back and forth between two contexts with a payload each way.
//!
//! Reading a line that another core has just written moves it to the reader. A chunk's lines must then
//! be fetched back before the next payload can be written, which costs as much again. A ping-pong
//! buffer instead belongs to whoever received it last, who writes its own next payload into lines that
//! are already in its cache.
//!
//! Nobody waits for one. In one-way traffic they all end up at the receiver, and the sender uses chunks.

#![forbid(unsafe_code)]

use std::ops::Range;

use arrayvec::ArrayVec;

/// Buffers that a context sets aside for each peer, while they last: enough to send one fragment ahead.
const PER_PEER: usize = 2;

/// A ping-pong buffer, as one of its two users names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PingPong {
    pub(crate) index: u16,
    /// Whether it lies in the other user's arena.
    pub(crate) is_remote: bool,
}

impl PingPong {
    #[inline]
    pub(crate) fn seen_by_peer(self) -> Self {
        Self { is_remote: !self.is_remote, ..self }
    }
}

/// The ping-pong buffers that this context shares with one peer.
#[derive(Default)]
pub(crate) struct PingPongs {
    /// Those that this end may write.
    free: ArrayVec<PingPong, { 2 * PER_PEER }>,
    /// The indices of those that lie in our arena.
    own: ArrayVec<u16, PER_PEER>,
}

impl PingPongs {
    /// The buffer that was read last, which is likeliest to be cached; or else an `unused` one.
    #[inline]
    pub(crate) fn take(&mut self, unused: &mut Range<u16>) -> Option<PingPong> {
        self.free.pop().or_else(|| {
            let index = (!self.own.is_full()).then(|| unused.next())??;
            self.own.push(index);
            Some(PingPong { index, is_remote: false })
        })
    }

    /// Whether `buffer` can be this pair's. A corrupt descriptor must not lead to another pair's.
    #[inline]
    pub(crate) fn knows(&self, buffer: PingPong) -> bool {
        buffer.is_remote || self.own.contains(&buffer.index)
    }

    /// Keeps a buffer whose payload has been read. Only a corrupt descriptor could name one too many.
    #[inline]
    pub(crate) fn put(&mut self, buffer: PingPong) {
        let _ = self.free.try_push(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_gets_two_while_they_last_and_reuses_the_last_that_came() {
        let (mut unused, mut pairs) = (0..3, <[PingPongs; 3]>::default());
        let own = pairs.each_mut().map(|pair| {
            std::iter::from_fn(|| pair.take(&mut unused)).map(|new| new.index).collect::<Vec<_>>()
        });
        assert_eq!(own, [vec![0, 1], vec![2], vec![]]);
        let own = PingPong { index: 2, is_remote: false };
        assert_eq!(pairs.each_ref().map(|pair| pair.knows(own)), [false, true, false]);
        let [first, second] = [7, 8].map(|index| PingPong { index, is_remote: true });
        pairs[2].put(first);
        pairs[2].put(second);
        assert_eq!([(); 3].map(|()| pairs[2].take(&mut unused)), [Some(second), Some(first), None]);
    }
}
