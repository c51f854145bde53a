//! What Plenum tells a GPU plug-in. Every type here has a C layout.

use std::{marker::PhantomData, ops::Deref};

use bytemuck::{Pod, Zeroable};

use crate::{Datatype, Kind, Op};

/// A stream of the GPU's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Stream(usize);

impl Stream {
    /// # Safety
    /// `handle` is one of the default streams, or a stream that exists for as long as this is used.
    pub unsafe fn new(handle: usize) -> Self {
        Self(handle)
    }

    /// What the driver knows it by.
    pub fn handle(self) -> usize {
        self.0
    }
}

/// Bytes that are valid until the work that they were given for is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Region {
    address: u64,
    len: usize,
}

impl Region {
    /// No bytes.
    pub const EMPTY: Self = Self { address: 0, len: 0 };

    /// The `len` bytes at `start`.
    ///
    /// # Safety
    /// They must stay valid until the work that they are given for is done.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        if len == 0 { Self::EMPTY } else { Self { address: start.expose_provenance() as u64, len } }
    }

    /// The address of the first byte.
    pub fn address(self) -> u64 {
        self.address
    }

    /// The length in bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the length is zero.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether the two regions share a byte.
    pub fn overlaps(self, other: Self) -> bool {
        let end = |region: Self| region.address + region.len as u64;
        self.address.max(other.address) < end(self).min(end(other))
    }

    /// The `len` bytes from `offset`, cut short at the end of the region.
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { address: self.address + offset as u64, len: len.min(self.len - offset) }
    }
}

/// A slice.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct List<'a, T> {
    start: *const T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { start: items.as_ptr(), len: items.len(), borrow: PhantomData }
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it was made from a slice that it still borrows.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// What all members know about a call before it is given to a transport.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CallInfo {
    /// The collective.
    pub kind: Kind,
    /// Whether it reduces. If not, `datatype` and `op` mean nothing.
    pub reduces: bool,
    /// The type of the elements.
    pub datatype: Datatype,
    /// What is done with them.
    pub op: Op,
    /// Whether all members are on one host.
    pub one_host: bool,
    /// How many members there are.
    pub members: usize,
}

/// What this member exchanges with one member, which may be itself.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pair {
    /// What goes there.
    pub send: Region,
    /// Where what comes from there is put or, in a reduction, reduced into.
    pub recv: Region,
}

/// One member's part in a collective, all of it in GPU memory.
#[repr(C)]
pub struct GpuCall<'a> {
    /// What the call is.
    pub what: &'a CallInfo,
    /// The root, or zero.
    pub root: usize,
    /// The index of the algorithm to use.
    pub algorithm: usize,
    /// For how many nanoseconds a kernel may wait for a peer.
    pub patience: u64,
    /// By rank. In place, a pair's two regions are the same.
    pub pairs: List<'a, Pair>,
}

/// What a connection is made for.
#[repr(C)]
pub struct Setup {
    /// This member's rank.
    pub rank: usize,
    /// How many members there are.
    pub members: usize,
    /// The `CHUNK_SIZE` setting, or zero for `auto`.
    pub chunk_size: usize,
}

/// What peers need in order to connect.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address(pub [u8; 128]);

/// One end of a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Member {
    /// Its GPU, by an identifier that is the same under any `CUDA_VISIBLE_DEVICES`.
    pub gpu: [u8; 16],
    /// What its transport said.
    pub address: Address,
}
