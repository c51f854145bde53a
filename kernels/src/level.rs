//! The instruction sets that the loops are compiled for, and which of them this CPU has.

#![forbid(unsafe_code)]

/// Narrowest first. A CPU that runs one also runs those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    pub(crate) fn widest() -> Level {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("f16c") {
                let has_avx512 = has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if has_avx512 { Level::Avx512 } else { Level::Avx2 };
            }
        }
        Level::Baseline
    }
}

/// The instruction set that reductions use on this CPU: `baseline`, `avx2` or `avx512`.
pub fn vector_level() -> &'static str {
    Level::widest().into()
}
