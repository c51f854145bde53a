//! What each member tells the others about itself, and the places that follow from it.

use bytemuck::{Pod, Zeroable};
use plenum_collectives::Locality;
use plenum_components::mix;
use plenum_config::Crowded;
use rustc_hash::FxHashMap;

use super::{Directory, Machine, digest, process::Process, random};
use crate::{
    Settings,
    text::{HostName, padded},
};

/// Changes with anything that members send each other.
pub(super) const PROTOCOL: u64 = u64::from_be_bytes(*b"plenum05");

const CPU_WORDS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub(super) protocol: u64,
    /// The sending context.
    pub(super) identity: u64,
    /// The identity of rank 0 of its context, or zero while that context is being made.
    pub(super) founder: u64,
    pub(super) nonce: u64,
    /// A digest of the settings that all must share.
    pub(super) settings: u64,
    pub(super) process: Process,
    /// Equal for members that should be able to share memory.
    pub(super) host: u64,
    kernel: u64,
    control_group: u64,
    /// How many GPU plug-ins it can use.
    pub(super) devices: u64,
    /// In thousandths of a core, or zero for none.
    quota: u32,
    domain: u32,
    /// The `CROWDED` setting.
    crowded: u32,
    /// The rank that it wants in the team.
    pub(super) rank: u32,
    /// A bit for each CPU that it may use. Higher numbers wrap round.
    cpus: [u64; CPU_WORDS],
    pub(super) host_name: HostName,
}

impl Card {
    pub(super) fn new(directory: &Directory, settings: &Settings, rank: usize) -> Self {
        let machine = &directory.machine;
        let Machine { host, kernel, control_group, .. } = machine;
        let mut card = Self {
            protocol: PROTOCOL,
            identity: directory.identity,
            founder: directory.founder,
            nonce: random(),
            settings: digest(settings.shared_text().as_bytes()),
            process: directory.process,
            host: mix(*kernel, digest(host.as_bytes())),
            kernel: *kernel,
            control_group: *control_group,
            quota: machine.quota.map_or(0, |cores| (cores * 1e3).ceil() as u32),
            domain: machine.domain.as_ref().map_or(u32::MAX, |cpus| {
                cpus.iter().fold(0, |hash, &cpu| mix(hash, cpu as u64)) as u32
            }),
            crowded: settings.crowded as u32,
            rank: rank.try_into().unwrap_or(u32::MAX),
            host_name: padded(host),
            ..Self::zeroed()
        };
        machine.cpus.iter().for_each(|cpu| card.cpus[cpu / 64 % CPU_WORDS] |= 1 << (cpu % 64));
        card
    }
}

/// The place of each member. Cores are counted per kernel, since containers compete for them too.
pub(super) fn places(cards: &[Card]) -> Vec<Locality> {
    let mut kernels = FxHashMap::<u64, (u32, [u64; CPU_WORDS])>::default();
    let mut control_groups = FxHashMap::<(u64, u64), u64>::default();
    for card in cards {
        let (ranks, cpus) = kernels.entry(card.kernel).or_default();
        *ranks += 1;
        cpus.iter_mut().zip(card.cpus).for_each(|(all, own)| *all |= own);
        *control_groups.entry((card.kernel, card.control_group)).or_default() += 1;
    }
    let place = |card: &Card| {
        let (ranks, cpus) = kernels[&card.kernel];
        let over_cores = ranks > cpus.iter().map(|word| word.count_ones()).sum();
        let over_quota = card.quota != 0
            && control_groups[&(card.kernel, card.control_group)] * 1000 > card.quota.into();
        let crowded = if card.crowded == Crowded::Auto as u32 {
            over_cores || over_quota
        } else {
            card.crowded == Crowded::Yes as u32
        };
        Locality { host: card.host, domain: card.domain, crowded }
    };
    cards.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowded(cards: &[(u64, u64, u32)]) -> Vec<bool> {
        let card = |&(kernel, cpus, quota): &(u64, u64, u32)| {
            let mut card = Card { kernel, quota, ..Card::zeroed() };
            card.cpus[0] = cpus;
            card
        };
        places(&cards.iter().map(card).collect::<Vec<_>>())
            .iter()
            .map(|place| place.crowded)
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
