//! Loom models of the ring, draft, chunk and shuttle protocols, on the shipped code with two cells.
//!
//! Loom fails a model if a cell or chunk is written while it may still be read, or read before its
//! write is visible.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Zeroable;
use loom::thread;
use plenum_components::link::{Header, Patience};

use crate::{
    chunks::{Account, Chunks, Loan},
    primitive::{AtomicU32, UnsafeCell},
    ring::{Body, CELLS, Cell, Channel, INLINE, Lane, Receipt},
    shuttles::Dock,
    waybill::{Carrier, Waybill},
};

fn lane() -> &'static Lane {
    let body =
        || Body { type_and_root: 0, kind_and_bytes: 0, call: 0, step: 0, inline: [0; INLINE] };
    Box::leak(Box::new(Lane {
        receipt: Receipt { consumed: AtomicU32::new(0), returned: AtomicU32::new(0) },
        cells: std::array::from_fn(|_| Cell {
            stamp: AtomicU32::new(0),
            body: UnsafeCell::new(body()),
        }),
    }))
}

fn connected() -> (Channel<'static>, Channel<'static>) {
    let (one, other) = (lane(), lane());
    // SAFETY: each lane has one writer.
    unsafe { (Channel::new(one, other), Channel::new(other, one)) }
}

fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

fn send(channel: &mut Channel<'_>, step: u64, inline: &[u8]) {
    while !channel.has_room() {
        thread::yield_now();
    }
    channel.write(&Header { step, len: inline.len() as u32, ..Header::zeroed() }, inline);
}

fn try_receive(channel: &mut Channel<'_>) -> Option<(u64, [u8; INLINE])> {
    let (header, inline) = channel.read(0, 0, &mut Patience::default(), |_, _| true)?;
    Some((header.step, *inline))
}

fn receive(channel: &mut Channel<'_>) -> (u64, [u8; INLINE]) {
    loop {
        if let Some(message) = try_receive(channel) {
            return message;
        }
        thread::yield_now();
    }
}

#[test]
fn cells_arrive_whole_and_in_order_over_several_laps() {
    const MESSAGES: u64 = 2 * CELLS as u64 + 1;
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

/// The bytes of the chunks, and a writer that lends each message's chunk to all its readers.
struct Pool([UnsafeCell<u64>; 4]);

// SAFETY: whether the protocol keeps its users apart is what loom checks.
unsafe impl Sync for Pool {}

impl Pool {
    fn new() -> &'static Self {
        Box::leak(Box::new(Self(std::array::from_fn(|_| UnsafeCell::new(u64::MAX)))))
    }

    fn multicast(&self, mut channels: Vec<Channel<'_>>, messages: u64, mut sent: impl FnMut(u64)) {
        let mut chunks = Chunks::new(2 * channels.len());
        chunks.share_among(channels.len());
        let mut accounts: Vec<_> = channels.iter().map(|_| Account::default()).collect();
        for step in 0..messages {
            loop {
                channels
                    .iter()
                    .zip(&mut accounts)
                    .for_each(|(channel, account)| chunks.reclaim(account, channel.given_back()));
                if accounts.iter().all(|account| chunks.can_lend(account)) {
                    break;
                }
                thread::yield_now();
            }
            let chunk = chunks.take();
            // SAFETY: see `Pool`.
            self.0[chunk as usize].with_mut(|bytes| unsafe { *bytes = step });
            for (channel, account) in channels.iter_mut().zip(&mut accounts) {
                send(channel, step, &waybill(Carrier::Chunk(chunks.lend(chunk, account))));
            }
            sent(step);
        }
    }

    fn read(&self, channel: &mut Channel<'_>, step: u64, loan: Loan) {
        // SAFETY: see `Pool`.
        assert_eq!(self.0[loan.chunk as usize].with(|bytes| unsafe { *bytes }), step);
        channel.give_back(loan.bit.into());
    }
}

fn waybill(carrier: Carrier) -> [u8; 6] {
    Waybill { carrier, line: 0 }.pack()
}

fn next_loan(channel: &mut Channel<'_>) -> Loan {
    let Carrier::Chunk(loan) = Waybill::unpack(&receive(channel).1).carrier else {
        panic!("it is no loan")
    };
    loan
}

#[test]
fn a_shared_chunk_is_reused_only_after_its_last_reader() {
    check(2, || {
        let (pool, (to_slow, mut slow), (to_prompt, mut prompt)) =
            (Pool::new(), connected(), connected());
        let read = move |channel: &mut Channel<'_>, step| {
            let loan = next_loan(channel);
            pool.read(channel, step, loan);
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
            match next_loan(&mut reader) {
                loan if loan.may_hold => held.push((step, loan)),
                loan => pool.read(&mut reader, step, loan),
            }
        }
        assert_eq!(held.len(), 1);
        held.into_iter().for_each(|(step, loan)| pool.read(&mut reader, step, loan));
        writing.join().unwrap();
    });
}

#[test]
fn a_draft_shows_only_what_is_written() {
    static HAS_FOLLOWED: AtomicBool = AtomicBool::new(false);
    let header = Header { step: 7, len: 3, ..Header::zeroed() };
    check(3, move || {
        // Here the pool is one payload of three parts.
        let (pool, (mut writer, mut reader)) = (Pool::new(), connected());
        let writing = thread::spawn(move || {
            let mut draft = writer.draft(&header, &[9]);
            for part in 0..3 {
                // SAFETY: see `Pool`.
                pool.0[part].with_mut(|bytes| unsafe { *bytes = part as u64 });
                if part < 2 {
                    draft.show(part + 1);
                }
            }
            draft.finish();
        });
        // SAFETY: see `Pool`.
        let read = |part: usize| assert_eq!(pool.0[part].with(|at| unsafe { *at }), part as u64);
        let (other, mut copied) = (Header { step: 8, ..header }, 0);
        reader.follow_draft(&other, &mut Patience::default(), |_, _| panic!("it is another's"));
        reader.follow_draft(&header, &mut Patience::default(), |inline, written| {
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
fn a_shuttle_has_one_user_at_a_time() {
    static HAS_COME_BACK: AtomicBool = AtomicBool::new(false);
    // Loom cannot explore two spinning ends, so each does what it can a few times, and never waits.
    fn exchange(pool: &Pool, end: u64, mut channel: Channel<'_>) {
        // Only end 0 has a shuttle to launch.
        let (mut dock, mut unused) = (Dock::default(), end as u16..1);
        let bytes = &pool.0[0];
        for turn in 0..3 {
            if let Some((step, inline)) = try_receive(&mut channel) {
                let Carrier::Shuttle(shuttle) = Waybill::unpack(&inline).carrier else {
                    panic!("it is no shuttle")
                };
                assert!(dock.knows(shuttle) && shuttle.is_foreign == (end == 1));
                // SAFETY: see `Pool`.
                assert_eq!(bytes.with(|bytes| unsafe { *bytes }), step);
                HAS_COME_BACK.fetch_or(end == 0, Relaxed);
                dock.park(shuttle);
            }
            if channel.has_room()
                && let Some(shuttle) = dock.take(&mut unused)
            {
                // SAFETY: see `Pool`.
                bytes.with_mut(|bytes| unsafe { *bytes = 2 * turn + end });
                send(
                    &mut channel,
                    2 * turn + end,
                    &waybill(Carrier::Shuttle(shuttle.seen_by_peer())),
                );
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
