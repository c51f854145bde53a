//! Which CPUs each local rank is bound to.

use crate::{Machine, sys::cpu_set};

/// The CPUs that this process may use, grouped by the physical core that they share.
pub fn cores() -> Vec<Vec<usize>> {
    let mut cores: Vec<(Option<String>, Vec<usize>)> = Vec::new();
    for cpu in Machine::detect().cpus {
        let file = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        let siblings = std::fs::read_to_string(file).ok();
        match cores.iter_mut().find(|(known, _)| siblings.is_some() && *known == siblings) {
            Some((_, cpus)) => cpus.push(cpu),
            None => cores.push((siblings, vec![cpu])),
        }
    }
    cores.into_iter().map(|(_, cpus)| cpus).collect()
}

/// Affinity masks: a core for each of `ranks`, or else a hardware thread for each, or else none.
pub(super) fn assign(ranks: usize) -> Option<Vec<libc::cpu_set_t>> {
    let mut units = cores();
    if units.len() < ranks {
        units = units.concat().into_iter().map(|cpu| vec![cpu]).collect();
    }
    units.get(..ranks)?.iter().map(|cpus| cpu_set(cpus)).collect()
}
