//! The score and algorithm that one transport, or the hierarchy across hosts, has for a call.

use std::sync::Arc;

use plenum_components::Kind;
use plenum_config::{Layout, Rule, Settings, Tune};
use strum::VariantArray;

use super::{
    defaults,
    facts::{Facts, TransportInfo},
    names::{self, HIERARCHY},
    rules::Calls,
    tuning::tuning,
};
use crate::{Plan, p2p::Tuning};

/// A name with its rules: the built-in ones, and the user's above them.
pub(super) struct Candidate {
    name: Arc<str>,
    score: u32,
    /// For each kind of collective.
    tunings: Vec<Tuning>,
    allows_hierarchical: bool,
    /// A later one overrides an earlier one.
    built_in: Vec<Tune>,
    user: Tune,
}

impl Candidate {
    /// `shared` is the shared-memory transport, if there is one.
    pub(super) fn transport(
        transport: &TransportInfo,
        shared: Option<&TransportInfo>,
        settings: &Settings,
        facts: &Facts,
    ) -> Self {
        let Layout { team_size, hosts, max_ppn, .. } = facts.layout;
        let mut texts = vec![defaults::ANY];
        if transport.one_host {
            texts.push(defaults::ON_ONE_HOST);
            // A user who sets the size of the subgroups wants them used, even on a crowded machine.
            let stays_flat = facts.crowded && settings.tl_shm_group_size == 0;
            if team_size > settings.tl_shm_flat_ranks && !stays_flat {
                texts.extend([defaults::MANY_ON_ONE_HOST, defaults::IN_CACHE_DOMAINS]);
            }
        } else {
            texts.push(defaults::ON_A_NETWORK);
            if hosts > 1 && max_ppn > 1 {
                texts.push(defaults::SHARING_PORTS);
            }
        }
        let user = settings.transport(&transport.name).tune;
        names::warn_of_unknown(&transport.name, &user);
        let tuning = |&kind| tuning(kind, transport, shared, settings, facts);
        Self {
            name: transport.name.clone(),
            score: transport.score,
            tunings: Kind::VARIANTS.iter().map(tuning).collect(),
            allows_hierarchical: transport.one_host && facts.has_hierarchy,
            built_in: parse(&texts),
            user,
        }
    }

    /// The candidate for ranks that are split into hosts, which `network` joins.
    pub(super) fn hierarchy(network: &Self, settings: &Settings, has_shared_memory: bool) -> Self {
        let own = &settings.cl_hier_tune;
        let user = if own.rules.is_empty() { &settings.tune } else { own };
        names::warn_of_unknown(HIERARCHY, user);
        let off_unless_asked = if has_shared_memory { "" } else { "0" };
        Self {
            name: HIERARCHY.into(),
            score: defaults::HIERARCHY_SCORE,
            tunings: network.tunings.clone(),
            allows_hierarchical: true,
            built_in: parse(&[defaults::ACROSS_HOSTS, off_unless_asked]),
            user: user.clone(),
        }
    }

    pub(super) fn tunes(&self) -> impl Iterator<Item = &Tune> {
        self.built_in.iter().chain([&self.user])
    }

    /// Its score and plan for a call of `bytes`, unless it has no algorithm for that.
    pub(super) fn score(&self, calls: Calls, bytes: u64) -> Option<(u32, Plan)> {
        let usable = |rule: &Rule| {
            let named = names::resolve(&self.name, calls.kind, rule.algorithm.as_deref()?);
            named.filter(|algorithm| self.allows_hierarchical || !algorithm.hierarchical)
        };
        let algorithm_in = |tune| calls.ruling(tune, bytes, usable);
        let score_in = |tune| calls.ruling(tune, bytes, |rule| rule.score);

        let asked = algorithm_in(&self.user);
        let algorithm = asked.or_else(|| self.built_in.iter().rev().find_map(algorithm_in))?;
        if &*self.name == HIERARCHY && !algorithm.hierarchical {
            return None;
        }
        // Asking for an algorithm lifts a built-in rule that would switch the candidate off.
        let built_in = self.built_in.iter().rev().find_map(score_in).filter(|_| asked.is_none());
        let score = score_in(&self.user).or(built_in).unwrap_or(self.score);
        let (transport, tuning) = (self.name.clone(), self.tunings[calls.kind as usize]);
        Some((
            score,
            Plan { transport, algorithm, tuning, gpu: Vec::new(), is_worth_a_vote: false },
        ))
    }
}

fn parse(texts: &[&str]) -> Vec<Tune> {
    texts.iter().map(|text| text.parse().expect("the built-in rules are well formed")).collect()
}
