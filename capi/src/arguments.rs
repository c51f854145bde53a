//! From `ucc_coll_args_t` to a [`Collective`] and its [`Options`].
//!
//! Callers leave junk in every field that the collective, this rank's role or IN_PLACE makes needless.
//! The table above `ucc_coll_args_t` in the header says which those are, and this file follows it.

use std::time::Duration;

use plenum::{
    Kind, Result,
    raw::{
        ActiveSet, Allgather, Allreduce, Alltoall, Barrier, Bcast, BlockList, Blocks, Buf,
        Callback, Collective, Fan, Gather, Options, Reduce, ReduceScatter, Reduction, Request,
        Scatter,
    },
};
use plenum_components::error;

use crate::{
    abi::{self, BufferInfo, CollArgs, Side},
    datatype::Type,
    side::Elements,
    team::Made,
};

/// A timeout of more seconds than this, some 30 years, is none.
const FOR_EVER: f64 = 1e9;

/// One rank's arguments.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    args: &'a CollArgs,
    team: &'a Made,
    flags: u64,
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// `args` is filled in as the header asks of this member of `team`.
    #[inline(always)]
    pub(crate) unsafe fn new(args: &'a CollArgs, team: &'a Made) -> Self {
        // SAFETY: this is the field's bit.
        let flags = unsafe { args.flags.get_if(args.mask, abi::COLL_ARGS_FIELD_FLAGS) };
        Self { args, team, flags: flags.unwrap_or(0) }
    }

    #[inline(always)]
    fn is_blocking(&self) -> bool {
        self.flags & abi::COLL_ARGS_HINT_OPTIMIZE_LATENCY != 0
    }

    /// Whether any of the [`Options`] is set, besides `blocking`.
    #[inline(always)]
    fn has_options(&self) -> bool {
        const FIELDS: u64 =
            abi::COLL_ARGS_FIELD_TAG | abi::COLL_ARGS_FIELD_ACTIVE_SET | abi::COLL_ARGS_FIELD_CB;
        const FLAGS: u64 = abi::COLL_ARGS_FLAG_PERSISTENT | abi::COLL_ARGS_FLAG_TIMEOUT;
        self.args.mask & FIELDS != 0 || self.flags & FLAGS != 0
    }

    fn options(&self) -> Result<Options> {
        let Self { args, flags, .. } = *self;
        // SAFETY: these are the fields' bits.
        let (tag, set, callback, seconds) = unsafe {
            (
                args.tag.get_if(args.mask, abi::COLL_ARGS_FIELD_TAG),
                args.active_set.get_if(args.mask, abi::COLL_ARGS_FIELD_ACTIVE_SET),
                args.cb.get_if(args.mask, abi::COLL_ARGS_FIELD_CB),
                args.timeout.get_if(flags, abi::COLL_ARGS_FLAG_TIMEOUT),
            )
        };
        Ok(Options {
            persistent: flags & abi::COLL_ARGS_FLAG_PERSISTENT != 0,
            blocking: self.is_blocking(),
            tag,
            active_set: set.map(|abi::ActiveSet { start, stride, size }| ActiveSet {
                start,
                stride,
                size,
            }),
            timeout: seconds.map_or(Ok(None), timeout)?,
            callback: callback.and_then(|cb| Some(Callback { function: cb.cb?, data: cb.data })),
        })
    }

    /// Makes the request. A common collective without options, as MPI's blocking calls are, has its
    /// own copy of init, from which the compiler drops all that is for the others.
    #[inline(always)]
    pub(crate) fn init(self) -> Result<Request> {
        const fn bit(kind: Kind) -> u32 {
            1 << kind as u8
        }
        let Self { args, team, flags } = self;
        macro_rules! apart {
            ($($common:ident)*) => {
                match args.coll_type {
                    _ if self.has_options() => Self::init_any(args, team, flags),
                    $(given if given == bit(Kind::$common) => {
                        Self::init_plain::<{ Kind::$common as u8 }>(args, team, flags)
                    })*
                    _ => Self::init_any(args, team, flags),
                }
            };
        }
        apart!(Barrier Bcast Allreduce Reduce ReduceScatter Allgather Alltoall)
    }

    /// It takes the arguments in their parts, which travel in registers.
    #[inline(never)]
    fn init_plain<const KIND: u8>(
        args: &'a CollArgs,
        team: &'a Made,
        flags: u64,
    ) -> Result<Request> {
        let arguments = Self { args, team, flags };
        let options = Options { blocking: arguments.is_blocking(), ..Options::default() };
        arguments.init_as(const { Kind::from_repr(KIND).unwrap() }, &options)
    }

    #[inline(never)]
    fn init_any(args: &'a CollArgs, team: &'a Made, flags: u64) -> Result<Request> {
        let (arguments, bit) = (Self { args, team, flags }, args.coll_type);
        let kind = Kind::from_repr(bit.trailing_zeros() as u8).filter(|_| bit.is_power_of_two());
        let kind = kind.ok_or_else(|| error!(Invalid, "there is no collective type {bit:#x}"))?;
        arguments.init_as(kind, &arguments.options()?)
    }

    #[inline(always)]
    fn init_as(self, kind: Kind, options: &Options) -> Result<Request> {
        self.team.quirks.check_kind(kind)?;
        // SAFETY: the API runs callbacks on whichever thread makes progress.
        unsafe {
            self.team.core.init_with(
                #[inline(always)]
                || self.collective(kind),
                options,
            )
        }
    }

    #[inline(always)]
    fn collective(&self, kind: Kind) -> Result<Collective> {
        let Self { args, team, .. } = *self;
        let varied = matches!(kind, Kind::Allgatherv | Kind::Gatherv | Kind::Scatterv);
        // SAFETY: each arm reads only what the header asks for, as `new` was promised.
        unsafe {
            Ok(match kind {
                Kind::Barrier => Collective::Barrier(Barrier),
                Kind::Bcast => {
                    Collective::Bcast(Bcast { buf: args.src.info.whole()?, root: args.root.get() })
                }
                Kind::Allreduce => {
                    let (src, dst, reduction) = self.input_and_output()?;
                    Collective::Allreduce(Allreduce { src, dst, reduction })
                }
                Kind::Alltoall => Collective::Alltoall(Alltoall {
                    dst: args.dst.info.blocks(team.core.size())?,
                    src: self.input().info.blocks(team.core.size())?,
                }),
                Kind::Fanin => Collective::Fanin(Fan { root: args.root.get() }),
                Kind::Fanout => Collective::Fanout(Fan { root: args.root.get() }),
                Kind::Reduce => {
                    let root = args.root.get();
                    let (src, dst, reduction) = if root == team.core.rank() {
                        self.input_and_output()?
                    } else {
                        let src = &args.src.info;
                        (src.whole()?, Buf::EMPTY, self.reduction(src.datatype, src.datatype)?)
                    };
                    Collective::Reduce(Reduce { src, dst, reduction, root })
                }
                Kind::Allgather | Kind::Allgatherv => {
                    let (dst, src) = self.all_and_own(&args.dst, &args.src, varied)?;
                    Collective::Allgather(Allgather { src, dst })
                }
                Kind::Gather | Kind::Gatherv => {
                    let (dst, src) = self.rooted(&args.dst, &args.src, varied)?;
                    Collective::Gather(Gather { src, dst, root: args.root.get() })
                }
                Kind::Scatter | Kind::Scatterv => {
                    let (src, dst) = self.rooted(&args.src, &args.dst, varied)?;
                    Collective::Scatter(Scatter { src, dst, root: args.root.get() })
                }
                Kind::Alltoallv => Collective::Alltoall(Alltoall {
                    src: self.input().info_v.blocks(team.core.size(), self.flags)?,
                    dst: args.dst.info_v.blocks(team.core.size(), self.flags)?,
                }),
                Kind::ReduceScatter => {
                    let (src, dst) = self.all_and_own(self.input(), &args.dst, false)?;
                    let input = self.input().info.datatype;
                    let reduction = self.reduction(input, args.dst.info.datatype)?;
                    Collective::ReduceScatter(ReduceScatter { src, dst, reduction })
                }
                Kind::ReduceScatterv => Collective::ReduceScatter(self.reduce_scatterv()?),
            })
        }
    }

    #[inline(always)]
    fn in_place(&self) -> bool {
        self.flags & abi::COLL_ARGS_FLAG_IN_PLACE != 0
    }

    /// The side that holds the input, where in place means that the destination does.
    #[inline(always)]
    fn input(&self) -> &Side {
        if self.in_place() { &self.args.dst } else { &self.args.src }
    }

    /// # Safety
    /// The collective is a reduction.
    #[inline(always)]
    unsafe fn reduction(&self, input: u64, output: u64) -> Result<Reduction> {
        if input != output {
            return Err(error!(Invalid, "a reduction's src and dst have different datatypes"));
        }
        // SAFETY: the caller's promise.
        let op = || unsafe { self.args.op.get() };
        Ok(Type(input).reduction(op, self.team.quirks)?.over(self.team.core.size()))
    }

    /// # Safety
    /// The collective is a reduction of which this rank gets the whole result.
    #[inline(always)]
    unsafe fn input_and_output(&self) -> Result<(Buf, Buf, Reduction)> {
        // SAFETY: the caller's promise.
        unsafe {
            let (src, dst) = (&self.input().info, &self.args.dst.info);
            Ok((src.whole()?, dst.whole()?, self.reduction(src.datatype, dst.datatype)?))
        }
    }

    /// The blocks of `all` members, and this one's `own`, which in place is among them.
    ///
    /// # Safety
    /// `all` is filled in, as `info_v` if `varied`. So is `own`, unless the call is in place.
    #[inline(always)]
    unsafe fn all_and_own(&self, all: &Side, own: &Side, varied: bool) -> Result<(Blocks, Buf)> {
        let team = &self.team.core;
        // SAFETY: the caller's promise.
        unsafe {
            let all = match varied {
                true => all.info_v.blocks(team.size(), self.flags)?,
                false => all.info.blocks(team.size())?,
            };
            let own = if self.in_place() { all.get(team.rank()) } else { own.info.whole()? };
            Ok((all, own))
        }
    }

    /// As [`Self::all_and_own`] at the root. The others have only their `own`, whatever IN_PLACE says.
    ///
    /// # Safety
    /// The collective is a gather or scatter, with these sides.
    #[inline(always)]
    unsafe fn rooted(&self, all: &Side, own: &Side, varied: bool) -> Result<(Blocks, Buf)> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.args.root.get() == self.team.core.rank(), varied) {
                (false, false) => Ok((Blocks::NONE, own.info.whole()?)),
                (false, true) => Ok((Blocks::Varied(BlockList::default()), own.info.whole()?)),
                (true, true) => self.all_and_own(all, own, varied),
                (true, false) => {
                    let count = self.team.quirks.total(all.info.count, || {
                        let own = (!self.in_place()).then_some(own)?.info.whole().ok()?;
                        let each = own.len() / Type(all.info.datatype).size().ok()?;
                        (each as u64).checked_mul(self.team.core.size() as u64)
                    });
                    self.all_and_own(&Side { info: BufferInfo { count, ..all.info } }, own, varied)
                }
            }
        }
    }

    /// # Safety
    /// That is the collective.
    unsafe fn reduce_scatterv(self) -> Result<ReduceScatter> {
        let (rank, members) = (self.team.core.rank(), self.team.core.size());
        // SAFETY: the caller's promise.
        unsafe {
            let output = self.args.dst.info_v;
            if self.in_place() {
                let src = output.packed(output.elements()?, members, self.flags)?;
                let reduction = self.reduction(output.datatype, output.datatype)?;
                return Ok(ReduceScatter { dst: src.get(rank), src, reduction });
            }
            let input = self.args.src.info;
            let elements = Elements::new(input.buffer, input.datatype, input.mem_type)?;
            let src = output.packed(elements, members, self.flags)?;
            if src.total() > input.whole()?.len() {
                return Err(error!(
                    Invalid,
                    "the counts add up to more than src's {}", input.count
                ));
            }
            let reduction = self.reduction(input.datatype, output.datatype)?;
            Ok(ReduceScatter { src, dst: output.block_at_start(rank, self.flags)?, reduction })
        }
    }
}

fn timeout(seconds: f64) -> Result<Option<Duration>> {
    match seconds {
        FOR_EVER.. => Ok(None),
        0.0.. => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(error!(Invalid, "a timeout cannot be {seconds} seconds")),
    }
}
