//! The collectives that compute.

use bytemuck::Pod;

use super::{
    Call, Operation, describe,
    region::{EVENLY, Region},
};
use crate::{Kind, Result, Team};

/// # Reductions
///
/// `op` is an [`Op`](crate::Op) for a [`Number`](crate::Number), or a reference to a
/// [`Custom`](crate::Custom) reduction for any plain data.
impl Team {
    /// Every member's `dst` gets the reduction of all members' `src`, with the same bits everywhere.
    ///
    /// ```
    /// # use plenum::Op;
    /// # plenum::launch::threads(4, &Default::default(), |team| {
    /// let mut largest = [0; 2];
    /// team.allreduce(&[team.rank(), 1], &mut largest, Op::Max).run()?;
    /// assert_eq!(largest, [3, 1]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn allreduce<'a, T: Pod>(
        &'a self,
        src: &'a [T],
        dst: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::allreduce(self, Some(Region::src(src)), Region::dst(dst), op)
    }

    /// [`allreduce`](Self::allreduce) from `buf` into `buf`.
    pub fn allreduce_in_place<'a, T: Pod>(
        &'a self,
        buf: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::allreduce(self, None, Region::in_place(buf), op)
    }

    /// Runs an [`allreduce`](Self::allreduce) of one value, and gives the result.
    pub fn allreduce_value<T: Pod>(&self, mut value: T, op: impl Operation<T>) -> Result<T> {
        self.allreduce_in_place(std::slice::from_mut(&mut value), op).run()?;
        Ok(value)
    }

    /// The root's `dst` gets the reduction of all members' `src`. Elsewhere `dst` is ignored.
    pub fn reduce<'a, T: Pod>(
        &'a self,
        src: &'a [T],
        dst: &'a mut [T],
        op: impl Operation<T> + 'a,
        root: usize,
    ) -> Call<'a, T> {
        describe::reduce(self, Some(Region::src(src)), Region::dst(dst), op, root)
    }

    /// [`reduce`](Self::reduce) from every `buf` into the root's. The others stay as they are.
    pub fn reduce_in_place<'a, T: Pod>(
        &'a self,
        buf: &'a mut [T],
        op: impl Operation<T> + 'a,
        root: usize,
    ) -> Call<'a, T> {
        describe::reduce(self, None, Region::in_place(buf), op, root)
    }

    /// Member `i`'s `dst` gets the reduction of the `src` of members 0 to `i`. The operands stay in rank
    /// order, so a [`Custom`](crate::Custom) reduction need not be commutative here.
    pub fn scan<'a, T: Pod>(
        &'a self,
        src: &'a [T],
        dst: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::scan(self, Kind::Scan, Some(Region::src(src)), Region::dst(dst), op)
    }

    /// [`scan`](Self::scan) from `buf` into `buf`.
    pub fn scan_in_place<'a, T: Pod>(
        &'a self,
        buf: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::scan(self, Kind::Scan, None, Region::in_place(buf), op)
    }

    /// As [`scan`](Self::scan), over members 0 to `i - 1`. Member 0's `dst` stays as it is.
    ///
    /// ```
    /// # use plenum::Op;
    /// # plenum::launch::threads(4, &Default::default(), |team| {
    /// let (rows, mut first_row) = ([5, 2, 7, 1][team.rank()], [0]);
    /// team.exscan(&[rows], &mut first_row, Op::Sum).run()?;
    /// assert_eq!(first_row[0], [0, 5, 7, 14][team.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn exscan<'a, T: Pod>(
        &'a self,
        src: &'a [T],
        dst: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::scan(self, Kind::Exscan, Some(Region::src(src)), Region::dst(dst), op)
    }

    /// [`exscan`](Self::exscan) from `buf` into `buf`.
    pub fn exscan_in_place<'a, T: Pod>(
        &'a self,
        buf: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::scan(self, Kind::Exscan, None, Region::in_place(buf), op)
    }

    /// Member `i`'s `dst` gets the reduction of block `i` of all members' `src`.
    ///
    /// ```
    /// # use plenum::Op;
    /// # plenum::launch::threads(3, &Default::default(), |team| {
    /// let mut mine = [0];
    /// team.reduce_scatter(&[1, 10, 100], &mut mine, Op::Sum).run()?;
    /// assert_eq!(mine[0], [3, 30, 300][team.rank()]);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn reduce_scatter<'a, T: Pod>(
        &'a self,
        src: &'a [T],
        dst: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::reduce_scatter(self, Region::src(src), EVENLY, Some(Region::dst(dst)), op)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) from `buf` into this member's block of it.
    pub fn reduce_scatter_in_place<'a, T: Pod>(
        &'a self,
        buf: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::reduce_scatter(self, Region::in_place(buf), EVENLY, None, op)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) with blocks of `counts`, on which all members agree.
    pub fn reduce_scatterv<'a, T: Pod>(
        &'a self,
        src: &'a [T],
        counts: &[usize],
        dst: &'a mut [T],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::reduce_scatter(self, Region::src(src), Some(counts), Some(Region::dst(dst)), op)
    }

    /// [`reduce_scatterv`](Self::reduce_scatterv) from `buf` into this member's block of it.
    pub fn reduce_scatterv_in_place<'a, T: Pod>(
        &'a self,
        buf: &'a mut [T],
        counts: &[usize],
        op: impl Operation<T> + 'a,
    ) -> Call<'a, T> {
        describe::reduce_scatter(self, Region::in_place(buf), Some(counts), None, op)
    }
}
