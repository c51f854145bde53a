//! Why a call goes to the MPI.

/// All ranks of a valid call have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
// As wide as the fields that it shares a `Result` with, which would otherwise be copied in pieces.
#[repr(usize)]
pub(crate) enum Reason {
    #[strum(to_string = "the layer stands aside")]
    StandsAside,
    #[strum(to_string = "one rank")]
    OneRank,
    #[strum(to_string = "no ranks share memory")]
    NoSharedMemory,
    #[strum(to_string = "intercommunicator")]
    Intercommunicator,
    #[strum(to_string = "members from another job")]
    OtherJob,
    #[strum(to_string = "communicator is being freed")]
    BeingFreed,
    #[strum(to_string = "user-defined operation")]
    Operation,
    #[strum(to_string = "datatype has no such reduction")]
    Datatype,
    #[strum(to_string = "TUNE rules")]
    Rules,
    /// The MPI then raises the error, with its own class.
    #[strum(to_string = "wrong argument")]
    Argument,
}
