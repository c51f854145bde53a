//! Loom models of the FIFO, doorbell, watermark, chunk, ping-pong and offer protocols: the shipped code, with two
//! slots.
//!
//! Loom fails a model if a slot or chunk is written while it may still be read, or read before its
//! write is visible.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Zeroable;
use loom::{cell::Cell, thread};
use plenum_components::link::{Header, Patience};

use crate::chunks::{ChunkRef, Chunks, Credits};
use crate::descriptor::{Buffer, Descriptor};
use crate::fifo::{Channel, INLINE, connected};
use crate::offer::{Offer, Place, Stage};
use crate::ping_pong::PingPongs;
use crate::primitive::AtomicU32;

fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

fn send(channel: &mut Channel, step: u64, inline: &[u8]) {
    while !channel.has_room() {
        thread::yield_now();
    }
    channel.write(&Header { step, len: inline.len() as u32, ..Header::zeroed() }, inline);
}

fn try_receive(channel: &mut Channel) -> Option<(u64, [u8; INLINE])> {
    let (header, inline) = channel.read(0, 0, &mut Patience::default(), |_, _| true)?;
    Some((header.step, *inline))
}

fn receive(channel: &mut Channel) -> (u64, [u8; INLINE]) {
    loop {
        if let Some(message) = try_receive(channel) {
            return message;
        }
        thread::yield_now();
    }
}

#[test]
fn slots_arrive_whole_and_in_order_over_several_laps() {
    const MESSAGES: u64 = 5;
    check(3, || {
        let (mut writer, mut reader) = connected();
        let writing = thread::spawn(move || {
            (0..MESSAGES).for_each(|step| send(&mut writer, step, &(!step).to_ne_bytes()))
        });
        for step in 0..MESSAGES {
            assert_eq!(receive(&mut reader), (step, (!step).to_ne_bytes()));
        }
        writing.join().unwrap();
    });
}

/// Stands for the bytes of the chunks. Loom checks that the protocol orders every access to them.
struct Pool([Cell<u64>; 4]);

impl Pool {
    fn new() -> &'static Self {
        Box::leak(Box::new(Self(std::array::from_fn(|_| Cell::new(u64::MAX)))))
    }

    /// Sends each message in one chunk to all `channels`.
    fn multicast(&self, mut channels: Vec<Channel>, messages: u64, mut sent: impl FnMut(u64)) {
        let mut chunks = Chunks::default();
        chunks.share(2 * channels.len(), channels.len(), 2, 1);
        let mut all_credits: Vec<_> = channels.iter().map(|_| Credits::default()).collect();
        for step in 0..messages {
            loop {
                channels.iter().zip(&mut all_credits).for_each(|(channel, credits)| {
                    chunks.reclaim(credits, channel.returned_credits())
                });
                if all_credits.iter().all(|credits| chunks.has_credit(credits)) {
                    break;
                }
                thread::yield_now();
            }
            let chunk = chunks.take();
            self.0[chunk as usize].set(step);
            for (channel, credits) in channels.iter_mut().zip(&mut all_credits) {
                send(channel, step, &descriptor(Buffer::Chunk(chunks.attach(chunk, credits))));
            }
            sent(step);
        }
    }

    fn read(&self, channel: &mut Channel, step: u64, chunk: ChunkRef) {
        assert_eq!(self.0[chunk.chunk as usize].get(), step);
        channel.return_credit(chunk.credit);
    }
}

fn descriptor(buffer: Buffer) -> [u8; 6] {
    Descriptor { buffer, line: 0 }.pack()
}

fn next_chunk(channel: &mut Channel) -> ChunkRef {
    let Buffer::Chunk(chunk) = Descriptor::unpack(&receive(channel).1).buffer else {
        panic!("it is no chunk")
    };
    chunk
}

#[test]
fn a_shared_chunk_is_reused_only_after_its_last_reader() {
    check(2, || {
        let (pool, (to_slow, mut slow), (to_prompt, mut prompt)) =
            (Pool::new(), connected(), connected());
        let read = move |channel: &mut Channel, step| {
            let chunk = next_chunk(channel);
            pool.read(channel, step, chunk);
        };
        let reading = thread::spawn(move || (0..3).for_each(|step| read(&mut slow, step)));
        // Loom cannot explore two spinning readers, so the other one shares the writer's thread.
        pool.multicast(vec![to_slow, to_prompt], 3, |step| read(&mut prompt, step));
        reading.join().unwrap();
    });
}

#[test]
fn a_reader_that_holds_all_it_may_still_gets_every_message() {
    const MESSAGES: u64 = 4;
    check(3, || {
        let (pool, (writer, mut reader)) = (Pool::new(), connected());
        let writing = thread::spawn(move || pool.multicast(vec![writer], MESSAGES, drop));
        let mut held = Vec::new();
        for step in 0..MESSAGES {
            match next_chunk(&mut reader) {
                chunk if chunk.may_hold => held.push((step, chunk)),
                chunk => pool.read(&mut reader, step, chunk),
            }
        }
        assert_eq!(held.len(), 1);
        held.into_iter().for_each(|(step, chunk)| pool.read(&mut reader, step, chunk));
        writing.join().unwrap();
    });
}

#[test]
fn a_peer_that_keeps_all_scarce_chunks_does_not_stop_another() {
    const MESSAGES: u64 = 3;
    check(3, || {
        let (pool, (mut writer, mut reader)) = (Pool::new(), connected());
        // The last cell is the reader's reserve chunk.
        let cell = |chunk: ChunkRef| &pool.0[usize::from(chunk.chunk).min(3)];
        let writing = thread::spawn(move || {
            let (mut chunks, [mut absent, mut credits]) = <(Chunks, [Credits; 2])>::default();
            chunks.share(2, 2, 2, 1);
            for may_hold in [true, false] {
                let chunk = chunks.take();
                assert_eq!(chunks.attach(chunk, &mut absent).may_hold, may_hold);
            }
            for step in 0..MESSAGES {
                while !chunks.may_use_reserve(&credits) {
                    thread::yield_now();
                    chunks.reclaim(&mut credits, writer.returned_credits());
                }
                assert!(chunks.has_credit(&credits) && !chunks.has_free());
                let chunk = credits.attach_reserve();
                cell(chunk).set(step);
                send(&mut writer, step, &descriptor(Buffer::Chunk(chunk)));
            }
        });
        for step in 0..MESSAGES {
            let chunk = next_chunk(&mut reader);
            // The reader writes it too, when it frees its pages.
            assert_eq!(cell(chunk).replace(u64::MAX), step);
            reader.return_credit(chunk.credit);
        }
        writing.join().unwrap();
    });
}

#[test]
fn a_ring_shows_its_message_and_comes_once_it_is_asked_for() {
    check(3, || {
        let (mut writer, mut reader) = connected();
        reader.ask_to_ring(4);
        let writing = thread::spawn(move || send(&mut writer, 0, &[]));
        let early = reader.take_rings();
        assert!(early == 0 || reader.has_message());
        writing.join().unwrap();
        assert_eq!(early ^ reader.take_rings(), 4);
    });
}

#[test]
fn a_watermark_covers_only_what_is_written() {
    static HAS_FOLLOWED: AtomicBool = AtomicBool::new(false);
    let header = Header { step: 7, len: 3, ..Header::zeroed() };
    check(3, move || {
        // Here the pool is one payload of three parts.
        let (pool, (mut writer, mut reader)) = (Pool::new(), connected());
        let writing = thread::spawn(move || {
            let mut slot = writer.begin(&header, &[9]);
            for part in 0..3 {
                pool.0[part].set(part as u64);
                if part < 2 {
                    slot.set_watermark(part + 1);
                }
            }
            slot.finish();
        });
        let read = |part: usize| assert_eq!(pool.0[part].get(), part as u64);
        let (other, mut copied) = (Header { step: 8, ..header }, 0);
        reader.follow_watermark(&other, &mut Patience::default(), |_, _| panic!("it is another's"));
        reader.follow_watermark(&header, &mut Patience::default(), |inline, written| {
            assert_eq!(inline[0], 9);
            HAS_FOLLOWED.store(true, Relaxed);
            (copied..written).for_each(read);
            std::mem::replace(&mut copied, written) < written
        });
        assert_eq!(receive(&mut reader).0, header.step);
        (copied..3).for_each(read);
        writing.join().unwrap();
    });
    assert!(HAS_FOLLOWED.load(Relaxed));
}

#[test]
fn a_ping_pong_buffer_has_one_user_at_a_time() {
    static HAS_COME_BACK: AtomicBool = AtomicBool::new(false);
    // Loom cannot explore two spinning ends, so each does what it can a few times, and never waits.
    fn exchange(pool: &Pool, end: u64, mut channel: Channel) {
        // Only end 0 has a buffer of its own.
        let (mut buffers, mut unused) = (PingPongs::default(), end as u16..1);
        let bytes = &pool.0[0];
        for round in 0..3 {
            if let Some((step, inline)) = try_receive(&mut channel) {
                let Buffer::PingPong(buffer) = Descriptor::unpack(&inline).buffer else {
                    panic!("it is no ping-pong buffer")
                };
                assert!(buffers.knows(buffer) && buffer.is_remote == (end == 1));
                assert_eq!(bytes.get(), step);
                HAS_COME_BACK.fetch_or(end == 0, Relaxed);
                buffers.put(buffer);
            }
            if channel.has_room()
                && let Some(buffer) = buffers.take(&mut unused)
            {
                bytes.set(2 * round + end);
                let descriptor = descriptor(Buffer::PingPong(buffer.seen_by_peer()));
                send(&mut channel, 2 * round + end, &descriptor);
            }
        }
    }
    check(3, || {
        let (pool, (one, other)) = (Pool::new(), connected());
        let peer = thread::spawn(move || exchange(pool, 1, other));
        exchange(pool, 0, one);
        peer.join().unwrap();
    });
    assert!(HAS_COME_BACK.load(Relaxed));
}

const SOMEWHERE: Place = Place { address: 1 << 40, offset: 7, heap: 3, flag: 1 };

fn leaked_offer() -> &'static Offer {
    Box::leak(Box::default())
}

#[test]
fn the_second_half_of_an_offer_is_copied_once_and_before_either_end_goes_on() {
    static HAS_HELPED: AtomicBool = AtomicBool::new(false);
    for can_write in [true, false] {
        check(3, move || {
            // The first cell is the payload, and the second its destination.
            let (pool, offer) = (Pool::new(), leaked_offer());
            pool.0[0].set(5);
            let copy = move || pool.0[1].set(pool.0[1].get() + pool.0[0].get());
            let sender = thread::spawn(move || {
                offer.help(|target| {
                    assert_eq!(target, SOMEWHERE);
                    can_write.then(copy).is_some()
                });
                if offer.stage() == Stage::Done {
                    pool.0[0].set(0);
                }
            });
            pool.0[1].set(0);
            offer.ask(SOMEWHERE);
            let is_written = loop {
                match offer.end_help() {
                    Some(is_written) => break is_written,
                    None => thread::yield_now(),
                }
            };
            HAS_HELPED.fetch_or(is_written, Relaxed);
            (!is_written).then(copy);
            assert!(offer.close(Stage::Done));
            assert_eq!(pool.0[1].get(), 5);
            sender.join().unwrap();
        });
    }
    assert!(HAS_HELPED.load(Relaxed));
}

#[test]
fn an_offer_that_still_stands_has_not_been_changed() {
    static HAS_STOOD: AtomicBool = AtomicBool::new(false);
    check(3, || {
        // The payload is atomic here, because reading one that has been withdrawn is a race by design.
        let (offer, payload) = (leaked_offer(), &*Box::leak(Box::new(AtomicU32::new(1))));
        let sender = thread::spawn(move || {
            let was_closed = offer.withdraw();
            payload.store(2, Relaxed);
            was_closed
        });
        let (read, stands) = (payload.load(Relaxed), offer.close(Stage::Done));
        HAS_STOOD.fetch_or(stands, Relaxed);
        assert!(read == 1 || !stands);
        assert_eq!(sender.join().unwrap(), stands);
    });
    assert!(HAS_STOOD.load(Relaxed));
}
