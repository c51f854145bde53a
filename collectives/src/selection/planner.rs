//! Builds selection tables from the transports on offer and the settings.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;
use strum::VariantArray;

use super::{Range, ScoreMap, bidder::Bidder};
use crate::matching::LinkId;
use plenum_components::{Kind, link::Sizes};
use plenum_config::{Layout, Settings};

/// A transport that every member has.
#[derive(Clone)]
pub struct TransportInfo {
    /// Its name in settings and traces.
    pub name: Arc<str>,
    /// Its link in this member's mailbox.
    pub link: LinkId,
    /// How all members cut transfers on it.
    pub sizes: Sizes,
    /// Its score, unless a rule says otherwise.
    pub score: u32,
    /// Whether it reaches only the peers on the same host.
    pub one_host: bool,
}

/// All that a table depends on, besides the offers and settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Facts {
    /// How many members there are, on how many hosts.
    pub(crate) layout: Layout,
    /// Whether any member's machine has more ranks than cores.
    pub(crate) crowded: bool,
    /// Whether the members fall into parts that hierarchical algorithms can use.
    pub(crate) split: bool,
}

/// Makes tables, and keeps them for other teams of the same kind.
pub struct Selector {
    settings: Settings,
    offers: Vec<TransportInfo>,
    tables: RefCell<FxHashMap<Facts, Rc<ScoreMap>>>,
}

impl Selector {
    /// A planner for members that share `settings` and `offers`. The earlier offer wins a tie.
    pub fn new(settings: Settings, offers: Vec<TransportInfo>) -> Self {
        Self { settings, offers, tables: RefCell::default() }
    }

    /// The settings that all members share.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The table for teams of which `facts` hold.
    pub(crate) fn table(&self, facts: Facts) -> Rc<ScoreMap> {
        let mut tables = self.tables.borrow_mut();
        tables.entry(facts).or_insert_with_key(|facts| Rc::new(self.build(facts))).clone()
    }

    /// Whether anything would bid for hierarchical algorithms, were a team of `layout` split.
    pub(crate) fn splits(&self, layout: &Layout) -> bool {
        if layout.hosts == 1 {
            self.shared_memory().is_some() && layout.team_size > self.settings.tl_shm_flat_ranks
        } else {
            self.settings.cls.allows("hier")
        }
    }

    fn shared_memory(&self) -> Option<&TransportInfo> {
        self.offers.iter().find(|offer| offer.one_host)
    }

    fn build(&self, facts: &Facts) -> ScoreMap {
        let settings = self.settings.for_layout(&facts.layout);
        let reaching =
            self.offers.iter().filter(|offer| !offer.one_host || facts.layout.hosts == 1);
        let mut bidders: Vec<_> = reaching
            .map(|offer| Bidder::transport(offer, self.shared_memory(), &settings, facts))
            .collect();
        if let Some(network) = bidders.first().filter(|_| facts.split && facts.layout.hosts > 1) {
            bidders
                .insert(0, Bidder::hierarchy(network, &settings, self.shared_memory().is_some()));
        }
        ScoreMap {
            ranges: std::array::from_fn(|kind| ranges(&bidders, Kind::VARIANTS[kind], facts)),
        }
    }
}

/// No bid changes between two neighbouring ends of the rules' size ranges, so it is enough to ask there.
fn ranges(bidders: &[Bidder], kind: Kind, facts: &Facts) -> Vec<Range> {
    let rules = bidders.iter().flat_map(|bidder| bidder.rules(kind, facts));
    let sizes = rules.flat_map(|rule| &rule.sizes);
    let mut ends: Vec<_> =
        sizes.flat_map(|&(low, high)| [low.saturating_sub(1), low, high]).collect();
    ends.push(u64::MAX);
    ends.sort_unstable();
    ends.dedup();
    let mut ranges: Vec<Range> = Vec::new();
    for end in ends {
        let bids = || bidders.iter().rev().filter_map(|bidder| bidder.bid(kind, end, facts));
        let best =
            bids().max_by_key(|&(score, _)| score).map(|(score, choice)| (score, Rc::new(choice)));
        let (choice, reserve) = match best {
            Some((0, choice)) => (None, Some(choice)),
            best => (best.map(|(_, choice)| choice), None),
        };
        ranges.pop_if(|last| (&last.choice, &last.reserve) == (&choice, &reserve));
        ranges.push(Range { up_to: end as usize, choice, reserve });
    }
    ranges
}
