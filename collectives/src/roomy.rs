//! Fits a call whose receiver gives more room than is sent, as MPIs allow, to what is really sent.
//!
//! The size of a call selects its algorithm, so the roomy rank must learn the true size to meet the others.
//! A rank that also sends to itself sees it in its own arguments. The receiver of a bcast, a scatter or a
//! gather sees it in its first message, before it has sent anything, and so can start again. Blocks that
//! go straight from one rank to another are dealt with as they come, in `p2p/roomy.rs`.

use std::rc::Rc;

use plenum_components::{Kind, link::Peer};

use crate::{
    Algorithm, Allgather, Alltoall, Blocks, Buf, Collective, Communicator, Gather, Plan, Signature,
    p2p::{Group, Outcome, Started, warn_of_room},
};

/// How a roomy call is to run instead.
pub struct Fitted {
    /// What its messages say.
    pub signature: Signature,
    /// `None` if it needs no peer, or if the user's rules refuse it.
    pub plan: Option<Rc<Plan>>,
}

impl Fitted {
    /// By the usual plan for `signature`, which is how the other ranks run it.
    fn usual(comm: &Communicator, signature: Signature) -> Self {
        Self { signature, plan: comm.plan(signature).ok().flatten().cloned() }
    }

    /// By an `algorithm` of this file. That cannot join the other ranks in a GPU transport's call.
    fn through(self, algorithm: &'static Algorithm) -> Option<Self> {
        // A refusal must stay one, since the other ranks get it too.
        if self.plan.is_none() && !self.signature.is_empty() {
            return Some(self);
        }
        let plan = self.plan.filter(|plan| plan.gpu.is_empty() || !plan.is_worth_a_vote)?;
        Some(Self { plan: Some(Rc::new(Plan { algorithm, ..Plan::clone(&plan) })), ..self })
    }
}

impl Collective<'_> {
    /// For a call that has failed its [check](Self::check): fits it, if the only fault is too much room for
    /// this rank's own share.
    pub fn fit_own_share(&mut self, comm: &Communicator) -> Option<Fitted> {
        let (rank, size) = (comm.rank(), comm.size());
        let own = |blocks: &Blocks| blocks.has(size).then(|| blocks.get(rank).len());
        let (sent, room) = match self {
            Self::Scatter(args) if args.root == rank => (own(&args.src)?, args.dst.len()),
            Self::Gather(args) if args.root == rank => (args.src.len(), own(&args.dst)?),
            Self::Allgather(args) => (args.src.len(), own(&args.dst)?),
            Self::Alltoall(args) => (own(&args.src)?, own(&args.dst)?),
            _ => return None,
        };
        (room > sent).then_some(())?;
        let kind = self.kind_and_bytes(size).0;
        (!may_be_overflow(kind, (room - sent).saturating_mul(size))).then_some(())?;
        let usual = |call: &Collective| Some(Fitted::usual(comm, call.check(rank, size).ok()?));
        let fitted = match self {
            Self::Allgather(Allgather { dst, .. }) if size > 1 => {
                usual(&in_place_allgather(dst, rank))?.through(&PADDED)
            }
            Self::Gather(args) if size > 1 && !args.dst.is_varied() => fit_gather(args, comm, sent),
            Self::Alltoall(Alltoall { src, dst: Blocks::Even { whole, .. } }) if size > 1 => {
                let dst = Blocks::Even { whole: whole.slice(0, sent * size), stride: sent };
                usual(&Collective::Alltoall(Alltoall { src: src.clone(), dst }))?.through(&PACKED)
            }
            Self::Allgather(Allgather { dst, .. })
            | Self::Gather(Gather { dst, .. })
            | Self::Alltoall(Alltoall { dst, .. }) => {
                dst.truncate_block(rank, sent);
                usual(self)
            }
            Self::Scatter(args) => {
                args.dst = args.dst.slice(0, sent);
                usual(self)
            }
            _ => None,
        };
        fitted.inspect(|fitted| warn_of_room(fitted.signature.kind(), room, sent))
    }

    /// Fits a running call, whose signature is `ours`, to a message that says `theirs`.
    pub fn fit_to_sender(
        &mut self,
        comm: &Communicator,
        ours: Signature,
        theirs: Signature,
    ) -> Option<Fitted> {
        let is_root = self.root() == Some(comm.rank());
        let is_unfitted = self.kind_and_bytes(comm.size()).1 == ours.bytes();
        (is_unfitted && ours.is_roomy_for(theirs)).then_some(())?;
        (!may_be_overflow(ours.kind(), ours.bytes() - theirs.bytes())).then_some(())?;
        let blocks = if ours.kind() == Kind::Bcast { 1 } else { comm.size() };
        let (room, sent) = (ours.bytes() / blocks, theirs.bytes() / blocks);
        let fitted = match self {
            Self::Bcast(crate::Bcast { buf: dst, .. })
            | Self::Scatter(crate::Scatter { dst, .. })
                if !is_root =>
            {
                *dst = dst.slice(0, sent);
                Some(Fitted::usual(comm, theirs))
            }
            Self::Gather(args) if is_root => fit_gather(args, comm, sent),
            _ => None,
        };
        fitted.inspect(|_| warn_of_room(ours.kind(), room, sent))
    }
}

impl Plan {
    /// Whether a call that runs as `ours` by this plan takes a message of the other size `theirs`.
    pub fn takes(&self, comm: &Communicator, ours: Signature, theirs: Signature) -> bool {
        let is_sent_direct = || comm.plan(theirs).ok().flatten().is_some_and(|it| it.is_direct());
        let is_roomy_gather = ours.kind() == Kind::Gather && ours.is_roomy_for(theirs);
        is_roomy_gather && self.is_direct() && is_sent_direct()
    }

    /// Whether a rank that runs `ours` by this plan may yet meet `peer`, which has called `theirs`. If it
    /// turns out that they cannot, a rank that receives finds that out from a message.
    pub fn may_meet(
        &self,
        comm: &Communicator,
        peer: Peer,
        ours: Signature,
        theirs: Signature,
    ) -> bool {
        match ours.kind() {
            Kind::Bcast | Kind::Scatter => ours.is_same_but_for_size(theirs),
            Kind::Gather if ours.root() == comm.rank() => ours.is_roomy_for(theirs),
            Kind::Gather if comm.members().get(ours.root()) == peer => theirs.is_roomy_for(ours),
            Kind::Gather => ours.is_same_but_for_size(theirs) && self.is_direct(),
            _ => false,
        }
    }

    /// Whether each rank of a gather sends straight to the root, and so may send an amount of its own.
    fn is_direct(&self) -> bool {
        self.algorithm.name == "direct"
    }
}

/// Whether `spare` bytes of room, over all ranks, could be data that the sender's count has lost. Open MPI
/// passes the total that these collectives send as an `int`, which drops multiples of 2^32 elements.
fn may_be_overflow(kind: Kind, spare: usize) -> bool {
    matches!(kind, Kind::Scatter | Kind::Alltoall) && spare as u64 >= 1 << 32
}

/// The root of a gather has learnt that some rank sends `sent` bytes.
fn fit_gather(args: &Gather<'_>, comm: &Communicator, sent: usize) -> Option<Fitted> {
    let signature = Signature::new(Kind::Gather, sent * comm.size(), args.root, None);
    let fitted = Fitted::usual(comm, signature);
    if fitted.plan.as_deref().is_some_and(Plan::is_direct) {
        Some(Fitted { signature: signature.with_bytes(args.dst.total()), ..fitted })
    } else {
        fitted.through(&PACKED)
    }
}

fn in_place_allgather<'a>(dst: &Blocks<'a>, rank: usize) -> Collective<'a> {
    Collective::Allgather(Allgather { src: dst.get(rank), dst: dst.clone() })
}

/// Copies `src` to the start of `room`.
fn copy_into<'a>(group: Group<'a>, room: Buf<'a>, src: Buf<'a>) -> Started<'a> {
    group.copy(room.slice(0, src.len()), src)
}

macro_rules! roomy_algorithm {
    ($run:ident) => {
        Algorithm {
            kinds: &[],
            name: stringify!($run),
            about: "",
            hierarchical: false,
            start: |call, comm, tuning, phase, collective| {
                let group = Group::new(call, &comm.topology, tuning, phase);
                Started::new(call, move || $run(group, comm, collective))
            },
        }
    };
}

static PADDED: Algorithm = roomy_algorithm!(padded);
static PACKED: Algorithm = roomy_algorithm!(packed);

/// An allgather in which this rank sends all of its block of the output, after copying its input to the
/// start of that. So ranks may send different amounts.
async fn padded(group: Group<'_>, comm: &Communicator, collective: &Collective<'_>) -> Outcome {
    let Collective::Allgather(Allgather { src, dst }) = collective else { unreachable!() };
    copy_into(group, dst.get(group.rank()), *src).await?;
    comm.run(group, in_place_allgather(dst, group.rank())).await
}

/// The usual gather or alltoall into scratch, and from there into the roomy blocks.
async fn packed(group: Group<'_>, comm: &Communicator, collective: &Collective<'_>) -> Outcome {
    let scratch = group.scratch(group.call.signature.bytes())?;
    let (whole, stride) = (scratch.buf(), scratch.buf().len() / group.size());
    let dst = Blocks::Even { whole, stride };
    let (inner, output) = match collective {
        Collective::Alltoall(args) => {
            (Collective::Alltoall(Alltoall { src: args.src.clone(), dst }), &args.dst)
        }
        &Collective::Gather(Gather { src, dst: ref output, root }) => {
            // The root's own share may be longer than the others'.
            copy_into(group, output.get(root), src).await?;
            (Collective::Gather(Gather { src: src.slice(0, stride), dst, root }), output)
        }
        _ => unreachable!(),
    };
    comm.run(group, inner).await?;
    for rank in 0..group.size() {
        copy_into(group, output.get(rank), whole.slice(rank * stride, stride)).await?;
    }
    Ok(())
}
