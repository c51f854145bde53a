//! The state that all simulated links share: clocks, ports and the events still to come.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use plenum_collectives::p2p::LinkId;
use plenum_components::{
    link::{Header, Ticket},
    mix,
};
use slab::Slab;

use crate::{Cost, Model, link::InFlight, send_pool::SendPool};

/// The link that reaches only the same host. The other one reaches everybody.
pub(crate) const SHARED: LinkId = 0;
pub(crate) const NETWORK: LinkId = 1;

/// What one member sent and received in a call. Credits count as messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Messages sent.
    pub messages: usize,
    /// Bytes sent.
    pub sent: usize,
    /// Bytes received.
    pub received: usize,
    /// Bytes sent to other hosts.
    pub sent_off_host: usize,
    /// Messages sent through shared memory.
    pub shared_messages: usize,
}

/// One member's end of one link.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(crate) member: usize,
    pub(crate) link: LinkId,
}

pub(crate) struct Packet {
    pub(crate) from: End,
    pub(crate) header: Header,
    pub(crate) data: InFlight,
}

/// Something that is due at an [`End`].
pub(crate) enum Scheduled {
    /// The member enters the call.
    Start,
    /// A packet reaches the receiver's port, where it may have to queue.
    AtPort(Packet),
    Arrival(Packet),
    /// A fetch is about to end: `data` goes to the address `into`.
    Fetched {
        data: InFlight,
        into: usize,
        ticket: Ticket,
    },
    Returned(Ticket),
    /// A link that was full has room again.
    Room,
}

#[derive(Default)]
pub(crate) struct Member {
    pub(crate) clock: f64,
    pub(crate) traffic: Traffic,
    /// For each link, what is due and not yet polled.
    pub(crate) inboxes: [VecDeque<Scheduled>; 2],
    pub(crate) is_full: [bool; 2],
    pub(crate) send_pool: SendPool,
}

/// When a port is next free in each direction.
#[derive(Clone, Copy, Default)]
struct Port {
    outward: f64,
    inward: f64,
}

pub(crate) struct Network {
    model: Model,
    /// The host of each member, counted from zero.
    hosts: Vec<usize>,
    pub(crate) members: Vec<Member>,
    /// Each member's own, then each host's.
    ports: Vec<Port>,
    /// The state of the random numbers. Without it, links are orderly and carry no data.
    rng: Option<u64>,
    /// Time (whose bits sort as it does), order of scheduling, and handle in `pending`.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    scheduled: u64,
    pending: Slab<(End, Scheduled)>,
    /// Payloads that a receiver has a handle for.
    pub(crate) handed_out: Slab<InFlight>,
}

impl Network {
    pub(crate) fn new(
        hosts: Vec<usize>,
        model: Model,
        seed: Option<u64>,
        late: Option<usize>,
    ) -> Self {
        let mut network = Self {
            model,
            members: hosts.iter().map(|_| Member::default()).collect(),
            ports: vec![Port::default(); 2 * hosts.len()],
            hosts,
            rng: seed,
            queue: BinaryHeap::new(),
            scheduled: 0,
            pending: Slab::new(),
            handed_out: Slab::new(),
        };
        // In every other adversarial run, one member comes when the rest have done all that they can.
        let size = network.members.len();
        let straggler = network.is_adversarial().then(|| network.random_below(2 * size)).or(late);
        for member in 0..size {
            let time = if straggler == Some(member) { 1e12 } else { network.jitter() };
            network.schedule(time, End { member, link: NETWORK }, Scheduled::Start);
        }
        network
    }

    pub(crate) fn is_adversarial(&self) -> bool {
        self.rng.is_some()
    }

    /// A number below `bound`; always zero on an orderly network.
    pub(crate) fn random_below(&mut self, bound: usize) -> usize {
        let Some(state) = &mut self.rng else { return 0 };
        *state = state.wrapping_add(1);
        mix(mix(0, *state), 0) as usize % bound
    }

    /// A delay with a long tail, so that later messages often overtake earlier ones.
    fn jitter(&mut self) -> f64 {
        (self.random_below(1000) << self.random_below(8)) as f64
    }

    fn schedule(&mut self, time: f64, end: End, event: Scheduled) {
        self.scheduled += 1;
        let handle = self.pending.insert((end, event));
        self.queue.push(Reverse((time.to_bits(), self.scheduled, handle)));
    }

    /// Makes `event` due at `end` a random while after the present of member `by`.
    pub(crate) fn soon(&mut self, by: usize, end: End, event: Scheduled) {
        let time = self.members[by].clock + self.jitter();
        self.schedule(time, end, event);
    }

    /// The cost of the way between two members, and the ports at its two ends.
    fn path(&self, from: End, to: usize) -> (Cost, [usize; 2]) {
        let hosts = [self.hosts[from.member], self.hosts[to]];
        match (from.link, hosts[0] == hosts[1]) {
            (SHARED, true) => (self.model.shared, [from.member, to]),
            (SHARED, false) => panic!("shared memory does not reach from {} to {to}", from.member),
            (_, true) => (self.model.local, [from.member, to]),
            (_, false) => (self.model.remote, hosts.map(|host| self.hosts.len() + host)),
        }
    }

    /// Sends `packet` on its way. Shared memory copies a `repeated` payload in only once.
    pub(crate) fn transmit(&mut self, to: usize, packet: Packet, repeated: bool) {
        let (from, len) = (packet.from, packet.header.len as usize);
        let (cost, [port, _]) = self.path(from, to);
        self.members[to].traffic.received += len;
        let Member { clock, traffic, .. } = &mut self.members[from.member];
        traffic.messages += 1;
        traffic.sent += len;
        traffic.shared_messages += usize::from(from.link == SHARED);
        traffic.sent_off_host += if self.hosts[from.member] == self.hosts[to] { 0 } else { len };
        *clock += cost.overhead;

        let free = &mut self.ports[port].outward;
        let departure = clock.max(*free);
        let bytes = if repeated && from.link == SHARED { 0 } else { len };
        *free = departure + cost.gap + bytes as f64 * cost.per_byte;
        // A reader of shared memory waits for the whole copy; a wire delivers as it sends.
        let head = if from.link == SHARED { *free } else { departure };
        let time = head + cost.latency + self.jitter();
        self.schedule(time, End { member: to, link: from.link }, Scheduled::AtPort(packet));
    }

    /// Advances time to the next thing that a member must act on. Gives the member, and whether
    /// that is to start the call.
    pub(crate) fn advance(&mut self) -> Option<(usize, bool)> {
        loop {
            let Reverse((time, _, handle)) = self.queue.pop()?;
            let (now, (end, event)) = (f64::from_bits(time), self.pending.remove(handle));
            let mut overhead = 0.0;
            let starts = matches!(event, Scheduled::Start);
            match event {
                Scheduled::AtPort(packet) => {
                    let (cost, [_, port]) = self.path(packet.from, end.member);
                    let free = &mut self.ports[port].inward;
                    *free =
                        now.max(*free) + cost.gap + f64::from(packet.header.len) * cost.per_byte;
                    let arrival = *free;
                    self.schedule(arrival, end, Scheduled::Arrival(packet));
                    continue;
                }
                Scheduled::Start => {}
                Scheduled::Room => self.members[end.member].is_full[end.link] = false,
                event => {
                    if let Scheduled::Arrival(packet) = &event {
                        overhead = self.path(packet.from, end.member).0.overhead;
                    }
                    self.members[end.member].inboxes[end.link].push_back(event);
                }
            }
            let clock = &mut self.members[end.member].clock;
            *clock = clock.max(now) + overhead;
            return Some((end.member, starts));
        }
    }
}
