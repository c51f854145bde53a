//! What the members of a GPU call tell each other, over the host's transports.

use bytemuck::Pod;

use crate::{Allgather, Allreduce, Barrier, Bcast, Blocks, Buf, Collective, Outcome, group::Group};
use plenum_components::{Datatype, Op};
use plenum_kernels::Reduction;

/// Each exchange takes the next step, far from those of the host's algorithm.
pub(super) struct Talk<'a> {
    group: Group<'a>,
    steps: usize,
}

fn write<T: Pod>(to: Buf, value: &T) {
    // SAFETY: the value outlives the copy.
    to.fill_on_host(unsafe { Buf::new(bytemuck::bytes_of(value).as_ptr(), size_of::<T>()) });
}

impl<'a> Talk<'a> {
    pub(super) fn new(group: Group<'a>) -> Self {
        Self { group: group.step(usize::MAX - 1), steps: 0 }
    }

    fn next(&mut self) -> Group<'a> {
        self.steps += 1;
        self.group.step(self.steps)
    }

    /// What follows may block, so no peer must be left waiting for this member's messages.
    async fn run(&mut self, collective: Collective) -> Outcome {
        self.next().stage(self.group.comm(), collective).await?;
        std::future::poll_fn(|_| self.group.call().poll_returned(None)).await
    }

    /// The sums of all members' `values`, which wrap.
    pub(super) async fn sum(&mut self, values: [u64; 2]) -> Outcome<[u64; 2]> {
        let (scratch, reduction) =
            (self.group.scratch(16), Reduction::builtin(Datatype::Uint64, Op::Sum)?);
        let buf = scratch.buf();
        write(buf, &values);
        self.run(Collective::Allreduce(Allreduce { src: buf, dst: buf, reduction })).await?;
        Ok(bytemuck::pod_read_unaligned(buf.bytes()))
    }

    /// Whether it holds for any member.
    pub(super) async fn any(&mut self, holds: bool) -> Outcome<bool> {
        Ok(self.sum([holds.into(), 0]).await?[0] > 0)
    }

    /// Waits until all members have come this far.
    pub(super) async fn meet(&mut self) -> Outcome {
        self.run(Collective::Barrier(Barrier)).await
    }

    /// The first member's `value`.
    pub(super) async fn announce(&mut self, value: u64) -> Outcome<u64> {
        let scratch = self.group.scratch(8);
        write(scratch.buf(), &value);
        self.run(Collective::Bcast(Bcast { buf: scratch.buf(), root: 0 })).await?;
        Ok(bytemuck::pod_read_unaligned(scratch.buf().bytes()))
    }

    /// Every member's `value`.
    pub(super) async fn share<T: Pod>(&mut self, value: T) -> Outcome<Vec<T>> {
        let scratch = self.group.scratch(size_of::<T>() * self.group.size());
        let dst = Blocks::Even { whole: scratch.buf(), stride: size_of::<T>() };
        let src = dst.get(self.group.rank());
        write(src, &value);
        self.run(Collective::Allgather(Allgather { src, dst })).await?;
        Ok(scratch.buf().bytes().chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// A talk that may go on at the same time as this one.
    pub(super) fn aside(&mut self) -> Self {
        Self::new(self.next())
    }

    /// Runs a job, and `beside` it something else. It ends once the job has run on all members: only
    /// then is no result due to an abort, and may a member close its connections.
    pub(super) async fn see_through(
        &mut self,
        job: impl Future<Output = Outcome>,
        beside: impl Future<Output = Outcome>,
    ) -> Outcome {
        self.group.join(self.watched(job), beside).await?;
        self.meet().await
    }

    /// Runs `wait`, which needs the other members but no message. Meanwhile each member awaits its
    /// neighbour's word that it is through, so that a dead or stalled one is named as usual.
    pub(super) async fn watched(&mut self, wait: impl Future<Output = Outcome>) -> Outcome {
        let group = self.next();
        let (rank, size) = (group.rank(), group.size());
        let own = async {
            wait.await?;
            group.signal([(rank + 1) % size]).await
        };
        group.join(own, group.await_signal((rank + size - 1) % size).into_future()).await
    }
}
