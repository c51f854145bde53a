//! The link itself: sends through the rings and chunks.

use std::{fs::File, os::fd::AsRawFd};

use bytemuck::{Pod, Zeroable};
use plenum_components::{
    Result, error,
    kernels::Handover,
    link::{Event, Header, Held, Link, Outgoing, Patience, Payload, Peer, Sent, Sizes},
};

use crate::{
    arena::{Arena, Geometry, PAGE},
    chunks::{Account, Chunks, Loan},
    ring::{Channel, INLINE},
    segment::{self, Name},
};

const LABEL: &std::ffi::CStr = c"plenum-shm";

const USUAL_PIECE: u32 = 128 << 10;

/// Shared memory between the contexts of one host.
pub struct Shm {
    neighbours: Vec<Neighbour>,
    /// For each peer, its place in `neighbours`.
    places: Vec<u16>,
    /// The neighbours that calls have waited for. Others are looked at one at a time.
    watched: Vec<usize>,
    next_unwatched: usize,
    chunks: Chunks,
    /// The call, step, chunk and page of the last long payload.
    last: (u64, u64, u32, u16),
    /// The pages of a chunk within which short payloads move on.
    span: u32,
    handover: Handover,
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

    /// A loan that was only borrowed, to give back at the next look.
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

    /// Settles whether chunks are written past the caches. On a `crowded` machine, where ranks share
    /// even the nearest caches, the link touches as little memory as it can.
    #[must_use]
    pub fn tuned(self, bypass_cache: Option<bool>, crowded: bool) -> Self {
        let span = if crowded { 0 } else { self.span };
        Self { handover: Handover::new(bypass_cache), span, ..self }
    }

    fn new(identity: u64, fd: i32, geometry: Geometry, file: File) -> std::io::Result<Self> {
        Ok(Self {
            neighbours: Vec::new(),
            places: Vec::new(),
            watched: Vec::new(),
            next_unwatched: 0,
            chunks: Chunks::new(geometry.chunks.into()),
            last: (0, 0, 0, 0),
            span: geometry.chunk_size.min(USUAL_PIECE) / PAGE as u32,
            handover: Handover::default(),
            arena: Arena::own(&file, geometry, identity)?,
            address: Address { identity, pid: std::process::id(), fd, geometry },
            _file: file,
        })
    }

    #[inline]
    fn place(&self, peer: Peer) -> usize {
        self.places[peer].into()
    }

    #[inline(always)]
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

    /// A chunk and page that hold the message's payload: the one that another peer was just lent, or a new one.
    #[inline]
    fn stage(&mut self, message: &Outgoing<'_>) -> Result<(u32, u16)> {
        let ((call, step, chunk, page), header) = (self.last, message.header);
        if message.repeated
            && (call, step) == (header.call, header.step)
            && self.chunks.is_lent(chunk)
        {
            return Ok((chunk, page));
        }
        let (payload, limit) = (message.payload, self.arena.geometry.chunk_size);
        if payload.len() > limit as usize {
            return Err(error!(
                Unsupported,
                "an element of {} bytes exceeds the chunk size, {limit}",
                payload.len()
            ));
        }

        let unread = self.chunks.lent() * payload.len();
        let is_fresh = self.chunks.is_starting();
        let chunk = self.chunks.take();
        if is_fresh {
            // Otherwise each of a job's first few hundred messages would wait for a page, at both ends.
            // SAFETY: the chunk is ours, and has never been lent.
            unsafe { self.arena.populate(chunk as u16, self.span) };
        }
        let page = self.chunks.first_page(payload.len().div_ceil(PAGE) as u32, self.span);
        let start = self
            .arena
            .chunk(chunk as u16, page, payload.len() as u32)
            .expect("the pool is as large as the arena");
        // SAFETY: the chunk is ours, long enough, and read by nobody until its cell is written.
        unsafe { self.handover.copy(start, payload.as_ptr(), payload.len(), unread) };
        self.last = (header.call, header.step, chunk, page);
        Ok((chunk, page))
    }

    #[inline(never)]
    fn send_in_chunk(&mut self, place: usize, message: &Outgoing<'_>) -> Result<Sent> {
        if !self.can_lend(place) {
            return Ok(Sent::Full);
        }
        let (chunk, page) = self.stage(message)?;
        let loan = Loan { page, ..self.chunks.lend(chunk, &mut self.neighbours[place].account) };
        self.channel(place).expect("it had room").write(message.header, bytemuck::bytes_of(&loan));
        Ok(Sent::Done)
    }

    /// The place of `peer`, which is looked at in every poll from now on.
    #[inline(always)]
    fn watch(&mut self, peer: Peer) -> usize {
        let place = self.place(peer);
        if !std::mem::replace(&mut self.neighbours[place].watched, true) {
            self.watched.push(place);
        }
        place
    }

    /// A neighbour that is about to be read from. What the last read borrowed goes back to it.
    #[inline(always)]
    fn attend(&mut self, place: usize) -> &mut Neighbour {
        self.channel(place);
        let neighbour = &mut self.neighbours[place];
        if let (Some(channel), 1..) = (&mut neighbour.channel, neighbour.overdue) {
            channel.give_back(std::mem::take(&mut neighbour.overdue));
        }
        neighbour
    }

    #[inline]
    fn has_news(&mut self, place: usize) -> bool {
        self.attend(place).channel.as_ref().is_some_and(Channel::has_news)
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
            chunks.reclaim(&mut self.account, channel.given_back());
        }
    }
}

impl Link for Shm {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).into()
    }

    fn sizes(&self) -> Sizes {
        let largest = self.arena.geometry.chunk_size;
        Sizes { least: 32 << 10, usual: largest.min(USUAL_PIECE), ..Sizes::all(largest) }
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
        let Some(channel) = self.channel(place) else { return Ok(Sent::Full) };
        if !channel.has_room() {
            return Ok(Sent::Full);
        }
        if message.payload.len() > INLINE {
            return self.send_in_chunk(place, &message);
        }
        channel.write(message.header, message.payload);
        Ok(Sent::Done)
    }

    fn has_room(&mut self, peer: Peer) -> bool {
        let place = self.place(peer);
        self.channel(place).is_some_and(Channel::has_room) && self.can_lend(place)
    }

    fn poll(&mut self, from: Option<Peer>) -> Option<Event<'_>> {
        let place = match from {
            None => self.find_news()?,
            Some(peer) => self.watch(peer),
        };
        let neighbour = self.attend(place);
        let (header, inline) = neighbour.channel.as_mut()?.read(neighbour.identity, |_, _| true)?;
        if let Some(payload) = inline.get(..header.len as usize) {
            return Some(Event::Arrived(header, Payload::Borrowed(payload)));
        }
        let loan = Loan::read(inline);
        let payload = match neighbour.arena.payload(loan, header.len) {
            // A damaged cell has no payload, which its receiver reports as a wrong length.
            None => Payload::Borrowed(&[]),
            Some(bytes) if loan.may_hold != 0 => {
                let handle = (place as u64) << 32 | u64::from(loan.bit);
                // SAFETY: the peer does not reuse the chunk until it is given back.
                Payload::Held(unsafe { Held::new(bytes.as_ptr(), handle) })
            }
            Some(bytes) => {
                neighbour.overdue = loan.bit.into();
                Payload::Borrowed(bytes)
            }
        };
        Some(Event::Arrived(header, payload))
    }

    fn expect<'a>(
        &'a mut self,
        from: Peer,
        header: &Header,
        _room: &'a mut [u8],
        patience: &mut Patience,
    ) -> Option<&'a [u8]> {
        let place = self.watch(from);
        let Neighbour { channel, arena, overdue, identity, .. } = self.attend(place);
        let (channel, len) = (channel.as_mut()?, header.len as usize);
        channel.await_news(len, patience);
        if len <= INLINE {
            return Some(&channel.read(*identity, |found, _| found == header)?.1[..len]);
        }
        let is_sound = |loan: Loan| arena.chunk(loan.chunk, loan.page, header.len).is_some();
        let (_, inline) = channel
            .read(*identity, |found, inline| found == header && is_sound(Loan::read(inline)))?;
        let loan = Loan::read(inline);
        *overdue = loan.bit.into();
        arena.payload(loan, header.len)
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
