//! The many ways in which `ucc_team_params_t` names a team's members.

use plenum::{MAX_MEMBERS, Result};
use plenum_components::error;

use crate::{
    abi::{self, EpMap, EpMapArray, EpMapStrided, TeamParams},
    oob::Oob,
    pointers::null,
};

pub(crate) enum Members {
    /// Those who answer this allgather, with the caller as `rank`.
    Meeting { oob: Oob, rank: usize },
    /// These ranks of the context.
    Listed { ranks: Vec<usize>, id: u64 },
}

impl Members {
    /// Reads `params` for the caller, which is `context_rank` in its context.
    pub(crate) fn read(params: &TeamParams, context_rank: usize) -> Result<Self> {
        let mask = params.mask;
        // SAFETY: these are the fields' bits.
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
            one_size([size, oob.map(|oob| oob.n_oob_eps.into()), map.map(|map| map.ep_num)])?;
        let rank = ep.filter(|_| range == Some(abi::COLLECTIVE_EP_RANGE_CONTIG));
        let rank = rank.map(|rank| rank as usize);
        if let Some(rank) = rank.filter(|&rank| rank >= size) {
            return Err(error!(Invalid, "ep {rank} is outside a team of {size}"));
        }
        if let Some(oob) = oob {
            let rank = rank.unwrap_or(oob.oob_ep as usize);
            return Ok(Self::Meeting { oob: Oob::new(oob)?, rank });
        }

        // SAFETY: the caller's map or list has an entry for each member.
        let ranks = unsafe {
            match (map, list) {
                (Some(map), _) => mapped(map)?,
                (None, Some(list)) => listed(EpMapArray { map: list.cast(), elem_size: 8 }, size)?,
                (None, None) => (0..size).collect(),
            }
        };
        if let Some(rank) = rank.filter(|&rank| ranks[rank] != context_rank) {
            return Err(error!(
                Invalid,
                "the caller is rank {context_rank} of the context, but its ep {rank} maps to rank {}",
                ranks[rank]
            ));
        }
        Ok(Self::Listed { ranks, id: id.unwrap_or(u64::MAX) })
    }
}

fn one_size(given: [Option<u64>; 3]) -> Result<usize> {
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
/// `map` has the form that its type names, and answers for `ep_num` members.
unsafe fn mapped(map: EpMap) -> Result<Vec<usize>> {
    let members = 0..map.ep_num;
    // SAFETY: the caller's promise.
    unsafe {
        match map.r#type {
            abi::EP_MAP_FULL => Ok(members.map(|member| member as usize).collect()),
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
