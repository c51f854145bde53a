//! The address space and memory of one link with the peers of a large host. It has a process to itself.

use std::{fs, os::unix::fs::MetadataExt};

use bytemuck::Zeroable;
use plenum_components::link::{Event, Header, Link, Outgoing, Payload, Sent};
use plenum_tl_shm::Shm;

/// The bytes of all arenas that this process has mapped.
fn mapped() -> u64 {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let len = |line: &str| {
        let mut ends =
            line.split(['-', ' ']).map(|digits| u64::from_str_radix(digits, 16).unwrap());
        ends.next().unwrap().abs_diff(ends.next().unwrap())
    };
    maps.lines().filter(|line| line.contains("plenum-shm")).map(len).sum()
}

/// The only arena that this process has made.
fn only_arena() -> fs::File {
    let paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_arena =
        |path: &_| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("plenum-shm"));
    fs::File::open({ paths }.find(is_arena).unwrap()).unwrap()
}

#[test]
fn a_rank_stays_within_its_address_space_and_shared_memory() {
    // A quarter of each limit of the whole process is left for the rest of it.
    for (ranks, most_mapped, most_touched) in [(32, 384 << 20, 9 << 20), (256, 1536 << 20, 3 << 20)]
    {
        let link = |identity| Shm::anonymous(identity).unwrap().tuned(ranks - 1, None, false);
        let mut hub = link(1);
        let (arena, own) = (only_arena(), mapped());
        let mut peers: Vec<_> = (2..=ranks as u64).map(link).collect();
        let before = mapped();
        (0..ranks - 1).for_each(|peer| hub.connect(peer, &peers[peer].address()).unwrap());
        let address_space = own + mapped() - before;
        assert!(address_space < most_mapped, "{address_space} bytes on {ranks} ranks");

        peers.iter_mut().for_each(|peer| peer.connect(0, &hub.address()).unwrap());
        let bytes = vec![1; 256 << 10];
        for len in [600; 16].into_iter().chain([1000, 20 << 10, 256 << 10]) {
            let header = Header { sender: 1, len: len as u32, ..Header::zeroed() };
            // The peers read only when the hub can send no more, so that it uses all that it may.
            let mut unsent = Vec::from_iter(0..ranks - 1);
            while !unsent.is_empty() {
                let mut send = |to| hub.send(Outgoing::new(to, &header, &bytes[..len], 0)).unwrap();
                unsent.retain(|&to| send(to) == Sent::Full);
                for peer in &mut peers {
                    if let Some(Event::Arrived(_, Payload::Held(held))) = peer.poll(Some(0)) {
                        peer.release(held.into_parts().1);
                    }
                }
            }
        }
        let touched = 512 * arena.metadata().unwrap().blocks();
        assert!(touched < most_touched, "{touched} bytes on {ranks} ranks");
    }
}
