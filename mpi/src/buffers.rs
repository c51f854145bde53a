//! Turns a buffer, a count and a datatype into bytes that the algorithms can use.
//!
//! Contiguous data is used where it lies. Anything else gets made-up addresses that stand for its packed
//! form, and is *staged*: the algorithms ask for each fragment to be packed or unpacked, as they do for GPU
//! memory. So ranks may differ in their datatypes, and none is ever refused.

use std::ptr;

use plenum::{
    Result,
    raw::{Buf, MemoryKind, Reduction, Staging, Store},
};

use crate::{
    arguments::Address,
    datatype::{Layout, Runs, Type},
    reason::Reason,
};

/// No process has memory at this address, or anywhere near it.
const MADE_UP: usize = 1 << 60;
/// What goes from one layout to another passes through this many bytes, which stay in the L1 cache.
const BOUNCE: usize = 8 << 10;
/// Runs of this length are worth copying from one layout to another directly.
const LONG_RUN: usize = 256;

/// The staged buffers of one call.
#[derive(Default)]
pub(crate) struct Buffers {
    /// In the order of their addresses.
    staged: Vec<Staged>,
}

struct Staged {
    /// Its made-up address.
    address: usize,
    /// Where its bytes really are.
    layout: Layout,
    base: isize,
}

/// The bytes of a `layout` that is at `base`, from `start` on in its packed form.
#[derive(Clone, Copy)]
struct Part<'a> {
    layout: &'a Layout,
    base: isize,
    start: usize,
}

impl Part<'_> {
    fn after(self, bytes: usize) -> Self {
        Self { start: self.start + bytes, ..self }
    }
}

impl Buffers {
    /// What the call needs if it has a staged buffer.
    #[inline(always)]
    pub(crate) fn staging(&self) -> Option<&dyn Staging> {
        (!self.staged.is_empty()).then_some(self)
    }

    /// `count` elements of `datatype`, from `offset` bytes after `buffer`. The result lasts until the MPI
    /// call returns.
    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        buffer: Address,
        offset: isize,
        count: usize,
        datatype: &Type,
    ) -> Result<Buf<'static>, Reason> {
        let len = count.checked_mul(datatype.layout.len()).filter(|&len| len <= Buf::MAX_LEN);
        let (len, start) = (len.ok_or(Reason::Argument)?, buffer.get().wrapping_add_signed(offset));
        if datatype.is_plain {
            contiguous(start, len)
        } else {
            self.add_derived(start, count, datatype)
        }
    }

    #[inline(never)]
    fn add_derived(
        &mut self,
        start: usize,
        count: usize,
        datatype: &Type,
    ) -> Result<Buf<'static>, Reason> {
        let layout = datatype.layout.clone().repeated(count, datatype.extent);
        let len = layout.len();
        if let Some(offset) = layout.as_run() {
            return contiguous(start.wrapping_add_signed(offset), len);
        }
        let address = self.staged.last().map_or(MADE_UP, |last| last.address + last.layout.len());
        self.staged.push(Staged { address, layout, base: start as isize });
        // SAFETY: only `Staging` touches a staged buffer.
        Ok(unsafe { Buf::new(ptr::without_provenance(address), len) }.in_memory(MemoryKind::Staged))
    }

    /// Where the bytes of `buf` really are.
    fn locate(&self, buf: Buf<'_>) -> Part<'_> {
        static PLAIN: Layout = Layout::run(Buf::MAX_LEN);
        if !buf.is_in(MemoryKind::Staged) {
            return Part {
                layout: &PLAIN,
                base: buf.start().expose_provenance() as isize,
                start: 0,
            };
        }
        let address = buf.start().addr();
        let staged =
            &self.staged[self.staged.partition_point(|staged| staged.address <= address) - 1];
        Part { layout: &staged.layout, base: staged.base, start: address - staged.address }
    }

    /// The packed bytes of `src`.
    pub(crate) fn read(&self, src: Buf<'_>) -> Vec<u8> {
        let mut bytes = vec![0; src.len()];
        // SAFETY: the vector is as long as `src`, which is a buffer of the call.
        unsafe { transfer::<true>(self.locate(src), bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    /// Unpacks `bytes` to `dst`, an output of the call that is as long.
    pub(crate) fn write(&self, dst: Buf<'_>, bytes: &[u8]) {
        assert_eq!(dst.len(), bytes.len());

        // SAFETY: the bytes are only read.
        unsafe { transfer::<false>(self.locate(dst), bytes.as_ptr().cast_mut(), bytes.len()) };
    }
}

/// The `len` bytes at `start`, which must last until the MPI call returns.
#[inline(always)]
pub(crate) fn contiguous(start: usize, len: usize) -> Result<Buf<'static>, Reason> {
    if start == 0 && len > 0 {
        return Err(Reason::Argument);
    }
    // SAFETY: the program has given these bytes to the MPI call.
    Ok(unsafe { Buf::new(ptr::with_exposed_provenance(start), len) })
}

impl Staging for Buffers {
    /// If the two overlap, `dst` starts first.
    fn copy(&self, dst: Buf<'_>, src: Buf<'_>) -> Result<()> {
        if dst.is_empty() || dst.start() == src.start() {
            return Ok(());
        }
        let (to, from, len) = (self.locate(dst), self.locate(src), src.len());
        assert_eq!(dst.len(), len);
        // SAFETY: both are buffers of the call or of the library, and equally long.
        unsafe {
            match (to.layout.mean_run(), from.layout.mean_run()) {
                (..LONG_RUN, ..LONG_RUN) => {
                    let mut bounce = Vec::<u8>::with_capacity(BOUNCE.min(len));
                    for offset in (0..len).step_by(BOUNCE) {
                        let part = BOUNCE.min(len - offset);
                        transfer::<true>(from.after(offset), bounce.as_mut_ptr(), part);
                        transfer::<false>(to.after(offset), bounce.as_mut_ptr(), part);
                    }
                }
                // Each run of the side with the longer ones stands for a packed buffer.
                (longer, shorter) if longer >= shorter => by_runs::<true>(from, to, len),
                _ => by_runs::<false>(to, from, len),
            }
        }
        Ok(())
    }

    fn reduce(&self, dst: Buf<'_>, reduction: &Reduction, inputs: &[Buf<'_>]) -> Result<()> {
        let inputs = Vec::from_iter(inputs.iter().map(|&input| self.read(input)));
        assert!(inputs.iter().all(|input| input.len() == dst.len()));
        let (mut result, starts) =
            (vec![0; dst.len()], Vec::from_iter(inputs.iter().map(Vec::as_ptr)));
        // SAFETY: all are equally long, and apart.
        unsafe { reduction.reduce(result.as_mut_ptr(), &starts, dst.len(), Store::Cached) }?;
        self.write(dst, &result);
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn may_lend(&self) -> bool {
        false
    }
}

#[inline(always)]
fn starts(runs: Runs) -> impl Iterator<Item = *mut u8> {
    let first = ptr::with_exposed_provenance_mut::<u8>(runs.address as usize);
    (0..runs.count as isize).map(move |index| first.wrapping_offset(index * runs.stride))
}

/// As [`transfer`], with each run of `other` in turn as the packed bytes.
unsafe fn by_runs<const PACKS: bool>(mut part: Part, other: Part, len: usize) {
    other.layout.visit(other.base, other.start, len, &mut |runs| {
        for run in starts(runs) {
            // SAFETY: the caller's promise.
            unsafe { transfer::<PACKS>(part, run, runs.len) };
            part = part.after(runs.len);
        }
    });
}

/// Copies `len` bytes between `part` and `packed`: to `packed` if `PACKS`.
///
/// # Safety
/// The source is readable, and the destination writable.
unsafe fn transfer<const PACKS: bool>(part: Part, mut packed: *mut u8, len: usize) {
    part.layout.visit(part.base, part.start, len, &mut |runs| {
        macro_rules! copy_runs {
            ($len:expr) => {
                for run in starts(runs) {
                    let (from, to) = if PACKS { (run, packed) } else { (packed, run) };
                    // SAFETY: the caller's promise.
                    unsafe { ptr::copy(from, to, $len) };
                    packed = packed.wrapping_add($len);
                }
            };
        }
        // With a length that it knows, the compiler moves a run in registers.
        match runs.len {
            0 => {}
            4 => copy_runs!(4),
            8 => copy_runs!(8),
            16 => copy_runs!(16),
            32 => copy_runs!(32),
            len => copy_runs!(len),
        }
    });
}
