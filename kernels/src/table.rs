//! Which pairs of datatype and operation exist, and which loops serve each.

use super::halves::Half;
use super::level::Level;
use super::loops::{Divide, Pair, divide, divide_each, pair, scalar};
use super::recipe::{Arithmetic, Recipe};
use super::rules::{Band, Bor, Bxor, ComplexProd, Land, Lor, Lxor, Max, Min, Prod, Sum};
use plenum_components::{Datatype, Op};
use std::sync::LazyLock;
use strum::VariantArray;

type Row = [Option<Recipe>; Op::VARIANTS.len()];

static TABLE: LazyLock<[Row; Datatype::VARIANTS.len()]> = LazyLock::new(|| {
    let level = Level::widest();
    std::array::from_fn(|row| {
        std::array::from_fn(|column| recipe(Datatype::VARIANTS[row], Op::VARIANTS[column], level))
    })
});

/// The recipe at the widest level that this CPU runs.
#[inline(always)]
pub(super) fn look_up(datatype: Datatype, op: Op) -> Option<&'static Recipe> {
    TABLE[datatype as usize][op as usize].as_ref()
}

#[inline(never)]
pub(super) fn recipe(datatype: Datatype, op: Op, level: Level) -> Option<Recipe> {
    let arithmetic = arithmetic(datatype, op, level)?;
    let half = match datatype {
        Datatype::Float16 => Some(Half::float16(level)),
        Datatype::Bfloat16 => Some(Half::bfloat16(level)),
        _ => None,
    };
    let direct = match half {
        None => Some(arithmetic.combine),
        Some(half) => matches!(op, Op::Sum | Op::Avg).then_some(half.sum),
    };
    Some(Recipe { datatype, op, size: datatype.size(), direct, arithmetic, half })
}

fn arithmetic(datatype: Datatype, op: Op, level: Level) -> Option<Arithmetic> {
    let finish = |combine: Pair, normalise: Option<Pair>, divide: Divide| {
        Some(Arithmetic { combine, normalise, divide: (op == Op::Avg).then_some(divide) })
    };
    macro_rules! integer {
        ($type:ty, $unsigned:ty, $pair:ident) => {{
            let combine = match op {
                Op::Sum | Op::Avg => $pair::<Sum<$unsigned>>(level),
                Op::Prod => $pair::<Prod<$unsigned>>(level),
                Op::Max => $pair::<Max<$type>>(level),
                Op::Min => $pair::<Min<$type>>(level),
                Op::Land => $pair::<Land<$unsigned>>(level),
                Op::Lor => $pair::<Lor<$unsigned>>(level),
                Op::Lxor => $pair::<Lxor<$unsigned>>(level),
                Op::Band => pair::<Band<u8>>(level),
                Op::Bor => pair::<Bor<u8>>(level),
                Op::Bxor => pair::<Bxor<u8>>(level),
                _ => return None,
            };
            let logical = matches!(op, Op::Land | Op::Lor | Op::Lxor);
            let normalise = logical.then_some($pair::<Lor<$unsigned>>(level));
            finish(combine, normalise, divide_each::<$type>)
        }};
    }
    let complex = matches!(
        datatype,
        Datatype::Float32Complex | Datatype::Float64Complex | Datatype::Float128Complex
    );
    macro_rules! float {
        ($type:ty, $pair:ident, $normalise:expr, $divide:expr) => {{
            let combine = match (op, complex) {
                (Op::Sum | Op::Avg, _) => $pair::<Sum<$type>>(level),
                (Op::Prod, true) => $pair::<ComplexProd<$type>>(level),
                (Op::Prod, false) => $pair::<Prod<$type>>(level),
                (Op::Max, false) => $pair::<Max<$type>>(level),
                (Op::Min, false) => $pair::<Min<$type>>(level),
                _ => return None,
            };
            finish(combine, $normalise, $divide)
        }};
    }

    use Datatype::*;
    match datatype {
        Int8 => integer!(i8, u8, pair),
        Int16 => integer!(i16, u16, pair),
        Int32 => integer!(i32, u32, pair),
        Int64 => integer!(i64, u64, pair),
        Int128 => integer!(i128, u128, scalar),
        Uint8 => integer!(u8, u8, pair),
        Uint16 => integer!(u16, u16, pair),
        Uint32 => integer!(u32, u32, pair),
        Uint64 => integer!(u64, u64, pair),
        Uint128 => integer!(u128, u128, scalar),
        Float16 | Bfloat16 | Float32 | Float32Complex => {
            float!(f32, pair, None, divide::<f32>(level))
        }
        Float64 | Float64Complex => float!(f64, pair, None, divide::<f64>(level)),
        #[cfg(target_arch = "x86_64")]
        Float128 | Float128Complex => {
            use super::x87::LongDouble;
            let clear_padding = scalar::<Max<LongDouble>>(level);
            float!(LongDouble, scalar, Some(clear_padding), divide_each::<LongDouble>)
        }
        _ => None,
    }
}
