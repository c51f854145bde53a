//! The MPIs that programs are built with and launched under, by the script `tests/clients/mpi`.

use crate::process::in_repository;
use crate::{Install, can_make_hosts, has_program};
use std::process::Command;

/// An MPI library, with its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mpi {
    /// Open MPI 5.
    OpenMpi,
    /// The distribution's Open MPI, which has no UCC.
    Debian,
    /// MPICH.
    Mpich,
    /// Intel MPI.
    Intel,
    /// MPICH's library of the standard ABI.
    MpichAbi,
    /// Intel MPI's library of the standard ABI.
    IntelAbi,
}

impl Mpi {
    /// What the scripts call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "ompi",
            Self::Debian => "debian",
            Self::Mpich => "mpich",
            Self::Intel => "impi",
            Self::MpichAbi => "mpich-abi",
            Self::IntelAbi => "impi-abi",
        }
    }

    /// The MPI whose headers this one's programs are built with.
    pub fn built_with(self) -> Self {
        match self {
            Self::Intel => Self::Mpich,
            Self::IntelAbi => Self::MpichAbi,
            other => other,
        }
    }

    /// Whether programs can be built and run on `layout`; if not, the test is [`left_out`](crate::left_out).
    pub fn can_launch(self, layout: &str) -> bool {
        let has_peer = |name| Install::peer(name).is_some();
        let installed = match self {
            Self::OpenMpi => has_peer("ompi"),
            Self::Debian => has_program("mpicc.openmpi") && has_program("mpirun.openmpi"),
            Self::Mpich | Self::MpichAbi => has_peer("mpich"),
            Self::Intel | Self::IntelAbi => has_peer("mpich") && has_peer("impi"),
        };
        installed && (!layout.contains(',') || can_make_hosts())
    }

    /// The script, up to its `cc`, `fortran` or `launch`.
    pub fn command(self, verb: &str) -> Command {
        let mut command = Command::new(in_repository("tests/clients/mpi"));
        command.args([self.name(), verb]);
        command
    }
}
