//! The link itself: sends through the rings and chunks.

use std::{fs::File, os::fd::AsRawFd};

use bytemuck::{Pod, Zeroable};
use plenum_components::{
    Result, error,
    kernels::{self, prefetch},
    link::{Event, Held, Link, Outgoing, Payload, Peer, Sent, Sizes},
};

use crate::{
    arena::{Arena, Geometry},
    chunks::{Account, Chunks, Loan},
    distance::Distance,
    ring::{Channel, INLINE},
    segment::{self, Name},
};

const LABEL: &std::ffi::CStr = c"plenum-shm";

/// Shared memory between the contexts of one host.
pub struct Shm {
    neighbours: Vec<Neighbour>,
    /// For each peer, its place in `neighbours`.
    places: Vec<u16>,
    /// The neighbours that calls have waited for. Others are looked at one at a time.
    watched: Vec<usize>,
    next_unwatched: usize,
    chunks: Chunks,
    /// The call, step and chunk of the last long payload.
    last: (u64, u64, u32),
    /// Whether chunks are written past the caches, if that is not left to each neighbour's distance.
    bypass_cache: Option<bool>,
    arena: Arena,
    address: Address,
    _file: File,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Address {
    identity: u64,
    pid: u32,
    /// The descriptor of an anonymous arena, or -1 for a named one.
    fd: i32,
    geometry: Geometry,
}

struct Neighbour {
    /// Made on first use, by when the peer has given this context a lane too.
    channel: Option<Channel<'static>>,
    account: Account,
    distance: Distance,
    /// A loan that may not be held, to give back at the next poll.
    overdue: u32,
    watched: bool,
    identity: u64,
    arena: Arena,
    /// Kept open only if named: its lock shows whether the peer lives.
    named: Option<File>,
}

impl Shm {
    /// A link whose arena peers open through `/proc`.
    pub fn anonymous(identity: u64) -> Result<Self> {
        let geometry = Geometry::SPARSE;
        let file = segment::create_anonymous(LABEL, geometry.len());
        file.and_then(|file| Self::new(identity, file.as_raw_fd(), geometry, file))
            .map_err(|cause| error!(NoResource, "cannot make a memfd: {cause}"))
    }

    /// A link for `peers` peers whose arena is in `/dev/shm`. Drop the name once they have connected.
    pub fn named(identity: u64, peers: usize) -> Result<(Self, Name)> {
        let (geometry, path) = (Geometry::compact(peers), segment::named_path(identity));
        segment::create_named(&path, geometry.len())
            .and_then(|(file, name)| Ok((Self::new(identity, -1, geometry, file)?, name)))
            .map_err(|cause| {
                error!(
                    NoResource,
                    "cannot reserve {} KiB in /dev/shm: {cause}",
                    geometry.len() >> 10
                )
            })
    }

    /// Settles whether chunks are written past the caches, for peers that connect from now on.
    #[must_use]
    pub fn bypassing_cache(self, bypass_cache: Option<bool>) -> Self {
        Self { bypass_cache, ..self }
    }

    fn new(identity: u64, fd: i32, geometry: Geometry, file: File) -> std::io::Result<Self> {
        Ok(Self {
            neighbours: Vec::new(),
            places: Vec::new(),
            watched: Vec::new(),
            next_unwatched: 0,
            chunks: Chunks::new(geometry.chunks.into()),
            last: (0, 0, 0),
            bypass_cache: None,
            arena: Arena::own(&file, geometry, identity)?,
            address: Address { identity, pid: std::process::id(), fd, geometry },
            _file: file,
        })
    }

    #[inline]
    fn place(&self, peer: Peer) -> usize {
        self.places[peer].into()
    }

    #[inline]
    fn channel(&mut self, place: usize) -> Option<&mut Channel<'static>> {
        if self.neighbours[place].channel.is_none() {
            self.open_channel(place);
        }
        self.neighbours[place].channel.as_mut()
    }

    #[cold]
    fn open_channel(&mut self, place: usize) {
        let neighbour = &mut self.neighbours[place];
        // SAFETY: the channel is a field beside the one arena and dropped before the other. Each lane
        // is assigned to one peer, and this is the only channel made for it.
        neighbour.channel = unsafe {
            let lanes = self
                .arena
                .lane_for(neighbour.identity)
                .zip(neighbour.arena.lane_for(self.address.identity));
            lanes.map(|(ours, theirs)| Channel::new(ours, theirs))
        };
    }

    /// Whether a chunk can be lent to the neighbour, after asking for loans back if need be.
    #[inline]
    fn can_lend(&mut self, place: usize) -> bool {
        if self.chunks.would_grow() {
            self.neighbours.iter_mut().for_each(|neighbour| neighbour.reclaim(&mut self.chunks));
        } else if self.chunks.is_tight(&self.neighbours[place].account) {
            self.neighbours[place].reclaim(&mut self.chunks);
        }
        self.chunks.can_lend(&self.neighbours[place].account)
    }

    /// A chunk that holds the message's payload: the one that another peer was just lent, or a new one.
    #[inline]
    fn stage(&mut self, place: usize, message: &Outgoing<'_>) -> Result<u32> {
        let ((call, step, chunk), header) = (self.last, message.header);
        if message.repeated
            && (call, step) == (header.call, header.step)
            && self.chunks.is_lent(chunk)
        {
            return Ok(chunk);
        }
        let (payload, limit) = (message.payload, self.arena.geometry.chunk_size);
        if payload.len() > limit as usize {
            return Err(error!(
                Unsupported,
                "an element of {} bytes exceeds the chunk size, {limit}",
                payload.len()
            ));
        }
        let store = self.neighbours[place].distance.store_for(payload.len());
        let chunk = self.chunks.take();
        let start = self.arena.chunk(chunk, limit).expect("the pool is as large as the arena");
        // SAFETY: the chunk is ours, long enough, and read by nobody until its cell is written.
        unsafe { kernels::copy(start, payload.as_ptr(), payload.len(), store) };
        self.last = (header.call, header.step, chunk);
        Ok(chunk)
    }

    /// Whether the neighbour has written a cell. Also returns what may not be held.
    #[inline]
    fn has_news(&mut self, place: usize) -> bool {
        let overdue = std::mem::take(&mut self.neighbours[place].overdue);
        self.channel(place).is_some_and(|channel| {
            if overdue != 0 {
                channel.give_back(overdue);
            }
            channel.has_news()
        })
    }

    /// A neighbour with news: a watched one, or whichever of the others has its turn.
    fn find_news(&mut self) -> Option<usize> {
        for index in 0..self.watched.len() {
            if self.has_news(self.watched[index]) {
                return Some(self.watched[index]);
            }
        }
        if self.watched.len() < self.neighbours.len() {
            if self.has_news(self.next_unwatched) {
                return Some(self.next_unwatched);
            }
            self.next_unwatched = (self.next_unwatched + 1) % self.neighbours.len();
        }
        None
    }
}

impl Neighbour {
    #[inline]
    fn reclaim(&mut self, chunks: &mut Chunks) {
        if let Some(channel) = self.channel.as_ref().filter(|_| !self.account.is_clear()) {
            let returned = self.distance.load(self.account.seen, || channel.given_back());
            chunks.reclaim(&mut self.account, returned);
        }
    }
}

impl Link for Shm {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).into()
    }

    fn sizes(&self) -> Sizes {
        let largest = self.arena.geometry.chunk_size;
        Sizes { least: 32 << 10, usual: largest.min(128 << 10), largest }
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let Address { identity, pid, fd, geometry } = bytemuck::try_pod_read_unaligned(address)
            .map_err(|_| error!(Invalid, "the peer has no shared memory"))?;
        if self.neighbours.iter().any(|neighbour| neighbour.identity == identity) {
            return Ok(());
        }
        let (place, lanes) = (self.neighbours.len(), self.arena.geometry.lanes);
        if place == usize::from(lanes) {
            return Err(error!(
                NoResource,
                "shared memory has room for only {lanes} peers on a host"
            ));
        }
        let (file, path) = match fd {
            ..0 => (File::open(segment::named_path(identity)), "/dev/shm".into()),
            _ => (segment::open_anonymous(LABEL, pid, fd), format!("/proc/{pid}/fd")),
        };
        let (arena, file) =
            file.and_then(|file| Ok((Arena::of_peer(&file, geometry, identity)?, file))).map_err(
                |cause| error!(NoResource, "cannot open a peer's memory in {path}: {cause}"),
            )?;
        let named = (fd < 0).then_some(file);
        self.neighbours.push(Neighbour {
            channel: None,
            account: Account::default(),
            distance: Distance::new(self.bypass_cache),
            overdue: 0,
            watched: false,
            identity,
            arena,
            named,
        });
        self.places.resize(self.places.len().max(peer + 1), u16::MAX);
        self.places[peer] = place as u16;
        self.chunks.share_among(self.neighbours.len());
        self.arena.assign(place, identity);
        Ok(())
    }

    fn send(&mut self, message: Outgoing<'_>) -> Result<Sent> {
        let place = self.place(message.to);
        let loan;
        if !self.channel(place).is_some_and(Channel::has_room) {
            return Ok(Sent::Full);
        }
        let inline = if message.payload.len() <= INLINE {
            message.payload
        } else if self.can_lend(place) {
            let chunk = self.stage(place, &message)?;
            loan = self.chunks.lend(chunk, &mut self.neighbours[place].account);
            bytemuck::bytes_of(&loan)
        } else {
            return Ok(Sent::Full);
        };
        self.channel(place).expect("it had room").write(message.header, inline);
        Ok(Sent::Done)
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        let place = self.place(peer);
        self.channel(place).is_some_and(Channel::has_room) && self.can_lend(place)
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        let place = match from {
            None => self.find_news()?,
            Some(peer) => {
                let place = self.place(peer);
                if !std::mem::replace(&mut self.neighbours[place].watched, true) {
                    self.watched.push(place);
                }
                self.has_news(place).then_some(place)?
            }
        };
        let neighbour = &mut self.neighbours[place];
        let (header, inline) = neighbour.channel.as_mut()?.read(neighbour.identity)?;
        if let Some(payload) = inline.get(..header.len as usize) {
            return Some(Event::Arrived(header, Payload::Borrowed(payload)));
        }
        let loan: Loan = bytemuck::pod_read_unaligned(&inline[..size_of::<Loan>()]);
        let chunk = neighbour.arena.chunk(loan.chunk, header.len);
        chunk.inspect(|&start| {
            prefetch::for_reading(start, prefetch::AHEAD.min(header.len as usize))
        });
        let payload = match chunk {
            // A damaged cell has no payload, which its receiver reports as a wrong length.
            None => Payload::Borrowed(&[]),
            Some(start) if loan.may_hold != 0 => {
                // SAFETY: it lies in the peer's arena, which does not reuse it until it is given back.
                Payload::Held(unsafe {
                    Held::new(start, (place as u64) << 32 | u64::from(loan.bit))
                })
            }
            Some(start) => {
                neighbour.overdue = loan.bit.into();
                // SAFETY: as above; it is given back by a later call, which ends this borrow.
                Payload::Borrowed(unsafe { std::slice::from_raw_parts(start, header.len as usize) })
            }
        };
        Some(Event::Arrived(header, payload))
    }

    fn release(&mut self, handle: u64) {
        if let Some(channel) = self.channel((handle >> 32) as usize) {
            channel.give_back(handle as u32);
        }
    }

    fn is_gone(&mut self, peer: Peer) -> bool {
        let neighbour =
            self.places.get(peer).and_then(|&place| self.neighbours.get(usize::from(place)));
        neighbour.and_then(|neighbour| neighbour.named.as_ref()).is_some_and(segment::is_abandoned)
    }
}
