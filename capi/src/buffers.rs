//! A collective's `src` or `dst`: converts elements, counts and displacements to checked byte ranges.

use std::{ffi::c_void, ptr};

use plenum::{
    Error, Result,
    raw::{Blocks, Buf, MemoryKind},
};
use plenum_components::{Memory, cold_path, error, memory};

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
    pub(crate) unsafe fn slice(self, displacement: i64, count: u64) -> Result<Buf<'static>> {
        let is_cuda = || matches!(self.memory(), Some(Memory::Cuda | Memory::CudaManaged));
        let is_supported = needs_no_gpu(self.memory) || (is_cuda() && plenum_gpu::is_present());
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

    /// A block for each displacement and count.
    ///
    /// # Safety
    /// As for [`Self::slice`].
    pub(crate) unsafe fn blocks(
        self,
        blocks: impl Iterator<Item = (i64, i64)>,
    ) -> Result<Blocks<'static>> {
        memory::check(blocks.size_hint().1.unwrap_or(0) * 2 * size_of::<Buf>())?;
        // SAFETY: the caller's promise.
        let blocks = blocks.map(|(start, count)| unsafe { self.slice(start, count as u64) });
        Ok(Blocks::Varied(blocks.collect::<Result<_>>()?))
    }

    pub(crate) fn memory(self) -> Option<Memory> {
        self.memory.try_into().ok().and_then(Memory::from_repr)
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
                error!(Unsupported, "the buffer is on a GPU, but none is in use: see `plenum info`")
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
    pub(crate) unsafe fn whole(&self) -> Result<Buf<'static>> {
        // SAFETY: the caller's promise.
        unsafe { Elements::new(self.buffer, self.datatype, self.mem_type)?.slice(0, self.count) }
    }

    /// As [`Self::whole`], whose contract it has, for a process with no GPU and arguments that need no more checks.
    #[inline(always)]
    pub(crate) unsafe fn common(&self) -> Option<Buf<'static>> {
        // Within these bounds nothing can overflow.
        if let Some(datatype) = Type(self.datatype).predefined()
            && needs_no_gpu(self.mem_type)
            && (1..=i32::MAX as u64).contains(&self.count)
            && self.buffer.cast_signed() > 0
        {
            let len = self.count as usize * usize::from(datatype.size() as u8);
            // SAFETY: the caller's promise.
            return Some(unsafe { region(self.buffer, len, abi::MEMORY_TYPE_HOST) });
        }
        cold_path();
        None
    }

    /// [`Self::common`] of this side and of `other`, if they have the same count and datatype.
    #[inline(always)]
    pub(crate) unsafe fn common_with(&self, other: &Self) -> Option<(Buf<'static>, Buf<'static>)> {
        let Self { count, datatype, .. } = *self;
        if other.count != count || other.datatype != datatype {
            cold_path();
            return None;
        }
        // SAFETY: the caller's promise, for both sides.
        unsafe { Some((self.common()?, Self { count, datatype, ..*other }.common()?)) }
    }

    /// [`Self::common`] as `members` equal blocks.
    #[inline(always)]
    pub(crate) unsafe fn common_blocks(&self, members: usize) -> Option<Blocks<'static>> {
        let stride =
            self.count_for_each(members).wrapping_mul(Type(self.datatype).predefined()?.size());
        // SAFETY: the caller's promise.
        Some(Blocks::Even { whole: unsafe { self.common() }?, stride })
    }

    #[inline(always)]
    fn count_for_each(&self, members: usize) -> usize {
        // A division can cost as much as the rest of init.
        match members.is_power_of_two() {
            true => self.count as usize >> members.trailing_zeros(),
            false => self.count as usize / members,
        }
    }

    /// The elements as `members` equal blocks. The core checks that the count divides evenly.
    ///
    /// # Safety
    /// As for [`Self::whole`].
    pub(crate) unsafe fn blocks(&self, members: usize) -> Result<Blocks<'static>> {
        let (size, each) = (Type(self.datatype).size()?, self.count_for_each(members));
        // SAFETY: the caller's promise.
        Ok(Blocks::Even { whole: unsafe { self.whole() }?, stride: each * size })
    }
}

/// The first `members` entries of an array of counts or displacements. Whatever its C type says, they
/// are `Narrow` unless the call sets the array's `64BIT` flag, which is `wide`.
///
/// # Safety
/// The array, unless it is NULL, has that many entries while the iterator is in use.
unsafe fn entries<Narrow: Into<i64>>(
    name: &str,
    array: *const c_void,
    wide: u64,
    members: usize,
) -> Result<impl Iterator<Item = i64> + use<Narrow>> {
    // SAFETY: the caller's promise.
    let entry = move |member| unsafe {
        match wide {
            0 => array.cast::<Narrow>().add(member).read_unaligned().into(),
            _ => array.cast::<i64>().add(member).read_unaligned(),
        }
    };
    if array.is_null() { Err(null(name)) } else { Ok((0..members).map(entry)) }
}

impl BufferInfoV {
    pub(crate) fn elements(self) -> Result<Elements> {
        Elements::new(self.buffer, self.datatype, self.mem_type)
    }

    /// # Safety
    /// The caller of the collective has filled this side in, with counts as wide as `flags` say.
    pub(crate) unsafe fn counts(
        self,
        members: usize,
        flags: u64,
    ) -> Result<impl Iterator<Item = i64>> {
        let wide = flags & abi::COLL_ARGS_FLAG_COUNT_64BIT;
        // SAFETY: the caller's promise.
        unsafe { entries::<u32>("counts", self.counts, wide, members) }
    }

    /// # Safety
    /// As for [`Self::counts`], with displacements in their place.
    pub(crate) unsafe fn displacements(
        self,
        members: usize,
        flags: u64,
    ) -> Result<impl Iterator<Item = i64>> {
        let wide = flags & abi::COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
        // SAFETY: the caller's promise.
        unsafe { entries::<i32>("displacements", self.displacements.get(), wide, members) }
    }

    /// The block of each of `members`, at its displacement.
    ///
    /// # Safety
    /// As for [`Self::counts`] and [`Self::displacements`].
    pub(crate) unsafe fn blocks(self, members: usize, flags: u64) -> Result<Blocks<'static>> {
        // SAFETY: the caller's promise.
        unsafe {
            let (elements, counts) = (self.elements()?, self.counts(members, flags)?);
            elements.blocks(self.displacements(members, flags)?.zip(counts))
        }
    }
}
