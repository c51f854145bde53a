//! Which pairs of datatype and operation exist, and which loops serve each.

#![forbid(unsafe_code)]

use std::sync::OnceLock;

use half::{bf16, f16};
use plenum_components::{Datatype, Op};
use strum::VariantArray;

use crate::level::Level;
use crate::loops::{self, BinaryLoops, Convert, Divide, divide, divide_each, scalar, vector};
use crate::ops::*;
#[cfg(target_arch = "x86_64")]
use crate::x86::{self, LongDouble};

/// The loops for one datatype and operation, all of a level that this CPU runs.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub(crate) datatype: Datatype,
    pub(crate) op: Op,
    /// Bytes in an element: a power of two.
    pub(crate) size: usize,
    /// Reduces two inputs with no scratch space, where one loop can.
    pub(crate) direct: Option<BinaryLoops>,
    /// This and the next two run on float32 if there is a `half`.
    pub(crate) combine: BinaryLoops,
    /// Applied to a lone input and itself, where a copy would be wrong: a logical operation must give
    /// 0 or 1, and a `long double` zero padding.
    pub(crate) normalise: Option<BinaryLoops>,
    pub(crate) divide: Divide,
    /// For a 16-bit float.
    pub(crate) half: Option<HalfLoops>,
}

/// The loops of a 16-bit format.
#[derive(Clone, Copy)]
pub(crate) struct HalfLoops {
    pub(crate) widen: Convert,
    /// Rounds to nearest even.
    pub(crate) narrow: Convert,
    /// Widens, adds and narrows in registers: the commonest case needs no scratch space.
    pub(crate) sum: BinaryLoops,
}

type Row = [Option<Kernel>; Op::VARIANTS.len()];

/// Filled a row at a time: the whole table would be built on the caller's stack, which may be small.
static TABLE: [OnceLock<Row>; Datatype::VARIANTS.len()] = [const { OnceLock::new() }; _];

/// The kernel at the widest level that this CPU runs.
#[inline(always)]
pub(crate) fn look_up(datatype: Datatype, op: Op) -> Option<&'static Kernel> {
    TABLE[datatype as usize].get().unwrap_or_else(|| fill_row(datatype))[op as usize].as_ref()
}

/// As [`look_up`], if that has filled the row.
#[inline(always)]
pub(crate) fn if_filled(datatype: Datatype, op: Op) -> Option<&'static Kernel> {
    TABLE[datatype as usize].get()?[op as usize].as_ref()
}

#[cold]
fn fill_row(datatype: Datatype) -> &'static Row {
    let row =
        || std::array::from_fn(|column| kernel(datatype, Op::VARIANTS[column], Level::widest()));
    TABLE[datatype as usize].get_or_init(row)
}

fn bfloat16(level: Level) -> HalfLoops {
    HalfLoops {
        widen: loops::convert::<Widen<bf16>>(level),
        narrow: loops::convert::<Narrow<bf16>>(level),
        sum: vector::<Sum<bf16>>(level),
    }
}

fn float16(level: Level) -> HalfLoops {
    match level {
        Level::Baseline => HalfLoops {
            widen: loops::convert_each::<Widen<f16>>,
            narrow: loops::convert_each::<Narrow<f16>>,
            sum: scalar::<Sum<f16>>(level),
        },
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 | Level::Avx512 => HalfLoops {
            widen: x86::widen_f16,
            narrow: x86::narrow_f16,
            sum: BinaryLoops { long: x86::sum_f16, short: x86::sum_f16, streaming: None },
        },
    }
}

#[inline(never)]
pub(crate) fn kernel(datatype: Datatype, op: Op, level: Level) -> Option<Kernel> {
    macro_rules! integer {
        ($type:ty, $unsigned:ty, $loops:ident) => {{
            let combine = match op {
                Op::Sum | Op::Avg => $loops::<Sum<$unsigned>>(level),
                Op::Prod => $loops::<Prod<$unsigned>>(level),
                Op::Max => $loops::<Max<$type>>(level),
                Op::Min => $loops::<Min<$type>>(level),
                Op::Land => $loops::<Land<$unsigned>>(level),
                Op::Lor => $loops::<Lor<$unsigned>>(level),
                Op::Lxor => $loops::<Lxor<$unsigned>>(level),
                Op::Band => vector::<Band<u8>>(level),
                Op::Bor => vector::<Bor<u8>>(level),
                Op::Bxor => vector::<Bxor<u8>>(level),
                _ => return None,
            };
            let logical = matches!(op, Op::Land | Op::Lor | Op::Lxor);
            let normalise = logical.then_some($loops::<Lor<$unsigned>>(level));
            (combine, normalise, divide_each::<$type> as Divide)
        }};
    }
    use Datatype::*;
    let complex = matches!(datatype, Float32Complex | Float64Complex | Float128Complex);
    macro_rules! float {
        ($type:ty, $loops:ident, $normalise:expr, $divide:expr) => {{
            let combine = match (op, complex) {
                (Op::Sum | Op::Avg, _) => $loops::<Sum<$type>>(level),
                (Op::Prod, true) => $loops::<Prod<[$type; 2]>>(level),
                (Op::Prod, false) => $loops::<Prod<$type>>(level),
                (Op::Max, false) => $loops::<Max<$type>>(level),
                (Op::Min, false) => $loops::<Min<$type>>(level),
                _ => return None,
            };
            (combine, $normalise, $divide as Divide)
        }};
    }

    let (combine, normalise, divide) = match datatype {
        Int8 => integer!(i8, u8, vector),
        Int16 => integer!(i16, u16, vector),
        Int32 => integer!(i32, u32, vector),
        Int64 => integer!(i64, u64, vector),
        Int128 => integer!(i128, u128, scalar),
        Uint8 => integer!(u8, u8, vector),
        Uint16 => integer!(u16, u16, vector),
        Uint32 => integer!(u32, u32, vector),
        Uint64 => integer!(u64, u64, vector),
        Uint128 => integer!(u128, u128, scalar),
        Float16 | Bfloat16 | Float32 | Float32Complex => {
            float!(f32, vector, None, divide::<f32>(level))
        }
        Float64 | Float64Complex => float!(f64, vector, None, divide::<f64>(level)),
        #[cfg(target_arch = "x86_64")]
        Float128 | Float128Complex => {
            let clear_padding = scalar::<Max<LongDouble>>(level);
            float!(LongDouble, scalar, Some(clear_padding), divide_each::<LongDouble>)
        }
        _ => return None,
    };
    let half = match datatype {
        Float16 => Some(float16(level)),
        Bfloat16 => Some(bfloat16(level)),
        _ => None,
    };
    let adds = matches!(op, Op::Sum | Op::Avg);
    let direct = half.map_or(Some(combine), |half| adds.then_some(half.sum));
    Some(Kernel { datatype, op, size: datatype.size(), direct, combine, normalise, divide, half })
}
