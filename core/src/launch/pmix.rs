//! The allgather under `mpirun`, `prterun`, `oshrun` and `srun --mpi=pmix`: put, fence, get.
//!
//! A get can cost a round trip to the launcher, so a rank makes one for each host and not for each rank.
//! The lowest rank of a host, its leader, first collects its neighbours' parts and puts them as one.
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
use plenum_components::{DefaultFloats, error};

use crate::{Bootstrap, Result, text::split_header};

const FILE: &str = "libpmix.so.2";
const SUCCESS: c_int = 0;
const DONE_AT_ONCE: c_int = -157;
/// Not one of PMIx's statuses, which are never positive.
const PENDING: c_int = 1;
const WHOLE_JOB: u32 = u32::MAX - 1;
const LOCAL_SCOPE: u8 = 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTES: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

/// A tagged union. A number is at the start of `data`; text is an address, and bytes have a length too.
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
    /// This process is among them, and the first is their leader.
    neighbours: Vec<Proc>,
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
        // PMIx starts a thread, which inherits this.
        let _floats = DefaultFloats::enter();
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
                neighbours: Vec::new(),
                pid: std::process::id(),
            };
            let status = init(&mut client.own, ptr::null(), 0);
            client.check("PMIx_Init", status)?;
            libc::atexit(finalize_at_exit);
            client.neighbours = client.find_neighbours();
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

    fn put(&self, scope: u8, key: &CStr, bytes: &[u8]) -> Result<()> {
        let value = Value { kind: BYTES, data: [bytes.as_ptr() as usize, bytes.len(), 0] };
        // SAFETY: `put` copies the key and the bytes.
        unsafe {
            self.check("PMIx_Put", (self.put)(scope, key.as_ptr(), &value))?;
            self.check("PMIx_Commit", (self.commit)())
        }
    }

    /// Starts a fence of `members`, or of the whole job if there are none. [`FENCE`] gets its status.
    fn fence(&self, members: &'static [Proc]) -> Result<()> {
        let start = if members.is_empty() { ptr::null() } else { members.as_ptr() };
        FENCE.store(PENDING, Ordering::Release);
        // SAFETY: the fence refers only to statics.
        match unsafe {
            (self.fence)(start, members.len(), &COLLECT, 1, fence_done, ptr::null_mut())
        } {
            DONE_AT_ONCE => FENCE.store(SUCCESS, Ordering::Release),
            status => self.check("PMIx_Fence", status)?,
        }
        Ok(())
    }

    /// The ranks on this host in order, or this one alone if the launcher does not say.
    fn find_neighbours(&self) -> Vec<Proc> {
        let list = self.get(WHOLE_JOB, c"pmix.lpeers", STRING).unwrap_or_default();
        let ranks: Result<Vec<u32>, _> =
            String::from_utf8_lossy(&list).split(',').map(str::parse).collect();
        let ranks = ranks.ok().filter(|ranks| ranks.contains(&self.own.rank));
        let mut ranks = ranks.unwrap_or_else(|| vec![self.own.rank]);
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| Proc { rank, ..self.own }).collect()
    }

    /// The bytes of what `rank` has under `key`, which must be of `kind`: `UINT32`, `STRING` or `BYTES`.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Vec<u8>> {
        let (owner, mut value) = (Proc { rank, ..self.own }, ptr::null_mut());
        // SAFETY: on success `value` is the caller's, from `malloc`, as are any bytes that it names.
        unsafe {
            self.check("PMIx_Get", (self.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut value))?;
            if value.is_null() || (*value).kind != kind {
                return Err(error!(Transport, "PMIx has a value of another type for {key:?}"));
            }
            let data = &raw const (*value).data;
            let bytes = if kind != UINT32 {
                let start = (*data)[0] as *mut u8;
                let length = match kind {
                    _ if start.is_null() => 0,
                    STRING => libc::strlen(start.cast()),
                    _ => (*data)[1],
                };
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
    round: u32,
    /// The length of each rank's part.
    len: usize,
    /// Whether the fence in progress is the first, of this host alone.
    is_within_host: bool,
}

impl Pmix {
    pub(super) fn join() -> Result<Self> {
        let client = CLIENT.get_or_init(Client::connect).as_ref().map_err(Clone::clone)?;
        let size =
            bytemuck::pod_read_unaligned(&client.get(WHOLE_JOB, c"pmix.job.size", UINT32)?);
        Ok(Self { client, size, round: 0, len: 0, is_within_host: false })
    }

    fn key(&self, of: &str) -> CString {
        CString::new(format!("plenum.{of}.{}", self.round)).expect("it has no zero byte")
    }

    /// Starts the fence of the whole job. A leader gives the `records` of its host.
    fn publish(&mut self, records: &[u8]) -> Result<()> {
        self.is_within_host = false;
        if !records.is_empty() {
            self.client.put(GLOBAL_SCOPE, &self.key("host"), records)?;
        }
        self.client.fence(&[])
    }

    /// Every rank's part. The lowest rank that is still missing is always the leader of another host.
    fn collect(&self) -> Result<Vec<u8>> {
        let malformed = || error!(Transport, "PMIx gave something that no rank has put");
        let size = self.size as usize;
        let (mut all, mut is_known) = (vec![0; size * self.len], vec![false; size]);
        for leader in 0..size {
            if is_known[leader] {
                continue;
            }
            let records = self.client.get(leader as u32, &self.key("host"), BYTES)?;
            let mut rest = &records[..];
            while let Some(([rank, len], after)) = split_header::<[u32; 2]>(rest) {
                let (rank, len) = (rank as usize, len as usize);
                if rank >= size || len > self.len.min(after.len()) {
                    return Err(malformed());
                }
                all[rank * self.len..][..len].copy_from_slice(&after[..len]);
                (is_known[rank], rest) = (true, &after[len..]);
            }
        }
        if is_known.contains(&false) { Err(malformed()) } else { Ok(all) }
    }
}

/// A rank, a length, and its part without the zeros at the end, which are mostly padding.
fn record(rank: u32, part: &[u8]) -> Vec<u8> {
    let len = part.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    [bytemuck::bytes_of(&[rank, len as u32]), &part[..len]].concat()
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
        (self.round, self.len) = (ROUND.fetch_add(1, Ordering::Relaxed), mine.len());
        let record = record(client.own.rank, &mine);
        if client.neighbours.len() == 1 {
            return self.publish(&record);
        }
        self.is_within_host = true;
        client.put(LOCAL_SCOPE, &self.key("rank"), &record)?;
        client.fence(&client.neighbours)
    }

    fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        let client = self.client;
        match FENCE.load(Ordering::Acquire) {
            PENDING => return Ok(None),
            status => client.check("PMIx_Fence", status)?,
        }
        if !self.is_within_host {
            return self.collect().map(Some);
        }
        let is_leader = client.neighbours[0].rank == client.own.rank;
        let led = client.neighbours.iter().filter(|_| is_leader);
        let records: Result<Vec<_>> =
            led.map(|it| client.get(it.rank, &self.key("rank"), BYTES)).collect();
        self.publish(&records?.concat()).map(|()| None)
    }
}
