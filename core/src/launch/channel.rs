//! The allgather among local ranks: each inherits a socket to a hub in the launcher.
//!
//! Descriptors pass through any wrapper and namespace, and leave nothing behind. A frame is a
//! length and that many bytes. The hub answers with everybody's bytes, or with why it cannot.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::{fs::MetadataExt, net::UnixStream},
    },
};

use plenum_components::error;
use plenum_config::host_name;

use crate::{Bootstrap, Result, sys, text::describe_rank};

/// Holds the rank, the size, and the number and inode of the socket and of the lifeline: a pipe
/// whose other end the launcher holds, and whose closing kills the rank.
pub(super) const VARIABLE: &str = "PLENUM_LAUNCH";

/// Set in the length of a frame that holds a reason instead of data.
const REFUSAL: u64 = 1 << 63;

/// The value of [`VARIABLE`] for a rank that inherits `socket` and `lifeline`.
pub(super) fn describe(
    rank: usize,
    size: usize,
    socket: BorrowedFd,
    lifeline: BorrowedFd,
) -> io::Result<String> {
    let name = |fd: BorrowedFd| {
        let inode = File::from(fd.try_clone_to_owned()?).metadata()?.ino();
        io::Result::Ok(format!("{},{inode}", fd.as_raw_fd()))
    };
    Ok(format!("{rank},{size},{},{}", name(socket)?, name(lifeline)?))
}

/// A copy of descriptor `number`, if it is still the file that the launcher put there.
fn adopt(number: u64, inode: u64) -> Option<OwnedFd> {
    let copy = sys::duplicate(RawFd::try_from(number).ok()?)?;
    (copy.metadata().ok()?.ino() == inode).then(|| copy.into())
}

/// A rank's end.
pub(super) struct Channel {
    rank: usize,
    size: usize,
    socket: UnixStream,
    unsent: Vec<u8>,
    received: Vec<u8>,
}

impl Channel {
    /// The channel that the launcher left for this process, if it was started by one.
    pub(super) fn inherited() -> Result<Option<Self>> {
        let Ok(text) = std::env::var(VARIABLE) else { return Ok(None) };
        let open = || {
            let numbers: Option<Vec<u64>> = text.split(',').map(|part| part.parse().ok()).collect();
            let [rank, size, socket, socket_inode, pipe, pipe_inode] = numbers?.try_into().ok()?;
            let socket = UnixStream::from(adopt(socket, socket_inode)?);
            socket.set_nonblocking(true).ok()?;
            // This reaches a rank even behind a wrapper that forks and passes on no signal.
            sys::die_when_closed(adopt(pipe, pipe_inode)?.as_fd());
            let (rank, size) = (rank as usize, size as usize);
            (rank < size).then(|| Self { rank, size, socket, unsent: vec![], received: vec![] })
        };
        open().map(Some).ok_or_else(|| {
            error!(
                NoResource,
                "the descriptors in {VARIABLE}={text} did not reach this process: something \
                 between the launcher and it has closed them"
            )
        })
    }
}

impl Bootstrap for Channel {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        self.unsent = frame(0, &mine);
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        // If writing fails, the hub has gone, and reading tells why.
        while !self.unsent.is_empty()
            && let Ok(sent) = self.socket.write(&self.unsent)
        {
            self.unsent.drain(..sent);
        }
        loop {
            let header = self.received.first_chunk().map(|&bytes| u64::from_le_bytes(bytes));
            let missing = 8 + (header.unwrap_or(0) & !REFUSAL) - self.received.len() as u64;
            if missing == 0 {
                let body = std::mem::take(&mut self.received).split_off(8);
                return match header.unwrap_or(0) & REFUSAL {
                    0 => Ok(Some(body)),
                    _ => Err(error!(PeerLost, "{}", String::from_utf8_lossy(&body))),
                };
            }
            match (&self.socket).take(missing).read_to_end(&mut self.received) {
                Ok(read) if read as u64 == missing => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
                _ => return Err(error!(PeerLost, "the launcher has gone")),
            }
        }
    }
}

fn frame(flags: u64, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u64 | flags).to_le_bytes(), body].concat()
}

/// The launcher's end: serves one exchange after another, until a rank has gone.
pub(super) fn run_hub(sockets: &[UnixStream], pids: &[u32]) {
    let answer = |frame: Vec<u8>| sockets.iter().for_each(|mut to| drop(to.write_all(&frame)));
    loop {
        let mut all = Vec::new();
        if let Some(rank) = sockets.iter().position(|from| read_frame(from, &mut all).is_none()) {
            let gone = describe_rank(rank, &host_name(), pids[rank]);
            return answer(frame(REFUSAL, format!("{gone} ended during set-up").as_bytes()));
        }
        answer(frame(0, &all));
    }
}

fn read_frame(mut from: &UnixStream, into: &mut Vec<u8>) -> Option<()> {
    let mut header = [0; 8];
    from.read_exact(&mut header).ok()?;
    let length = u64::from_le_bytes(header);
    (from.take(length).read_to_end(into).ok()? as u64 == length).then_some(())
}
