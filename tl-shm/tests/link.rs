//! Links in one process, driven at random against a list of what each has sent.

use std::{
    collections::{HashSet, VecDeque},
    sync::mpsc,
    thread,
    time::Instant,
};

use bytemuck::Zeroable;
use plenum_components::link::{Audience, Event, Header, Link, Outgoing, Patience, Payload, Sent};
use plenum_tl_shm::Shm;

/// Links with the identities from one on, each connected to all others under its index.
fn connected(count: usize) -> Vec<Shm> {
    connected_among(count, count - 1)
}

/// The same, on a host where each expects so many `peers`.
fn connected_among(count: usize, peers: usize) -> Vec<Shm> {
    let link = |identity| Shm::anonymous(identity).unwrap().tuned(peers, None, false);
    let mut links: Vec<_> = (1..).take(count).map(link).collect();
    let addresses: Vec<_> = links.iter().map(Link::address).collect();
    for (own, link) in links.iter_mut().enumerate() {
        for (peer, address) in addresses.iter().enumerate().filter(|&(peer, _)| peer != own) {
            link.connect(peer, address).unwrap();
        }
    }
    links
}

fn header(sender: u64, step: u64, payload: &[u8]) -> Header {
    Header { sender, call: 1, step, len: payload.len() as u32, ..Header::zeroed() }
}

/// A payload that a link holds for its reader, and what it must still be at the release.
struct Hold<'a> {
    start: *const u8,
    handle: u64,
    expected: &'a [u8],
}

#[test]
fn payloads_arrive_whole_between_two_peers() {
    exchange_at_random(1, connected(2));
}

#[test]
fn payloads_arrive_whole_among_more_peers() {
    exchange_at_random(2, connected(3));
    // More peers than there are ping-pong buffers for.
    exchange_at_random(3, connected(11));
}

#[test]
fn payloads_arrive_whole_with_the_few_slots_and_chunks_of_a_large_host() {
    exchange_at_random(5, connected_among(6, 255));
    // More peers have come than were expected.
    exchange_at_random(6, connected_among(7, 1));
}

/// Checks that payloads arrive whole, and stay so while they are held.
fn exchange_at_random(seed: u64, mut links: Vec<Shm>) {
    let count = links.len();
    let mut random = fastrand::Rng::with_seed(seed);
    let bytes: Vec<u8> = (0..300 << 10).map(|_| random.u8(..)).collect();
    let mut unread = vec![vec![VecDeque::new(); count]; count];
    let mut holds: Vec<Vec<Hold>> = (0..count).map(|_| Vec::new()).collect();
    let (mut received, mut released) = (0, 0);
    for step in 0..20_000 {
        let own = random.usize(..count);
        let (link, peer) = (&mut links[own], (own + random.usize(1..count)) % count);
        match random.u8(..8) {
            0..3 => {
                let longest = random.choice([64, 700, 5 << 10, 40 << 10, 256 << 10]).unwrap();
                let len = if random.bool() { longest } else { random.usize(..longest) };
                let payload = &bytes[random.usize(..bytes.len() - len)..][..len];
                let header = header(own as u64 + 1, step, payload);
                let others = (0..count).filter(|&other| other != own && other != peer);
                let further: Vec<_> = others.take(random.usize(..3)).collect();
                let mut message = Outgoing::new(peer, &header, payload, 0);
                if !further.is_empty() {
                    message.audience = Audience::First;
                }
                for to in [peer].into_iter().chain(further) {
                    message.to = to;
                    let had_room = link.has_room(to);
                    if link.send(message).unwrap() == Sent::Done {
                        unread[to][own].push_back((header, payload));
                        message.audience = Audience::Further;
                    } else {
                        assert!(!had_room);
                    }
                }
            }
            3..7 => {
                let Some((header, expected)) = unread[own][peer].pop_front() else {
                    assert!(link.poll(Some(peer)).is_none());
                    continue;
                };
                received += 1;
                let (other, patience) = (Header { step, ..header }, &mut Patience::default());
                assert!(link.expect(peer, &other, &mut [], patience).is_none());
                if random.bool() {
                    let mut room = vec![0; if random.bool() { expected.len() } else { 0 }];
                    // Without room, a payload in a scarce chunk is left for a poll.
                    let may_decline = count > 3 && room.len() < expected.len();
                    if let Some(found) = link.expect(peer, &header, &mut room, patience) {
                        assert!(found == expected);
                        continue;
                    }
                    assert!(may_decline);
                }
                let Some(Event::Arrived(found, payload)) = link.poll(Some(peer)) else {
                    panic!("message {} has not come", header.step)
                };
                assert_eq!(found, header);
                match payload {
                    Payload::Borrowed(found) => assert!(found == expected),
                    Payload::Held(held) => {
                        let (start, handle) = held.into_parts();
                        holds[own].push(Hold { start, handle, expected });
                    }
                    Payload::Remote(_) => panic!("shared memory has no remote payloads"),
                }
            }
            _ if holds[own].is_empty() => {}
            _ => {
                let any = random.usize(..holds[own].len());
                let Hold { start, handle, expected } = holds[own].swap_remove(any);
                // SAFETY: it is still held.
                let found = unsafe { std::slice::from_raw_parts(start, expected.len()) };
                assert!(found == expected);
                link.release(handle);
                released += 1;
            }
        }
    }
    assert!(received > 5000 && released > 500, "{received} received, {released} released");
}

fn send(link: &mut Shm, to: usize, step: u64, payload: &[u8]) -> Sent {
    link.send(Outgoing::new(to, &header(1, step, payload), payload, 0)).unwrap()
}

#[test]
fn peers_that_never_poll_do_not_stop_the_messages_to_another() {
    let (mut links, payload) = (connected_among(12, 255), vec![7; 256 << 10]);
    let taken =
        (2..12).take_while(|&to| send(&mut links[0], to, 0, &payload) == Sent::Done).count();
    assert!(taken >= 7);
    for step in 1..20 {
        let (payload, began) = (vec![step as u8; 200 << 10], Instant::now());
        while !links[0].has_room(1) {
            assert!(began.elapsed().as_secs() < 30, "it never has room");
        }
        assert_eq!(send(&mut links[0], 1, step, &payload), Sent::Done);
        let Some(Event::Arrived(_, Payload::Borrowed(found))) = links[1].poll(Some(0)) else {
            panic!("message {step} has not come, or may be held")
        };
        assert!(found == payload);
    }
}

#[test]
fn readers_that_leave_after_their_message_keep_no_scarce_chunk() {
    let (mut links, payload) = (connected_among(24, 255), vec![7; 200 << 10]);
    let (header, mut room) = (header(1, 0, &payload), payload.clone());
    for to in 1..24 {
        assert_eq!(send(&mut links[0], to, 0, &payload), Sent::Done, "to {to}");
        assert!(links[to].expect(0, &header, &mut room, &mut Patience::default()).is_some());
    }
}

#[test]
fn one_poll_finds_the_message_of_any_peer_however_long_it_was_silent() {
    let mut links = connected(40);
    for (from, polls) in (1..40).zip([5000, 0, 100, 700].into_iter().cycle()) {
        assert!((0..polls).all(|_| links[0].poll(None).is_none()));
        assert_eq!(send(&mut links[from], 0, 0, &[]), Sent::Done);
        let Some(Event::Arrived(found, _)) = links[0].poll(None) else {
            panic!("none from {from}")
        };
        assert_eq!(found.sender, from as u64 + 1);
    }
}

#[test]
fn peers_that_answer_each_other_keep_to_one_ping_pong_buffer() {
    let (mut links, mut addresses) = (connected(2), HashSet::new());
    for step in 0..40 {
        let (from, to, payload) = (step % 2, 1 - step % 2, [step as u8; 4096]);
        let header = header(from as u64 + 1, step as u64, &payload);
        assert_eq!(links[from].send(Outgoing::new(to, &header, &payload, 0)).unwrap(), Sent::Done);
        let mut room = [];
        let found = links[to].expect(from, &header, &mut room, &mut Patience::default()).unwrap();
        assert_eq!(found, payload);
        addresses.insert(found.as_ptr());
    }
    assert_eq!(addresses.len(), 2, "each end has mapped it at one address");
}

#[test]
fn a_reader_that_follows_the_writer_gets_every_byte() {
    let mut random = fastrand::Rng::with_seed(4);
    let bytes: &[u8] = Vec::leak((0..300 << 10).map(|_| random.u8(..)).collect());
    let [writer, mut reader] = connected(2).try_into().ok().unwrap();
    let (orders, ordered) = mpsc::channel::<(Header, &[u8])>();
    let writing = thread::spawn(move || {
        let mut writer = writer.tuned(1, Some(false), false);
        for (header, payload) in ordered {
            assert_eq!(writer.send(Outgoing::new(1, &header, payload, 0)).unwrap(), Sent::Done);
        }
    });
    let (mut room, mut followed) = (vec![0; 256 << 10], 0);
    // On one core the writer is never caught halfway.
    let wanted = if thread::available_parallelism().unwrap().get() > 1 { 1 } else { 0 };
    for step in 0.. {
        let len = random.usize(700..=room.len()) >> random.u8(..4);
        let payload = &bytes[random.usize(..bytes.len() - len)..][..len];
        let (header, room) = (header(1, step, payload), &mut room[..len]);
        orders.send((header, payload)).unwrap();
        // Its patience often ends halfway, and it then starts again.
        let (in_room, mut patience) = (room.as_ptr(), || Patience::new(random.u32(..200), true));
        loop {
            assert!(!writing.is_finished());
            let Some(found) = reader.expect(0, &header, room, &mut patience()) else { continue };
            assert!(found == payload, "message {step}");
            followed += usize::from(found.as_ptr() == in_room);
            break;
        }
        if step >= 2000 && followed >= wanted {
            break;
        }
        assert!(step < 2_000_000, "it has followed only {followed} times");
    }
    drop(orders);
    writing.join().unwrap();
}
