//! The instruction sets that the loops are built for.

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Level {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// The levels that this CPU runs, narrowest first.
    pub(super) fn available() -> impl Iterator<Item = Level> {
        Self::VARIANTS.iter().copied().filter(|level| level.runs_here())
    }

    pub(super) fn widest() -> Level {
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

/// Builds `$body::<$rule>`, an always-inlined loop, for every level, and gives the one for `$level`.
macro_rules! built_for {
    ($level:expr, $body:ident::<$rule:ident: $bound:path>($($arg:ident: $type:ty),*)) => {
        match $level {
            Level::Baseline => $body::<$rule>,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => built_for!(@ "avx2,f16c", $body::<$rule: $bound>($($arg: $type),*)),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => built_for!(
                @ "avx512bw,avx512dq,avx512vl", $body::<$rule: $bound>($($arg: $type),*)
            ),
        }
    };
    (@ $features:literal, $body:ident::<$rule:ident: $bound:path>($($arg:ident: $type:ty),*)) => {{
        #[target_feature(enable = $features)]
        unsafe fn vectorised<$rule: $bound>($($arg: $type),*) {
            // SAFETY: the caller keeps the promises that the loop asks for.
            unsafe { $body::<$rule>($($arg),*) }
        }
        vectorised::<$rule>
    }};
}
pub(super) use built_for;

/// The instruction set that reductions use on this CPU: `baseline`, `avx2` or `avx512`.
pub fn vector_level() -> &'static str {
    Level::widest().into()
}
