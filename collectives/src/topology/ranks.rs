//! A compact list of ranks.

use std::rc::Rc;

/// A list of ranks or peers. Evenly spaced ones, the usual case, take no memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ranks {
    len: usize,
    start: usize,
    stride: isize,
    /// Present only if they are not evenly spaced.
    list: Option<Rc<[u32]>>,
}

impl Ranks {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The one at `index`.
    #[inline(always)]
    pub fn get(&self, index: usize) -> usize {
        match &self.list {
            None => self.start.wrapping_add_signed(index as isize * self.stride),
            Some(list) => list[index] as usize,
        }
    }

    /// All of them, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether `rank` is among them, given that they ascend.
    pub(super) fn contains_in_order(&self, rank: usize) -> bool {
        match &self.list {
            None => rank.checked_sub(self.start).is_some_and(|offset| {
                offset % self.stride as usize == 0 && offset / (self.stride as usize) < self.len
            }),
            Some(list) => list.binary_search(&(rank as u32)).is_ok(),
        }
    }

    /// The index of `rank`, by search.
    pub fn position(&self, rank: usize) -> Option<usize> {
        self.iter().position(|listed| listed == rank)
    }
}

impl FromIterator<usize> for Ranks {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let list: Vec<u32> = ranks.into_iter().map(|rank| rank as u32).collect();
        let mut gaps = list.windows(2).map(|pair| pair[1] as isize - pair[0] as isize);
        let stride = gaps.next().unwrap_or(1);
        let is_even = gaps.all(|gap| gap == stride);
        let start = list.first().map_or(0, |&first| first as usize);
        Self { len: list.len(), start, stride, list: (!is_even).then(|| list.into()) }
    }
}
