//! The address that a context publishes at wire-up, from which its peers open its arena.

use std::fs::File;

use bytemuck::{Pod, Zeroable};
use plenum_components::{Result, error};

use crate::arena::{Arena, Geometry};
use crate::segment;

pub(crate) const LABEL: &std::ffi::CStr = c"plenum-shm";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    pub(crate) identity: u64,
    pub(crate) pid: u32,
    /// The file descriptor of an anonymous arena, or -1 for a named one.
    pub(crate) fd: i32,
    pub(crate) geometry: Geometry,
}

impl Address {
    /// Maps a peer's arena. The file of a named one is kept: its lock shows whether the peer lives.
    pub(crate) fn open(self) -> Result<(Arena, Option<File>)> {
        let Self { identity, pid, fd, geometry } = self;
        let (file, folder) = match fd {
            ..0 => (segment::open_named(identity), "/dev/shm".into()),
            _ => (segment::open_anonymous(LABEL, pid, fd, true), format!("/proc/{pid}/fd")),
        };
        let map =
            |file| Ok((Arena::map(&file, geometry, identity, false)?, (fd < 0).then_some(file)));
        file.and_then(map)
            .map_err(|cause| error!(NoResource, "cannot open a peer's memory in {folder}: {cause}"))
    }
}
