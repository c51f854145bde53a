//! The reductions that the standard defines for each predefined datatype, which is known by its name.

use std::{cmp::Ordering, marker::PhantomData, sync::Arc};

use bytemuck::{Pod, Zeroable, pod_read_unaligned};
use plenum::{
    Datatype::{self, *},
    Op::{self, *},
    Result,
    raw::{Combine, Reduction},
};

/// The reduction by `op` of the datatype with that `name`, and `size` bytes of data.
pub(super) fn reduction(name: &str, size: usize, op: Op) -> Option<Reduction> {
    let sized = |types: &[Datatype]| types.iter().copied().find(|datatype| datatype.size() == size);
    let (signed, unsigned) =
        (sized(&[Int8, Int16, Int32, Int64]), sized(&[Uint8, Uint16, Uint32, Uint64]));
    let (is_logical, is_bitwise) =
        (matches!(op, Land | Lor | Lxor), matches!(op, Band | Bor | Bxor));
    let name = name.strip_prefix("MPI_")?;
    if matches!(op, Minloc | Maxloc) {
        return location(name, size, op);
    }
    let (datatype, op) = match name {
        "INT" | "LONG" | "SHORT" | "LONG_LONG" | "LONG_LONG_INT" | "SIGNED_CHAR" | "INT8_T"
        | "INT16_T" | "INT32_T" | "INT64_T" => (signed?, op),
        _ if name.starts_with("UNSIGNED") || name.starts_with("UINT") => (unsigned?, op),
        "AINT" | "OFFSET" | "COUNT" if !is_logical => (signed?, op),
        _ if name.starts_with("INTEGER") && !is_logical => (signed?, op),
        "BYTE" if is_bitwise => (Uint8, op),
        "C_BOOL" | "CXX_BOOL" if is_logical => (unsigned?, op),
        // Fortran compilers differ in which bits make `.true.`. Bitwise operations keep any of them.
        _ if name.starts_with("LOGICAL") && is_logical => (
            unsigned?,
            if op == Land {
                Band
            } else if op == Lor {
                Bor
            } else {
                Bxor
            },
        ),
        "LONG_DOUBLE" => (sized(&[Float128])?, op),
        "C_LONG_DOUBLE_COMPLEX" | "CXX_LONG_DOUBLE_COMPLEX" => (sized(&[Float128Complex])?, op),
        "FLOAT" | "DOUBLE" | "REAL" | "REAL4" | "REAL8" | "DOUBLE_PRECISION" => {
            (sized(&[Float32, Float64])?, op)
        }
        _ if name.contains("COMPLEX") && !name.starts_with('2') => {
            (sized(&[Float32Complex, Float64Complex])?, op)
        }
        _ => return None,
    };
    Reduction::builtin(datatype, op).ok()
}

/// `MPI_MINLOC` or `MPI_MAXLOC`, on pairs that are packed, and so have no padding.
fn location(name: &str, size: usize, op: Op) -> Option<Reduction> {
    fn of<V: Pod + PartialOrd + Send + Sync, I: Pod + PartialOrd + Send + Sync>(
        op: Op,
    ) -> Reduction {
        let wins = if op == Minloc { Ordering::Less } else { Ordering::Greater };
        Reduction::custom(Arc::new(Location::<V, I> { wins, pair: PhantomData }))
    }
    Some(match (name, size) {
        ("SHORT_INT", 6) => of::<i16, i32>(op),
        ("2INT" | "2INTEGER", 8) => of::<i32, i32>(op),
        ("2INTEGER", 16) => of::<i64, i64>(op),
        ("LONG_INT", 12) => of::<i64, i32>(op),
        ("FLOAT_INT", 8) => of::<f32, i32>(op),
        ("DOUBLE_INT", 12) => of::<f64, i32>(op),
        ("LONG_DOUBLE_INT", 20) if cfg!(target_arch = "x86_64") => of::<LongDouble, i32>(op),
        ("2REAL", 8) => of::<f32, f32>(op),
        ("2REAL" | "2DOUBLE_PRECISION", 16) => of::<f64, f64>(op),
        _ => return None,
    })
}

/// Keeps the pair whose value `wins` the comparison, and of equal values that with the lower index.
struct Location<V, I> {
    wins: Ordering,
    pair: PhantomData<(V, I)>,
}

impl<V: Pod + PartialOrd + Send + Sync, I: Pod + PartialOrd + Send + Sync> Combine
    for Location<V, I>
{
    fn element_size(&self) -> usize {
        size_of::<V>() + size_of::<I>()
    }

    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()> {
        let read = |pair: &[u8]| {
            let (value, index) = pair.split_at(size_of::<V>());
            (pod_read_unaligned::<V>(value), pod_read_unaligned::<I>(index))
        };
        let size = self.element_size();
        for (kept, other) in total.chunks_exact_mut(size).zip(next.chunks_exact(size)) {
            let ((value, index), (its_value, its_index)) = (read(kept), read(other));
            let order = its_value.partial_cmp(&value);
            if order == Some(self.wins) || order == Some(Ordering::Equal) && its_index < index {
                kept.copy_from_slice(other);
            }
        }
        Ok(())
    }
}

/// The x87's 80 bits, and six bytes of padding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct LongDouble(u128);

impl LongDouble {
    /// The bits of the magnitude, which are ordered as the numbers are, with the number's sign.
    fn key(self) -> i128 {
        let magnitude = (self.0 & ((1 << 79) - 1)) as i128;
        if self.0 >> 79 & 1 == 1 { -magnitude } else { magnitude }
    }

    /// About the same number.
    pub(crate) fn to_f64(self) -> f64 {
        let (fraction, exponent) =
            (self.0 as u64 as f64 / 2f64.powi(63), (self.0 >> 64) as i32 & 0x7fff);
        fraction * 2f64.powi(exponent - 16383) * self.key().signum() as f64
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.key().partial_cmp(&other.key())
    }
}
