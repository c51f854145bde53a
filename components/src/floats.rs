//! Keeps the caller's floating-point environment apart from our own arithmetic and from UCX's.
//!
//! A program may trap on an invalid operation, change the rounding, or test the exception flags after a
//! call. UCX divides by zero when it compares protocols, and nearly any arithmetic raises a flag.

use std::{hint::black_box, marker::PhantomData};

/// While this lives, its thread rounds to nearest and traps on nothing, and so does any thread that it
/// starts. Dropping it restores the modes and the flags.
///
/// The compiler may move Rust's own arithmetic out of its scope: use [`with_default_floats`] for that.
pub struct DefaultFloats {
    saved: registers::State,
    on_this_thread: PhantomData<*const ()>,
}

impl DefaultFloats {
    /// Saves the environment, and sets the default one.
    #[inline]
    pub fn enter() -> Self {
        let saved = registers::read();
        let default = registers::with_default_modes(saved);
        // Writing is much slower than reading.
        if default != saved {
            registers::write(default);
        }
        Self { saved, on_this_thread: PhantomData }
    }
}

impl Drop for DefaultFloats {
    #[inline]
    fn drop(&mut self) {
        if registers::read() != self.saved {
            registers::write(self.saved);
        }
    }
}

/// Runs `action` under [`DefaultFloats`].
pub fn with_default_floats<T>(action: impl FnOnce() -> T) -> T {
    let _floats = DefaultFloats::enter();
    black_box(black_box(action)())
}

/// MXCSR. The x87 unit serves only `long double`, which neither our bookkeeping nor UCX uses.
#[cfg(target_arch = "x86_64")]
mod registers {
    use std::arch::asm;

    pub(super) type State = u32;

    #[inline]
    pub(super) fn with_default_modes(state: State) -> State {
        const FLAGS: u32 = 0x3f;
        const ALL_MASKED: u32 = 0x1f80;
        state & FLAGS | ALL_MASKED
    }

    #[inline]
    pub(super) fn read() -> State {
        let mut state = 0;
        // SAFETY: it writes only `state`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut state, options(nostack)) };
        state
    }

    #[inline]
    pub(super) fn write(state: State) {
        // SAFETY: the modes are the default ones, or those that the caller had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const state, options(nostack)) };
    }
}

/// FPCR and FPSR.
#[cfg(target_arch = "aarch64")]
mod registers {
    use std::arch::asm;

    pub(super) type State = (u64, u64);

    #[inline]
    pub(super) fn with_default_modes((_, flags): State) -> State {
        (0, flags)
    }

    #[inline]
    pub(super) fn read() -> State {
        let (modes, flags);
        // SAFETY: it only reads the two registers.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) modes, out(reg) flags, options(nostack))
        };
        (modes, flags)
    }

    #[inline]
    pub(super) fn write((modes, flags): State) {
        // SAFETY: the modes are the default ones, or those that the caller had.
        unsafe {
            asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) modes, in(reg) flags, options(nostack))
        };
    }
}

/// Elsewhere the environment is not protected.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod registers {
    pub(super) type State = u8;

    pub(super) fn with_default_modes(state: State) -> State {
        state
    }

    pub(super) fn read() -> State {
        0
    }

    pub(super) fn write(_: State) {}
}
