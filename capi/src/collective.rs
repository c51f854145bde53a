//! `ucc_coll_req_h`: init converts `ucc_coll_args_t` to a [`Collective`] and its [`Options`]; post and
//! finalize only call the core. `ucc_collective_test` is inline in the header.
//!
//! Callers leave junk in every field that the collective, this rank's role or IN_PLACE makes needless.
//! The table above `ucc_coll_args_t` in the header says which those are, and this file follows it.

use std::time::Duration;

use plenum::{
    Error, ErrorKind, Kind, Result,
    raw::{
        Allgather, Allreduce, Alltoall, Barrier, Bcast, BlockList, Blocks, Buf, Callback,
        Collective, Fan, Gather, Options, Reduce, ReduceScatter, Reduction, Request, Scatter,
        Status,
    },
};
use plenum_components::error;

use crate::{
    abi::{self, BufferInfo, CollArgs, Side},
    buffers::Elements,
    datatype::Type,
    handle::Handle,
    onesided,
    pointers::{In, Out, RequestHandle},
    rejected::{post_barrier_instead, repair_count},
    status::guard,
    team::{ReadyTeam, Team},
};

/// A timeout of this many seconds (some 30 years) or more never expires.
const NO_TIMEOUT: f64 = 1e9;

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_init(
    args: In<CollArgs>,
    request: Out<RequestHandle>,
    team: Handle<Team>,
) -> Status {
    guard(
        "ucc_collective_init",
        #[inline(always)]
        || init(args, request, team).map(drop),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_init_and_post(
    args: In<CollArgs>,
    request: Out<RequestHandle>,
    team: Handle<Team>,
) -> Status {
    guard("ucc_collective_init_and_post", || {
        let request = init(args, request, team)?.get()?;
        // The callback may finalize the request, but runs only if the post succeeds.
        request.post().or_else(|error| request.finalize().and(Err(error)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_post(request: RequestHandle) -> Status {
    guard(
        "ucc_collective_post",
        #[inline(always)]
        || request.get()?.post(),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ucc_collective_finalize(request: RequestHandle) -> Status {
    guard(
        "ucc_collective_finalize",
        #[inline(always)]
        || request.get()?.finalize(),
    )
}

/// Creates the request. Each common collective without options (as in MPI's blocking calls) gets its
/// own copy of the code, from which the compiler removes the branches for all the others.
#[inline(always)]
fn init(
    args: In<CollArgs>,
    mut handle: Out<RequestHandle>,
    team: Handle<Team>,
) -> Result<RequestHandle> {
    const OPTION_FIELDS: u64 =
        abi::COLL_ARGS_FIELD_TAG | abi::COLL_ARGS_FIELD_ACTIVE_SET | abi::COLL_ARGS_FIELD_CB;
    const OPTION_FLAGS: u64 = abi::COLL_ARGS_FLAG_PERSISTENT | abi::COLL_ARGS_FLAG_TIMEOUT;

    let (args, team, handle) = (args.get("args")?, team.get()?.ready()?, handle.get("request")?);
    let flags = flags_of(args);
    let has_options = args.mask & OPTION_FIELDS != 0 || flags & OPTION_FLAGS != 0;
    macro_rules! specialise {
        ($($common:ident)*) => {
            match args.coll_type {
                _ if has_options => init_any(args, team, flags),
                $(bit if bit == 1 << Kind::$common as u8 => {
                    init_plain::<{ Kind::$common as u8 }>(args, team, flags)
                })*
                _ => init_any(args, team, flags),
            }
        };
    }
    let request = specialise!(Barrier Bcast Allreduce Reduce ReduceScatter Allgather Alltoall)?;
    Ok(*handle.write(RequestHandle::new(request)))
}

/// Takes the fields of [`Arguments`] one by one, so that they are passed in registers.
#[inline(never)]
fn init_plain<const KIND: u8>(args: &CollArgs, team: &ReadyTeam, flags: u64) -> Result<Request> {
    let arguments = Arguments { args, team, flags };
    let options = Options { blocking: arguments.is_blocking(), ..Options::default() };
    let request = arguments.init_as(const { Kind::from_repr(KIND).unwrap() }, &options);
    request.or_else(|error| init_again(args, team, error))
}

/// The general way fails likewise, and then handles the error. The flags are read again, so that a call
/// which succeeds need not keep them. A refused call is not tried again, because it may have been numbered.
#[cold]
#[inline(never)]
fn init_again(args: &CollArgs, team: &ReadyTeam, error: Error) -> Result<Request> {
    match error.kind() {
        ErrorKind::Unsupported => Err(error),
        _ => init_any(args, team, flags_of(args)),
    }
}

#[inline(always)]
fn flags_of(args: &CollArgs) -> u64 {
    // SAFETY: the field is paired with its own bit.
    unsafe { args.flags.get_if(args.mask, abi::COLL_ARGS_FIELD_FLAGS) }.unwrap_or(0)
}

#[inline(never)]
fn init_any(args: &CollArgs, team: &ReadyTeam, flags: u64) -> Result<Request> {
    let (arguments, bit) = (Arguments { args, team, flags }, args.coll_type);
    let kind = Kind::IN_UCC.get(bit.trailing_zeros() as usize).filter(|_| bit.is_power_of_two());
    let kind = *kind.ok_or_else(|| error!(Invalid, "there is no collective type {bit:#x}"))?;
    let options = arguments.options()?;
    let has_work_buffer = args.mask & abi::COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER != 0;
    // SAFETY: the C caller has filled in an alltoallv, and lets the callback run on any thread.
    unsafe {
        if kind == Kind::Alltoallv
            && has_work_buffer
            && onesided::is_onesided(args, flags, &team.core)?
        {
            let put = onesided::describe(args, flags, &team.core, &team.segments)?;
            return team.core.init(Collective::Put(put), &options);
        }
    }
    arguments.init_as(kind, &options).or_else(|error| arguments.recover(kind, &options, error))
}

/// One rank's arguments. The C caller has filled in `args` as the header requires of this rank of `team`.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    args: &'a CollArgs,
    team: &'a ReadyTeam,
    flags: u64,
}

impl Arguments<'_> {
    #[inline(always)]
    fn is_blocking(&self) -> bool {
        self.flags & abi::COLL_ARGS_HINT_OPTIMIZE_LATENCY != 0
    }

    fn options(&self) -> Result<Options> {
        let Self { args, flags, .. } = *self;
        // SAFETY: each field is paired with its own bit.
        let (tag, active_set, callback, seconds) = unsafe {
            (
                args.tag.get_if(args.mask, abi::COLL_ARGS_FIELD_TAG),
                args.active_set.get_if(args.mask, abi::COLL_ARGS_FIELD_ACTIVE_SET),
                args.cb.get_if(args.mask, abi::COLL_ARGS_FIELD_CB),
                args.timeout.get_if(flags, abi::COLL_ARGS_FLAG_TIMEOUT),
            )
        };
        if callback.is_some() {
            self.team.workarounds.check_callback()?;
        }
        Ok(Options {
            persistent: flags & abi::COLL_ARGS_FLAG_PERSISTENT != 0,
            blocking: self.is_blocking(),
            tag,
            active_set,
            timeout: seconds.map_or(Ok(None), timeout)?,
            callback: callback.and_then(|cb| Some(Callback { function: cb.cb?, data: cb.data })),
        })
    }

    #[inline(always)]
    fn init_as(self, kind: Kind, options: &Options) -> Result<Request> {
        self.team.workarounds.check_kind(kind)?;
        // SAFETY: the header lets the callback run on whichever thread makes progress.
        unsafe {
            self.team.core.init_with(
                #[inline(always)]
                || self.collective(kind),
                options,
            )
        }
    }

    /// Tries a rejected call again with a repaired count, if there is one.
    #[cold]
    fn recover(self, kind: Kind, options: &Options, error: Error) -> Result<Request> {
        if error.kind() == ErrorKind::Unsupported {
            return Err(error);
        }
        let (team, caller) = (&self.team.core, self.team.workarounds.caller);
        // SAFETY: the C caller has filled in the arguments.
        let repaired = unsafe { repair_count(self.args, kind, self.in_place(), team, caller) };
        let retry = |args| Arguments { args: &args, ..self }.init_as(kind, options);
        repaired.map_or(Err(error), retry).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => error,
            _ if caller.falls_back_alone() => post_barrier_instead(team, &error),
            _ => error,
        })
    }

    #[inline(always)]
    fn collective(&self, kind: Kind) -> Result<Collective<'static>> {
        let Self { args, team, .. } = *self;
        let is_v = matches!(kind, Kind::Allgatherv | Kind::Gatherv | Kind::Scatterv);
        // SAFETY: each arm reads only the fields that the header requires for that collective.
        unsafe {
            Ok(match kind {
                Kind::Barrier => Collective::Barrier(Barrier),
                Kind::Bcast => {
                    Collective::Bcast(Bcast { buf: args.src.info.whole()?, root: args.root.get() })
                }
                Kind::Allreduce => {
                    let (src, dst, reduction) = self.whole_reduction()?;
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
                        self.whole_reduction()?
                    } else {
                        let src = &args.src.info;
                        (src.whole()?, Buf::EMPTY, self.reduction(src.datatype, src.datatype)?)
                    };
                    Collective::Reduce(Reduce { src, dst, reduction, root })
                }
                Kind::Allgather | Kind::Allgatherv => {
                    let (dst, src) = self.all_and_own(&args.dst, &args.src, is_v)?;
                    Collective::Allgather(Allgather { src, dst })
                }
                Kind::Gather | Kind::Gatherv => {
                    let (dst, src) = self.rooted(&args.dst, &args.src, is_v)?;
                    Collective::Gather(Gather { src, dst, root: args.root.get() })
                }
                Kind::Scatter | Kind::Scatterv => {
                    let (src, dst) = self.rooted(&args.src, &args.dst, is_v)?;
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
                Kind::Scan | Kind::Exscan => unreachable!("the C API has no {kind}"),
            })
        }
    }

    #[inline(always)]
    fn in_place(&self) -> bool {
        self.flags & abi::COLL_ARGS_FLAG_IN_PLACE != 0
    }

    /// The side that holds the input: `dst` if the call is in place, and otherwise `src`.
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
        Ok(Type(input).reduction(op, self.team.workarounds)?.over(self.team.core.size()))
    }

    /// # Safety
    /// The collective is a reduction of which this rank gets the whole result.
    #[inline(always)]
    unsafe fn whole_reduction(&self) -> Result<(Buf<'static>, Buf<'static>, Reduction)> {
        // SAFETY: the caller's promise.
        unsafe {
            let (src, dst) = (&self.input().info, &self.args.dst.info);
            Ok((src.whole()?, dst.whole()?, self.reduction(src.datatype, dst.datatype)?))
        }
    }

    /// The blocks of `all` ranks, and this rank's `own` block. In place, that is one of `all`.
    ///
    /// # Safety
    /// `all` is filled in, as `info_v` if `is_v`. So is `own`, unless the call is in place.
    #[inline(always)]
    unsafe fn all_and_own(
        &self,
        all: &Side,
        own: &Side,
        is_v: bool,
    ) -> Result<(Blocks<'static>, Buf<'static>)> {
        let team = &self.team.core;
        // SAFETY: the caller's promise.
        unsafe {
            let all = match is_v {
                true => all.info_v.blocks(team.size(), self.flags)?,
                false => all.info.blocks(team.size())?,
            };
            let own = if self.in_place() { all.get(team.rank()) } else { own.info.whole()? };
            Ok((all, own))
        }
    }

    /// As [`Self::all_and_own`] at the root. Other ranks have only their `own`, and ignore IN_PLACE.
    ///
    /// # Safety
    /// The collective is a gather or scatter, with these sides.
    #[inline(always)]
    unsafe fn rooted(
        &self,
        all: &Side,
        own: &Side,
        is_v: bool,
    ) -> Result<(Blocks<'static>, Buf<'static>)> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.args.root.get() == self.team.core.rank(), is_v) {
                (true, _) => self.all_and_own(all, own, is_v),
                (false, false) => Ok((Blocks::NONE, own.info.whole()?)),
                (false, true) => Ok((Blocks::Varied(BlockList::default()), own.info.whole()?)),
            }
        }
    }

    /// # Safety
    /// The collective is a reduce_scatterv.
    unsafe fn reduce_scatterv(self) -> Result<ReduceScatter<'static>> {
        let (rank, members) = (self.team.core.rank(), self.team.core.size());
        // SAFETY: the caller's promise.
        unsafe {
            let output = self.args.dst.info_v;
            // The input's blocks follow one another.
            let blocks = output.counts(members, self.flags)?.scan(0, |end: &mut i64, count| {
                Some((std::mem::replace(end, end.wrapping_add(count)), count))
            });
            if self.in_place() {
                let src = output.elements()?.blocks(blocks)?;
                let reduction = self.reduction(output.datatype, output.datatype)?;
                return Ok(ReduceScatter { dst: src.get(rank), src, reduction });
            }
            let input @ BufferInfo { buffer, count, datatype, mem_type } = self.args.src.info;
            let src = Elements::new(buffer, datatype, mem_type)?.blocks(blocks)?;
            if src.total() > input.whole()?.len() {
                return Err(error!(Invalid, "the counts add up to more than src's {count}"));
            }
            let reduction = self.reduction(datatype, output.datatype)?;
            let count = src.get(rank).len() / Type(datatype).size()?;
            Ok(ReduceScatter { src, dst: output.elements()?.slice(0, count as u64)?, reduction })
        }
    }
}

fn timeout(seconds: f64) -> Result<Option<Duration>> {
    match seconds {
        NO_TIMEOUT.. => Ok(None),
        0.0.. => Ok(Some(Duration::from_secs_f64(seconds))),
        _ => Err(error!(Invalid, "a timeout cannot be {seconds} seconds")),
    }
}
