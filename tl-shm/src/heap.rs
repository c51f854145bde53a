//! The shared heap: memory of this process that the other ranks of its host can map, and so read in place.
//!
//! All blocks lie in one sparse `memfd`. Peers map windows of that file, whatever blocks are in them, so they
//! need not hear of a block's beginning or end.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::CStr,
    fs::{self, File},
    os::fd::AsRawFd,
    ptr::{self, NonNull},
    sync::{
        Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use plenum_config::StandardDescriptors;

use crate::{geometry::MAX_PAYLOAD, offer::Place, segment};

pub(crate) const LABEL: &CStr = c"plenum-heap";
/// Windows start at multiples of this. Each is longer by a payload, so that any payload lies in one.
pub(crate) const WINDOW_STEP: usize = 2 << 20;
pub(crate) const WINDOW: usize = WINDOW_STEP + MAX_PAYLOAD;
/// A shorter payload is quicker to copy than to offer, so no smaller block is made.
pub const LEAST_BLOCK: usize = 32 << 10;
/// Each block is a mapping, of which a process may have only so many.
const MOST_BLOCKS: usize = 4096;
/// Whole pages of any processor.
const GRAIN: usize = 64 << 10;

struct Heap {
    file: Option<File>,
    file_len: usize,
    /// The offset and length of the block at each address.
    blocks: BTreeMap<usize, (usize, usize)>,
    /// The length of the block at each offset.
    taken: BTreeMap<usize, usize>,
}

const NO_HEAP: Heap =
    Heap { file: None, file_len: 0, blocks: BTreeMap::new(), taken: BTreeMap::new() };
static HEAP: Mutex<Heap> = Mutex::new(NO_HEAP);
/// Spares a process that has never used the heap its lock.
static IS_USED: AtomicBool = AtomicBool::new(false);

fn heap() -> MutexGuard<'static, Heap> {
    HEAP.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where the `len` bytes at `start` are, for another process.
pub(crate) fn place_of(start: *const u8, len: usize) -> Place {
    let address = start.expose_provenance();
    let in_heap = || {
        let heap = heap();
        let (&first, &(offset, room)) = heap.blocks.range(..=address).next_back()?;
        (address + len <= first + room)
            .then_some((offset + address - first, heap.file.as_ref()?.as_raw_fd()))
    };
    let (offset, heap) = IS_USED.load(Relaxed).then(in_heap).flatten().unwrap_or((0, -1));
    Place { address: address as u64, offset: offset as u64, heap, flag: 0 }
}

/// Zeroed memory in the heap, which starts on a page.
pub struct Block {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Block {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Block {}

impl Block {
    /// A block of at least `len` bytes, unless that is too few to gain from the heap, or cannot be had.
    pub fn new(len: usize) -> Option<Self> {
        // SAFETY: they only give numbers.
        let memory =
            unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
        // A sparse file would promise any size, where `malloc` refuses.
        let len =
            (LEAST_BLOCK..memory as usize).contains(&len).then(|| len.next_multiple_of(GRAIN))?;
        handle_forks();
        let _reserved = StandardDescriptors::reserve();
        // Under strict overcommit, the first touch of a page that the system cannot spare would be a SIGBUS.
        let overcommit = fs::read_to_string("/proc/sys/vm/overcommit_memory").ok()?;
        (overcommit.trim() != "2").then_some(())?;
        let Heap { file, file_len, blocks, taken } = &mut *heap();
        (blocks.len() < MOST_BLOCKS).then_some(())?;
        let first_fit = |end, (&start, &its_len): (&usize, &usize)| {
            if end + len <= start { Err(end) } else { Ok(start + its_len) }
        };
        let (Ok(offset) | Err(offset)) = taken.iter().try_fold(0, first_fit);
        if file.is_none() {
            *file = segment::create_anonymous(LABEL, 0).ok();
        }
        let (file, needed) =
            (file.as_ref()?, (offset + len).next_multiple_of(WINDOW_STEP) + MAX_PAYLOAD);
        if needed > *file_len {
            segment::grow(file, needed).ok()?;
            *file_len = needed;
        }
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { map(ptr::null_mut(), (offset, len), file, libc::MAP_SHARED) }?;
        blocks.insert(start.as_ptr().expose_provenance(), (offset, len));
        taken.insert(offset, len);
        IS_USED.store(true, Relaxed);
        Some(Self { start, len })
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they are mapped, and peers write them only during a collective that has borrowed them.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// Its bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut heap = heap();
        // A forked child's table does not have its parent's blocks, whose pages it must leave alone.
        if let Some((offset, len)) = heap.blocks.remove(&self.start.addr().get())
            && let Some(file) = &heap.file
            && segment::free_range(file, offset, len).is_ok()
        {
            heap.taken.remove(&offset);
        }
        // SAFETY: this is the mapping, and nothing borrows it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// # Safety
/// With `MAP_FIXED` among the `flags`, the caller may replace what is at `start`.
unsafe fn map(
    start: *mut u8,
    (offset, len): (usize, usize),
    file: &File,
    flags: i32,
) -> Option<NonNull<u8>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller's promise.
    let start =
        unsafe { libc::mmap(start.cast(), len, access, flags, file.as_raw_fd(), offset as _) };
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
}

/// Makes a forked child map each block privately, so that its writes stay its own. Until it writes a page,
/// it goes on seeing the parent's writes to it.
fn handle_forks() {
    thread_local! {
        static DURING_FORK: RefCell<Option<MutexGuard<'static, Heap>>> = const { RefCell::new(None) };
    }
    extern "C" fn before() {
        _ = DURING_FORK.try_with(|lock| lock.replace(Some(heap())));
    }
    extern "C" fn in_parent() {
        _ = DURING_FORK.try_with(RefCell::take);
    }
    extern "C" fn in_child() {
        let mut heap = DURING_FORK.try_with(RefCell::take).ok().flatten().unwrap_or_else(heap);
        let Heap { file: Some(file), blocks, .. } = std::mem::replace(&mut *heap, NO_HEAP) else {
            return;
        };
        for (address, range) in blocks {
            let (start, flags) =
                (ptr::with_exposed_provenance_mut(address), libc::MAP_PRIVATE | libc::MAP_FIXED);
            // SAFETY: the same bytes take the block's place. Without them, a fault is better than a shared write.
            unsafe {
                if map(start, range, &file, flags | libc::MAP_NORESERVE).is_none() {
                    libc::mprotect(start.cast(), range.1, libc::PROT_READ);
                }
            }
        }
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the child's handler runs on its only thread, with the table locked.
        _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
    });
}
