//! Where a setting's value came from, for `plenum info` and for warnings.

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    /// Nobody set it.
    Default,
    /// The environment variable with this name.
    #[strum(to_string = "variable {0}")]
    Variable(String),
    /// A line of the settings file, as `path:number`.
    #[strum(to_string = "{0}")]
    File(String),
    /// The program set it.
    Program,
    /// Rank 0 had another value, and this rank took it over.
    #[strum(to_string = "rank 0")]
    RankZero,
}
