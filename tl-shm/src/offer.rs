//! The offer of a payload that stays in its sender's memory, so that it is copied once and not twice.
//!
//! The receiver reads the payload where it lies, and then closes the offer. If both have time, it asks the
//! sender to write the second half meanwhile; whoever gets to that half first copies it.
//!
//! ```text
//!   Open ──► Asked ──► Writing ──► Written      The receiver asks, and takes its request back. The
//!    ▲ ◄───────┘          │           │         sender writes, or finds that it cannot.
//!    │ ◄──────────────────┘           │
//!    └──► Done or Refused ◄───────────┘         A refused payload is sent again, in the usual way.
//! ```
//!
//! A sender whose call has failed withdraws its offer, and may then change the payload. So closing an offer
//! is an exchange that fails if it was withdrawn, and what was read until then counts only if it succeeds.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};

use crate::primitive::AtomicU32;

/// How many offers one context can have open. Further payloads are copied.
pub(crate) const OFFERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u32)]
pub(crate) enum Stage {
    Open,
    Asked,
    Writing,
    Written,
    Done,
    Refused,
    Withdrawn,
}

/// Where some bytes are in another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Place {
    pub(crate) address: u64,
    /// Their offset in its shared heap, and the descriptor of that, or -1 if they are elsewhere.
    pub(crate) offset: u64,
    pub(crate) heap: i32,
    /// For a source, whether its owner would write half. For a destination, whether to bypass the cache.
    pub(crate) flag: u32,
}

impl Place {
    /// The place `bytes` further on.
    pub(crate) fn after(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, offset: self.offset + bytes as u64, ..self }
    }
}

/// One cache line of the sender's arena, which both ends write.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Offer {
    stage: AtomicU32,
    /// The [`Place`] that the sender is asked to write.
    target: [AtomicU32; 6],
}

impl Offer {
    pub(crate) fn stage(&self) -> Stage {
        Stage::from_repr(self.stage.load(Acquire)).unwrap_or(Stage::Withdrawn)
    }

    /// Moves it on, unless the other end has just moved it.
    pub(crate) fn change(&self, from: Stage, to: Stage) -> bool {
        self.stage.compare_exchange(from as u32, to as u32, AcqRel, Acquire).is_ok()
    }

    /// For the sender, before the message that names the offer.
    pub(crate) fn open(&self) {
        self.stage.store(Stage::Open as u32, Relaxed);
    }

    /// For the receiver: asks the sender to write to `target`.
    pub(crate) fn ask(&self, target: Place) {
        let words: [u32; 6] = bytemuck::cast(target);
        self.target.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.change(Stage::Open, Stage::Asked);
    }

    /// For the sender: does what it was asked, unless the receiver has taken that back. `write` says
    /// whether it could.
    pub(crate) fn help(&self, write: impl FnOnce(Place) -> bool) {
        if self.change(Stage::Asked, Stage::Writing) {
            let target = bytemuck::cast(self.target.each_ref().map(|word| word.load(Relaxed)));
            self.stage
                .store(if write(target) { Stage::Written } else { Stage::Open } as u32, Release);
        }
    }

    /// For the receiver, once it has dealt with its own part: whether the sender has written the rest.
    /// `None` while it is writing. After an answer it never will.
    pub(crate) fn end_help(&self) -> Option<bool> {
        loop {
            match self.stage() {
                Stage::Writing => return None,
                Stage::Asked => _ = self.change(Stage::Asked, Stage::Open),
                stage => return Some(stage == Stage::Written),
            }
        }
    }

    /// For the receiver, after [`Self::end_help`]: ends the offer as `Done` or `Refused`, and says whether
    /// it still stood. One that was withdrawn is `Done`, so that the sender can use it again.
    pub(crate) fn close(&self, end: Stage) -> bool {
        let stood = self.change(Stage::Open, end) || self.change(Stage::Written, end);
        if !stood {
            self.change(Stage::Withdrawn, Stage::Done);
        }
        stood
    }

    /// For the sender. Says whether the receiver had closed it, and so will not touch it again.
    pub(crate) fn withdraw(&self) -> bool {
        let stage = self.stage.swap(Stage::Withdrawn as u32, AcqRel);
        stage == Stage::Done as u32 || stage == Stage::Refused as u32
    }
}
