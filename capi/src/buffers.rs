//! A collective's `src` or `dst`: converts elements, counts and displacements to checked byte ranges.

use std::{ffi::c_void, ptr};

use plenum::{
    Datatype, Error, Result,
    raw::{BlockList, Blocks, Buf, MemoryKind},
};
use plenum_components::{Memory, error};

use crate::{
    abi::{self, BufferInfo, BufferInfoV},
    datatype::Type,
    pointers::null,
};

/// A buffer's base address, element size and memory type.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    /// Not a pointer, because PyTorch passes NULL here and absolute addresses as displacements.
    base: usize,
    size: usize,
    memory: u32,
}

impl Elements {
    #[inline(always)]
    pub(crate) fn new(base: usize, datatype: u64, memory: u32) -> Result<Self> {
        Ok(Self { base, size: Type(datatype).size()?, memory })
    }

    /// The `count` elements that start `displacement` elements from the base.
    ///
    /// # Safety
    /// The caller of the collective has passed them as a buffer.
    #[inline(always)]
    unsafe fn slice(self, displacement: i64, count: u64) -> Result<Buf<'static>> {
        let is_supported = needs_no_gpu(self.memory) || self.is_on_our_gpu();
        // An unsupported memory type is refused even for no elements, so that all ranks refuse it.
        if count == 0 && (is_supported || self.memory().is_none()) {
            return Ok(Buf::EMPTY);
        }
        let len = (count as usize).checked_mul(self.size).filter(|&len| len <= Buf::MAX_LEN);
        let offset = (displacement as isize).checked_mul(self.size as isize);
        let start = offset.and_then(|offset| self.base.checked_add_signed(offset));
        match (start, len) {
            (Some(start @ 1..), Some(len)) if is_supported && start.checked_add(len).is_some() => {
                // SAFETY: the caller's promise.
                Ok(unsafe { region(start, len, self.memory) })
            }
            _ => Err(self.explain(displacement, count)),
        }
    }

    fn memory(self) -> Option<Memory> {
        self.memory.try_into().ok().and_then(Memory::from_repr)
    }

    #[cold]
    fn is_on_our_gpu(self) -> bool {
        matches!(self.memory(), Some(Memory::Cuda | Memory::CudaManaged))
            && plenum_gpu::is_present()
    }

    /// Why [`Self::slice`] failed.
    #[cold]
    fn explain(self, displacement: i64, count: u64) -> Error {
        let Self { base, size, memory } = self;
        match self.memory() {
            None if memory != abi::MEMORY_TYPE_UNKNOWN => {
                error!(Invalid, "there is no memory type {memory}")
            }
            Some(Memory::Cuda | Memory::CudaManaged) if !plenum_gpu::is_present() => {
                error!(
                    Unsupported,
                    "the buffer is on a GPU, but none is in use: `plenum info` says why"
                )
            }
            Some(memory @ (Memory::Rocm | Memory::RocmManaged)) => {
                error!(Unsupported, "{memory} memory is not supported")
            }
            _ if base == 0 && displacement == 0 => {
                error!(Invalid, "the buffer of {count} elements is NULL")
            }
            _ => error!(
                Invalid,
                "{count} elements of {size} bytes, {displacement} elements from {base:#x}, do not \
                 fit in memory"
            ),
        }
    }
}

#[inline(always)]
fn needs_no_gpu(memory: u32) -> bool {
    matches!(memory, abi::MEMORY_TYPE_HOST | abi::MEMORY_TYPE_UNKNOWN)
}

/// # Safety
/// The caller of the collective has passed these bytes as a buffer.
#[inline(always)]
unsafe fn region(start: usize, len: usize, memory: u32) -> Buf<'static> {
    // SAFETY: the API leaves a collective's buffers to the library while it runs.
    let buf = unsafe { Buf::new(ptr::with_exposed_provenance(start), len) };
    if memory == abi::MEMORY_TYPE_HOST { buf } else { buf.in_memory(MemoryKind::Unknown) }
}

impl BufferInfo {
    /// All the elements.
    ///
    /// # Safety
    /// The caller of the collective has filled this side in.
    #[inline(always)]
    pub(crate) unsafe fn whole(&self) -> Result<Buf<'static>> {
        let size = Type(self.datatype).predefined().map_or(0, Datatype::size);
        // Within these bounds nothing can overflow, so there is no more to check.
        let is_common = size != 0
            && needs_no_gpu(self.mem_type)
            && (1..=u32::MAX.into()).contains(&self.count)
            && self.buffer.cast_signed() > 0;
        // SAFETY: the caller's promise.
        unsafe {
            match is_common {
                true => Ok(region(self.buffer, self.count as usize * size, self.mem_type)),
                false => self.checked_whole(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::whole`].
    #[cold]
    #[inline(never)]
    unsafe fn checked_whole(&self) -> Result<Buf<'static>> {
        // SAFETY: the caller's promise.
        unsafe { Elements::new(self.buffer, self.datatype, self.mem_type)?.slice(0, self.count) }
    }

    /// The elements as `members` equal blocks. The core checks that the count divides evenly.
    ///
    /// # Safety
    /// As for [`Self::whole`].
    #[inline(always)]
    pub(crate) unsafe fn blocks(&self, members: usize) -> Result<Blocks<'static>> {
        let size = Type(self.datatype).size()?;
        // A division can cost as much as the rest of init.
        let each = match members.is_power_of_two() {
            true => self.count as usize >> members.trailing_zeros(),
            false => self.count as usize / members,
        };
        // SAFETY: the caller's promise.
        Ok(Blocks::Even { whole: unsafe { self.whole() }?, stride: each * size })
    }
}

/// An array of counts or displacements. Whatever its C type says, its entries have 32 bits unless
/// the call sets the array's `64BIT` flag.
#[derive(Clone, Copy)]
struct Array {
    start: *const c_void,
    wide: bool,
}

impl Array {
    fn new(start: *const c_void, wide: u64, name: &str) -> Result<Self> {
        if start.is_null() { Err(null(name)) } else { Ok(Self { start, wide: wide != 0 }) }
    }

    /// # Safety
    /// The array has an entry for `member`.
    #[inline]
    unsafe fn get<Narrow: Into<i64>>(self, member: usize) -> i64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.wide {
                true => self.start.cast::<i64>().add(member).read_unaligned(),
                false => self.start.cast::<Narrow>().add(member).read_unaligned().into(),
            }
        }
    }
}

impl BufferInfoV {
    fn counts(self, flags: u64) -> Result<Array> {
        Array::new(self.counts, flags & abi::COLL_ARGS_FLAG_COUNT_64BIT, "counts")
    }

    pub(crate) fn elements(self) -> Result<Elements> {
        Elements::new(self.buffer, self.datatype, self.mem_type)
    }

    /// The block of each of `members`, at its displacement.
    ///
    /// # Safety
    /// The caller of the collective has filled this side in, with arrays as wide as `flags` say.
    pub(crate) unsafe fn blocks(self, members: usize, flags: u64) -> Result<Blocks<'static>> {
        let (elements, counts) = (self.elements()?, self.counts(flags)?);
        let wide = flags & abi::COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
        let mut list = BlockList::default();
        // SAFETY: the caller's promise.
        unsafe {
            let displacements = Array::new(self.displacements.get(), wide, "displacements")?;
            for member in 0..members {
                let count = counts.get::<u32>(member) as u64;
                list.push(elements.slice(displacements.get::<i32>(member), count)?);
            }
        }
        Ok(Blocks::Varied(list))
    }

    /// Blocks of these counts, one after another in `elements`.
    ///
    /// # Safety
    /// As for [`Self::blocks`], without the displacements, and `elements` holds all the blocks.
    pub(crate) unsafe fn packed(
        self,
        elements: Elements,
        members: usize,
        flags: u64,
    ) -> Result<Blocks<'static>> {
        let (counts, mut list, mut at) = (self.counts(flags)?, BlockList::default(), 0);
        for member in 0..members {
            // SAFETY: the caller's promise.
            let count = unsafe { counts.get::<u32>(member) };
            // SAFETY: as above.
            list.push(unsafe { elements.slice(at, count as u64) }?);
            at += count;
        }
        Ok(Blocks::Varied(list))
    }

    /// The block of `member` alone, at the start of the buffer.
    ///
    /// # Safety
    /// As for [`Self::blocks`], without the displacements.
    pub(crate) unsafe fn block_at_start(self, member: usize, flags: u64) -> Result<Buf<'static>> {
        // SAFETY: the caller's promise.
        unsafe { self.elements()?.slice(0, self.counts(flags)?.get::<u32>(member) as u64) }
    }
}
