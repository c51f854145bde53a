//! A context's messages: matches what arrives on any link with the calls that wait for it.
//!
//! A message is known by its sender, call and step. A call that wants one looks at the link first;
//! if the next message there is the wanted one, as it usually is, no table is touched. Anything else
//! is filed, and the task that waits for it is woken.

mod gpu;
mod inspection;
mod loans;
mod notices;
mod sorter;

use std::{
    cell::{Cell, RefCell},
    collections::{VecDeque, hash_map::Entry},
    rc::Rc,
};

pub use inspection::Wait;
pub(crate) use sorter::{Body, Key, Letter};
use sorter::{Slot, Sorter};

use crate::{Buf, Signature, pool::Pool};
use plenum_components::{
    Result,
    link::{Audience, Event, Header, Link, Outgoing, Patience, Peer, Sent},
};

/// The number of a running call, by which the mailbox wakes it.
pub type Task = u32;

/// The index of one of a mailbox's links.
pub type LinkId = usize;

/// Events taken from one link in one go, so that a flood cannot keep `progress` from returning.
const BATCH: usize = 64;

/// A context's links, and the messages and calls that wait on them.
pub struct Matcher {
    identity: u64,
    pub(crate) pool: Rc<Pool>,
    state: RefCell<State>,
    /// Whether a call has lent a buffer since the loans were last seen to be settled.
    has_lent: Cell<bool>,
    pub(crate) device: crate::device::Local,
}

struct State {
    links: Vec<Box<dyn Link>>,
    peers: Vec<Traffic>,
    sorter: Sorter,
    /// Tasks whose send found a link full, oldest first.
    blocked: Vec<(LinkId, Peer, VecDeque<Task>)>,
    outbox: Vec<notices::Unsent>,
}

/// The counts let a rank prove that a message it waits for is not merely on its way.
struct Traffic {
    identity: u64,
    sent: u32,
    taken: u32,
}

/// One end of a transfer: who, over what, for which task.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) link: LinkId,
    pub(crate) peer: Peer,
    pub(crate) task: Task,
}

impl Matcher {
    /// A mailbox for the context known to its peers as `identity`.
    pub fn new(identity: u64) -> Self {
        let pool = Pool::new();
        let sorter = Sorter::new(pool.clone());
        let state = State { links: vec![], peers: vec![], sorter, blocked: vec![], outbox: vec![] };
        let (has_lent, device) = Default::default();
        Self { identity, pool, state: RefCell::new(state), has_lent, device }
    }

    /// Adds a link.
    pub fn add_link(&self, link: Box<dyn Link>) -> LinkId {
        let links = &mut self.state.borrow_mut().links;
        links.push(link);
        links.len() - 1
    }

    /// Adds the context known as `identity`, which may be this one.
    pub fn add_peer(&self, identity: u64) -> Peer {
        let peers = &mut self.state.borrow_mut().peers;
        peers.push(Traffic { identity, sent: 0, taken: 0 });
        peers.len() - 1
    }

    /// Calls one of the links, for set-up and diagnosis.
    pub fn with_link<T>(&self, link: LinkId, action: impl FnOnce(&mut dyn Link) -> T) -> T {
        action(&mut *self.state.borrow_mut().links[link])
    }

    /// Sends one message, or queues the task to be woken when there is room and gives `false`.
    #[inline(always)]
    pub(crate) fn put(
        &self,
        route: Route,
        header: &Header,
        payload: Buf,
        audience: Audience,
    ) -> Result<bool> {
        if payload.is_on_gpu() {
            return self.put_from_gpu(route, header, payload, audience);
        }
        let state = &mut *self.state.borrow_mut();
        let ticket = state.sorter.loans.next_ticket(route.task);
        let mut message = Outgoing::new(route.peer, header, payload.bytes(), ticket);
        message.audience = audience;
        // SAFETY: a call does not end while it has a loan.
        let sent = unsafe { state.links[route.link].send_zcopy(message) }?;
        Ok(self.note_send(state, route, payload, sent))
    }

    /// Keeps track of what a link has answered to a send. Says whether it took the message.
    #[inline(always)]
    fn note_send(&self, state: &mut State, route: Route, payload: Buf, sent: Sent) -> bool {
        match sent {
            Sent::Done => {}
            Sent::Lent => self.add_loan(state, route, payload),
            Sent::Full => {
                state.block(route);
                return false;
            }
        }
        let traffic = &mut state.peers[route.peer];
        traffic.sent = traffic.sent.wrapping_add(1);
        true
    }

    /// The header of a message from this context.
    #[inline]
    pub(crate) fn header(&self, call: u64, step: u64, signature: Signature, len: usize) -> Header {
        let (kind_and_bytes, type_and_root) = signature.into_words();
        Header { sender: self.identity, call, step, kind_and_bytes, type_and_root, len: len as u32 }
    }

    /// The key of a message from `peer`.
    #[inline]
    pub(crate) fn key(&self, peer: Peer, call: u64, step: u64) -> Key {
        Key { sender: self.state.borrow().peers[peer].identity, call, step }
    }

    /// Takes the message `key`, polling for it while `patience` lasts, or queues the task to be
    /// woken when it comes. A payload that cannot stay in the link goes straight to `into`, if any.
    #[inline]
    pub(crate) fn take(
        &self,
        route: Route,
        key: Key,
        into: Option<Buf>,
        mut patience: Patience,
    ) -> Option<Letter> {
        let State { links, peers, sorter, .. } = &mut *self.state.borrow_mut();
        let letter = 'found: {
            if !sorter.slots.is_empty()
                && let Entry::Occupied(slot) = sorter.slots.entry(key)
            {
                if let Slot::Awaited { .. } = slot.get() {
                    return None;
                }
                let Slot::Arrived(letter) = slot.remove() else { unreachable!() };
                break 'found letter;
            }
            let link = &mut *links[route.link];
            let mut others = 0;
            while others < BATCH {
                match link.poll(Some(route.peer)) {
                    Some(Event::Arrived(header, payload)) if Key::of(&header) == key => {
                        break 'found sorter.accept(route.link, &header, payload, into);
                    }
                    Some(event) => {
                        sorter.file(route.link, event);
                        others += 1;
                    }
                    None if patience.lasts() => {}
                    None => break,
                }
            }
            sorter.slots.insert(key, Slot::Awaited { route, into });
            return None;
        };
        let traffic = &mut peers[route.peer];
        traffic.taken = traffic.taken.wrapping_add(1);
        Some(letter)
    }

    /// The short way to [`take`](Self::take) a message that is the next to come from its peer, and has
    /// `header` but for the sender. `read` gets the payload where it lies, which may be `room`.
    #[inline(always)]
    pub(crate) fn take_next<T>(
        &self,
        route: Route,
        header: Header,
        room: Buf,
        patience: &mut Patience,
        read: impl FnOnce(Buf) -> T,
    ) -> Option<T> {
        let State { links, peers, sorter, .. } = &mut *self.state.borrow_mut();
        let traffic = &mut peers[route.peer];
        let header = Header { sender: traffic.identity, ..header };
        if !sorter.slots.is_empty() && sorter.has_slot(&header) {
            return None;
        }
        // SAFETY: it is an output of a running call, to which nothing else refers meanwhile.
        let room = unsafe { std::slice::from_raw_parts_mut(room.start(), room.len()) };
        let payload = links[route.link].expect(route.peer, &header, room, patience)?;
        traffic.taken = traffic.taken.wrapping_add(1);
        // SAFETY: it is only read, and only while the link is borrowed.
        Some(read(unsafe { Buf::new(payload.as_ptr(), payload.len()) }))
    }

    /// Stops waiting for `key`, so that nothing is written for it later.
    #[cold]
    pub(crate) fn abandon(&self, key: Key) {
        let slot = self.state.borrow_mut().sorter.slots.remove(&key);
        if let Some(Slot::Arrived(letter)) = slot {
            self.release(&letter.body);
            count_dropped(&mut self.state.borrow_mut().peers, key.sender);
        }
    }

    /// Gives a payload back to its link.
    #[inline(always)]
    pub(crate) fn release(&self, body: &Body) {
        if let Some((link, handle)) = body.handle() {
            self.state.borrow_mut().links[link].release(handle);
        }
    }

    /// Drives the links and files what they bring. Says whether anything happened.
    pub fn collect(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        let mut happened = false;
        for (id, link) in state.links.iter_mut().enumerate() {
            for _ in 0..BATCH {
                let Some(event) = link.poll(None) else { break };
                state.sorter.file(id, event);
                happened = true;
            }
        }
        while let Some((link, handle)) = state.sorter.unwanted.pop() {
            state.links[link].release(handle);
        }
        self.device.look(|task| state.sorter.ready.push_back(task));
        if !state.outbox.is_empty() {
            state.send_notices();
        }
        happened
    }

    /// The next task that can go on. It may have finished meanwhile.
    #[inline]
    pub fn next_ready(&self) -> Option<Task> {
        let State { links, sorter, blocked, .. } = &mut *self.state.borrow_mut();
        sorter.ready.pop_front().or_else(|| {
            let mut waiting = blocked.iter_mut().filter(|(.., tasks)| !tasks.is_empty());
            waiting.find(|(link, peer, _)| links[*link].has_room(*peer))?.2.pop_front()
        })
    }

    /// Drops the unclaimed messages of the calls that `unwanted` picks.
    pub fn discard(&self, unwanted: impl Fn(u64) -> bool) {
        let State { links, sorter, peers, .. } = &mut *self.state.borrow_mut();
        sorter.slots.retain(|key, slot| match slot {
            Slot::Arrived(letter) if unwanted(key.call) => {
                if let Some((link, handle)) = letter.body.handle() {
                    links[link].release(handle);
                }
                count_dropped(peers, key.sender);
                false
            }
            _ => true,
        });
    }

    /// Forgets a task that ended without finishing, so that its number can be used again.
    pub fn forget(&self, task: Task) {
        let state = &mut *self.state.borrow_mut();
        state.blocked.iter_mut().for_each(|(.., tasks)| tasks.retain(|&blocked| blocked != task));
        state.sorter.loans.take_failure(task);
    }

    /// Closes the links. No call may be running.
    pub fn close(&self) {
        self.device.close();
        self.discard(|_| true);
        self.state.borrow_mut().links.clear();
    }
}

/// Counts a message that no call will take, so that the sender's count and ours still agree.
#[cold]
fn count_dropped(peers: &mut [Traffic], sender: u64) {
    if let Some(traffic) = peers.iter_mut().find(|traffic| traffic.identity == sender) {
        traffic.taken = traffic.taken.wrapping_add(1);
    }
}

impl State {
    #[cold]
    fn block(&mut self, Route { link, peer, task }: Route) {
        let known = self.blocked.iter().position(|queue| (queue.0, queue.1) == (link, peer));
        let queue = known.unwrap_or_else(|| {
            self.blocked.push((link, peer, VecDeque::new()));
            self.blocked.len() - 1
        });
        let tasks = &mut self.blocked[queue].2;
        if tasks.back() != Some(&task) {
            tasks.push_back(task);
        }
    }
}
