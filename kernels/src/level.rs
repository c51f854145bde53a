//! The instruction sets that the loops are compiled for, and which of them this CPU has.

#![forbid(unsafe_code)]

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// The levels that this CPU runs, narrowest first.
    pub(crate) fn available() -> impl Iterator<Item = Level> {
        Self::VARIANTS.iter().copied().filter(|level| level.runs_here())
    }

    pub(crate) fn widest() -> Level {
        Self::available().last().unwrap_or(Level::Baseline)
    }

    fn runs_here(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Level::Baseline => true,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => has!("avx2") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => {
                Level::Avx2.runs_here() && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")
            }
        }
    }
}

/// The instruction set that reductions use on this CPU: `baseline`, `avx2` or `avx512`.
pub fn vector_level() -> &'static str {
    Level::widest().into()
}
