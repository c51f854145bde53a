//! Reads the parameter structs that C passes when it creates an object or triggers a request.
//!
//! Only the fields that a struct's mask names are initialised. These functions take the struct as an
//! [`In`], which only C can supply, so they can trust its mask and return plain Rust values.

use std::{collections::HashSet, ffi::c_void, sync::Arc};

use plenum::{Bootstrap, MAX_MEMBERS, Result, Settings, raw::Stream};
use plenum_components::{error, memory};
use plenum_config::Caller;

use crate::{
    abi::{self, ContextParams, EpMap, EpMapArray, EpMapStrided, MemMap, TeamParams},
    caller::{SharedObject, identify},
    oob::Oob,
    open_mpi::{Clue, OpenMpi},
    pointers::{In, RequestHandle, null},
};

/// More than the tables take that are built for each member of a new team.
const BYTES_PER_MEMBER: usize = 128;

/// The caller's promise about which threads will use a library's contexts.
pub(crate) fn thread_mode(params: &In<abi::LibAttr>) -> Result<u32> {
    let abi::LibAttr { mask, thread_mode, .. } = params.get("params")?;
    // SAFETY: the field is paired with its own bit.
    let mode = unsafe { thread_mode.get_if(*mask, abi::LIB_PARAM_FIELD_THREAD_MODE) };
    match mode.unwrap_or(abi::THREAD_SINGLE) {
        mode @ ..=abi::THREAD_MULTIPLE => Ok(mode),
        mode => Err(error!(Invalid, "there is no thread mode {mode}")),
    }
}

/// What is known of the program or library that has created a context.
pub(crate) struct Client {
    pub(crate) caller: Caller,
    pub(crate) open_mpi: Option<OpenMpi>,
    /// The memory that it has mapped for one-sided collectives.
    pub(crate) segments: Arc<[MemMap]>,
}

/// Creates the context that `params` describes, and returns it with its client and its type.
pub(crate) fn create_context(
    params: &In<ContextParams>,
    library: &plenum::Library,
    thread_mode: u32,
    mut settings: Settings,
) -> Result<(plenum::Context, Client, u32)> {
    let ContextParams { mask, r#type, oob, mem_params, .. } = params.get("params")?;
    // SAFETY: each field is paired with its own bit, and the oob is the caller's. Unless the mode is
    // MULTIPLE, the caller has promised to call from one thread, so the context needs no lock.
    unsafe {
        let r#type = r#type.get_if(*mask, abi::CONTEXT_PARAM_FIELD_TYPE);
        let oob = oob.get_if(*mask, abi::CONTEXT_PARAM_FIELD_OOB);
        let mapped = mem_params.get_if(*mask, abi::CONTEXT_PARAM_FIELD_MEM_PARAMS);
        let segments =
            mapped.filter(|mapped| !mapped.segments.is_null()).map_or(&[][..], |mapped| {
                std::slice::from_raw_parts(mapped.segments, mapped.n_segments as usize)
            });
        let object = oob.and_then(|oob| SharedObject::holding(oob.allgather? as *const c_void));
        let caller = identify(settings.prefix(), object.as_ref());
        let open_mpi =
            object.as_ref().filter(|_| caller.is_open_mpi()).and_then(OpenMpi::in_object);
        settings.set_caller(caller);
        let mut oob = oob.map(|oob| Oob::new(oob)).transpose()?;
        let bootstrap = oob.as_mut().map(|oob| oob as &mut dyn Bootstrap);
        let concurrent = thread_mode == abi::THREAD_MULTIPLE;
        let context = plenum::Context::with(library, settings, bootstrap, concurrent)?;
        Ok((
            context,
            Client { caller, open_mpi, segments: segments.into() },
            r#type.unwrap_or(abi::CONTEXT_SHARED),
        ))
    }
}

/// The CUDA stream of an execution engine, or `None` if the engine is a CPU thread.
pub(crate) fn engine_stream(params: &In<abi::EeParams>) -> Result<Option<Stream>> {
    let params = params.get("params")?;
    match params.ee_type {
        abi::EE_CPU_THREAD => Ok(None),
        abi::EE_CUDA_STREAM if plenum_gpu::is_present() => {
            // SAFETY: for this type, the header requires a stream that outlives the engine.
            Ok(Some(unsafe { Stream::new(params.ee_context.get()) }))
        }
        abi::EE_CUDA_STREAM => Err(error!(Unsupported, "no GPU is in use: `plenum info` says why")),
        n => Err(error!(Unsupported, "engine type {n} is not a CPU thread or a CUDA stream")),
    }
}

/// The event given to `ucc_collective_triggered_post`. Unlike other events, it must name a request.
#[repr(transparent)]
pub(crate) struct Trigger(In<abi::Event>);

impl Trigger {
    pub(crate) fn request(&self) -> Result<RequestHandle> {
        // SAFETY: the header requires the field in a trigger.
        Ok(unsafe { self.0.get("the event")?.req.get() })
    }
}

/// A team's members, which `ucc_team_params_t` can name in many ways.
pub(crate) enum Members {
    /// Whoever takes part in this allgather. The caller is `rank` among them.
    OutOfBand { oob: Oob, rank: usize },
    /// These ranks of the context. The `clue` means something only if the client is Open MPI.
    Listed { ranks: Vec<usize>, id: u64, clue: Option<Clue> },
    /// Processes of several MPI jobs. The MPI gives no way to reach those outside the context.
    OfSeveralJobs,
}

impl Members {
    pub(crate) fn read(
        params: &In<TeamParams>,
        context: &plenum::Context,
        client: &Client,
    ) -> Result<Self> {
        let (params, context_rank) = (params.get("params")?, context.rank());
        let mask = params.mask;
        // SAFETY: each field is paired with its own bit.
        let (ep, range, list, size, oob, map, id) = unsafe {
            (
                params.ep.get_if(mask, abi::TEAM_PARAM_FIELD_EP),
                params.ep_range.get_if(mask, abi::TEAM_PARAM_FIELD_EP_RANGE),
                params.ep_list.get_if(mask, abi::TEAM_PARAM_FIELD_EP_LIST),
                params.team_size.get_if(mask, abi::TEAM_PARAM_FIELD_TEAM_SIZE),
                params.oob.get_if(mask, abi::TEAM_PARAM_FIELD_OOB),
                params.ep_map.get_if(mask, abi::TEAM_PARAM_FIELD_EP_MAP),
                params.id.get_if(mask, abi::TEAM_PARAM_FIELD_ID),
            )
        };
        let size =
            team_size([size, oob.map(|oob| oob.n_oob_eps.into()), map.map(|map| map.ep_num)])?;
        memory::check(size * BYTES_PER_MEMBER)?;
        let rank = ep.filter(|_| range == Some(abi::COLLECTIVE_EP_RANGE_CONTIG));
        if let Some(rank) = rank.filter(|&rank| rank >= size as u64) {
            return Err(error!(Invalid, "ep {rank} is outside a team of {size}"));
        }
        if let Some(oob) = oob {
            let rank = rank.unwrap_or(oob.oob_ep.into()) as usize;
            // SAFETY: the oob is the caller's.
            return Ok(Self::OutOfBand { oob: unsafe { Oob::new(oob) }?, rank });
        }

        // SAFETY: the caller's map or list has an entry for each member.
        let ranks = unsafe {
            match (map, list) {
                (Some(map), _) => mapped(map)?,
                (None, Some(list)) => listed(EpMapArray { map: list.cast(), elem_size: 8 }, size)?,
                (None, None) => (0..size).collect(),
            }
        };
        let clue = map.and_then(|map| match map.r#type {
            abi::EP_MAP_FULL if id == Some(0) => Some(Clue::World),
            // SAFETY: the map has the form that its type names.
            abi::EP_MAP_CB => Some(Clue::Argument(unsafe { map.form.cb.cb_ctx })),
            _ => None,
        });
        if client.caller.falls_back_alone() {
            // Each member goes by its rank in its own job, so most strangers repeat a rank or lie outside.
            let in_context: HashSet<_> =
                ranks.iter().filter(|&&rank| rank < context.size()).collect();
            let asked = client.open_mpi.zip(clue.filter(|clue| !matches!(clue, Clue::World)));
            if in_context.len() < size
                || asked.is_some_and(|(mpi, clue)| mpi.spans_jobs(clue, size))
            {
                return Ok(Self::OfSeveralJobs);
            }
        }
        if let Some(rank) =
            rank.map(|rank| rank as usize).filter(|&rank| ranks[rank] != context_rank)
        {
            return Err(error!(
                Invalid,
                "the caller is rank {context_rank} of the context, but its ep {rank} maps to rank {}",
                ranks[rank]
            ));
        }
        Ok(Self::Listed { ranks, clue, id: id.unwrap_or(u64::MAX) })
    }
}

/// The team's size, on which all the fields that give one must agree.
fn team_size(given: [Option<u64>; 3]) -> Result<usize> {
    let mut sizes = given.into_iter().flatten();
    let size =
        sizes.next().ok_or_else(|| error!(Invalid, "no oob, ep_map or team_size is given"))?;
    if let Some(other) = sizes.find(|&other| other != size) {
        return Err(error!(Invalid, "the team's size is given both as {size} and as {other}"));
    }
    match size as usize {
        size @ 1..=MAX_MEMBERS => Ok(size),
        _ => Err(error!(Invalid, "a team has 1 to {MAX_MEMBERS} members, not {size}")),
    }
}

/// # Safety
/// `map` has the form that its type names, and covers `ep_num` members.
unsafe fn mapped(map: EpMap) -> Result<Vec<usize>> {
    let members = 0..map.ep_num;
    // SAFETY: the caller's promise.
    unsafe {
        match map.r#type {
            abi::EP_MAP_FULL => Ok((0..map.ep_num as usize).collect()),
            abi::EP_MAP_STRIDED => {
                let EpMapStrided { start, stride } = map.form.strided;
                let rank = |member: u64| start.wrapping_add(member.wrapping_mul(stride as u64));
                Ok(members.map(|member| rank(member) as usize).collect())
            }
            abi::EP_MAP_ARRAY => listed(map.form.array, map.ep_num as usize),
            abi::EP_MAP_CB => {
                let rank = map.form.cb.cb.ok_or_else(|| null("the ep_map's callback"))?;
                Ok(members.map(|member| rank(member, map.form.cb.cb_ctx) as usize).collect())
            }
            other => Err(error!(Invalid, "there is no ep_map type {other}")),
        }
    }
}

/// # Safety
/// The array, unless it is NULL, has `size` entries.
unsafe fn listed(array: EpMapArray, size: usize) -> Result<Vec<usize>> {
    if array.map.is_null() {
        return Err(null("the array of members"));
    }
    // SAFETY: the caller's promise.
    let entry = |member| unsafe {
        Ok(match array.elem_size {
            1 => array.map.cast::<u8>().add(member).read() as usize,
            2 => array.map.cast::<u16>().add(member).read_unaligned() as usize,
            4 => array.map.cast::<u32>().add(member).read_unaligned() as usize,
            8 => array.map.cast::<u64>().add(member).read_unaligned() as usize,
            other => return Err(error!(Invalid, "an ep_map's entries cannot have {other} bytes")),
        })
    };
    (0..size).map(entry).collect()
}
