//! The three forms of a header.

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
fn a_short_call_has_a_compact_header_that_fits_the_first_cache_line() {
    let is_compact = |len, root| CompactHeader::of(&of_bcast(len, root)).is_some();
    assert!(is_compact(8, 0) && is_compact(255, 255));
    assert!(!is_compact(256, 0) && !is_compact(8, 256));
    assert_eq!(size_of::<CompactHeader>() + size_of::<f64>(), 28);
}

#[test]
fn every_bit_of_a_header_arrives_in_every_form() {
    let mut compact = 0;
    for bit in 0..8 * size_of::<Header>() {
        let mut header = of_bcast(8, 1);
        bytemuck::bytes_of_mut(&mut header)[bit / 8] ^= 1 << (bit % 8);
        let decode = |bytes: &[u8]| decode(bytes, header.len as usize);
        assert_eq!(decode(bytes_of(&header)), Some((header, None)));
        let extended = ExtendedHeader { header, origin: 7 };
        assert_eq!(decode(bytes_of(&extended)), Some((header, Some(7))));
        if let Some(short) = CompactHeader::of(&header) {
            assert_eq!(decode(bytes_of(&short)), Some((header, None)));
            compact += 1;
        }
    }
    // The bits that it holds, and those of `len`, which travels as the payload's own length.
    assert_eq!(compact, 8 * (size_of::<CompactHeader>() + size_of::<u32>()));
}
