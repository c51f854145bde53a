//! The collectives, datatypes, operations and memory kinds. Each is numbered as in UCC.

#![allow(missing_docs, reason = "the variants are their own names")]

use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};

macro_rules! named {
    ($($set:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(Display, EnumString, FromRepr, IntoStaticStr, VariantArray)]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        #[repr(u8)]
        $set
    )*};
}

named! {
    /// The collectives. For those of [`Kind::IN_UCC`], the number is that of the bit in `ucc_coll_type_t`.
    pub enum Kind {
        Allgather, Allgatherv, Allreduce, Alltoall, Alltoallv, Barrier, Bcast, Fanin, Fanout,
        Gather, Gatherv, Reduce, ReduceScatter, ReduceScatterv, Scatter, Scatterv, Scan, Exscan,
    }

    /// The predefined element types. `Float128` is C's `long double`.
    #[non_exhaustive]
    pub enum Datatype {
        Int8, Int16, Int32, Int64, Int128, Uint8, Uint16, Uint32, Uint64, Uint128,
        Float16, Float32, Float64, Bfloat16, Float128,
        Float32Complex, Float64Complex, Float128Complex,
    }

    /// The predefined reduction operations.
    #[non_exhaustive]
    pub enum Op {
        Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor, Maxloc, Minloc, Avg,
    }

    /// Where a buffer lives.
    pub enum Memory {
        Host, Cuda, CudaManaged, Rocm, RocmManaged,
    }
}

impl Kind {
    /// The sixteen that the C API has. A GPU plug-in is given no others.
    pub const IN_UCC: &[Self] = Self::VARIANTS.split_at(16).0;

    /// Whether only the two ends of each transfer know its size.
    #[inline(always)]
    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Alltoallv | Self::Gatherv | Self::Scatterv)
    }

    /// Whether it only synchronises, and has no data.
    #[inline(always)]
    pub fn is_signal(self) -> bool {
        matches!(self, Self::Barrier | Self::Fanin | Self::Fanout)
    }
}

impl Datatype {
    /// Bytes in one element.
    pub const fn size(self) -> usize {
        use Datatype::*;
        match self {
            Int8 | Uint8 => 1,
            Int16 | Uint16 | Float16 | Bfloat16 => 2,
            Int32 | Uint32 | Float32 => 4,
            Int64 | Uint64 | Float64 | Float32Complex => 8,
            Int128 | Uint128 | Float128 | Float64Complex => 16,
            Float128Complex => 32,
        }
    }
}
