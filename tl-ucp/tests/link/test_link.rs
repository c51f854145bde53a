//! A link for tests: it keeps the buffers of transfers in progress, and checks every byte that comes.

use std::{collections::HashMap, env, process, thread, time::Instant};

use bytemuck::Zeroable;
use plenum_components::{
    Result,
    link::{Event, Header, Link, Outgoing, Patience, Payload, Sent},
    plugin::{Hints, Plugin},
};
use plenum_tl_ucp::UcpLink;

use crate::job::Job;

pub(crate) struct TestLink {
    pub(crate) link: UcpLink,
    rank: u64,
    /// By ticket: each lent buffer, and its header if it is being fetched.
    pub(crate) lent: HashMap<u64, (Vec<u8>, Option<Header>)>,
    tickets: u64,
    /// The sender and step of each message that has come whole.
    pub(crate) received: Vec<(usize, u64)>,
    /// The buffers of the transfers that have failed.
    pub(crate) failed: Vec<Vec<u8>>,
    /// Whether a remote payload waits in `unfetched`, and is not fetched at once.
    pub(crate) defers_fetch: bool,
    pub(crate) unfetched: Vec<(Header, u64)>,
}

fn header(sender: u64, step: u64, len: usize) -> Header {
    Header { sender, call: 1, step, len: len as u32, ..Zeroable::zeroed() }
}

fn contents(header: &Header) -> Vec<u8> {
    let first = (header.sender * 31 + header.step) as usize;
    let period: Vec<u8> = (first..first + 251).map(|index| (index % 251) as u8).collect();
    let mut bytes = period.repeat(header.len as usize / 251 + 1);
    bytes.truncate(header.len as usize);
    bytes
}

impl TestLink {
    /// Opens this rank's link called `name`, and connects it to those of all ranks.
    pub(crate) fn open(job: &Job, name: &str) -> Self {
        let mut link =
            UcpLink::open_with(job.size, Hints(&env::var("TEST_HINTS").unwrap_or_default()))
                .unwrap();
        job.publish("pid", &process::id().to_ne_bytes());
        job.publish(name, &link.address());
        (0..job.size).for_each(|peer| link.connect(peer, &job.read(peer, name)).unwrap());
        let (lent, tickets, received, failed, defers_fetch, unfetched) = Default::default();
        Self {
            link,
            rank: job.rank as u64,
            lent,
            tickets,
            received,
            failed,
            defers_fetch,
            unfetched,
        }
    }

    pub(crate) fn send(&mut self, to: usize, step: u64, len: usize) -> Result<Sent> {
        let header = header(self.rank, step, len);
        let bytes = contents(&header);
        self.tickets += 1;
        let ticket = self.tickets;
        let message = Outgoing::new(to, &header, &bytes, ticket);
        // SAFETY: the bytes are kept until the ticket returns.
        let sent = unsafe { self.link.send_zcopy(message) }?;
        if sent == Sent::Lent {
            self.lent.insert(ticket, (bytes, None));
        }
        Ok(sent)
    }

    /// Sends with the safe `Link::send`, and at once overwrites and frees the buffer.
    pub(crate) fn send_and_free(&mut self, to: usize, step: u64, len: usize) -> Sent {
        let header = header(self.rank, step, len);
        let mut bytes = contents(&header);
        self.tickets += 1;
        let sent = self.link.send(Outgoing::new(to, &header, &bytes, self.tickets)).unwrap();
        bytes.fill(0xff);
        drop(std::hint::black_box(bytes));
        if sent == Sent::Lent {
            self.lent.insert(self.tickets, (vec![], None));
        }
        sent
    }

    pub(crate) fn fetch(&mut self, header: Header, handle: u64) {
        let mut bytes = vec![0; header.len as usize];
        self.tickets += 1;
        // SAFETY: the bytes are kept until the ticket returns.
        match unsafe { self.link.fetch(handle, bytes.as_mut_ptr(), bytes.len(), self.tickets) } {
            Ok(Sent::Lent) => drop(self.lent.insert(self.tickets, (bytes, Some(header)))),
            Ok(_) => self.accept(&header, &bytes),
            Err(_) => self.failed.push(bytes),
        }
    }

    fn accept(&mut self, header: &Header, bytes: &[u8]) {
        assert!(bytes == contents(header), "wrong bytes in {header:?}");
        self.received.push((header.sender as usize, header.step));
    }

    /// Waits for one message with `Link::expect`, and checks it.
    pub(crate) fn expect(&mut self, from: usize, step: u64, len: usize) -> bool {
        let header = header(from as u64, step, len);
        let mut room = vec![0; len * (step as usize % 2)];
        self.link
            .expect(from, &header, &mut room, &mut Patience::new(100, true))
            .inspect(|&bytes| assert!(bytes == contents(&header)))
            .is_some()
    }

    pub(crate) fn poll(&mut self) {
        while self.take_event() {}
    }

    fn take_event(&mut self) -> bool {
        match self.link.poll(None) {
            None => return false,
            Some(Event::Arrived(header, Payload::Borrowed(bytes))) => {
                let bytes = bytes.to_vec();
                self.accept(&header, &bytes);
            }
            Some(Event::Arrived(header, Payload::Held(held))) => {
                let (start, handle) = held.into_parts();
                // SAFETY: a held payload is there until its release.
                self.accept(&header, unsafe { std::slice::from_raw_parts(start, header.len as _) });
                self.link.release(handle);
            }
            Some(Event::Arrived(header, Payload::Remote(handle))) if self.defers_fetch => {
                self.unfetched.push((header, handle));
            }
            Some(Event::Arrived(header, Payload::Remote(handle))) => self.fetch(header, handle),
            Some(Event::Returned(ticket, result)) => {
                match (self.lent.remove(&ticket).expect("a ticket returns once"), result) {
                    ((bytes, _), Err(_)) => self.failed.push(bytes),
                    ((bytes, Some(header)), Ok(())) => self.accept(&header, &bytes),
                    ((mut bytes, None), Ok(())) => std::hint::black_box(&mut bytes).fill(0),
                }
            }
        }
        true
    }

    #[track_caller]
    pub(crate) fn until(&mut self, seconds: u64, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            let (received, lent, failed) =
                (self.received.len(), self.lent.len(), self.failed.len());
            let is_late = start.elapsed().as_secs() >= seconds;
            assert!(
                !is_late,
                "after {seconds} s: {received} received, {lent} lent, {failed} failed"
            );
            thread::yield_now();
            self.poll();
        }
    }

    /// Polls until `count` messages have come in all and nothing is lent. Nothing may have failed.
    #[track_caller]
    pub(crate) fn wait_all(&mut self, count: usize) {
        self.until(15, |end| end.received.len() >= count && end.lent.is_empty());
        assert_eq!((self.received.len(), self.failed.len()), (count, 0));
    }

    /// Exchanges one message each way, so that the connection is complete. A short one could be sent before that.
    pub(crate) fn wire_up(&mut self, peer: usize) {
        self.send(peer, 0, 5000).unwrap();
        self.wait_all(1);
        self.received.clear();
    }
}
