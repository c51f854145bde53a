//! Names, as messages show them and as they travel in fields of a fixed size.

/// A host's name on a card or a board.
pub(crate) type HostName = [u8; 64];

/// `rank 3 (host n07, pid 4711)`.
pub(crate) fn describe_rank(rank: usize, host: &str, pid: u32) -> String {
    format!("rank {rank} (host {host}, pid {pid})")
}

/// `name`, cut short or filled up with zeros.
pub(crate) fn padded<const LEN: usize>(name: &str) -> [u8; LEN] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

pub(crate) fn unpadded(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim_end_matches('\0').into()
}
