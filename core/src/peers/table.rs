//! Every context that this one has wired up with: who it is, where it runs, and how to reach it.

use plenum_collectives::p2p::{LinkId, Matcher};
use plenum_components::link::{Link, Peer};
use rustc_hash::FxHashMap;

use super::{machine::Machine, process::Process};

pub(crate) struct Peers {
    /// What peers know this context by.
    pub(crate) identity: u64,
    /// The identity of this context's rank 0, or zero until its wire-up is done.
    pub(crate) job: u64,
    /// How many members this context has. They are its first peers, in the order of their ranks.
    pub(crate) job_size: usize,
    pub(crate) machine: Machine,
    pub(crate) process: Process,
    entries: Vec<Entry>,
    by_identity: FxHashMap<u64, Peer>,
    host_names: FxHashMap<u64, String>,
    /// The links that later wire-ups can use again, by transport.
    links: Vec<(String, LinkId)>,
}

struct Entry {
    identity: u64,
    host: u64,
    process: Process,
    /// The links that reach it, a bit each.
    links: u64,
}

impl Peers {
    pub(crate) fn new() -> Self {
        let (entries, by_identity, host_names, links) = Default::default();
        let (process, machine) = (Process::current(), Machine::detect());
        let identity = process.random();
        Self {
            identity,
            job: 0,
            job_size: 0,
            machine,
            process,
            entries,
            by_identity,
            host_names,
            links,
        }
    }

    /// The peer with `identity`, which is added if it is new. Its `host` is a key and a name.
    pub(crate) fn add(
        &mut self,
        identity: u64,
        (host, name): (u64, String),
        process: Process,
        matcher: &Matcher,
    ) -> Peer {
        *self.by_identity.entry(identity).or_insert_with(|| {
            self.host_names.entry(host).or_insert(name);
            self.entries.push(Entry { identity, host, process, links: 0 });
            matcher.add_peer(identity)
        })
    }

    /// Gives `link` to the matcher. If it has a `name`, later wire-ups use it again.
    pub(crate) fn add_link(
        &mut self,
        link: Box<dyn Link>,
        name: Option<&str>,
        matcher: &Matcher,
    ) -> LinkId {
        let link = matcher.add_link(link);
        self.links.extend(name.map(|name| (name.into(), link)));
        link
    }

    pub(crate) fn link_named(&self, name: &str) -> Option<LinkId> {
        self.links.iter().find(|(known, _)| known == name).map(|&(_, link)| link)
    }

    pub(crate) fn set_connected(&mut self, peer: Peer, link: LinkId) {
        self.entries[peer].links |= 1u64.unbounded_shl(link as u32);
    }

    pub(crate) fn is_connected(&self, peer: Peer, link: LinkId) -> bool {
        self.links_to(peer).any(|known| known == link)
    }

    /// The links that reach `peer`, the first opened first.
    pub(crate) fn links_to(&self, peer: Peer) -> impl Iterator<Item = LinkId> + use<> {
        let links = self.entries[peer].links;
        (0..u64::BITS as usize).filter(move |link| links >> link & 1 == 1)
    }

    pub(crate) fn own_peer(&self) -> Peer {
        self.by_identity[&self.identity]
    }

    /// The rank of `peer` in this context's job, if it is a member.
    pub(crate) fn job_rank(&self, peer: Peer) -> Option<usize> {
        (peer < self.job_size).then_some(peer)
    }

    pub(crate) fn peer_of(&self, identity: u64) -> Option<Peer> {
        self.by_identity.get(&identity).copied()
    }

    pub(crate) fn identity_of(&self, peer: Peer) -> u64 {
        self.entries[peer].identity
    }

    pub(crate) fn process_of(&self, peer: Peer) -> Process {
        self.entries[peer].process
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = Process> + use<'_> {
        self.entries.iter().map(|entry| entry.process)
    }

    pub(crate) fn host_of(&self, peer: Peer) -> &str {
        &self.host_names[&self.entries[peer].host]
    }
}
