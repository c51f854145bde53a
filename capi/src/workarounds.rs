//! Workarounds for calls that Open MPI and OpenSHMEM get wrong. The client is known by its prefix.
//!
//! Most such calls are refused on every rank, so the client falls back to its own collectives.

#![forbid(unsafe_code)]

use plenum::{Datatype, Kind, Result, Team};
use plenum_components::error;

/// The workarounds that apply to one team.
#[derive(Clone, Copy, Default)]
pub(crate) struct Workarounds {
    /// One bit for each [`Kind`] of collective to refuse.
    refused: u16,
    open_mpi: bool,
}

impl Workarounds {
    pub(crate) fn of(team: &Team) -> Result<Self> {
        let bit = |kind: Kind| 1 << kind as u8;
        let (prefix, ompi_scatter) =
            team.with_settings(|agreed| (agreed.prefix().map(String::from), agreed.ompi_scatter))?;
        Ok(match prefix.as_deref() {
            Some("OMPI") => {
                let scatters = bit(Kind::Scatter) | bit(Kind::Scatterv);
                Self { refused: if ompi_scatter { 0 } else { scatters }, open_mpi: true }
            }
            Some("OSHMEM") => {
                let ranks = team.context_ranks()?.into_iter();
                let shifted = ranks.enumerate().any(|(rank, pe)| pe != Some(rank));
                Self { refused: if shifted { bit(Kind::Bcast) } else { 0 }, open_mpi: false }
            }
            _ => Self::default(),
        })
    }

    #[inline]
    pub(crate) fn check_kind(self, kind: Kind) -> Result<()> {
        if self.refused >> kind as u8 & 1 == 0 {
            return Ok(());
        }
        let reason = match kind {
            Kind::Bcast => "OpenSHMEM names the root by its PE, which is not its rank in this team",
            _ => "Open MPI keeps a root with a derived datatype out of it; see UCC_OMPI_SCATTER",
        };
        Err(error!(Unsupported, "{kind}: {reason}"))
    }

    /// MPI may free a communicator whose calls are pending. They then finish on the destroyed team.
    pub(crate) fn frees_teams_early(self) -> bool {
        self.open_mpi
    }

    /// Repairs the root's `count` of all blocks, which Open MPI 5.0 lets overflow an `int`. Refusing
    /// would hang the other ranks, which cannot see it. `implied` is the root's own count times the size.
    #[inline]
    pub(crate) fn total_count(self, count: u64, implied: impl FnOnce() -> Option<u64>) -> u64 {
        let as_int = |count: u64| count as i32 as u64;
        if !self.open_mpi || count != as_int(count) {
            return count;
        }
        implied().filter(|&total| as_int(total) == count).unwrap_or((count as u32).into())
    }

    #[inline]
    pub(crate) fn check_reduction(self, datatype: Datatype) -> Result<()> {
        if datatype == Datatype::Float128 && self.open_mpi {
            return Err(error!(Unsupported, "Open MPI's float128 may be either of two formats"));
        }
        Ok(())
    }
}
