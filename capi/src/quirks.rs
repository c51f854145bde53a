//! Calls that Open MPI and OpenSHMEM get wrong. Most are refused on every rank, and so go to the
//! client's own collectives, which get them right.

use plenum::{Datatype, Kind, Result, Team};
use plenum_components::error;

/// What a team does differently because of its caller.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks {
    /// One bit for each [`Kind`].
    kinds: u16,
    open_mpi: bool,
}

impl Quirks {
    pub(crate) fn of(team: &Team) -> Result<Self> {
        let bit = |kind: Kind, refused: bool| u16::from(refused) << kind as u8;
        let (prefix, ompi_scatter) =
            team.with_settings(|agreed| (agreed.prefix().map(String::from), agreed.ompi_scatter))?;
        Ok(match prefix.as_deref() {
            Some("OMPI") => {
                let kinds = bit(Kind::Scatter, !ompi_scatter) | bit(Kind::Scatterv, !ompi_scatter);
                Self { kinds, open_mpi: true }
            }
            Some("OSHMEM") => {
                let ranks = team.context_ranks()?.into_iter();
                let shifted = ranks.enumerate().any(|(rank, pe)| pe != Some(rank));
                Self { kinds: bit(Kind::Bcast, shifted), open_mpi: false }
            }
            _ => Self::default(),
        })
    }

    #[inline]
    pub(crate) fn check_kind(self, kind: Kind) -> Result<()> {
        if self.kinds >> kind as u8 & 1 == 0 {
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

    /// The root's `count` of all blocks, which Open MPI 5.0 lets overflow an `int`. The other ranks
    /// cannot see that, so it is repaired, not refused. `implied` is what the root's own block gives.
    #[inline]
    pub(crate) fn total(self, count: u64, implied: impl FnOnce() -> Option<u64>) -> u64 {
        let as_int = |count: u64| count as i32 as u64;
        if !self.open_mpi || count != as_int(count) {
            return count;
        }
        implied().filter(|&total| as_int(total) == count).unwrap_or((count as u32).into())
    }

    #[inline]
    pub(crate) fn check_reduction(self, datatype: Datatype) -> Result<()> {
        if datatype == Datatype::Float128 && self.open_mpi {
            return Err(error!(
                Unsupported,
                "from Open MPI, float128 may be either of two formats"
            ));
        }
        Ok(())
    }
}
