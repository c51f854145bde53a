//! The allgather under `mpirun`, `prterun`, `oshrun` and `srun --mpi=pmix`: put, fence, get.
//!
//! The library is opened at run time. The declarations are those of the PMIx standard's ABI.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs, ptr,
    sync::{
        OnceLock,
        atomic::{AtomicI32, AtomicU32, Ordering},
    },
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use plenum_components::error;

use crate::{Bootstrap, Result};

const FILE: &str = "libpmix.so.2";
const SUCCESS: c_int = 0;
const DONE_AT_ONCE: c_int = -157;
/// Not one of PMIx's statuses, which are never positive.
const PENDING: c_int = 1;
const WHOLE_JOB: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTES: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

/// A tagged union. A number is at the start of `data`; bytes are an address and a length.
#[repr(C)]
struct Value {
    kind: u16,
    data: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

/// Asks a fence to bring everybody's data along. It must outlive the fence.
static COLLECT: Info = {
    let (name, mut key) = (b"pmix.collect", [0; 512]);
    key.split_at_mut(name.len()).0.copy_from_slice(name);
    Info { key, flags: 0, value: Value { kind: BOOL, data: [usize::from_le(1), 0, 0] } }
};

type Done = extern "C" fn(c_int, *mut c_void);

/// This process's connection to the launcher, which lasts until it exits.
struct Client {
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Done, *mut c_void) -> c_int,
    get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    explain: unsafe extern "C" fn(c_int) -> *const c_char,
    own: Proc,
    pid: u32,
}

static CLIENT: OnceLock<Result<Client>> = OnceLock::new();
/// Counts exchanges, since a key can be put only once.
static ROUND: AtomicU32 = AtomicU32::new(0);
static FENCE: AtomicI32 = AtomicI32::new(SUCCESS);

pub(super) fn is_offered() -> bool {
    ["PMIX_NAMESPACE", "PMIX_RANK"].iter().all(|name| std::env::var_os(name).is_some())
}

/// The PMIx that the launcher itself uses. Its version matches, and it is often off the loader's path.
fn launchers_library() -> Option<String> {
    let parent_of = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::process::id()), parent_of).find_map(|pid| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let line = maps.lines().find(|line| line.contains(&format!("/{FILE}")))?;
        Some(line[line.find('/')?..].to_owned())
    })
}

impl Client {
    fn connect() -> Result<Self> {
        let unusable = |cause: libloading::Error| {
            error!(NoResource, "the launcher offers PMIx, but its library is unusable: {cause}")
        };
        // SAFETY: this is the system's or the launcher's PMIx, with the standard's signatures. It is
        // never unloaded. Older versions need to be global for the sake of their own plug-ins.
        unsafe {
            let open = |file: &str| Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL);
            let preferred = launchers_library().and_then(|file| open(&file).ok());
            let library = preferred.map_or_else(|| open(FILE), Ok).map_err(unusable)?;
            let library = std::mem::ManuallyDrop::new(library);
            let init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> c_int =
                *library.get(b"PMIx_Init").map_err(unusable)?;
            let mut client = Self {
                put: *library.get(b"PMIx_Put").map_err(unusable)?,
                commit: *library.get(b"PMIx_Commit").map_err(unusable)?,
                fence: *library.get(b"PMIx_Fence_nb").map_err(unusable)?,
                get: *library.get(b"PMIx_Get").map_err(unusable)?,
                finalize: *library.get(b"PMIx_Finalize").map_err(unusable)?,
                explain: *library.get(b"PMIx_Error_string").map_err(unusable)?,
                own: Proc { namespace: [0; 256], rank: 0 },
                pid: std::process::id(),
            };
            let status = init(&mut client.own, ptr::null(), 0);
            client.check("PMIx_Init", status)?;
            libc::atexit(finalize_at_exit);
            Ok(client)
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let reason = unsafe { CStr::from_ptr((self.explain)(status)) }.to_string_lossy();
        Err(error!(Transport, "{call} failed: {reason}"))
    }

    /// The bytes of what `rank` has under `key`, which must be of `kind`: `UINT32` or `BYTES`.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Vec<u8>> {
        let (owner, mut value) = (Proc { rank, ..self.own }, ptr::null_mut());
        // SAFETY: on success `value` is the caller's, from `malloc`, as are any bytes that it names.
        unsafe {
            self.check("PMIx_Get", (self.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut value))?;
            if value.is_null() || (*value).kind != kind {
                return Err(error!(Transport, "PMIx has a value of another type for {key:?}"));
            }
            let data = &raw const (*value).data;
            let bytes = if kind == BYTES {
                let (start, length) = ((*data)[0] as *mut u8, (*data)[1]);
                let bytes = (0..length).map(|index| *start.add(index)).collect();
                libc::free(start.cast());
                bytes
            } else {
                (*data.cast::<[u8; 4]>()).to_vec()
            };
            libc::free(value.cast());
            Ok(bytes)
        }
    }
}

/// Launchers take a rank that exits without this for one that has crashed.
extern "C" fn finalize_at_exit() {
    if let Some(Ok(client)) = CLIENT.get()
        && client.pid == std::process::id()
    {
        // SAFETY: it pairs with `PMIx_Init`, in the same process.
        unsafe { (client.finalize)(ptr::null(), 0) };
    }
}

extern "C" fn fence_done(status: c_int, _: *mut c_void) {
    FENCE.store(status, Ordering::Release);
}

pub(super) struct Pmix {
    client: &'static Client,
    size: u32,
    key: CString,
}

impl Pmix {
    pub(super) fn join() -> Result<Self> {
        let client = CLIENT.get_or_init(Client::connect).as_ref().map_err(Clone::clone)?;
        let size =
            bytemuck::pod_read_unaligned(&client.get(WHOLE_JOB, c"pmix.job.size", UINT32)?);
        Ok(Self { client, size, key: CString::default() })
    }
}

impl Bootstrap for Pmix {
    fn rank(&self) -> usize {
        self.client.own.rank as usize
    }

    fn size(&self) -> usize {
        self.size as usize
    }

    fn start(&mut self, mine: Vec<u8>) -> Result<()> {
        let client = self.client;
        let round = ROUND.fetch_add(1, Ordering::Relaxed);
        self.key = CString::new(format!("plenum.{round}")).expect("it has no zero byte");
        let value = Value { kind: BYTES, data: [mine.as_ptr() as usize, mine.len(), 0] };
        FENCE.store(PENDING, Ordering::Release);
        // SAFETY: `put` copies the key and the bytes, and the fence refers only to statics.
        let status = unsafe {
            client.check("PMIx_Put", (client.put)(GLOBAL_SCOPE, self.key.as_ptr(), &value))?;
            client.check("PMIx_Commit", (client.commit)())?;
            (client.fence)(ptr::null(), 0, &COLLECT, 1, fence_done, ptr::null_mut())
        };
        if status == DONE_AT_ONCE {
            FENCE.store(SUCCESS, Ordering::Release);
            return Ok(());
        }
        client.check("PMIx_Fence", status)
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        match FENCE.load(Ordering::Acquire) {
            PENDING => return Ok(None),
            status => self.client.check("PMIx_Fence", status)?,
        }
        let parts = (0..self.size).map(|rank| self.client.get(rank, &self.key, BYTES));
        Ok(Some(parts.collect::<Result<Vec<_>>>()?.concat()))
    }
}
