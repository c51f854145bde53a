//! Files of shared memory: making one, opening a peer's, and mapping them.

use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::{ffi::CStr, fs, fs::File, io, path::PathBuf, sync::atomic::AtomicU64};

use crate::offer::Offer;

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A sparse file with no name: it cannot outlive its users, and `/dev/shm` does not limit it.
pub fn create_anonymous(label: &CStr, len: usize) -> io::Result<File> {
    within_file_size_limit(len)?;
    // SAFETY: the name is a C string, and the new descriptor is owned by the `File`.
    let file = unsafe {
        File::from_raw_fd(checked(libc::memfd_create(label.as_ptr(), libc::MFD_CLOEXEC))?)
    };
    file.set_permissions(fs::Permissions::from_mode(0o600))?;
    file.set_len(len as u64)?;
    Ok(file)
}

/// Opens the anonymous file that process `pid` has as descriptor `fd`, if it has `label`.
pub fn open_anonymous(label: &CStr, pid: u32, fd: i32, writable: bool) -> io::Result<File> {
    let path = format!("/proc/{pid}/fd/{fd}");
    // In another PID namespace the number means some other process, whose files we must not open.
    if !fs::read_link(&path)?.to_string_lossy().contains(&*label.to_string_lossy()) {
        return Err(io::Error::other("it belongs to another process"));
    }
    File::options().read(true).write(writable).open(path)
}

/// The name of a segment in `/dev/shm`. Dropping it removes the name; the memory stays.
pub struct Name(PathBuf);

impl Drop for Name {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
        remove_abandoned();
    }
}

/// Removes the names of segments whose owners were killed while they connected.
fn remove_abandoned() {
    let is_segment = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let identity = name.to_str().and_then(|name| name.strip_prefix("plenum-"));
        let identity = identity.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        identity.is_some_and(|identity| named_path(identity) == entry.path())
            // An empty file may be new, and not yet locked by its owner.
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
    };
    for entry in fs::read_dir("/dev/shm").into_iter().flatten().flatten().filter(is_segment) {
        if File::open(entry.path()).is_ok_and(|file| is_abandoned(&file)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn named_path(identity: u64) -> PathBuf {
    format!("/dev/shm/plenum-{identity:016x}").into()
}

pub(crate) fn open_named(identity: u64) -> io::Result<File> {
    File::options().read(true).write(true).open(named_path(identity))
}

/// A file of `len` bytes, of which the first are `allocated`. It stays locked for as long as its owner
/// has it open.
pub(crate) fn create_named(
    identity: u64,
    len: usize,
    allocated: usize,
) -> io::Result<(File, Name)> {
    within_file_size_limit(len)?;
    let path = named_path(identity);
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    let name = Name(path);
    whole_file_lock(&file, libc::F_OFD_SETLK)?;
    allocate(&file, 0, allocated)?;
    file.set_len(len as u64)?;
    Ok((file, name))
}

/// Gives a range of a file its pages, so that a full `/dev/shm` is an error and not a SIGBUS.
pub(crate) fn allocate(file: &File, offset: usize, len: usize) -> io::Result<()> {
    loop {
        // SAFETY: the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as _, len as _) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Makes a sparse file longer.
pub(crate) fn grow(file: &File, len: usize) -> io::Result<()> {
    within_file_size_limit(len)?;
    file.set_len(len as u64)
}

/// Gives back the pages of a range of a file, which then reads as zeroes.
pub(crate) fn free_range(file: &File, offset: usize, len: usize) -> io::Result<()> {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the descriptor is open.
    checked(unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, len as _) }).map(drop)
}

/// The bytes that are free in `/dev/shm`, or zero if there is none.
pub(crate) fn free_for_named() -> u64 {
    // SAFETY: the path is a C string, and the call only fills the zeroed record.
    unsafe {
        let mut about = std::mem::zeroed();
        libc::statvfs(c"/dev/shm".as_ptr(), &mut about);
        about.f_bavail.saturating_mul(about.f_frsize)
    }
}

/// Whether the owner of a named segment has ended. This works across PID namespaces.
pub(crate) fn is_abandoned(file: &File) -> bool {
    whole_file_lock(file, libc::F_OFD_GETLK).is_ok_and(|holder| holder == libc::F_UNLCK)
}

fn whole_file_lock(file: &File, command: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: all zeroes is a lock on the whole file; the descriptor is open.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
        checked(libc::fcntl(file.as_raw_fd(), command, &mut lock))?;
        Ok(lock.l_type.into())
    }
}

/// Growing a file beyond `ulimit -f` would kill the process.
fn within_file_size_limit(len: usize) -> io::Result<()> {
    if len <= limit(libc::RLIMIT_FSIZE as _) {
        Ok(())
    } else {
        Err(io::ErrorKind::FileTooLarge.into())
    }
}

/// What `ulimit -v` allows, in bytes.
pub(crate) fn address_space_limit() -> usize {
    limit(libc::RLIMIT_AS as _)
}

fn limit(resource: u32) -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it only fills `limit`.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit.rlim_cur as usize
}

/// A range of a file, mapped shared.
pub struct Mapping {
    start: *mut u8,
    len: usize,
    /// The bytes of the first page that lie before the range.
    skipped: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: its safe methods touch the memory only through atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes of `file`, from `offset` on.
    pub fn new(file: &File, offset: usize, len: usize, writable: bool) -> io::Result<Self> {
        Self::map(file, offset, len, libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 })
    }

    /// As [`Self::new`], but not to be touched before [`Self::open`]. So `mlockall` gives it no pages.
    pub(crate) fn closed(file: &File, offset: usize, len: usize) -> io::Result<Self> {
        Self::map(file, offset, len, libc::PROT_NONE)
    }

    /// Makes it readable and writable, and unlocks it so that its pages can be freed. Gives its start.
    pub(crate) fn open(&self) -> io::Result<*mut u8> {
        let (first, whole) =
            (self.start.wrapping_sub(self.skipped).cast(), self.skipped + self.len);
        // SAFETY: this is the mapped range, and neither call changes what is in it.
        unsafe {
            libc::munlock(first, whole);
            checked(libc::mprotect(first, whole, libc::PROT_READ | libc::PROT_WRITE))?;
        }
        Ok(self.start)
    }

    fn map(file: &File, offset: usize, len: usize, access: libc::c_int) -> io::Result<Self> {
        if file.metadata()?.len() < (offset + len) as u64 {
            return Err(io::Error::other("it has an unexpected size"));
        }
        // SAFETY: it only gives a number.
        let skipped = offset % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (first, whole) = ((offset - skipped) as libc::off_t, skipped + len.max(1));
        let (anywhere, fd) = (std::ptr::null_mut(), file.as_raw_fd());
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(anywhere, whole, access, libc::MAP_SHARED, fd, first) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range was just mapped. It is left out of core dumps, which would fill in every page.
        unsafe { libc::madvise(start, whole, libc::MADV_DONTDUMP) };
        Ok(Self { start: start.cast::<u8>().wrapping_add(skipped), len, skipped })
    }

    /// Gives the pages back to the kernel, unless they are locked. They then read as zeroes.
    ///
    /// # Safety
    /// No process may be using them.
    pub(crate) unsafe fn free_pages(&self) {
        // SAFETY: the caller's promise.
        unsafe { libc::madvise(self.start.cast(), self.len, libc::MADV_REMOVE) };
    }

    /// The address `offset` bytes into the range.
    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    /// The word at `offset`. Storing to one that is not writable kills the process.
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset / 8 < self.len / 8);
        // SAFETY: it is aligned and within the mapping, and safe code has no other kind of access to it.
        unsafe { AtomicU64::from_ptr(self.at(offset).cast()) }
    }

    /// As [`Self::word`], for an offer.
    pub(crate) fn offer(&self, offset: usize) -> &Offer {
        assert!(
            offset.is_multiple_of(align_of::<Offer>()) && offset + size_of::<Offer>() <= self.len
        );
        // SAFETY: as above. It holds only atomics, of which any bits are valid.
        unsafe { &*self.at(offset).cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let first = self.start.wrapping_sub(self.skipped);
        // SAFETY: this is the range that `new` mapped, and its users are gone.
        unsafe { libc::munmap(first.cast(), self.skipped + self.len.max(1)) };
    }
}
