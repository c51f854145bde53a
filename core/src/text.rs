//! Small conversions: of names for messages and fixed-size fields, and of received bytes.

/// A host's name in a field of fixed size.
pub(crate) type HostName = [u8; 64];

/// `rank 3 (host n07, pid 4711)`.
pub(crate) fn describe_rank(rank: usize, host: &str, pid: u32) -> String {
    format!("rank {rank} (host {host}, pid {pid})")
}

/// `rank 5 (team rank 1, host n07, pid 4711)`, for a member of a team that is not the whole job.
pub(crate) fn describe_member(
    in_job: Option<usize>,
    in_team: usize,
    host: &str,
    pid: u32,
) -> String {
    match in_job {
        Some(rank) => format!("rank {rank} (team rank {in_team}, host {host}, pid {pid})"),
        None => format!("a rank of another job (team rank {in_team}, host {host}, pid {pid})"),
    }
}

/// `name`, cut short or filled up with zeros.
pub(crate) fn padded<const LEN: usize>(name: &str) -> [u8; LEN] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

pub(crate) fn unpadded(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim_end_matches('\0').into()
}

/// The `T` at the start of `bytes`, and the rest.
pub(crate) fn split_header<T: bytemuck::Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

/// A digest of `text` that is the same on every machine and build.
pub(crate) fn digest(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| plenum_components::mix(hash, byte.into()))
}
