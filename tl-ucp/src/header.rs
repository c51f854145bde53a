//! The wire format of an active message's header. Its length tells which of three forms it has: an
//! [`ExtendedHeader`], the link's [`Header`] alone, or a [`CompactHeader`].

#![cfg_attr(not(test), forbid(unsafe_code))]

use bytemuck::{Pod, Zeroable, try_pod_read_unaligned};
use plenum_components::link::Header;

/// A header, and the id of the link that sent it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ExtendedHeader {
    pub(crate) header: Header,
    /// Sent with a payload that may go by rendezvous, so that the receive can be aborted by peer. Also
    /// sent with a control message, which has no payload and has its code in the header's `step`.
    pub(crate) origin: u64,
}

/// A header whose step is zero and whose size and root each fit a byte, as in a short call by one of
/// the simplest algorithms.
///
/// UCX's own headers leave 28 bytes of a message's first cache line in shared memory, so with this one
/// an 8-byte payload still fits. A second line would cost another cache miss.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct CompactHeader {
    call: u64,
    sender: u64,
    root: u8,
    bytes: u8,
    kind: u8,
    datatype: u8,
}

impl CompactHeader {
    /// `None` if `header` does not fit this form.
    #[inline]
    pub(crate) fn of(header: &Header) -> Option<Self> {
        let [kind, .., bytes] = header.kind_and_bytes.to_be_bytes();
        let [datatype, .., root] = header.type_and_root.to_be_bytes();
        let compact =
            Self { call: header.call, sender: header.sender, root, bytes, kind, datatype };
        (compact.expand(header.len) == *header).then_some(compact)
    }

    #[inline]
    fn expand(self, len: u32) -> Header {
        Header {
            call: self.call,
            sender: self.sender,
            step: 0,
            len,
            type_and_root: u32::from_be_bytes([self.datatype, 0, 0, self.root]),
            kind_and_bytes: u64::from_be_bytes([self.kind, 0, 0, 0, 0, 0, 0, self.bytes]),
        }
    }
}

/// Decodes any form, for a payload of `len` bytes. Also gives the origin, if the form has one.
#[inline]
pub(crate) fn decode(bytes: &[u8], len: usize) -> Option<(Header, Option<u64>)> {
    if let Ok(compact) = try_pod_read_unaligned::<CompactHeader>(bytes) {
        return Some((compact.expand(len as u32), None));
    }
    let (header, origin) = bytes.split_at_checked(size_of::<Header>())?;
    Some((bytemuck::pod_read_unaligned(header), try_pod_read_unaligned(origin).ok()))
}

#[cfg(test)]
#[path = "tests/header.rs"]
mod tests;
