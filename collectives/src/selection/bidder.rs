//! What one transport, or the hierarchy, bids for a call: a score and an algorithm.

use std::sync::Arc;

use strum::VariantArray;

use super::{
    Facts, Plan, TransportInfo, Tuning, defaults,
    names::{self, HIERARCHY},
};
use plenum_components::{Kind, Memory, link::Sizes};
use plenum_config::{Layout, Rule, Settings, Tune};

/// A name with its rules: the built-in ones, and the user's above them.
pub(super) struct Bidder {
    name: Arc<str>,
    score: u32,
    /// For each kind of collective.
    tunings: Vec<Tuning>,
    /// Whether it can run hierarchical algorithms.
    composes: bool,
    built_in: Vec<Tune>,
    user: Tune,
}

impl Bidder {
    /// Across hosts, members that share one use `shared` memory between them, if its pieces are long enough.
    pub(super) fn transport(
        offer: &TransportInfo,
        shared: Option<&TransportInfo>,
        settings: &Settings,
        facts: &Facts,
    ) -> Self {
        let own = settings.transport(&offer.name);
        let Sizes { least, largest, within_host, .. } = offer.sizes;
        let Layout { hosts, max_ppn, .. } = facts.layout;
        let shared =
            shared.filter(|shared| hosts > 1 && max_ppn > 1 && shared.sizes.largest >= least);
        let largest = match shared {
            Some(shared) => largest.min(shared.sizes.largest),
            None if max_ppn > 1 => largest.min(within_host),
            None => largest,
        };
        let radix = if offer.one_host { defaults::SHARED_RADIX } else { defaults::NETWORK_RADIX };
        let is_cramped = facts.crowded && offer.one_host;
        let tuning_for = |&kind: &Kind| {
            let (least, usual) = pieces_for(kind, offer.sizes, offer.one_host.then_some(facts));
            let piece = own.chunk_size.unwrap_or(usual as usize).min(largest as usize);
            Tuning {
                link: offer.link,
                neighbours_link: shared.map(|shared| shared.link),
                least_piece: piece.min(least as usize),
                piece,
                lead: if is_cramped { 1 } else { 2 },
                window: own.window.unwrap_or(defaults::WINDOW),
                window_bytes: if offer.one_host || own.window.is_some() {
                    usize::MAX
                } else {
                    defaults::NETWORK_WINDOW_BYTES
                },
                radix: own.radix.unwrap_or(radix),
                scratch: defaults::SCRATCH_PIECES * piece,
                segment: settings.cl_hier_segment_size,
                streaming_threshold: settings.streaming_threshold,
            }
        };
        let mut texts = vec![defaults::ANY];
        if offer.one_host {
            texts.push(defaults::ON_ONE_HOST);
            // Whoever makes up a topology wants it used, even on a crowded machine.
            let stays_flat = facts.crowded && settings.tl_shm_group_size == 0;
            if facts.layout.team_size > settings.tl_shm_flat_ranks && !stays_flat {
                texts.extend([defaults::MANY_ON_ONE_HOST, defaults::IN_CACHE_GROUPS]);
            }
        } else {
            texts.push(defaults::ON_A_NETWORK);
            if hosts > 1 && max_ppn > 1 {
                texts.push(defaults::SHARING_PORTS);
            }
        }
        names::warn_of_unknown(&offer.name, &own.tune);
        Self {
            name: offer.name.clone(),
            score: offer.score,
            tunings: Kind::VARIANTS.iter().map(tuning_for).collect(),
            composes: offer.one_host && facts.split,
            built_in: parse(&texts),
            user: own.tune,
        }
    }

    /// The bidder for a team that is split into hosts, which `network` joins.
    pub(super) fn hierarchy(network: &Self, settings: &Settings, has_shared_memory: bool) -> Self {
        let own = &settings.cl_hier_tune;
        let user = if own.rules.is_empty() { &settings.tune } else { own };
        names::warn_of_unknown(HIERARCHY, user);
        let unless_asked = if has_shared_memory { "" } else { "0" };
        Self {
            name: HIERARCHY.into(),
            score: defaults::HIERARCHY_SCORE,
            tunings: network.tunings.clone(),
            composes: true,
            built_in: parse(&[defaults::ACROSS_HOSTS, unless_asked]),
            user: user.clone(),
        }
    }

    /// Every rule that bears on a bid for `kind`.
    pub(super) fn rules(&self, kind: Kind, facts: &Facts) -> impl Iterator<Item = &Rule> {
        let (tunes, covers) = (self.built_in.iter().chain([&self.user]), covering(kind, facts));
        tunes.flat_map(|tune| &tune.rules).filter(move |rule| covers(rule))
    }

    pub(super) fn bid(&self, kind: Kind, bytes: u64, facts: &Facts) -> Option<(u32, Plan)> {
        let usable = |rule: &Rule| {
            let named = names::resolve(&self.name, kind, rule.algorithm.as_deref()?);
            named.filter(|algorithm| self.composes || !algorithm.hierarchical)
        };
        let algorithm_in = |tune| ruling(tune, covering(kind, facts), bytes, usable);
        let score_in = |tune| ruling(tune, covering(kind, facts), bytes, |rule| rule.score);
        let asked = algorithm_in(&self.user);
        let algorithm = asked.or_else(|| self.built_in.iter().rev().find_map(algorithm_in))?;
        if &*self.name == HIERARCHY && !algorithm.hierarchical {
            return None;
        }
        // Asking for an algorithm lifts a built-in rule that would switch the bidder off.
        let built_in = self.built_in.iter().rev().find_map(score_in).filter(|_| asked.is_none());
        let score = score_in(&self.user).or(built_in).unwrap_or(self.score);
        let tuning = self.tunings[kind as usize];
        Some((score, Plan { transport: self.name.clone(), algorithm, tuning }))
    }
}

/// The least and the usual piece of `kind`. The team's `facts` are given if the link is shared memory.
fn pieces_for(kind: Kind, Sizes { least, usual, .. }: Sizes, facts: Option<&Facts>) -> (u32, u32) {
    let Some(facts) = facts else { return (least, usual) };
    match kind {
        // It has few pieces in flight, and each further one would cost members on one core a turn.
        Kind::Bcast if facts.crowded => (u32::MAX, usual),
        // Members that take turns on a core share its caches, which all pieces in flight must fit.
        _ if facts.crowded => (least, least.min(usual)),
        // It has the most in flight.
        Kind::Alltoall | Kind::Alltoallv => (least, (usual / 2).max(least.min(usual))),
        _ => (least, usual),
    }
}

fn parse(texts: &[&str]) -> Vec<Tune> {
    texts.iter().map(|text| text.parse().expect("the built-in rules are well formed")).collect()
}

fn covering(kind: Kind, facts: &Facts) -> impl Fn(&Rule) -> bool + Copy + use<> {
    let team_size = facts.layout.team_size;
    move |rule| rule.covers(kind, Memory::Host, team_size)
}

/// What the last rule for `bytes` says. On a boundary that two ranges share, the lower one wins.
pub(crate) fn ruling<T>(
    tune: &Tune,
    covers: impl Fn(&Rule) -> bool,
    bytes: u64,
    says: impl Fn(&Rule) -> Option<T>,
) -> Option<T> {
    let last_where = |holds: &dyn Fn(u64, u64) -> bool| {
        let rules = tune.rules.iter().rev().filter(|rule| covers(rule));
        rules.filter(|rule| rule.sizes.iter().any(|&(low, high)| holds(low, high))).find_map(&says)
    };
    last_where(&|low, high| {
        (low < bytes || low == 0 || low == high) && (low..=high).contains(&bytes)
    })
    .or_else(|| last_where(&|low, _| low == bytes))
}
