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
        let (path, folder) = match fd {
            ..0 => (Ok(segment::named_path(identity)), "/dev/shm".into()),
            _ => (segment::anonymous_path(LABEL, pid, fd), format!("/proc/{pid}/fd")),
        };
        path.and_then(|path| File::options().read(true).write(geometry.ping_pongs > 0).open(path))
            .and_then(|file| {
                Ok((Arena::of_peer(&file, geometry, identity)?, (fd < 0).then_some(file)))
            })
            .map_err(|cause| error!(NoResource, "cannot open a peer's memory in {folder}: {cause}"))
    }
}
