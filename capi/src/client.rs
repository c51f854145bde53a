//! Calls that Open MPI and OpenSHMEM get wrong. Refused on every rank, they go to the client's own
//! collectives, which get them right.

use plenum::{Datatype, Kind, Result, Team};
use plenum_components::error;

/// What a team refuses because of its caller.
#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks {
    /// One bit for each [`Kind`].
    kinds: u16,
    float128: bool,
}

impl Quirks {
    pub(crate) fn of(team: &Team) -> Result<Self> {
        let bit = |kind: Kind, refused: bool| u16::from(refused) << kind as u8;
        let (prefix, ompi_scatter) =
            team.with_settings(|agreed| (agreed.prefix().map(String::from), agreed.ompi_scatter))?;
        Ok(match prefix.as_deref() {
            Some("OMPI") => {
                let kinds = bit(Kind::Scatter, !ompi_scatter) | bit(Kind::Scatterv, !ompi_scatter);
                Self { kinds, float128: true }
            }
            Some("OSHMEM") => {
                let ranks = team.context_ranks()?.into_iter();
                let shifted = ranks.enumerate().any(|(rank, pe)| pe != Some(rank));
                Self { kinds: bit(Kind::Bcast, shifted), float128: false }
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

    #[inline]
    pub(crate) fn check_reduction(self, datatype: Datatype) -> Result<()> {
        if datatype == Datatype::Float128 && self.float128 {
            return Err(error!(
                Unsupported,
                "from Open MPI, float128 may be either of two formats"
            ));
        }
        Ok(())
    }
}
