//! Buffers that go back and forth between two contexts, loaded both ways.
//!
//! Reading a line that another core has just written moves it to the reader. A chunk's lines must then
//! be fetched back before the next payload can be written, which costs as much again. A shuttle instead
//! belongs to whoever got it last, who writes its own next payload into lines that it already has.
//!
//! Nobody ever waits for one. In one-way traffic they all come to rest at the receiver, and the sender
//! goes on with chunks.

use std::ops::Range;

use arrayvec::ArrayVec;

/// Shuttles that a context gives to each pair, while they last: enough to send one piece ahead.
const PER_PEER: usize = 2;

/// One of a pair's shuttles, as one of the two knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shuttle {
    pub(crate) index: u16,
    /// Whether it lies in the other's arena.
    pub(crate) is_foreign: bool,
}

impl Shuttle {
    #[inline]
    pub(crate) fn seen_by_peer(self) -> Self {
        Self { is_foreign: !self.is_foreign, ..self }
    }
}

/// The shuttles of one pair that are at this end, and empty.
#[derive(Default)]
pub(crate) struct Dock {
    parked: ArrayVec<Shuttle, { 2 * PER_PEER }>,
    /// The indices of those that lie in our arena.
    launched: ArrayVec<u16, PER_PEER>,
}

impl Dock {
    /// The shuttle that was read last, whose lines are nearest; or one of the context's `unused` ones.
    #[inline]
    pub(crate) fn take(&mut self, unused: &mut Range<u16>) -> Option<Shuttle> {
        self.parked.pop().or_else(|| {
            let index = (!self.launched.is_full()).then(|| unused.next())??;
            self.launched.push(index);
            Some(Shuttle { index, is_foreign: false })
        })
    }

    /// Whether `shuttle` can be this pair's. A damaged cell must not lead to another pair's.
    #[inline]
    pub(crate) fn knows(&self, shuttle: Shuttle) -> bool {
        shuttle.is_foreign || self.launched.contains(&shuttle.index)
    }

    /// Keeps a shuttle whose payload has been read. Only a damaged cell could name one too many.
    #[inline]
    pub(crate) fn park(&mut self, shuttle: Shuttle) {
        let _ = self.parked.try_push(shuttle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_gets_two_while_they_last_and_reuses_the_last_that_came() {
        let (mut unused, mut docks) = (0..3, <[Dock; 3]>::default());
        let launched = docks.each_mut().map(|dock| {
            std::iter::from_fn(|| dock.take(&mut unused)).map(|own| own.index).collect::<Vec<_>>()
        });
        assert_eq!(launched, [vec![0, 1], vec![2], vec![]]);
        let own = Shuttle { index: 2, is_foreign: false };
        assert_eq!(docks.each_ref().map(|dock| dock.knows(own)), [false, true, false]);
        let [first, second] = [7, 8].map(|index| Shuttle { index, is_foreign: true });
        docks[2].park(first);
        docks[2].park(second);
        assert_eq!([(); 3].map(|()| docks[2].take(&mut unused)), [Some(second), Some(first), None]);
    }
}
