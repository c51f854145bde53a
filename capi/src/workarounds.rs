//! The calls that an MPI gets wrong, or would report wrongly.
//!
//! They are refused on every rank alike, so that the MPI falls back to its own collectives.

#![forbid(unsafe_code)]

use plenum::{Datatype, Kind, Result, Team};
use plenum_components::error;
use plenum_config::Caller;

/// The workarounds that apply to one team.
#[derive(Clone, Copy)]
pub(crate) struct Workarounds {
    /// One bit for each [`Kind`] of collective to refuse.
    refused: u16,
    pub(crate) caller: Caller,
}

impl Workarounds {
    pub(crate) fn of(team: &Team, caller: Caller) -> Result<Self> {
        let bit = |kind: Kind| 1 << kind as u8;
        let refused = match caller {
            Caller::Direct => 0,
            Caller::OpenShmem => {
                let ranks = team.context_ranks()?.into_iter();
                let shifted = ranks.enumerate().any(|(rank, pe)| pe != Some(rank));
                if shifted { bit(Kind::Bcast) } else { 0 }
            }
            _ if team.with_settings(|agreed| agreed.ompi_scatter)? => 0,
            _ => bit(Kind::Scatter) | bit(Kind::Scatterv),
        };
        Ok(Self { refused, caller })
    }

    #[inline]
    pub(crate) fn refuses(self, kind: Kind) -> bool {
        self.refused >> kind as u8 & 1 != 0
    }

    #[inline]
    pub(crate) fn refuses_reduction(self, datatype: Datatype) -> bool {
        datatype == Datatype::Float128 && self.caller.is_open_mpi()
    }

    pub(crate) fn check_kind(self, kind: Kind) -> Result<()> {
        if !self.refuses(kind) {
            return Ok(());
        }
        let reason = match kind {
            Kind::Bcast => "OpenSHMEM names the root by its PE, which is not its rank in this team",
            _ => "the MPI keeps a root with a derived datatype out of it; see UCC_OMPI_SCATTER",
        };
        Err(error!(Unsupported, "{kind}: {reason}"))
    }

    pub(crate) fn check_reduction(self, datatype: Datatype) -> Result<()> {
        if self.refuses_reduction(datatype) {
            return Err(error!(Unsupported, "Open MPI's float128 may be either of two formats"));
        }
        Ok(())
    }

    /// Open MPI's callback, which ends its non-blocking calls, ignores the status. Where a death does not
    /// end the job, a call that it has cut short would look like a success.
    pub(crate) fn check_callback(self) -> Result<()> {
        if self.caller == Caller::OpenMpiUlfm {
            return Err(error!(Unsupported, "Open MPI would lose a non-blocking call's error"));
        }
        Ok(())
    }
}
