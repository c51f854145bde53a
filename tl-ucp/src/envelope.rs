//! What travels as an active message's header. Its length tells which of three forms it has: an
//! [`Envelope`], the [`Header`] alone, or that [`Abridged`].

use bytemuck::{Pod, Zeroable, try_pod_read_unaligned};
use plenum_components::link::Header;

/// A header, and where it comes from.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Envelope {
    pub(crate) header: Header,
    /// The sending link. It travels with a payload that may have to be fetched from there, and with
    /// no payload at all in what links say to each other, which is then the header's `step`.
    pub(crate) origin: u64,
}

/// A header whose step is zero and whose size and root each fit a byte, as in a short call by one of
/// the simplest algorithms.
///
/// UCX's own headers leave 28 bytes of a message's first cache line in shared memory, so with this one
/// a number still fits. A second line would cost another trip between the cores.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Abridged {
    call: u64,
    sender: u64,
    root: u8,
    bytes: u8,
    kind: u8,
    datatype: u8,
}

impl Abridged {
    /// `None` if something would be lost.
    #[inline]
    pub(crate) fn of(header: &Header) -> Option<Self> {
        let [kind, .., bytes] = header.kind_and_bytes.to_be_bytes();
        let [datatype, .., root] = header.type_and_root.to_be_bytes();
        let abridged =
            Self { call: header.call, sender: header.sender, root, bytes, kind, datatype };
        (abridged.whole(header.len) == *header).then_some(abridged)
    }

    #[inline]
    fn whole(self, len: u32) -> Header {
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

/// The header in `bytes`, which came with a payload of `len`, and the origin if they have one.
#[inline]
pub(crate) fn open(bytes: &[u8], len: usize) -> Option<(Header, Option<u64>)> {
    if let Ok(abridged) = try_pod_read_unaligned::<Abridged>(bytes) {
        return Some((abridged.whole(len as u32), None));
    }
    let (header, origin) = bytes.split_at_checked(size_of::<Header>())?;
    Some((bytemuck::pod_read_unaligned(header), try_pod_read_unaligned(origin).ok()))
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;
    use plenum_collectives::{Bcast, Buf, Collective};

    use super::*;

    /// The first header of a bcast of `len` bytes from `root`.
    fn of_bcast(len: usize, root: usize) -> Header {
        // SAFETY: nothing is read or written.
        let buf = unsafe { Buf::new(std::ptr::dangling::<u8>(), len) };
        let signature = Collective::Bcast(Bcast { buf, root }).check(0, 1000).unwrap();
        let [kind_and_bytes, detail]: [u64; 2] = bytemuck::cast(signature);
        let (len, type_and_root) = (len as u32, detail as u32);
        Header { call: u64::MAX, sender: 1 << 63, step: 0, len, type_and_root, kind_and_bytes }
    }

    #[test]
    fn a_short_call_is_abridged_to_fit_the_first_line() {
        let is_abridged = |len, root| Abridged::of(&of_bcast(len, root)).is_some();
        assert!(is_abridged(8, 0) && is_abridged(255, 255));
        assert!(!is_abridged(256, 0) && !is_abridged(8, 256));
        assert_eq!(size_of::<Abridged>() + size_of::<f64>(), 28);
    }

    #[test]
    fn every_bit_of_a_header_arrives_in_every_form() {
        let mut abridged = 0;
        for bit in 0..8 * size_of::<Header>() {
            let mut header = of_bcast(8, 1);
            bytemuck::bytes_of_mut(&mut header)[bit / 8] ^= 1 << (bit % 8);
            let open = |bytes: &[u8]| open(bytes, header.len as usize);
            assert_eq!(open(bytes_of(&header)), Some((header, None)));
            let envelope = Envelope { header, origin: 7 };
            assert_eq!(open(bytes_of(&envelope)), Some((header, Some(7))));
            if let Some(short) = Abridged::of(&header) {
                assert_eq!(open(bytes_of(&short)), Some((header, None)));
                abridged += 1;
            }
        }
        // The bits that it holds, and those of `len`, which travels as the payload's own length.
        assert_eq!(abridged, 8 * (size_of::<Abridged>() + size_of::<u32>()));
    }
}
