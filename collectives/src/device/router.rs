//! Which GPU transports bid for a call. As on the host, that follows from facts that all members share.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{CallInfo, table::Imported};
use crate::selection::ruling;
use plenum_components::{Kind, Memory};
use plenum_config::{Rule, Settings, Tune};

/// The GPU transports of some teams, with their rules.
pub struct Router {
    bidders: Vec<Bidder>,
    vote_threshold: usize,
}

struct Bidder {
    plugin: Imported,
    user: Tune,
    chunk_size: usize,
    asked_for: bool,
}

/// A transport that would run a call.
#[derive(Clone, Copy)]
pub(super) struct Bid<'a> {
    pub(super) plugin: &'a Imported,
    pub(super) algorithm: usize,
    pub(super) chunk_size: usize,
    /// Whether the user named it, so that its failure deserves a warning.
    pub(super) asked_for: bool,
    score: u32,
}

pub(super) type Bids<'a> = SmallVec<[Bid<'a>; 2]>;

impl Router {
    /// A router for members that share `settings`, and that all have a GPU and `transports`.
    pub fn new(transports: Vec<Imported>, settings: &Settings) -> Self {
        let bidder = |plugin: Imported| {
            let (own, asked_for) =
                (settings.transport(plugin.name), settings.tls.names_explicitly(plugin.name));
            Bidder { plugin, user: own.tune, chunk_size: own.chunk_size.unwrap_or(0), asked_for }
        };
        let allowed = transports.into_iter().filter(|plugin| settings.tls.allows(plugin.name));
        Self { bidders: allowed.map(bidder).collect(), vote_threshold: settings.gpu_vote_threshold }
    }

    /// Whether a call that is not triggered is large enough, or may be, to ask where its buffers are.
    pub(super) fn is_worth_a_vote(&self, kind: Kind, bytes: usize) -> bool {
        !self.bidders.is_empty() && (bytes >= self.vote_threshold.max(1) || kind.is_pairwise())
    }

    /// The best first.
    pub(super) fn bids(&self, question: &CallInfo, bytes: usize) -> Bids<'_> {
        let mut bids: Bids<'_> =
            self.bidders.iter().filter_map(|bidder| bidder.bid(question, bytes as u64)).collect();
        bids.sort_by_key(|bid| Reverse(bid.score));
        bids
    }
}

impl Bidder {
    fn bid(&self, question: &CallInfo, bytes: u64) -> Option<Bid<'_>> {
        let Self { plugin, user, chunk_size, asked_for } = self;
        let covers = |rule: &Rule| rule.covers(question.kind, Memory::Cuda, question.members);
        let named = |rule: &Rule| {
            let name = rule.algorithm.as_deref()?;
            (0..plugin.algorithms.len())
                .find(|&index| plugin.algorithms[index] == name || name.parse() == Ok(index))
        };
        let rules = plugin.rules.parse().unwrap_or_default();
        let tunes = [user, &rules];
        let algorithm =
            tunes.iter().find_map(|tune| ruling(tune, covers, bytes, named)).unwrap_or(0);
        let score = tunes
            .iter()
            .find_map(|tune| ruling(tune, covers, bytes, |rule| rule.score))
            .unwrap_or(plugin.score);
        (score > 0 && plugin.serves(question)).then_some(Bid {
            plugin,
            algorithm,
            chunk_size: *chunk_size,
            asked_for: *asked_for,
            score,
        })
    }
}
