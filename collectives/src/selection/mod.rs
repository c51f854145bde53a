//! Which transport and algorithm serves which call.
//!
//! The answer follows only from facts that all members share, so it is unanimous without a word
//! between them. Each transport bids a score and an algorithm for each size; the bid comes from the
//! built-in rules, overridden by the user's. The highest score wins.

mod bidder;
mod defaults;
mod names;
mod planner;

use std::rc::Rc;

pub(crate) use bidder::ruling;
pub use defaults::{HIERARCHY_SCORE, SHM_SCORE};
pub use names::{HIERARCHY, resolve};
pub(crate) use planner::Facts;
pub use planner::{Selector, TransportInfo};
use strum::VariantArray;

use crate::{algorithms::Algorithm, matching::LinkId};
use plenum_components::Kind;

/// For each collective, its ranges of sizes in ascending order.
pub struct ScoreMap {
    ranges: [Vec<Range>; Kind::VARIANTS.len()],
}

/// Sizes that are served alike.
#[derive(Clone, PartialEq)]
pub struct Range {
    /// The largest size in the range.
    pub up_to: usize,
    /// The winner, unless the user's rules leave none.
    pub choice: Option<Rc<Plan>>,
    /// What a stage of another collective uses if there is no winner: it cannot be refused.
    reserve: Option<Rc<Plan>>,
}

/// A transport and an algorithm, ready to run.
#[derive(Clone)]
pub struct Plan {
    /// The transport's name.
    pub transport: std::sync::Arc<str>,
    /// The algorithm.
    pub algorithm: &'static Algorithm,
    pub(crate) tuning: Tuning,
}

/// The parameters that algorithms run with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Tuning {
    pub(crate) link: LinkId,
    /// The link to the members on this one's host, if that is another.
    pub(crate) neighbours_link: Option<LinkId>,
    /// Transfers up to this size are one message.
    pub(crate) least_piece: usize,
    /// The piece of a long transfer.
    pub(crate) piece: usize,
    /// How many pieces an alltoall sends a peer before it waits for one: at least one, and
    /// fewer than it may send without a credit.
    pub(crate) lead: usize,
    /// How many peers an alltoall talks to at once.
    pub(crate) window: usize,
    /// It talks to fewer if their blocks would add up to more than this.
    pub(crate) window_bytes: usize,
    /// The radix of the k-nomial algorithms.
    pub(crate) radix: usize,
    /// The most scratch that a flat algorithm works in. Longer messages go a slice at a time.
    pub(crate) scratch: usize,
    /// The segment of a hierarchical pipeline.
    pub(crate) segment: usize,
    pub(crate) streaming_threshold: usize,
}

impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        self.transport == other.transport && std::ptr::eq(self.algorithm, other.algorithm)
    }
}

impl ScoreMap {
    /// The ranges of `kind`. The last one has no upper end.
    #[inline]
    pub fn ranges(&self, kind: Kind) -> &[Range] {
        &self.ranges[kind as usize]
    }

    #[inline(always)]
    fn range(&self, kind: Kind, bytes: usize) -> Option<&Range> {
        self.ranges(kind).iter().find(|range| bytes <= range.up_to)
    }

    /// What serves a call of `kind` and `bytes`.
    #[inline(always)]
    pub fn choose(&self, kind: Kind, bytes: usize) -> Option<&Rc<Plan>> {
        self.range(kind, bytes)?.choice.as_ref()
    }

    pub(crate) fn choose_stage(&self, kind: Kind, bytes: usize) -> Option<&Plan> {
        let range = self.range(kind, bytes)?;
        range.choice.as_deref().or(range.reserve.as_deref())
    }
}
