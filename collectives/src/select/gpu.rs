//! The score and algorithm that a GPU transport has for a call. It brings its own algorithms and rules.

use std::rc::Rc;

use plenum_components::{Kind, device::table::Imported};
use plenum_config::{Rule, Settings, Tune};

use super::rules::Calls;
use crate::GpuPlan;

pub(super) struct GpuCandidate {
    /// Its plan, but for the algorithm.
    plan: GpuPlan,
    /// The user's rules, and then the built-in ones.
    pub(super) tunes: [Tune; 2],
}

impl GpuCandidate {
    /// `None` if `UCC_TLS` leaves it out, or its rules cannot be read.
    pub(super) fn new(plugin: Imported, settings: &Settings) -> Option<Self> {
        let (name, own) = (plugin.name, settings.transport(plugin.name));
        let unreadable = |cause: &_| log::warn!("going on without {name}: its rules: {cause}");
        let built_in = plugin.rules.parse().inspect_err(unreadable).ok()?;
        let (chunk_size, asked_for) =
            (own.chunk_size.unwrap_or(0), settings.tls.names_explicitly(name));
        let plan = GpuPlan { plugin: Rc::new(plugin), algorithm: 0, chunk_size, asked_for };
        settings.tls.allows(name).then_some(Self { plan, tunes: [own.tune, built_in] })
    }

    /// Its score and plan for a call of `bytes`, unless the score is zero or plug-ins lack the collective.
    pub(super) fn score(&self, calls: Calls, bytes: u64) -> Option<(u32, GpuPlan)> {
        if !Kind::IN_UCC.contains(&calls.kind) {
            return None;
        }
        let plugin = &self.plan.plugin;
        let named = |rule: &Rule| {
            let name = rule.algorithm.as_deref()?;
            (0..plugin.algorithms.len())
                .find(|&index| plugin.algorithms[index] == name || name.parse() == Ok(index))
        };
        let algorithm = self.tunes.iter().find_map(|tune| calls.ruling(tune, bytes, named));
        let score = self.tunes.iter().find_map(|tune| calls.ruling(tune, bytes, |rule| rule.score));
        let plan = GpuPlan { algorithm: algorithm.unwrap_or(0), ..self.plan.clone() };
        Some((score.unwrap_or(plugin.score), plan)).filter(|&(score, _)| score > 0)
    }
}
