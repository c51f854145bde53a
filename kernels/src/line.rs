//! The cache line: its size, and scratch space that is aligned to it.

use std::mem::MaybeUninit;

/// Bytes in a cache line.
pub const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Line(pub(crate) MaybeUninit<[u8; LINE]>);

impl Line {
    pub(crate) const UNINIT: Self = Self(MaybeUninit::uninit());
}
