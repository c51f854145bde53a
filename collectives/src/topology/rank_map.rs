//! The map from a rank to its subgroup (a host or a cache domain) and its local rank there, and back.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Subgroups are numbered in the order of their lowest ranks, and local ranks ascend with the ranks.
/// Block and cyclic placement, which launchers make, take no memory.
pub(crate) struct RankMap {
    size: usize,
    subgroups: usize,
    form: Form,
}

enum Form {
    /// This many consecutive ranks in each subgroup, and the rest in the last.
    Blocked(usize),
    /// Round robin over the subgroups.
    Cyclic,
    Listed {
        /// The subgroup and local rank of each rank.
        locations: Box<[(u32, u32)]>,
        /// The ranks, subgroup after subgroup.
        order: Box<[u32]>,
        /// Where each subgroup starts in `order`, and where the last ends.
        starts: Box<[u32]>,
    },
}

impl RankMap {
    /// Puts the ranks with equal `labels` together. There must be at least one.
    pub(crate) fn by<L: Hash + Eq>(labels: impl Iterator<Item = L>) -> Self {
        let (mut numbers, mut counts) = (FxHashMap::default(), Vec::<u32>::new());
        let locate = |label| {
            let subgroup = *numbers.entry(label).or_insert_with(|| {
                counts.push(0);
                counts.len() - 1
            });
            counts[subgroup] += 1;
            (subgroup as u32, counts[subgroup] - 1)
        };
        let locations: Box<[_]> = labels.map(locate).collect();
        let (size, subgroups) = (locations.len(), counts.len());
        for form in [Form::Blocked(counts[0] as usize), Form::Cyclic] {
            let regular = Self { size, subgroups, form };
            if (0..size).all(|rank| regular.locate(rank).0 == locations[rank].0 as usize) {
                return regular;
            }
        }
        let mut starts = vec![0];
        counts.iter().for_each(|count| starts.push(starts[starts.len() - 1] + count));
        let mut order = vec![0; size];
        for (rank, &(subgroup, local_rank)) in (0..).zip(&locations) {
            order[(starts[subgroup as usize] + local_rank) as usize] = rank;
        }
        Self {
            size,
            subgroups,
            form: Form::Listed { locations, order: order.into(), starts: starts.into() },
        }
    }

    pub(crate) fn subgroups(&self) -> usize {
        self.subgroups
    }

    /// The subgroup of `rank`, and its local rank there.
    pub(crate) fn locate(&self, rank: usize) -> (usize, usize) {
        match &self.form {
            Form::Blocked(len) => (rank / len, rank % len),
            Form::Cyclic => (rank % self.subgroups, rank / self.subgroups),
            Form::Listed { locations, .. } => {
                (locations[rank].0 as usize, locations[rank].1 as usize)
            }
        }
    }

    /// The rank that is `local_rank` in `subgroup`.
    pub(crate) fn rank_at(&self, subgroup: usize, local_rank: usize) -> usize {
        match &self.form {
            Form::Blocked(len) => subgroup * len + local_rank,
            Form::Cyclic => local_rank * self.subgroups + subgroup,
            Form::Listed { order, .. } => order[self.start(subgroup) + local_rank] as usize,
        }
    }

    /// How many ranks the subgroups before `subgroup` have.
    pub(crate) fn start(&self, subgroup: usize) -> usize {
        match &self.form {
            Form::Blocked(len) => self.size.min(subgroup * len),
            Form::Cyclic => {
                subgroup * (self.size / self.subgroups) + subgroup.min(self.size % self.subgroups)
            }
            Form::Listed { starts, .. } => starts[subgroup] as usize,
        }
    }

    /// How many ranks `subgroup` has.
    pub(crate) fn len(&self, subgroup: usize) -> usize {
        self.start(subgroup + 1) - self.start(subgroup)
    }

    /// The sizes of the smallest and the largest subgroup.
    pub(crate) fn extremes(&self) -> (usize, usize) {
        let lens = (0..self.subgroups).map(|subgroup| self.len(subgroup));
        lens.fold((self.size, 0), |(least, most), len| (least.min(len), most.max(len)))
    }

    /// The ranks of `subgroup`.
    pub(crate) fn ranks(&self, subgroup: usize) -> impl Iterator<Item = usize> {
        (0..self.len(subgroup)).map(move |local_rank| self.rank_at(subgroup, local_rank))
    }

    /// All ranks, subgroup after subgroup.
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> {
        (0..self.subgroups).flat_map(|subgroup| self.ranks(subgroup))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_placements_of_launchers_take_no_memory() {
        assert!(matches!(RankMap::by((0..1000).map(|rank| rank / 48)).form, Form::Blocked(48)));
        assert!(matches!(RankMap::by((0..1000).map(|rank| rank % 48)).form, Form::Cyclic));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_order_is_a_stable_sort_by_first_appearance(labels in vec(0..3u8, 1..8)) {
            let map = RankMap::by(labels.iter());
            let mut sorted: Vec<_> = (0..labels.len()).collect();
            sorted.sort_by_key(|&rank| labels.iter().position(|&label| label == labels[rank]));
            prop_assert_eq!(map.order().collect::<Vec<_>>(), sorted);
            for rank in 0..labels.len() {
                let (subgroup, local_rank) = map.locate(rank);
                prop_assert_eq!(map.rank_at(subgroup, local_rank), rank);
            }
        }
    }
}
