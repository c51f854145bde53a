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
    /// Each one's made-up address, in ascending order, and where its bytes really are.
    staged: Vec<(usize, Layout)>,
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
        let layout =
            datatype.layout.clone().repeated(count, datatype.extent).shifted(start as isize);
        let len = layout.len();
        if let Some(start) = layout.as_run() {
            return contiguous(start as usize, len);
        }
        let address = self.staged.last().map_or(MADE_UP, |(address, last)| address + last.len());
        self.staged.push((address, layout));
        // SAFETY: only `Staging` touches a staged buffer.
        Ok(unsafe { Buf::new(ptr::without_provenance(address), len) }.in_memory(MemoryKind::Staged))
    }

    /// The layout that holds `buf`, and where in its packed form that starts.
    fn locate(&self, buf: Buf<'_>) -> (Layout, usize) {
        let start = buf.start().addr();
        if !buf.is_in(MemoryKind::Staged) {
            return (Layout::run(buf.len()).shifted(buf.start().expose_provenance() as isize), 0);
        }
        let (address, layout) =
            &self.staged[self.staged.partition_point(|(at, _)| *at <= start) - 1];
        (layout.clone(), start - address)
    }

    /// The packed bytes of `src`.
    pub(crate) fn read(&self, src: Buf<'_>) -> Vec<u8> {
        let (mut bytes, (layout, start)) = (vec![0; src.len()], self.locate(src));
        // SAFETY: the vector is as long as `src`, which is a buffer of the call.
        unsafe { transfer::<true>(&layout, start, bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    /// Unpacks `bytes` to `dst`, an output of the call that is as long.
    pub(crate) fn write(&self, dst: Buf<'_>, bytes: &[u8]) {
        assert_eq!(dst.len(), bytes.len());
        let (layout, start) = self.locate(dst);
        // SAFETY: the bytes are only read.
        unsafe { transfer::<false>(&layout, start, bytes.as_ptr().cast_mut(), bytes.len()) };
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
        let ((to, mut at), (from, start), len) = (self.locate(dst), self.locate(src), src.len());
        assert_eq!(dst.len(), len);
        if !dst.is_in(MemoryKind::Staged) {
            // SAFETY: both are buffers of the call or of the library, and equally long.
            unsafe { transfer::<true>(&from, start, dst.start(), len) };
        } else if from.as_run().is_some() || from.mean_run() >= LONG_RUN {
            from.visit(0, start, len, &mut |runs| {
                for run in starts(runs) {
                    // SAFETY: as above, for one run of the source.
                    unsafe { transfer::<false>(&to, at, run, runs.len) };
                    at += runs.len;
                }
            });
        } else {
            for offset in (0..len).step_by(BOUNCE) {
                self.write(dst.slice(offset, BOUNCE), &self.read(src.slice(offset, BOUNCE)));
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

/// Copies `len` bytes between `packed` and where `layout` has them from `start` on: to `packed` if `PACKS`.
///
/// # Safety
/// The source is readable, and the destination writable.
unsafe fn transfer<const PACKS: bool>(
    layout: &Layout,
    start: usize,
    mut packed: *mut u8,
    len: usize,
) {
    layout.visit(0, start, len, &mut |runs| {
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
            len => copy_runs!(len),
        }
    });
}
