//! What a reduction computes: a predefined operation on numbers, or the caller's function.

use std::{
    any::Any,
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::Complex;
use plenum_components::error;

use crate::{
    Datatype, Op, Result,
    raw::{Combine, Reduction},
};

mod sealed {
    pub trait Number {}

    pub trait Operation<T> {
        fn reduction(self, members: usize) -> crate::Result<crate::raw::Reduction>;
    }
}

/// A type that the predefined [`Op`]s reduce.
///
/// | Types | Operations |
/// |---|---|
/// | integers | `Sum`, `Prod`, `Avg`, `Min`, `Max`, `Land`, `Lor`, `Lxor`, `Band`, `Bor`, `Bxor` |
/// | floats | `Sum`, `Prod`, `Avg`, `Min`, `Max` |
/// | complex | `Sum`, `Prod`, `Avg` |
///
/// Integers wrap, and `Min` and `Max` give NaN if any input is NaN. Any other pair is refused as
/// [`Unsupported`](crate::ErrorKind::Unsupported).
pub trait Number: Pod + sealed::Number {
    /// Its name in traces and messages.
    const DATATYPE: Datatype;
}

macro_rules! numbers {
    ($($type:ty => $datatype:ident),* $(,)?) => {$(
        const _: () = assert!(size_of::<$type>() == Datatype::$datatype.size());
        impl sealed::Number for $type {}
        impl Number for $type {
            const DATATYPE: Datatype = Datatype::$datatype;
        }
    )*};
}

numbers! {
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64, i128 => Int128, isize => Int64,
    u8 => Uint8, u16 => Uint16, u32 => Uint32, u64 => Uint64, u128 => Uint128, usize => Uint64,
    f16 => Float16, bf16 => Bfloat16, f32 => Float32, f64 => Float64,
    Complex<f32> => Float32Complex, Complex<f64> => Float64Complex,
}

/// A way to reduce elements of `T`: an [`Op`] if that is a [`Number`], or a reference to a [`Custom`].
pub trait Operation<T>: sealed::Operation<T> {}

impl<T: Number> Operation<T> for Op {}
impl<T: Number> sealed::Operation<T> for Op {
    #[inline]
    fn reduction(self, members: usize) -> Result<Reduction> {
        Ok(Reduction::builtin(T::DATATYPE, self)?.over(members))
    }
}

impl<T> Operation<T> for &Custom<T> {}
impl<T> sealed::Operation<T> for &Custom<T> {
    fn reduction(self, _: usize) -> Result<Reduction> {
        Ok(self.0.clone())
    }
}

/// A user-defined reduction of plain data.
///
/// ```
/// # plenum::launch::threads(4, &Default::default(), |team| {
/// // The smallest cost, and the rank that has it.
/// let cheapest = plenum::Custom::new(|a: [usize; 2], b| a.min(b));
/// let cost = [7, 3, 9, 3][team.rank()];
/// assert_eq!(team.allreduce_value([cost, team.rank()], &cheapest)?, [3, 1]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Custom<T>(Reduction, PhantomData<fn(T) -> T>);

impl<T: Pod> Custom<T> {
    /// The reduction by `combine`, which must be associative and commutative.
    ///
    /// It runs on whichever thread is making progress, under the context's lock, so any call that it
    /// makes on that context is refused. If it panics, the collective fails with the panic's message.
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 64) };
        Self(Reduction::custom(Arc::new(Elementwise(combine, PhantomData))), PhantomData)
    }
}

struct Elementwise<T, F>(F, PhantomData<fn(T) -> T>);

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> Combine for Elementwise<T, F> {
    fn element_size(&self) -> usize {
        size_of::<T>()
    }

    fn combine(&self, total: &mut [u8], next: &[u8]) -> Result<()> {
        let pairs = bytemuck::cast_slice_mut(total).iter_mut().zip(bytemuck::cast_slice(next));
        let combine =
            || pairs.for_each(|(total, &next): (&mut T, &T)| *total = self.0(*total, next));
        catch_unwind(AssertUnwindSafe(combine))
            .map_err(|panic| error!(Transport, "the reduction panicked: {}", message_of(panic)))
    }
}

fn message_of(panic: Box<dyn Any + Send>) -> String {
    match panic.downcast::<String>().map_err(|panic| panic.downcast::<&str>()) {
        Ok(message) => *message,
        Err(Ok(message)) => (*message).into(),
        Err(Err(unknown)) => {
            // Its destructor might panic in turn.
            std::mem::forget(unknown);
            "no message".into()
        }
    }
}
