//! A call to simulate, and each member's description of it.

use plenum_collectives::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Buf, Collective, Fan, Gather, Reduce,
    ReduceScatter, Scan, Scatter,
};
use plenum_components::{Kind, mix};

use crate::oracle;

/// The elements of a call, and how they are reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// The average of 64-bit integers, which is wrong unless it is divided exactly once.
    Average,
    /// A user-defined sum of 24-byte elements, which also records the order and bracketing of its operands.
    Traced,
}

/// One collective call.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The collective.
    pub kind: Kind,
    /// Elements in the vector, or in a block. Varied blocks have up to twice as many, or none.
    pub count: usize,
    /// The root, where there is one.
    pub root: usize,
    /// Whether the input lies in the output, or the output in the input.
    pub in_place: bool,
    /// The elements.
    pub arithmetic: Arithmetic,
}

/// Where the blocks of one side of a call lie, in elements.
pub(crate) struct Side {
    /// The offset and length of each block.
    pub(crate) blocks: Vec<(usize, usize)>,
    pub(crate) len: usize,
}

impl Case {
    /// A call from root 0 with `bytes` in the vector or in each block, which is not in place.
    pub fn of(kind: Kind, bytes: usize) -> Self {
        Self { kind, count: bytes / 8, root: 0, in_place: false, arithmetic: Arithmetic::Average }
    }

    fn is_varied(&self) -> bool {
        use Kind::*;
        matches!(self.kind, Allgatherv | Alltoallv | Gatherv | ReduceScatterv | Scatterv)
    }

    /// Elements in block `block` of `member`.
    pub(crate) fn block_len(&self, member: usize, block: usize) -> usize {
        if !self.is_varied() {
            return self.count;
        }
        let key = match (self.kind, self.in_place) {
            (Kind::Alltoallv, true) => mix(member.min(block) as u64, member.max(block) as u64),
            (Kind::Alltoallv, false) => mix(member as u64, block as u64),
            _ => block as u64,
        };
        let draw = mix(mix(self.count as u64, key), 0) as usize;
        // The root's block is never empty, so that the call is not void.
        let is_empty =
            draw.is_multiple_of(3) && (block != self.root || self.kind == Kind::Alltoallv);
        if is_empty { 0 } else { 1 + draw / 3 % (2 * self.count) }
    }

    /// The input and the output of `member`.
    pub(crate) fn sides(&self, member: usize, size: usize) -> [Side; 2] {
        use Kind::*;
        let one = |len| Side { blocks: vec![(0, len)], len };
        let (own, none) = (self.block_len(member, member), || one(0));
        let all = || self.side(size, |block| self.block_len(member, block));
        let at_root = |side: &dyn Fn() -> Side| if member == self.root { side() } else { none() };
        match self.kind {
            Barrier | Fanin | Fanout => [none(), none()],
            Bcast => [at_root(&|| one(own)), one(own)],
            Allreduce | Scan | Exscan => [one(own), one(own)],
            Reduce => [one(own), at_root(&|| one(own))],
            ReduceScatter | ReduceScatterv => [all(), one(own)],
            Allgather | Allgatherv => [one(own), all()],
            Gather | Gatherv => [one(own), at_root(&all)],
            Scatter | Scatterv => [at_root(&all), one(own)],
            Alltoall | Alltoallv => [all(), self.side(size, |block| self.block_len(block, member))],
        }
    }

    /// Varied blocks lie in reverse order, with a gap after each.
    fn side(&self, size: usize, len_of: impl Fn(usize) -> usize) -> Side {
        let mut side = Side { blocks: vec![(0, 0); size], len: 0 };
        for place in 0..size {
            let block = if self.is_varied() { size - 1 - place } else { place };
            side.blocks[block] = (side.len, len_of(block));
            side.len += len_of(block) + usize::from(self.is_varied());
        }
        side
    }

    /// The description of the call for a member whose `sides` lie in `src` and `dst`.
    pub(crate) fn describe<'a>(
        &self,
        size: usize,
        sides: &[Side; 2],
        [src, dst]: [Buf<'a>; 2],
    ) -> Collective<'a> {
        let unit = self.arithmetic.unit();
        let blocks = |side: &Side, whole: Buf<'a>| {
            let block = |&(offset, len): &(usize, usize)| whole.slice(offset * unit, len * unit);
            match self.is_varied() {
                true => Blocks::Varied(side.blocks.iter().map(block).collect()),
                false if whole.is_empty() => Blocks::NONE,
                false => Blocks::Even { whole, stride: self.count * unit },
            }
        };
        let (inputs, outputs) = (|| blocks(&sides[0], src), || blocks(&sides[1], dst));
        let (root, reduction) = (self.root, oracle::reduction(self.arithmetic, size));
        match self.kind {
            Kind::Barrier => Collective::Barrier(Barrier),
            Kind::Fanin => Collective::Fanin(Fan { root }),
            Kind::Fanout => Collective::Fanout(Fan { root }),
            Kind::Bcast => Collective::Bcast(Bcast { buf: dst, root }),
            Kind::Allreduce => Collective::Allreduce(Allreduce { src, dst, reduction }),
            Kind::Reduce => Collective::Reduce(Reduce { src, dst, reduction, root }),
            Kind::Scan | Kind::Exscan => Collective::Scan(Scan {
                src,
                dst,
                reduction,
                is_exclusive: self.kind == Kind::Exscan,
            }),
            Kind::ReduceScatter | Kind::ReduceScatterv => {
                Collective::ReduceScatter(ReduceScatter { src: inputs(), dst, reduction })
            }
            Kind::Allgather | Kind::Allgatherv => {
                Collective::Allgather(Allgather { src, dst: outputs() })
            }
            Kind::Gather | Kind::Gatherv => {
                Collective::Gather(Gather { src, dst: outputs(), root })
            }
            Kind::Scatter | Kind::Scatterv => {
                Collective::Scatter(Scatter { src: inputs(), dst, root })
            }
            Kind::Alltoall | Kind::Alltoallv => {
                Collective::Alltoall(Alltoall { src: inputs(), dst: outputs() })
            }
        }
    }
}

impl Arithmetic {
    /// 64-bit words in an element.
    pub(crate) fn words(self) -> usize {
        match self {
            Self::Average => 1,
            Self::Traced => 3,
        }
    }

    /// Bytes in an element.
    pub fn unit(self) -> usize {
        8 * self.words()
    }
}
