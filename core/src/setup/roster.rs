//! What the members of one meeting agreed on, shared by all the teams that they make.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use plenum_collectives::{
    Communicator, Locality, Ranks,
    device::Router,
    selection::{Selector, TransportInfo},
};
use plenum_components::{device::table::Imported, link::Peer};
use rustc_hash::FxHashMap;

use crate::Settings;

/// The outcome of a meeting, in a form that may change threads.
pub(crate) struct Terms {
    pub(super) settings: Settings,
    pub(super) transports: Vec<TransportInfo>,
    pub(super) devices: Vec<Imported>,
    /// By rank.
    pub(super) places: Vec<Locality>,
}

pub(crate) struct Roster {
    selector: Selector,
    pub(crate) router: Rc<Router>,
    places: FxHashMap<Peer, Locality>,
    /// Teams of the same members share a shape, so that a duplicate costs next to nothing.
    shapes: RefCell<FxHashMap<Ranks, Weak<Communicator>>>,
}

impl Roster {
    pub(crate) fn new(
        members: &[Peer],
        Terms { settings, transports, devices, places }: Terms,
    ) -> Self {
        Self {
            router: Rc::new(Router::new(devices, &settings)),
            selector: Selector::new(settings, transports),
            places: members.iter().copied().zip(places).collect(),
            shapes: RefCell::default(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.selector.settings()
    }

    pub(crate) fn size(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn place(&self, peer: Peer) -> Locality {
        self.places[&peer]
    }

    /// The shape of `members`, among whom this context is `rank`.
    pub(crate) fn comm(&self, members: Ranks, rank: usize) -> Rc<Communicator> {
        let mut shapes = self.shapes.borrow_mut();
        if let Some(comm) = shapes.get(&members).and_then(Weak::upgrade) {
            return comm;
        }
        if shapes.len() == shapes.capacity() {
            shapes.retain(|_, comm| comm.strong_count() > 0);
        }
        let comm = Rc::new(Communicator::new(&self.selector, members.clone(), rank, &|peer| {
            self.place(peer)
        }));
        shapes.insert(members, Rc::downgrade(&comm));
        comm
    }
}
