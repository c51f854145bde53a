//! The two ways into a peer's own memory: mapping its shared heap, and having the kernel copy.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use plenum_components::link::KernelCopy;
use plenum_config::StandardDescriptors;
use plenum_kernels::{self as kernels, Store};
use rustc_hash::FxHashMap;

use crate::{
    geometry::{MAX_PAYLOAD, PAGE},
    heap::{self, LEAST_BLOCK, WINDOW, WINDOW_STEP},
    offer::Place,
    segment::{self, Mapping},
};

/// The address space for windows: this much, or two windows for each peer.
const ADDRESS_SPACE: usize = 256 << 20;
/// A window that was used since then is kept. Replacing windows in a cycle would be slower than copying.
const STALE: Duration = Duration::from_secs(1);

/// What this process can do with a peer's memory.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) pid: u32,
    /// Whether its files can be opened through `/proc`.
    pub(crate) maps_heap: bool,
    /// Whether `process_vm_readv` has been seen to work.
    pub(crate) by_kernel: bool,
}

/// The windows of peers' heaps that this context has mapped, by process, number and whether they are writable.
#[derive(Default)]
pub(crate) struct Windows {
    mapped: FxHashMap<(u32, u64, bool), (Arc<Mapping>, Instant)>,
    most: usize,
}

impl Windows {
    pub(crate) fn for_peers(peers: usize) -> Self {
        // Under `ulimit -v`, nearly all of the address space is for the program.
        let bytes = ADDRESS_SPACE.max(2 * WINDOW * peers).min(segment::address_space_limit() / 16);
        Self { most: bytes / WINDOW, ..Self::default() }
    }

    /// The window with `place`, and where in it that is, if it lies in a heap and can be mapped.
    pub(crate) fn find(
        &mut self,
        peer: Access,
        place: Place,
        writable: bool,
    ) -> Option<(&Arc<Mapping>, *mut u8)> {
        (peer.maps_heap && place.heap >= 0).then_some(())?;
        let (number, within) =
            (place.offset / WINDOW_STEP as u64, place.offset as usize % WINDOW_STEP);
        let (key, now) = ((peer.pid, number, writable), Instant::now());
        if !self.mapped.contains_key(&key) {
            if self.mapped.len() >= self.most {
                self.mapped.retain(|_, (_, used)| now - *used < STALE);
            }
            (self.mapped.len() < self.most).then_some(())?;
            let _reserved = StandardDescriptors::reserve();
            let file = segment::open_anonymous(heap::LABEL, peer.pid, place.heap, writable).ok()?;
            let window =
                Mapping::new(&file, number as usize * WINDOW_STEP, WINDOW, writable).ok()?;
            self.mapped.insert(key, (window.into(), now));
        }
        let (window, used) = self.mapped.get_mut(&key)?;
        *used = now;
        Some((window, window.at(within)))
    }

    /// Copies `len` bytes between `own` and the peer's `place`: to the peer if `writes`. Says whether it could.
    ///
    /// # Safety
    /// `own` is valid for that, and the peer has offered `place` for it.
    pub(crate) unsafe fn copy(
        &mut self,
        peer: Access,
        place: Place,
        own: *mut u8,
        len: usize,
        writes: bool,
        store: Store,
    ) -> bool {
        assert!(len <= MAX_PAYLOAD);
        let Some((_, theirs)) = self.find(peer, place, writes) else {
            // SAFETY: the caller's promise.
            return peer.by_kernel
                && unsafe { kernel_copy(peer.pid, place.address, own, len, writes) };
        };
        let (to, from) = if writes { (theirs, own) } else { (own, theirs) };
        // SAFETY: the caller's promise, and a payload that starts in a window ends in it.
        unsafe { kernels::copy(to, from, len, store) };
        true
    }
}

/// # Safety
/// As for [`Windows::copy`].
unsafe fn kernel_copy(pid: u32, address: u64, own: *mut u8, len: usize, writes: bool) -> bool {
    let local = libc::iovec { iov_base: own.cast(), iov_len: len };
    let remote =
        libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: len };
    let copy = if writes { libc::process_vm_writev } else { libc::process_vm_readv };
    // SAFETY: the caller's promise.
    unsafe { copy(pid as i32, &local, 1, &remote, 1, 0) == len as isize }
}

/// Whether the kernel lets this process read the word at `address` of process `pid`, and it is `expected`. In
/// another PID namespace the number means some other process.
pub(crate) fn can_read(pid: u32, address: u64, expected: u64) -> bool {
    let mut word = 0u64;
    // SAFETY: it only writes the word.
    unsafe { kernel_copy(pid, address, (&raw mut word).cast(), 8, false) && word == expected }
}

/// Times the kernel's copy beside an ordinary one, for a fraction of a millisecond, and says where it wins.
///
/// Through shared memory, a transfer takes over twice as long as one ordinary copy, since each line changes
/// cores twice. With the kernel it takes an offer and a system call, and each end copies half.
pub(crate) fn probe() -> KernelCopy {
    const LONG: usize = 128 << 10;
    const OFFER_NANOS: u128 = 700;
    // Buffers from `malloc` are aligned like these two, which makes the kernel's copy several times slower
    // on some of AMD's processors.
    let (mut both, pid) = (vec![1u8; 2 * LONG + 16], std::process::id());
    let from = both.as_mut_ptr();
    let to = from.wrapping_add(LONG + 16);
    let least_nanos = |copy: &dyn Fn() -> bool| {
        let timed =
            |_| Some(Instant::now()).filter(|_| copy()).map(|start| start.elapsed().as_nanos());
        (0..4).map(timed).min().flatten()
    };
    let by_kernel = |len| {
        // SAFETY: both parts of the vector are that long.
        least_nanos(&|| unsafe {
            kernel_copy(pid, from.expose_provenance() as u64, to, len, false)
        })
    };
    let ordinary = least_nanos(&|| {
        // SAFETY: as above.
        unsafe { kernels::copy(black_box(to), from, LONG, Store::Cached) };
        true
    });
    let (Some(short), Some(long), Some(ordinary)) = (by_kernel(PAGE), by_kernel(LONG), ordinary)
    else {
        return KernelCopy::NEVER;
    };
    let wins = |&len: &usize| {
        let scaled = |nanos: u128| nanos * len as u128 / LONG as u128;
        OFFER_NANOS + short + scaled(long.saturating_sub(short)) / 2 < scaled(ordinary) * 7 / 3
    };
    let from = (LEAST_BLOCK.ilog2()..=MAX_PAYLOAD.ilog2()).map(|power| 1 << power).find(wins);
    log::debug!(
        "128 KiB take {ordinary} ns to copy, or {long} by the kernel, and 4 KiB {short}: it wins from {from:?}"
    );
    from.map_or(KernelCopy::NEVER, |from| KernelCopy {
        from: from as u32,
        beats_streaming: (long < 2 * ordinary).into(),
    })
}
