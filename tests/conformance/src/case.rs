//! One random collective: what all members know of it, and what each must find afterwards.

use std::ops::Range;

use fastrand::Rng;
use plenum::{Kind, Kind::*, raw};
use plenum_components::mix;

use crate::element::{Element, pick};

/// The longest payload that shared memory carries without a chunk.
const INLINE: usize = 608;
/// What fills outputs, and the guards and gaps round them.
const UNWRITTEN: u8 = 0xee;

/// A collective with its sizes, root and values.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    kind: Kind,
    members: usize,
    root: usize,
    element: Element,
    /// Elements in a block, or in the `v` forms the most.
    count: usize,
    in_place: bool,
    seed: u64,
}

/// Where one member's blocks lie in its memory, in bytes.
pub struct Layout {
    src: Vec<Range<usize>>,
    dst: Vec<Range<usize>>,
    len: usize,
}

impl Case {
    /// A case of about `largest` bytes a side at most. Successive `round`s cycle through the classes of size.
    pub fn draw(rng: &mut Rng, kind: Kind, members: usize, largest: usize, round: usize) -> Self {
        let reduced =
            matches!(kind, Allreduce | Reduce | ReduceScatter | ReduceScatterv | Scan | Exscan);
        let element = Element::draw(rng, reduced);
        let whole_vector = matches!(kind, Allreduce | Reduce | Bcast | Scan | Exscan);
        let largest = if whole_vector { largest } else { (largest / members).max(2500) };
        let near = |rng: &mut Rng, bytes: usize| {
            (bytes / element.size() + rng.usize(..3)).saturating_sub(1)
        };
        let count = match round % 8 {
            0 => rng.usize(largest / 2..=largest).div_ceil(element.size()),
            1 => rng.usize(1..=3),
            2 => near(rng, INLINE),
            3 | 7 => rng.usize(1..=largest / 4).div_ceil(element.size()),
            4 => rng.usize(1..=2 * members),
            5 => {
                let edge = pick(rng, &[32, 1024, 2048]);
                near(rng, edge)
            }
            _ => 0,
        };
        let (root, in_place) = (rng.usize(..members), kind == Bcast || rng.bool());
        Self { kind, members, root, element, count, in_place, seed: rng.u64(..) }
    }

    fn is_varied(self) -> bool {
        matches!(self.kind, Allgatherv | Alltoallv | Gatherv | Scatterv | ReduceScatterv)
    }

    /// Bytes in the block that goes `from` one member `to` another.
    fn bytes(self, from: usize, to: usize) -> usize {
        let (a, b) = match self.kind {
            Allgatherv | Gatherv => (from, 0),
            Scatterv | ReduceScatterv => (to, 0),
            Alltoallv if self.in_place => (from.min(to), from.max(to)),
            Alltoallv => (from, to),
            _ => return self.count * self.element.size(),
        };
        let draw = mix(mix(self.seed, a as u64), b as u64) as usize;
        [0, self.count, (draw >> 8) % (self.count + 1)][draw % 3] * self.element.size()
    }

    /// How many blocks `rank` has in its source and destination.
    fn blocks(self, rank: usize) -> (usize, usize) {
        let (all, at_root) = (self.members, usize::from(rank == self.root));
        match self.kind {
            Barrier | Fanin | Fanout => (0, 0),
            Bcast => (at_root, 1),
            Allreduce | Scan | Exscan => (1, 1),
            Reduce => (1, at_root),
            ReduceScatter | ReduceScatterv => (all, 1),
            Allgather | Allgatherv => (1, all),
            Gather | Gatherv => (1, all * at_root),
            Scatter | Scatterv => (all * at_root, 1),
            Alltoall | Alltoallv => (all, all),
        }
    }

    /// Lays out `rank`'s blocks at any alignment: in the `v` forms shuffled, and with gaps.
    pub fn layout(self, rank: usize) -> Layout {
        let (mut rng, mut end) = (Rng::with_seed(mix(self.seed, rank as u64)), 0);
        let scattered = self.is_varied() && self.kind != ReduceScatterv;
        let mut side = |blocks: usize, bytes: &dyn Fn(usize) -> usize| {
            let (mut order, mut ranges) = (Vec::from_iter(0..blocks), vec![0..0; blocks]);
            if scattered {
                rng.shuffle(&mut order);
            }
            end =
                (end + 1usize).next_multiple_of(64) + if rng.bool() { 0 } else { rng.usize(..64) };
            for block in order {
                ranges[block] = end..end + bytes(block);
                end = ranges[block].end + if scattered { rng.usize(..4) } else { 0 };
            }
            ranges
        };
        let (inputs, outputs) = self.blocks(rank);
        let mut src = side(inputs, &|to| self.bytes(rank, to));
        let mut dst = side(outputs, &|from| self.bytes(from, rank));
        match (inputs, outputs) {
            (0, _) | (_, 0) => {}
            _ if !self.in_place => {}
            (1, 2..) => src[0] = dst[rank].clone(),
            (2.., 1) => dst[0] = src[rank].clone(),
            _ => src.clone_from(&dst),
        }
        Layout { src, dst, len: end + 64 }
    }

    fn seed_of(self, block: usize) -> u64 {
        mix(!self.seed, block as u64)
    }

    /// `rank`'s memory before the call.
    pub fn before(self, rank: usize, layout: &Layout) -> Vec<u8> {
        let mut memory = vec![UNWRITTEN; layout.len];
        for (block, range) in layout.src.iter().enumerate() {
            self.element.write_input(&mut memory[range.clone()], self.seed_of(block), rank);
        }
        memory
    }

    /// `rank`'s memory after the call: the definition of each collective.
    pub fn after(self, rank: usize, layout: &Layout) -> Vec<u8> {
        let (mut memory, element) = (self.before(rank, layout), self.element);
        let (only, own) = (self.seed_of(0), self.seed_of(rank));
        for (block, range) in layout.dst.iter().enumerate() {
            let out = &mut memory[range.clone()];
            match self.kind {
                Barrier | Fanin | Fanout => {}
                Bcast => element.write_input(out, only, self.root),
                Allreduce | Reduce => element.write_reduction(out, only, self.members),
                Scan => element.write_reduction(out, only, rank + 1),
                Exscan if rank == 0 => {}
                Exscan => element.write_reduction(out, only, rank),
                ReduceScatter | ReduceScatterv => element.write_reduction(out, own, self.members),
                Allgather | Allgatherv | Gather | Gatherv => element.write_input(out, only, block),
                Scatter | Scatterv => element.write_input(out, own, self.root),
                Alltoall | Alltoallv => element.write_input(out, own, block),
            }
        }
        memory
    }

    /// The call on `memory`.
    pub fn describe<'a>(self, layout: &Layout, memory: raw::Buf<'a>) -> raw::Collective<'a> {
        use raw::Collective as C;
        let buf = |range: &Range<usize>| memory.slice(range.start, range.len());
        let one = |side: &[Range<usize>]| side.first().map_or(raw::Buf::EMPTY, buf);
        let all = |side: &[Range<usize>]| match side {
            _ if self.is_varied() => raw::Blocks::Varied(side.iter().map(buf).collect()),
            [] => raw::Blocks::NONE,
            [first, ..] => raw::Blocks::Even {
                whole: memory.slice(first.start, first.len() * side.len()),
                stride: first.len(),
            },
        };
        let (Layout { src, dst, .. }, root) = (layout, self.root);
        let reduction = self.element.reduction(self.members);
        match self.kind {
            Barrier => C::Barrier(raw::Barrier),
            Fanin => C::Fanin(raw::Fan { root }),
            Fanout => C::Fanout(raw::Fan { root }),
            Bcast => C::Bcast(raw::Bcast { buf: one(dst), root }),
            Allreduce => C::Allreduce(raw::Allreduce { src: one(src), dst: one(dst), reduction }),
            Reduce => C::Reduce(raw::Reduce { src: one(src), dst: one(dst), reduction, root }),
            Scan | Exscan => {
                let is_exclusive = self.kind == Exscan;
                C::Scan(raw::Scan { src: one(src), dst: one(dst), reduction, is_exclusive })
            }
            ReduceScatter | ReduceScatterv => {
                C::ReduceScatter(raw::ReduceScatter { src: all(src), dst: one(dst), reduction })
            }
            Allgather | Allgatherv => C::Allgather(raw::Allgather { src: one(src), dst: all(dst) }),
            Gather | Gatherv => C::Gather(raw::Gather { src: one(src), dst: all(dst), root }),
            Scatter | Scatterv => C::Scatter(raw::Scatter { src: all(src), dst: one(dst), root }),
            Alltoall | Alltoallv => C::Alltoall(raw::Alltoall { src: all(src), dst: all(dst) }),
        }
    }
}

impl Layout {
    /// Says where the byte at `offset` lies.
    pub fn locate(&self, offset: usize) -> String {
        let within = |name, side: &[Range<usize>]| {
            let block = side.iter().position(|range| range.contains(&offset))?;
            Some(format!("byte {} of block {block} of the {name}", offset - side[block].start))
        };
        let found = within("destination", &self.dst).or_else(|| within("source", &self.src));
        found.unwrap_or_else(|| format!("the guard byte at {offset}"))
    }
}
