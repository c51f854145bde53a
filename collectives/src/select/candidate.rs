//! The score and algorithm that one transport, or the hierarchy across hosts, has for a call.

use std::sync::Arc;

use plenum_components::Kind;
use plenum_config::{Layout, Rule, Settings, Tune};
use strum::VariantArray;

use super::{
    defaults,
    facts::{Facts, TransportInfo},
    names::{self, HIERARCHY},
    rules::{BySize, Calls},
    tuning::{fit_fragments, tuning},
};
use crate::{Algorithm, Plan, p2p::Tuning};

/// A name with its rules: the built-in ones, and the user's above them.
pub(super) struct Candidate {
    name: Arc<str>,
    score: u32,
    /// For each kind of collective.
    tunings: Vec<Tuning>,
    /// The memory that fragments must fit, if ranks share a host and the user has not set their size.
    memory: Option<usize>,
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
        let own = settings.transport(&transport.name);
        let user = own.tune;
        names::warn_of_unknown(&transport.name, &user);
        let tuning = |&kind| tuning(kind, transport, shared, settings, facts);
        Self {
            name: transport.name.clone(),
            score: transport.score,
            tunings: Kind::VARIANTS.iter().map(tuning).collect(),
            memory: (max_ppn > 1 && own.chunk_size.is_none()).then_some(facts.memory),
            allows_hierarchical: transport.one_host && facts.has_hierarchy,
            built_in: parse(&texts),
            user,
        }
    }

    /// The candidate for ranks that are split into hosts, which `network` joins.
    pub(super) fn hierarchy(
        network: &Self,
        settings: &Settings,
        facts: &Facts,
        has_shared_memory: bool,
    ) -> Self {
        let own = &settings.cl_hier_tune;
        let user = if own.rules.is_empty() { &settings.tune } else { own };
        names::warn_of_unknown(HIERARCHY, user);
        let if_crowded = if facts.crowded { defaults::ACROSS_CROWDED_HOSTS } else { "" };
        let off_unless_asked = if has_shared_memory { "" } else { "0" };
        Self {
            name: HIERARCHY.into(),
            score: defaults::HIERARCHY_SCORE,
            tunings: network.tunings.clone(),
            memory: network.memory,
            allows_hierarchical: true,
            built_in: parse(&[defaults::ACROSS_HOSTS, if_crowded, off_unless_asked]),
            user: user.clone(),
        }
    }

    pub(super) fn offer(&self, calls: Calls) -> Offer<'_> {
        let usable = |rule: &Rule| {
            let named = names::resolve(&self.name, calls.kind, rule.algorithm.as_deref()?);
            named.filter(|algorithm| self.allows_hierarchical || !algorithm.hierarchical)
        };
        let tunes = [&self.built_in[..], std::slice::from_ref(&self.user)];
        Offer {
            candidate: self,
            calls,
            algorithms: tunes.map(|tunes| BySize::new(calls, tunes, usable)),
            scores: tunes.map(|tunes| BySize::new(calls, tunes, |rule| rule.score)),
        }
    }
}

/// What a candidate has for the sizes of one collective: by its built-in rules, and by the user's.
pub(super) struct Offer<'a> {
    candidate: &'a Candidate,
    calls: Calls,
    algorithms: [BySize<&'static Algorithm>; 2],
    scores: [BySize<u32>; 2],
}

impl Offer<'_> {
    pub(super) fn boundaries(&self) -> impl Iterator<Item = u64> {
        let of_scores = self.scores.iter().flat_map(BySize::boundaries);
        self.algorithms.iter().flat_map(BySize::boundaries).chain(of_scores)
    }

    /// Its score and plan for a call of `bytes`, unless it has no algorithm for that.
    pub(super) fn score(&self, bytes: u64) -> Option<(u32, Plan)> {
        let Candidate { name, score, tunings, memory, .. } = self.candidate;
        let [usual, asked] = self.algorithms.each_ref().map(|algorithms| algorithms.at(bytes));
        let algorithm = asked.or(usual)?;
        if &**name == HIERARCHY && !algorithm.hierarchical {
            return None;
        }
        let [built_in, given] = self.scores.each_ref().map(|scores| scores.at(bytes));
        // Asking for an algorithm lifts a built-in rule that would switch the candidate off.
        let score = given.or(built_in.filter(|_| asked.is_none())).unwrap_or(*score);
        let (transport, mut tuning) = (name.clone(), tunings[self.calls.kind as usize]);
        if let Some(memory) = *memory {
            fit_fragments(&mut tuning, self.calls, algorithm.name, memory);
        }
        Some((
            score,
            Plan { transport, algorithm, tuning, gpu: Vec::new(), is_worth_a_vote: false },
        ))
    }
}

fn parse(texts: &[&str]) -> Vec<Tune> {
    texts.iter().map(|text| text.parse().expect("the built-in rules are well formed")).collect()
}
