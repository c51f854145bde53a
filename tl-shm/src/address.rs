//! The address that a context publishes at wire-up, from which its peers open its arena.

use std::fs::File;

use bytemuck::{Pod, Zeroable};
use plenum_components::{Result, error};

use crate::{arena::Arena, geometry::Geometry, segment};

pub(crate) const LABEL: &std::ffi::CStr = c"plenum-shm";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    pub(crate) identity: u64,
    /// Where its process has that number, by which a peer can tell whether it may read the process's memory.
    pub(crate) identity_at: u64,
    pub(crate) pid: u32,
    /// The file descriptor of an anonymous arena, or -1 for a named one.
    pub(crate) fd: i32,
    pub(crate) geometry: Geometry,
}

impl Address {
    /// Opens and maps a peer's arena, for a context that expects so many `peers`.
    pub(crate) fn open(self, peers: usize) -> Result<(Arena, File)> {
        let Self { identity, pid, fd, geometry, .. } = self;
        let (file, folder) = match self.is_named() {
            true => (segment::open_named(identity), "/dev/shm".into()),
            false => (segment::open_anonymous(LABEL, pid, fd, true), format!("/proc/{pid}/fd")),
        };
        file.and_then(|file| Ok((Arena::of_peer(&file, geometry, identity, peers)?, file)))
            .map_err(|cause| error!(NoResource, "cannot open a peer's memory in {folder}: {cause}"))
    }

    pub(crate) fn is_named(self) -> bool {
        self.fd < 0
    }
}
