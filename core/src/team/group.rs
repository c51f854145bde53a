//! The members of one wire-up and what they agreed on, shared by all the teams that they make.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use plenum_collectives::{
    Communicator, Locality, Ranks,
    p2p::Matcher,
    select::{Selector, TransportInfo},
};
use plenum_components::{device::table::Imported, link::Peer};
use rustc_hash::FxHashMap;

use crate::Settings;

/// The outcome of a wire-up. Unlike a `ProcessGroup`, it may change threads.
pub(crate) struct Membership {
    /// By rank.
    pub(crate) peers: Vec<Peer>,
    /// The identity of the first member's context.
    pub(crate) job: u64,
    /// A random number that all members share.
    pub(crate) nonce: u64,
    /// `None` if all belong to this context, whose group they then use.
    pub(crate) config: Option<AgreedConfig>,
}

/// The settings and transports that all members use, and where each member runs.
pub(crate) struct AgreedConfig {
    pub(crate) settings: Settings,
    pub(crate) transports: Vec<TransportInfo>,
    pub(crate) devices: Vec<Imported>,
    /// By rank.
    pub(crate) localities: Vec<Locality>,
}

impl AgreedConfig {
    /// What users should know if some host's shared memory is a small segment.
    pub(crate) fn small_segment_note(&self) -> Option<String> {
        let longest = self.transports.iter().find(|transport| transport.one_host)?.sizes.largest;
        ((longest as usize) < plenum_tl_shm::MAX_PAYLOAD).then(|| {
            format!(
                "shared memory is a small segment, so long messages are slower, in fragments of {} KiB: \
                 ranks in user or PID namespaces of their own need a larger /dev/shm",
                longest >> 10
            )
        })
    }

    pub(crate) fn uses_plugins(&self) -> bool {
        !self.devices.is_empty() || self.transports.iter().any(|transport| !transport.one_host)
    }
}

/// A set of wired-up processes, from which teams are made.
pub(crate) struct ProcessGroup {
    selector: Selector,
    matcher: Rc<Matcher>,
    localities: FxHashMap<Peer, Locality>,
    /// Teams of the same members share a communicator, so that a duplicate costs next to nothing.
    comms: RefCell<FxHashMap<Ranks, Weak<Communicator>>>,
}

impl ProcessGroup {
    pub(crate) fn new(members: &[Peer], config: AgreedConfig, matcher: Rc<Matcher>) -> Self {
        let AgreedConfig { settings, transports, devices, localities } = config;
        Self {
            selector: Selector::new(settings, transports, devices, &localities),
            matcher,
            localities: members.iter().copied().zip(localities).collect(),
            comms: RefCell::default(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.selector.settings()
    }

    pub(crate) fn memory(&self) -> usize {
        self.selector.memory()
    }

    pub(crate) fn size(&self) -> usize {
        self.localities.len()
    }

    pub(crate) fn locality(&self, peer: Peer) -> Locality {
        self.localities[&peer]
    }

    /// The communicator of `members`, among whom this context is `rank`.
    pub(crate) fn comm(&self, members: Ranks, rank: usize) -> Rc<Communicator> {
        let mut comms = self.comms.borrow_mut();
        if let Some(comm) = comms.get(&members).and_then(Weak::upgrade) {
            return comm;
        }
        if comms.len() == comms.capacity() {
            comms.retain(|_, comm| comm.strong_count() > 0);
        }
        let mut comm =
            self.selector.communicator(members.clone(), rank, &|peer| self.locality(peer));
        comm.use_endpoints_of(&self.matcher);
        let comm = Rc::new(comm);
        comms.insert(members, Rc::downgrade(&comm));
        comm
    }
}
