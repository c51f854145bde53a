//! What each member tells the others about itself, and the localities that follow from it.

use bytemuck::{Pod, Zeroable};
use plenum_collectives::{Caches, Locality};
use plenum_components::{mix, with_default_floats};
use plenum_config::Crowded;
use rustc_hash::FxHashMap;

use crate::{
    Settings,
    peers::{Machine, Peers, Process},
    text::{HostName, digest, padded},
};

/// Changes with anything that members send each other.
pub(super) const PROTOCOL: u64 = u64::from_be_bytes(*b"plenum07");

const CPU_WORDS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct PeerInfo {
    pub(super) protocol: u64,
    /// The sending context.
    pub(super) identity: u64,
    /// The identity of rank 0 of its context, or zero while that context is being made.
    pub(super) job: u64,
    pub(super) nonce: u64,
    /// A digest of the settings that all must share.
    pub(super) settings: u64,
    pub(super) process: Process,
    /// Equal for members that should be able to share memory.
    pub(super) host: u64,
    kernel: u64,
    control_group: u64,
    /// Not zero if its launcher ends the job when any member dies.
    pub(super) death_ends_job: u32,
    pub(super) lets_peers_write: u32,
    /// The KiB in its L2 and L3 caches, or zeroes, and how many CPUs share the second.
    caches: [u32; 3],
    padding: u32,
    /// Its CPU quota, in thousandths of a core, or zero for none.
    quota: u32,
    /// A hash of the CPUs of its L3 cache or NUMA node.
    domain: u32,
    /// The `CROWDED` setting.
    crowded: u32,
    /// The rank that it wants in the team.
    pub(super) rank: u32,
    /// A bit for each CPU that it may use. Higher numbers wrap round.
    cpus: [u64; CPU_WORDS],
    pub(super) host_name: HostName,
}

impl PeerInfo {
    pub(super) fn new(peers: &Peers, settings: &Settings, rank: usize) -> Self {
        let machine = &peers.machine;
        let Machine { host, kernel, control_group, .. } = machine;
        let mut info = Self {
            protocol: PROTOCOL,
            identity: peers.identity,
            job: peers.job,
            nonce: peers.process.random(),
            settings: digest(&settings.shared_text()),
            process: peers.process,
            host: mix(*kernel, digest(host)),
            kernel: *kernel,
            control_group: *control_group,
            death_ends_job: settings.death_ends_job().into(),
            lets_peers_write: settings.lets_peers_write().into(),
            caches: machine.caches,
            quota: machine
                .quota
                .map_or(0, |cores| with_default_floats(|| (cores * 1e3).ceil() as u32)),
            domain: machine.domain.as_ref().map_or(u32::MAX, |cpus| {
                cpus.iter().fold(0, |hash, &cpu| mix(hash, cpu as u64)) as u32
            }),
            crowded: settings.crowded as u32,
            rank: rank.try_into().unwrap_or(u32::MAX),
            host_name: padded(host),
            ..Self::zeroed()
        };
        machine.cpus.iter().for_each(|cpu| info.cpus[cpu / 64 % CPU_WORDS] |= 1 << (cpu % 64));
        info
    }
}

/// The locality of each member. Cores are counted per kernel, since containers compete for them too.
pub(super) fn localities(infos: &[PeerInfo]) -> Vec<Locality> {
    let mut kernels = FxHashMap::<u64, (u32, [u64; CPU_WORDS])>::default();
    let mut control_groups = FxHashMap::<(u64, u64), u64>::default();
    let mut domains = FxHashMap::<(u64, u32), u32>::default();
    for info in infos {
        *domains.entry((info.kernel, info.domain)).or_default() += 1;
        let (ranks, cpus) = kernels.entry(info.kernel).or_default();
        *ranks += 1;
        cpus.iter_mut().zip(info.cpus).for_each(|(all, own)| *all |= own);
        *control_groups.entry((info.kernel, info.control_group)).or_default() += 1;
    }
    let locality = |info: &PeerInfo| {
        let (ranks, cpus) = kernels[&info.kernel];
        let over_cores = ranks > cpus.iter().map(|word| word.count_ones()).sum();
        let over_quota = info.quota != 0
            && control_groups[&(info.kernel, info.control_group)] * 1000 > info.quota.into();
        let crowded = if info.crowded == Crowded::Auto as u32 {
            over_cores || over_quota
        } else {
            info.crowded == Crowded::Yes as u32
        };
        let ([private, shared, its_cpus], in_domain) =
            (info.caches, domains[&(info.kernel, info.domain)]);
        // Unless ranks are bound within one L3 cache, they are taken to spread over all.
        let sharers = if crowded { in_domain } else { in_domain.min(its_cpus.max(1)) };
        let [private, shared] = [private, shared / sharers].map(|kib| kib as usize * 1024);
        let caches = if private > 0 { Caches { private, shared } } else { Caches::default() };
        Locality { host: info.host, domain: info.domain, crowded, caches }
    };
    infos.iter().map(locality).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowded(infos: &[(u64, u64, u32)]) -> Vec<bool> {
        let info = |&(kernel, cpus, quota): &(u64, u64, u32)| {
            let mut info = PeerInfo { kernel, quota, ..PeerInfo::zeroed() };
            info.cpus[0] = cpus;
            info
        };
        localities(&infos.iter().map(info).collect::<Vec<_>>())
            .iter()
            .map(|locality| locality.crowded)
            .collect()
    }

    #[test]
    fn ranks_are_crowded_when_they_outnumber_their_cores_or_their_quota() {
        assert_eq!(crowded(&[(1, 0b01, 0), (1, 0b10, 0)]), [false, false]);
        assert_eq!(crowded(&[(1, 0b01, 0), (1, 0b01, 0), (2, 0b01, 0)]), [true, true, false]);
        assert_eq!(crowded(&[(1, 0xff, 1500), (1, 0xff, 1500)]), [true, true]);
        assert_eq!(crowded(&[(1, 0xff, 2000), (1, 0xff, 2000)]), [false, false]);
    }
}
