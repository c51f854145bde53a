//! The kinds of program that create a context, which differ in what they do with an error.

/// Who has created a context. One process may hold an MPI and a direct client, so each context has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A program or framework that handles the errors it is given.
    Direct,
    /// Open MPI's `coll/ucc`.
    OpenMpi,
    /// Open MPI in its fault-tolerant mode, in which a job outlives its dead ranks.
    OpenMpiUlfm,
    /// Open MPI's OpenSHMEM.
    OpenShmem,
    /// MPICH 5 and later.
    Mpich,
    /// Plenum's own layer over an MPI's profiling interface, which gives errors to the MPI's handlers.
    MpiLayer,
}

impl Caller {
    /// What the prefix of its settings alone says.
    pub fn of_prefix(prefix: Option<&str>) -> Self {
        match prefix {
            Some("OMPI") => Self::OpenMpi,
            Some("OSHMEM") => Self::OpenShmem,
            _ => Self::Direct,
        }
    }

    /// Whether it is an MPI, which answers an error by running its own collective on that rank alone.
    pub fn falls_back_alone(self) -> bool {
        !matches!(self, Self::Direct | Self::MpiLayer)
    }

    /// Whether the calls are those of an MPI program, which may give more room than is sent.
    pub fn serves_mpi_program(self) -> bool {
        self != Self::Direct
    }

    /// Whether it is Open MPI, in either mode.
    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi | Self::OpenMpiUlfm)
    }
}
