//! Payloads that stay in their sender's memory, between two links in one process.

use std::thread;

use bytemuck::Zeroable;
use plenum_components::{
    Result,
    link::{Event, Header, Link, Outgoing, Payload, Sent, SingleCopy},
};
use plenum_tl_shm::{Shm, heap::Block};

const LEN: usize = 200 << 10;
const TICKET: u64 = 9;
const BY_KERNEL: SingleCopy = SingleCopy { by_kernel: true, sender_writes: false };
const FROM_HEAP: SingleCopy = SingleCopy { by_kernel: false, sender_writes: false };

/// A sender, and its receiver.
fn pair() -> [Shm; 2] {
    let link = |identity| {
        Shm::anonymous(identity).unwrap().tuned(1, None, false).with_kernel_copy(Some(true))
    };
    let [mut sender, mut receiver] = [1, 2].map(link);
    sender.connect(1, &receiver.address()).unwrap();
    receiver.connect(0, &sender.address()).unwrap();
    [sender, receiver]
}

fn pattern(seed: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..LEN).map(|_| random.u8(..)).collect()
}

fn in_heap(bytes: &[u8]) -> Block {
    let mut block = Block::new(bytes.len()).unwrap();
    block.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
    block
}

fn lend(sender: &mut Shm, step: u64, payload: &[u8], single_copy: SingleCopy) -> Sent {
    let header = Header { sender: 1, call: 1, step, len: payload.len() as u32, ..Header::zeroed() };
    let mut message = Outgoing::new(1, &header, payload, TICKET);
    message.single_copy = single_copy;
    // SAFETY: each test keeps its payload for longer than it polls.
    unsafe { sender.send_zcopy(message) }.unwrap()
}

fn offered(receiver: &mut Shm) -> u64 {
    let Some(Event::Arrived(_, Payload::Remote(handle))) = receiver.poll(None) else {
        panic!("no offer")
    };
    handle
}

fn fetch(receiver: &mut Shm, handle: u64, into: &mut [u8]) -> Result<Sent> {
    // SAFETY: each test keeps its buffer for longer than it polls.
    unsafe { receiver.fetch(handle, into.as_mut_ptr(), into.len(), TICKET) }
}

fn returned(link: &mut Shm) -> Option<Result<()>> {
    link.poll(None).map(|event| match event {
        Event::Returned(TICKET, result) => result,
        _ => panic!("it is no loan"),
    })
}

fn await_return(link: &mut Shm) {
    while returned(link).map(Result::unwrap).is_none() {
        thread::yield_now();
    }
}

#[test]
fn ordinary_memory_is_copied_in_unless_the_kernel_may_copy_it() {
    let ([mut sender, _receiver], payload) = (pair(), pattern(0));
    assert_eq!(lend(&mut sender, 0, &payload, FROM_HEAP), Sent::Done);
    assert_eq!(lend(&mut sender, 1, &payload[..1000], BY_KERNEL), Sent::Done);
    assert_eq!(lend(&mut sender, 2, &payload, BY_KERNEL), Sent::Lent);
}

/// The sender runs on a thread of its own, so that sometimes it writes half and sometimes it is too late.
#[test]
fn every_kind_of_source_reaches_every_kind_of_destination() {
    let [mut sender, mut receiver] = pair();
    for step in 0..200 {
        let (payload, mut ordinary) = (pattern(step), vec![0; LEN]);
        let (source, mut destination) = (in_heap(&payload), in_heap(&ordinary));
        let len = LEN - step as usize;
        let from = if step & 1 == 0 { &payload[..len] } else { &source.bytes()[..len] };
        let into = if step & 2 == 0 { &mut ordinary[..] } else { destination.bytes_mut() };
        let allowed = SingleCopy { sender_writes: step & 4 == 0, ..BY_KERNEL };
        assert_eq!(lend(&mut sender, step, from, allowed), Sent::Lent);
        thread::scope(|scope| {
            scope.spawn(|| await_return(&mut sender));
            let handle = offered(&mut receiver);
            if fetch(&mut receiver, handle, &mut into[..len]).unwrap() == Sent::Lent {
                await_return(&mut receiver);
            }
        });
        assert!(into[..len] == *from && into[len..].iter().all(|&byte| byte == 0), "step {step}");
    }
}

#[test]
fn a_payload_in_the_heap_is_read_where_it_lies() {
    let ([mut sender, mut receiver], payload) = (pair(), pattern(1));
    let mut block = in_heap(&payload);
    assert_eq!(lend(&mut sender, 0, &block.bytes()[..LEN], FROM_HEAP), Sent::Lent);
    let handle = offered(&mut receiver);
    let (start, _) = receiver.view(handle).unwrap().into_parts();
    // SAFETY: it is held.
    assert!(unsafe { std::slice::from_raw_parts(start, LEN) } == payload);
    receiver.check_view(handle).unwrap();
    assert!(returned(&mut sender).is_none());

    sender.abort(1);
    assert!(returned(&mut sender).unwrap().is_err());
    block.bytes_mut()[0] = !payload[0];
    // SAFETY: it is still held.
    assert_eq!(unsafe { start.read_volatile() }, !payload[0]);
    assert!(receiver.check_view(handle).is_err());
    receiver.release(handle);
}

#[test]
fn a_payload_that_was_withdrawn_is_not_taken_for_the_message() {
    let ([mut sender, mut receiver], payload) = (pair(), pattern(2));
    assert_eq!(lend(&mut sender, 0, &payload, BY_KERNEL), Sent::Lent);
    let handle = offered(&mut receiver);
    sender.abort(1);
    assert!(returned(&mut sender).unwrap().is_err());
    // The next offer must not make the first one look open again.
    assert_eq!(lend(&mut sender, 1, &payload, BY_KERNEL), Sent::Lent);
    let error = fetch(&mut receiver, handle, &mut vec![0; LEN]).unwrap_err();
    assert!(error.to_string().contains("taken back"), "{error}");
}

#[test]
fn breaking_off_one_transfer_spares_the_others() {
    let ([mut sender, mut receiver], payload) = (pair(), pattern(3));
    assert_eq!(lend(&mut sender, 0, &payload, BY_KERNEL), Sent::Lent);
    sender.abort_transfer(1, TICKET + 1);
    assert!(returned(&mut sender).is_none());
    let (handle, mut into) = (offered(&mut receiver), vec![0; LEN]);
    assert_eq!(fetch(&mut receiver, handle, &mut into).unwrap(), Sent::Done);
    assert!(into == payload);
    await_return(&mut sender);
}

#[test]
fn withdrawn_offers_are_used_again_once_their_receiver_has_dropped_them() {
    let ([mut sender, mut receiver], payload) = (pair(), pattern(4));
    for step in 0..200 {
        assert_eq!(lend(&mut sender, step, &payload, BY_KERNEL), Sent::Lent, "step {step}");
        sender.abort_transfer(1, TICKET);
        assert!(returned(&mut sender).unwrap().is_err());
        let handle = offered(&mut receiver);
        receiver.release(handle);
    }
}

#[test]
fn a_block_is_zeroed_when_its_place_is_used_again() {
    for _ in 0..3 {
        let mut blocks = [64 << 10, 3 << 20, 100_000].map(|len| Block::new(len).unwrap());
        for block in &mut blocks {
            assert!(block.bytes().iter().all(|&byte| byte == 0));
            block.bytes_mut().fill(1);
        }
    }
    assert!(Block::new(100).is_none() && Block::new(1 << 60).is_none());
}
