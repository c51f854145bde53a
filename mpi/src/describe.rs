//! Turns the arguments of each MPI function into a collective in bytes, or gives the reason why it cannot.
//!
//! An argument that this rank's role or `MPI_IN_PLACE` makes insignificant may hold junk, and is never read.

use std::ffi::c_int;

use plenum::{
    Team,
    raw::{
        Allgather, Allreduce, Alltoall, Barrier, Bcast, BlockList, Blocks, Buf, Collective, Gather,
        Reduce, ReduceScatter, Reduction, Scan, Scatter,
    },
};

use crate::{
    abi::Handle,
    arguments::{Address, Array, Count, Handles},
    buffers::{Buffers, contiguous},
    datatype::Type,
    layer::Layer,
    reason::Reason,
};

pub(crate) type Described = Result<Collective<'static>, Reason>;

/// What one rank knows while it reads the arguments of a call.
///
/// On the short path it gives up, with any reason, where it would have to ask the MPI, to allocate, or to
/// make a final move.
pub(crate) struct Call<'a, const IS_SHORT: bool = false> {
    layer: &'a Layer,
    rank: usize,
    size: usize,
    /// The last datatype that was looked up. Most calls have only one.
    last_type: Option<(Handle, &'a Type)>,
    pub(crate) buffers: Buffers,
    /// In a reduce-scatter in place: where the result is left, and where the program expects it.
    pub(crate) final_move: Option<[Buf<'static>; 2]>,
}

#[cold]
#[inline]
fn pass_on<T>(reason: Reason) -> Result<T, Reason> {
    Err(reason)
}

/// The MPI functions, without their communicator.
#[allow(clippy::too_many_arguments, reason = "they are MPI's")]
impl<const IS_SHORT: bool> Call<'_, IS_SHORT> {
    #[inline(always)]
    pub(crate) fn barrier(&mut self) -> Described {
        Ok(Collective::Barrier(Barrier))
    }

    #[inline(always)]
    pub(crate) fn bcast(
        &mut self,
        buffer: Address,
        count: impl Count,
        datatype: Handle,
        root: c_int,
    ) -> Described {
        Ok(Collective::Bcast(Bcast {
            root: self.root(root)?,
            buf: self.whole(buffer, count, datatype)?,
        }))
    }

    #[inline(always)]
    pub(crate) fn gather<N: Count>(
        &mut self,
        send: Address,
        send_count: N,
        send_type: Handle,
        recv: Address,
        recv_count: N,
        recv_type: Handle,
        root: c_int,
    ) -> Described {
        let (root, own) = (self.root(root)?, (send, send_count, send_type));
        let (dst, src) =
            self.rooted(root, own, Blocks::NONE, |call| call.even(recv, recv_count, recv_type))?;
        Ok(Collective::Gather(Gather { src, dst, root }))
    }

    pub(crate) fn gatherv<N: Count>(
        &mut self,
        send: Address,
        send_count: N,
        send_type: Handle,
        recv: Address,
        counts: Array<N>,
        displs: Array<N>,
        recv_type: Handle,
        root: c_int,
    ) -> Described {
        let (root, own, none) =
            (self.root(root)?, (send, send_count, send_type), Blocks::Varied(BlockList::default()));
        let (dst, src) =
            self.rooted(root, own, none, |call| call.varied(recv, counts, displs, recv_type))?;
        Ok(Collective::Gather(Gather { src, dst, root }))
    }

    #[inline(always)]
    pub(crate) fn scatter<N: Count>(
        &mut self,
        send: Address,
        send_count: N,
        send_type: Handle,
        recv: Address,
        recv_count: N,
        recv_type: Handle,
        root: c_int,
    ) -> Described {
        let (root, own) = (self.root(root)?, (recv, recv_count, recv_type));
        let (src, dst) =
            self.rooted(root, own, Blocks::NONE, |call| call.even(send, send_count, send_type))?;
        Ok(Collective::Scatter(Scatter { src, dst, root }))
    }

    pub(crate) fn scatterv<N: Count>(
        &mut self,
        send: Address,
        counts: Array<N>,
        displs: Array<N>,
        send_type: Handle,
        recv: Address,
        recv_count: N,
        recv_type: Handle,
        root: c_int,
    ) -> Described {
        let (root, own, none) =
            (self.root(root)?, (recv, recv_count, recv_type), Blocks::Varied(BlockList::default()));
        let (src, dst) =
            self.rooted(root, own, none, |call| call.varied(send, counts, displs, send_type))?;
        Ok(Collective::Scatter(Scatter { src, dst, root }))
    }

    #[inline(always)]
    pub(crate) fn allgather<N: Count>(
        &mut self,
        send: Address,
        send_count: N,
        send_type: Handle,
        recv: Address,
        recv_count: N,
        recv_type: Handle,
    ) -> Described {
        let dst = self.even(recv, recv_count, recv_type)?;
        Ok(Collective::Allgather(Allgather {
            src: self.own(&dst, (send, send_count, send_type))?,
            dst,
        }))
    }

    pub(crate) fn allgatherv<N: Count>(
        &mut self,
        send: Address,
        send_count: N,
        send_type: Handle,
        recv: Address,
        counts: Array<N>,
        displs: Array<N>,
        recv_type: Handle,
    ) -> Described {
        let dst = self.varied(recv, counts, displs, recv_type)?;
        Ok(Collective::Allgather(Allgather {
            src: self.own(&dst, (send, send_count, send_type))?,
            dst,
        }))
    }

    #[inline(always)]
    pub(crate) fn alltoall<N: Count>(
        &mut self,
        send: Address,
        send_count: N,
        send_type: Handle,
        recv: Address,
        recv_count: N,
        recv_type: Handle,
    ) -> Described {
        let dst = self.even(recv, recv_count, recv_type)?;
        let src = if self.is_in_place(send) {
            dst.clone()
        } else {
            self.even(send, send_count, send_type)?
        };
        Ok(Collective::Alltoall(Alltoall { src, dst }))
    }

    pub(crate) fn alltoallv<N: Count>(
        &mut self,
        send: Address,
        send_counts: Array<N>,
        send_displs: Array<N>,
        send_type: Handle,
        recv: Address,
        recv_counts: Array<N>,
        recv_displs: Array<N>,
        recv_type: Handle,
    ) -> Described {
        let dst = self.varied(recv, recv_counts, recv_displs, recv_type)?;
        let src = if self.is_in_place(send) {
            dst.clone()
        } else {
            self.varied(send, send_counts, send_displs, send_type)?
        };
        Ok(Collective::Alltoall(Alltoall { src, dst }))
    }

    pub(crate) fn alltoallw<N: Count>(
        &mut self,
        send: Address,
        send_counts: Array<N>,
        send_displs: Array<N>,
        send_types: Handles,
        recv: Address,
        recv_counts: Array<N>,
        recv_displs: Array<N>,
        recv_types: Handles,
    ) -> Described {
        let dst = self.typed(recv, recv_counts, recv_displs, recv_types)?;
        let src = if self.is_in_place(send) {
            dst.clone()
        } else {
            self.typed(send, send_counts, send_displs, send_types)?
        };
        Ok(Collective::Alltoall(Alltoall { src, dst }))
    }

    #[inline(always)]
    pub(crate) fn reduce(
        &mut self,
        send: Address,
        recv: Address,
        count: impl Count,
        datatype: Handle,
        op: Handle,
        root: c_int,
    ) -> Described {
        let (root, reduction) = (self.root(root)?, self.reduction(datatype, op)?);
        let (src, dst) = if root == self.rank {
            self.check_alias(send, (recv, count.into(), datatype, op), true)?;
            self.input_and_output(send, recv, count, datatype)?
        } else {
            (self.whole(send, count, datatype)?, Buf::EMPTY)
        };
        Ok(Collective::Reduce(Reduce { src, dst, reduction, root }))
    }

    #[inline(always)]
    pub(crate) fn allreduce(
        &mut self,
        send: Address,
        recv: Address,
        count: impl Count,
        datatype: Handle,
        op: Handle,
    ) -> Described {
        let reduction = self.reduction(datatype, op)?;
        self.check_alias(send, (recv, count.into(), datatype, op), false)?;
        let (src, dst) = self.input_and_output(send, recv, count, datatype)?;
        Ok(Collective::Allreduce(Allreduce { src, dst, reduction }))
    }

    pub(crate) fn reduce_scatter<N: Count>(
        &mut self,
        send: Address,
        recv: Address,
        counts: Array<N>,
        datatype: Handle,
        op: Handle,
    ) -> Described {
        let (reduction, mut counts) = (self.reduction(datatype, op)?, counts.read(self.size)?);
        let (input, extent) =
            (if self.is_in_place(send) { recv } else { send }, self.datatype(datatype)?.extent);
        let (mut src, mut offset) = (BlockList::default(), 0isize);
        for count in counts.clone() {
            src.push(self.block(input, offset, count, datatype)?);
            offset = offset.wrapping_add((count as isize).wrapping_mul(extent));
        }
        let dst = self.whole(recv, counts.nth(self.rank).unwrap_or(0), datatype)?;
        Ok(self.scattered(Blocks::Varied(src), dst, input == recv, reduction))
    }

    #[inline(always)]
    pub(crate) fn reduce_scatter_block(
        &mut self,
        send: Address,
        recv: Address,
        count: impl Count,
        datatype: Handle,
        op: Handle,
    ) -> Described {
        let (reduction, input) =
            (self.reduction(datatype, op)?, if self.is_in_place(send) { recv } else { send });
        if IS_SHORT && input == recv {
            return pass_on(Reason::Argument);
        }
        let (src, dst) = (self.even(input, count, datatype)?, self.whole(recv, count, datatype)?);
        Ok(self.scattered(src, dst, input == recv, reduction))
    }

    #[inline(always)]
    pub(crate) fn scan(
        &mut self,
        send: Address,
        recv: Address,
        count: impl Count,
        datatype: Handle,
        op: Handle,
    ) -> Described {
        let (reduction, (src, dst)) =
            (self.reduction(datatype, op)?, self.input_and_output(send, recv, count, datatype)?);
        Ok(Collective::Scan(Scan { src, dst, reduction, is_exclusive: false }))
    }

    #[inline(always)]
    pub(crate) fn exscan(
        &mut self,
        send: Address,
        recv: Address,
        count: impl Count,
        datatype: Handle,
        op: Handle,
    ) -> Described {
        let reduction = self.reduction(datatype, op)?;
        let (src, dst) = match self.rank {
            0 => (
                self.whole(if self.is_in_place(send) { recv } else { send }, count, datatype)?,
                Buf::EMPTY,
            ),
            _ => self.input_and_output(send, recv, count, datatype)?,
        };
        Ok(Collective::Scan(Scan { src, dst, reduction, is_exclusive: true }))
    }
}

/// The kinds of argument.
impl<'a, const IS_SHORT: bool> Call<'a, IS_SHORT> {
    #[inline(always)]
    pub(crate) fn new(layer: &'a Layer, team: &Team) -> Self {
        Self {
            layer,
            rank: team.rank(),
            size: team.size(),
            last_type: None,
            buffers: Buffers::default(),
            final_move: None,
        }
    }

    #[inline(always)]
    fn is_in_place(&self, buffer: Address) -> bool {
        buffer.get() == self.layer.mpi.abi.in_place
    }

    #[inline(always)]
    fn root(&self, root: c_int) -> Result<usize, Reason> {
        if (root as usize) < self.size { Ok(root as usize) } else { pass_on(Reason::Argument) }
    }

    #[inline(always)]
    fn datatype(&mut self, handle: Handle) -> Result<&'a Type, Reason> {
        let Layer { types, mpi, .. } = self.layer;
        let datatype = match self.last_type {
            Some((last, datatype)) if last == handle => datatype,
            _ if IS_SHORT => match types.cached(mpi.abi.cut(handle)) {
                Some(datatype) => datatype,
                None => return pass_on(Reason::Datatype),
            },
            _ => types.get(mpi.abi.cut(handle))?,
        };
        self.last_type = Some((handle, datatype));
        Ok(datatype)
    }

    #[inline(always)]
    fn reduction(&mut self, datatype: Handle, op: Handle) -> Result<Reduction, Reason> {
        let abi = &self.layer.mpi.abi;
        let Some(index) = abi.operations.iter().position(|&known| known == abi.cut(op)) else {
            return pass_on(Reason::Operation);
        };
        let reduction = self.datatype(datatype)?.reductions[index].as_ref();
        match if IS_SHORT {
            reduction.and_then(Reduction::copy_if_predefined)
        } else {
            reduction.cloned()
        } {
            Some(reduction) => Ok(reduction),
            None => pass_on(Reason::Datatype),
        }
    }

    /// `count` elements, from `offset` bytes after `buffer`. With none, MPIs differ in which datatypes they
    /// accept, so any will do: this rank alone must not pass on a call that its MPI would run.
    #[inline(always)]
    fn block(
        &mut self,
        buffer: Address,
        offset: isize,
        count: i64,
        datatype: Handle,
    ) -> Result<Buf<'static>, Reason> {
        if count == 0 && !IS_SHORT {
            return Ok(Buf::EMPTY);
        }
        if count <= 0 || self.is_in_place(buffer) {
            return pass_on(Reason::Argument);
        }
        let datatype = self.datatype(datatype)?;
        if !IS_SHORT {
            return self.buffers.add(buffer, offset, count as usize, datatype);
        }
        match (datatype.plain_size, buffer.get().wrapping_add_signed(offset)) {
            (Some(size), start @ 1..) if count <= c_int::MAX.into() => {
                contiguous(start, count as usize * usize::from(size.get()))
            }
            _ => pass_on(Reason::Datatype),
        }
    }

    #[inline(always)]
    fn whole(
        &mut self,
        buffer: Address,
        count: impl Count,
        datatype: Handle,
    ) -> Result<Buf<'static>, Reason> {
        self.block(buffer, 0, count.into(), datatype)
    }

    /// `count` elements for each rank.
    #[inline(always)]
    fn even(
        &mut self,
        buffer: Address,
        count: impl Count,
        datatype: Handle,
    ) -> Result<Blocks<'static>, Reason> {
        let whole = self.whole(buffer, count.into().saturating_mul(self.size as i64), datatype)?;
        let size = if whole.is_empty() { 0 } else { self.datatype(datatype)?.layout.len() };
        Ok(Blocks::Even { whole, stride: count.into() as usize * size })
    }

    /// Each rank's count of elements, at its displacement in elements.
    fn varied<N: Count>(
        &mut self,
        buffer: Address,
        counts: Array<N>,
        displs: Array<N>,
        datatype: Handle,
    ) -> Result<Blocks<'static>, Reason> {
        let ranks = counts.read(self.size)?.zip(displs.read(self.size)?);
        let block = |(count, displ): (i64, i64)| {
            let extent = if count > 0 { self.datatype(datatype)?.extent } else { 0 };
            self.block(buffer, (displ as isize).wrapping_mul(extent), count, datatype)
        };
        ranks.map(block).collect::<Result<_, _>>().map(Blocks::Varied)
    }

    /// Each rank's count of elements of its own datatype, at its displacement in bytes.
    fn typed<N: Count>(
        &mut self,
        buffer: Address,
        counts: Array<N>,
        displs: Array<N>,
        types: Handles,
    ) -> Result<Blocks<'static>, Reason> {
        let types = types.read(&self.layer.mpi.abi, self.size)?;
        let ranks = counts.read(self.size)?.zip(displs.read(self.size)?).zip(types);
        let blocks = ranks
            .map(|((count, displ), datatype)| self.block(buffer, displ as isize, count, datatype));
        blocks.collect::<Result<_, _>>().map(Blocks::Varied)
    }

    /// This rank's own block. In place, that is one of `all`.
    #[inline(always)]
    fn own(
        &mut self,
        all: &Blocks<'static>,
        (buffer, count, datatype): (Address, impl Count, Handle),
    ) -> Result<Buf<'static>, Reason> {
        if self.is_in_place(buffer) {
            Ok(all.get(self.rank))
        } else {
            self.whole(buffer, count, datatype)
        }
    }

    /// The blocks of `all` ranks at the root and `none` elsewhere, and this rank's `own`.
    #[inline(always)]
    fn rooted(
        &mut self,
        root: usize,
        own: (Address, impl Count, Handle),
        none: Blocks<'static>,
        all: impl FnOnce(&mut Self) -> Result<Blocks<'static>, Reason>,
    ) -> Result<(Blocks<'static>, Buf<'static>), Reason> {
        if root != self.rank {
            return Ok((none, self.whole(own.0, own.1, own.2)?));
        }
        let all = all(self)?;
        self.own(&all, own).map(|own| (all, own))
    }

    #[inline(always)]
    fn input_and_output(
        &mut self,
        send: Address,
        recv: Address,
        count: impl Count,
        datatype: Handle,
    ) -> Result<(Buf<'static>, Buf<'static>), Reason> {
        let input = if self.is_in_place(send) { recv } else { send };
        let dst = self.whole(recv, count, datatype)?;
        // Reading a staged buffer twice would give it two addresses.
        Ok((
            if !IS_SHORT && input == recv { dst } else { self.whole(input, count, datatype)? },
            dst,
        ))
    }

    /// The standard forbids one buffer as both input and output. If the MPI lets that pass, so must the layer.
    #[inline(always)]
    fn check_alias(
        &self,
        send: Address,
        output: (Address, i64, Handle, Handle),
        has_root: bool,
    ) -> Result<(), Reason> {
        let Layer { mpi, alone, .. } = self.layer;
        let is_wrong = send == output.0
            && (IS_SHORT
                || output.1 > 0
                    && (self.is_in_place(send) || !mpi.accepts_alias(*alone, has_root, output)));
        if is_wrong { pass_on(Reason::Argument) } else { Ok(()) }
    }

    /// In place, Plenum leaves a rank's result in its own block, and MPI at the start of the buffer.
    #[inline(always)]
    fn scattered(
        &mut self,
        src: Blocks<'static>,
        output: Buf<'static>,
        in_place: bool,
        reduction: Reduction,
    ) -> Collective<'static> {
        let dst = if in_place { src.get(self.rank) } else { output };
        self.final_move = in_place.then_some([dst, output]);
        Collective::ReduceScatter(ReduceScatter { src, dst, reduction })
    }
}
