//! Builds selection tables from the transports on offer and the settings.

use std::{cell::RefCell, rc::Rc};

use rustc_hash::FxHashMap;
use strum::VariantArray;

use super::{Choice, Range, Table, Tuning, defaults};
use crate::{
    Kind, Memory,
    algorithms::Algorithm,
    link::Sizes,
    mailbox::LinkId,
    settings::{Layout, Rule, Settings, Tune},
};

const DEFAULT_WINDOW: usize = 8;

/// A transport that every member has.
#[derive(Clone)]
pub struct Offer {
    /// Its name in settings and traces.
    pub name: Rc<str>,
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
pub struct Facts {
    /// How many members there are, on how many hosts.
    pub layout: Layout,
    /// Whether any member's machine has more ranks than cores.
    pub crowded: bool,
    /// Whether the members fall into parts that hierarchical algorithms can use.
    pub split: bool,
}

/// Makes tables, and keeps them for other teams of the same kind.
pub struct Planner {
    settings: Settings,
    offers: Vec<Offer>,
    tables: RefCell<FxHashMap<Facts, Rc<Table>>>,
}

/// An offer with its rules: the built-in ones first, the user's last.
struct Bidder<'a> {
    offer: &'a Offer,
    tuning: Tuning,
    built_in: Vec<Tune>,
    user: Tune,
}

impl Planner {
    /// A planner for members that share `settings` and `offers`. The earlier offer wins a tie.
    pub fn new(settings: Settings, offers: Vec<Offer>) -> Self {
        Self { settings, offers, tables: RefCell::default() }
    }

    /// The settings that all members share.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The transports that all members share.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// The table for teams of which `facts` hold.
    pub fn table(&self, facts: Facts) -> Rc<Table> {
        let mut tables = self.tables.borrow_mut();
        tables.entry(facts).or_insert_with_key(|facts| Rc::new(self.build(facts))).clone()
    }

    fn build(&self, facts: &Facts) -> Table {
        let settings = self.settings.for_layout(&facts.layout);
        let reaching =
            self.offers.iter().filter(|offer| !offer.one_host || facts.layout.hosts == 1);
        let bidders: Vec<_> = reaching.map(|offer| Bidder::new(offer, &settings)).collect();
        Table { ranges: std::array::from_fn(|kind| ranges(&bidders, Kind::VARIANTS[kind], facts)) }
    }
}

/// No bid changes between two neighbouring ends of the rules' size ranges, so it is enough to ask there.
fn ranges(bidders: &[Bidder], kind: Kind, facts: &Facts) -> Vec<Range> {
    let rules = bidders.iter().flat_map(Bidder::tunes).flat_map(|tune| covering(tune, kind, facts));
    let sizes = rules.flat_map(|rule| &rule.sizes);
    let mut ends: Vec<_> =
        sizes.flat_map(|&(low, high)| [low.saturating_sub(1), low, high]).collect();
    ends.push(u64::MAX);
    ends.sort_unstable();
    ends.dedup();
    let mut ranges: Vec<Range> = Vec::new();
    for end in ends {
        let bids = || bidders.iter().rev().filter_map(|bidder| bidder.bid(kind, end, facts));
        let best = bids().max_by_key(|&(score, _)| score);
        let (choice, reserve) = match best {
            Some((0, choice)) => (None, Some(choice)),
            best => (best.map(|(_, choice)| choice), None),
        };
        ranges.pop_if(|last| (&last.choice, &last.reserve) == (&choice, &reserve));
        ranges.push(Range { up_to: end as usize, choice, reserve });
    }
    ranges
}

fn covering<'a>(
    tune: &'a Tune,
    kind: Kind,
    facts: &Facts,
) -> impl DoubleEndedIterator<Item = &'a Rule> + use<'a> {
    let team_size = facts.layout.team_size;
    tune.rules.iter().filter(move |rule| rule.covers(kind, Memory::Host, team_size))
}

/// What the last rule for `bytes` says. On a boundary that two ranges share, the lower one wins.
fn ruling<T>(
    tune: &Tune,
    kind: Kind,
    bytes: u64,
    facts: &Facts,
    says: impl Fn(&Rule) -> Option<T>,
) -> Option<T> {
    let last_where = |holds: &dyn Fn(u64, u64) -> bool| {
        let rules = covering(tune, kind, facts).rev();
        rules.filter(|rule| rule.sizes.iter().any(|&(low, high)| holds(low, high))).find_map(&says)
    };
    last_where(&|low, high| {
        (low < bytes || low == 0 || low == high) && (low..=high).contains(&bytes)
    })
    .or_else(|| last_where(&|low, _| low == bytes))
}

impl<'a> Bidder<'a> {
    fn new(offer: &'a Offer, settings: &Settings) -> Self {
        let own = settings.transport(&offer.name);
        let Sizes { least, usual, largest } = offer.sizes;
        let piece = own.chunk_size.unwrap_or(usual as usize).min(largest as usize);
        let tuning = Tuning {
            link: offer.link,
            least_piece: piece.min(least as usize),
            piece,
            window: own.window.unwrap_or(DEFAULT_WINDOW),
            streaming_threshold: settings.streaming_threshold,
        };
        let texts = [defaults::ANY, defaults::ON_ONE_HOST];
        let built_in = texts.map(|text| text.parse().expect("the built-in rules are well formed"));
        Self { offer, tuning, built_in: built_in.into(), user: own.tune }
    }

    fn tunes(&self) -> impl DoubleEndedIterator<Item = &Tune> {
        self.built_in.iter().chain([&self.user])
    }

    fn bid(&self, kind: Kind, bytes: u64, facts: &Facts) -> Option<(u32, Choice)> {
        let usable = |rule: &Rule| {
            let name = rule.algorithm.as_deref()?;
            let mut all = Algorithm::all_for(kind);
            let named = match name.parse() {
                Ok(number) => all.nth(number),
                Err(_) => all.find(|algorithm| algorithm.name == name),
            };
            named.filter(|algorithm| facts.split || !algorithm.hierarchical)
        };
        let algorithm =
            self.tunes().rev().find_map(|tune| ruling(tune, kind, bytes, facts, usable))?;
        let score =
            self.tunes().rev().find_map(|tune| ruling(tune, kind, bytes, facts, |rule| rule.score));
        let choice = Choice { transport: self.offer.name.clone(), algorithm, tuning: self.tuning };
        Some((score.unwrap_or(self.offer.score), choice))
    }
}
