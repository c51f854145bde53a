//! The transport `socket`: one Unix datagram for each message.
//!
//! It supplies only what [`Link`] demands, and gets every collective and algorithm for that.

use std::{
    collections::HashMap,
    ffi::{CStr, OsStr},
    io::{self, ErrorKind::WouldBlock},
    os::unix::{ffi::OsStrExt, net::UnixDatagram},
    path::PathBuf,
};

use plenum_components::{
    Error, Result, error, export_plugin,
    link::{Event, Header, Link, Outgoing, Payload, Peer, Sent, Sizes},
    plugin::Plugin,
};
use tempfile::TempDir;

const LARGEST: u32 = 16 << 10;

struct Socket {
    socket: UnixDatagram,
    folder: TempDir,
    peers: HashMap<Peer, PathBuf>,
    datagram: Vec<u8>,
    /// A send was refused since the last poll. The peer may be waiting for this side to read.
    full: bool,
}

export_plugin!(Socket);

fn failure(cause: io::Error) -> Error {
    error!(Transport, "{cause}")
}

impl Plugin for Socket {
    const NAME: &'static CStr = c"socket";
    const SCORE: u32 = 1;

    fn probe() -> Result<String> {
        Ok("Unix datagram sockets".into())
    }

    fn open(_peers: usize) -> Result<Self> {
        let folder = TempDir::with_prefix("plenum-").map_err(failure)?;
        let socket = UnixDatagram::bind(folder.path().join("socket")).map_err(failure)?;
        socket.set_nonblocking(true).map_err(failure)?;
        let datagram = vec![0; size_of::<Header>() + LARGEST as usize];
        Ok(Self { socket, folder, peers: HashMap::new(), datagram, full: false })
    }
}

impl Link for Socket {
    fn address(&self) -> Vec<u8> {
        self.folder.path().join("socket").as_os_str().as_bytes().into()
    }

    fn sizes(&self) -> Sizes {
        Sizes::all(LARGEST)
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.peers.insert(peer, OsStr::from_bytes(address).into());
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let datagram = [bytemuck::bytes_of(message.header), message.payload].concat();
        match self.socket.send_to(&datagram, &self.peers[&message.to]) {
            Ok(_) => Ok(Sent::Done),
            Err(cause) if cause.kind() == WouldBlock => {
                self.full = true;
                Ok(Sent::Full)
            }
            Err(cause) => Err(failure(cause)),
        }
    }

    fn has_room(&mut self, _: Peer) -> bool {
        !self.full
    }

    fn poll(&mut self, _: Option<Peer>) -> Option<Event<'_>> {
        self.full = false;
        let len = self.socket.recv(&mut self.datagram).ok()?;
        let (header, payload) = self.datagram[..len].split_at_checked(size_of::<Header>())?;
        Some(Event::Arrived(bytemuck::pod_read_unaligned(header), Payload::Borrowed(payload)))
    }
}
