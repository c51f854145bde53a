//! Which CPUs each local rank is bound to.

use crate::Machine;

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

/// A core for each of `ranks`, or else a hardware thread for each, or else nothing.
pub(super) fn share_out(ranks: usize) -> Option<Vec<libc::cpu_set_t>> {
    let mut shares = cores();
    if shares.len() < ranks {
        shares = shares.concat().into_iter().map(|cpu| vec![cpu]).collect();
    }
    shares.get(..ranks)?.iter().map(|cpus| cpu_set(cpus)).collect()
}

fn cpu_set(cpus: &[usize]) -> Option<libc::cpu_set_t> {
    // SAFETY: a set is plain bits, and each CPU is checked to lie within it.
    unsafe {
        let mut set = std::mem::zeroed();
        for &cpu in cpus {
            (cpu < libc::CPU_SETSIZE as usize).then(|| libc::CPU_SET(cpu, &mut set))?;
        }
        Some(set)
    }
}
