//! What the members of one meeting agreed on, shared by all the teams that they make.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use plenum_collectives::{
    Place, Ranks, Shape,
    device::Router,
    selection::{Offer, Planner},
};
use plenum_components::{device::table::Imported, link::Peer};
use rustc_hash::FxHashMap;

use crate::Settings;

/// The outcome of a meeting, in a form that may change threads.
pub(crate) struct Terms {
    pub(super) settings: Settings,
    pub(super) transports: Vec<Offer>,
    pub(super) devices: Vec<Imported>,
    /// By rank.
    pub(super) places: Vec<Place>,
}

pub(crate) struct Roster {
    planner: Planner,
    pub(crate) router: Rc<Router>,
    places: FxHashMap<Peer, Place>,
    /// Teams of the same members share a shape, so that a duplicate costs next to nothing.
    shapes: RefCell<FxHashMap<Ranks, Weak<Shape>>>,
}

impl Roster {
    pub(crate) fn new(
        members: &[Peer],
        Terms { settings, transports, devices, places }: Terms,
    ) -> Self {
        Self {
            router: Rc::new(Router::new(devices, &settings)),
            planner: Planner::new(settings, transports),
            places: members.iter().copied().zip(places).collect(),
            shapes: RefCell::default(),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.planner.settings()
    }

    pub(crate) fn size(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn place(&self, peer: Peer) -> Place {
        self.places[&peer]
    }

    /// The shape of `members`, among whom this context is `rank`.
    pub(crate) fn shape(&self, members: Ranks, rank: usize) -> Rc<Shape> {
        let mut shapes = self.shapes.borrow_mut();
        if let Some(shape) = shapes.get(&members).and_then(Weak::upgrade) {
            return shape;
        }
        if shapes.len() == shapes.capacity() {
            shapes.retain(|_, shape| shape.strong_count() > 0);
        }
        let shape =
            Rc::new(Shape::new(&self.planner, members.clone(), rank, &|peer| self.place(peer)));
        shapes.insert(members, Rc::downgrade(&shape));
        shape
    }
}
