//! The built-in rules, in the grammar of `UCC_TL_*_TUNE`. A later rule overrides an earlier one.

/// Where no other rule speaks.
pub(super) const ANY: &str = "@direct#alltoall,alltoallv:@pairwise";

/// Shared memory.
pub(super) const ON_ONE_HOST: &str = "\
    allreduce:8k-inf:[3-inf]:@sliced#\
    reduce:32k-inf:[3-inf]:@sliced";
