//! The one hash function, for identifiers that all ranks must derive alike.

/// Derives an identifier from `parent` and `value`. It is the same on every machine and build.
#[inline]
pub fn mix(parent: u64, value: u64) -> u64 {
    let stirred = (parent ^ value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
        .wrapping_mul(0xd6e8_feb8_6659_fd93);
    stirred ^ stirred >> 32
}
