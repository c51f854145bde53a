//! Which rank sits where, in a team that is split into parts.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Parts are numbered by their lowest ranks, and the seats of a part by rank. The two placements
/// that launchers make take no memory.
pub(crate) struct Seating {
    size: usize,
    parts: usize,
    form: Form,
}

enum Form {
    /// This many consecutive ranks in each part, and the rest in the last.
    Blocked(usize),
    /// Ranks dealt out to the parts in turn.
    Cyclic,
    Listed {
        /// The part and seat of each rank.
        seats: Box<[(u32, u32)]>,
        /// The ranks, part after part.
        order: Box<[u32]>,
        /// Where each part starts in `order`, and where the last ends.
        starts: Box<[u32]>,
    },
}

impl Seating {
    /// Puts the ranks with equal `labels` together. There must be at least one.
    pub(super) fn by<L: Hash + Eq>(labels: impl Iterator<Item = L>) -> Self {
        let (mut numbers, mut counts) = (FxHashMap::default(), Vec::<u32>::new());
        let seat = |label| {
            let part = *numbers.entry(label).or_insert_with(|| {
                counts.push(0);
                counts.len() - 1
            });
            counts[part] += 1;
            (part as u32, counts[part] - 1)
        };
        let seats: Box<[_]> = labels.map(seat).collect();
        let (size, parts) = (seats.len(), counts.len());
        for form in [Form::Blocked(counts[0] as usize), Form::Cyclic] {
            let regular = Self { size, parts, form };
            if (0..size).all(|rank| regular.locate(rank).0 == seats[rank].0 as usize) {
                return regular;
            }
        }
        let mut starts = vec![0];
        counts.iter().for_each(|count| starts.push(starts[starts.len() - 1] + count));
        let mut order = vec![0; size];
        for (rank, &(part, seat)) in (0..).zip(&seats) {
            order[(starts[part as usize] + seat) as usize] = rank;
        }
        Self {
            size,
            parts,
            form: Form::Listed { seats, order: order.into(), starts: starts.into() },
        }
    }

    pub(crate) fn parts(&self) -> usize {
        self.parts
    }

    /// The part of `rank`, and its seat there.
    pub(crate) fn locate(&self, rank: usize) -> (usize, usize) {
        match &self.form {
            Form::Blocked(len) => (rank / len, rank % len),
            Form::Cyclic => (rank % self.parts, rank / self.parts),
            Form::Listed { seats, .. } => (seats[rank].0 as usize, seats[rank].1 as usize),
        }
    }

    /// Who has `seat` in `part`.
    pub(super) fn rank_at(&self, part: usize, seat: usize) -> usize {
        match &self.form {
            Form::Blocked(len) => part * len + seat,
            Form::Cyclic => seat * self.parts + part,
            Form::Listed { order, .. } => order[self.start(part) + seat] as usize,
        }
    }

    /// How many members the parts before `part` have.
    pub(crate) fn start(&self, part: usize) -> usize {
        match &self.form {
            Form::Blocked(len) => self.size.min(part * len),
            Form::Cyclic => part * (self.size / self.parts) + part.min(self.size % self.parts),
            Form::Listed { starts, .. } => starts[part] as usize,
        }
    }

    /// How many members `part` has.
    pub(crate) fn len(&self, part: usize) -> usize {
        self.start(part + 1) - self.start(part)
    }

    /// The sizes of the smallest and the largest part.
    pub(super) fn extremes(&self) -> (usize, usize) {
        let lens = (0..self.parts).map(|part| self.len(part));
        lens.fold((self.size, 0), |(least, most), len| (least.min(len), most.max(len)))
    }

    /// The ranks of `part`.
    pub(super) fn ranks(&self, part: usize) -> impl Iterator<Item = usize> {
        (0..self.len(part)).map(move |seat| self.rank_at(part, seat))
    }

    /// All ranks, part after part.
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> {
        (0..self.parts).flat_map(|part| self.ranks(part))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_placements_of_launchers_take_no_memory() {
        assert!(matches!(Seating::by((0..1000).map(|rank| rank / 48)).form, Form::Blocked(48)));
        assert!(matches!(Seating::by((0..1000).map(|rank| rank % 48)).form, Form::Cyclic));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_order_is_a_stable_sort_by_first_appearance(labels in vec(0..3u8, 1..8)) {
            let seating = Seating::by(labels.iter());
            let mut sorted: Vec<_> = (0..labels.len()).collect();
            sorted.sort_by_key(|&rank| labels.iter().position(|&label| label == labels[rank]));
            prop_assert_eq!(seating.order().collect::<Vec<_>>(), sorted);
            for rank in 0..labels.len() {
                let (part, seat) = seating.locate(rank);
                prop_assert_eq!(seating.rank_at(part, seat), rank);
            }
        }
    }
}
