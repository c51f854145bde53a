//! The calls that the layer itself makes of the MPI, by saved pointers, so that none comes back to the layer.
//!
//! A handle that is given to a method must be a live one of its kind. The MPI checks that as far as it can.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem::transmute,
    ptr::{self, null_mut},
    sync::OnceLock,
    time::{Duration, Instant},
};

use plenum::{Bootstrap, Context, Library, Op};

use crate::{
    abi::{self, Abi, Combiner, Handle},
    arguments::Address,
    loader::{self, Symbol},
};

/// The callbacks of an attribute. Their first argument is the handle that it is attached to.
pub(crate) type CopyCallback =
    unsafe extern "C" fn(Handle, c_int, usize, *mut c_void, *mut *mut c_void, *mut c_int) -> c_int;
pub(crate) type DeleteCallback = unsafe extern "C" fn(Handle, c_int, *mut c_void, usize) -> c_int;

fn profiling_name(name: &str) -> CString {
    CString::new(format!("PMPI_{name}")).expect("it holds no zero")
}

macro_rules! functions {
    ($($name:ident($($type:ty),*);)* @optional $($optional:ident($($its_type:ty),*);)*) => {
        #[allow(non_snake_case, reason = "these are MPI's names")]
        pub(crate) struct Functions {
            $(pub(crate) $name: unsafe extern "C" fn($($type),*) -> c_int,)*
            $($optional: Option<unsafe extern "C" fn($($its_type),*) -> c_int>,)*
        }

        impl Functions {
            #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
            fn find() -> Result<Self, String> {
                let find = |name| loader::function(&profiling_name(name)).ok_or(name);
                let missing = |name| format!("the MPI has no PMPI_{name}");
                // SAFETY: the standard gives the functions these types. A handle of 32 bits is passed in
                // a whole register, and is written to the low half of a word that is zero.
                unsafe {
                    Ok(Self {
                        $($name: transmute(find(stringify!($name)).map_err(missing)?),)*
                        $($optional: transmute(find(stringify!($optional)).ok()),)*
                    })
                }
            }
        }
    };
}

const _: () = assert!(cfg!(target_endian = "little") && size_of::<usize>() == size_of::<i64>());

functions! {
    Abort(Handle, c_int);
    Query_thread(*mut c_int);
    Get_library_version(*mut u8, *mut c_int);
    Add_error_code(c_int, *mut c_int);
    Add_error_string(c_int, *const c_char);
    Comm_call_errhandler(Handle, c_int);
    Comm_set_errhandler(Handle, Handle);
    Comm_rank(Handle, *mut c_int);
    Comm_size(Handle, *mut c_int);
    Comm_remote_size(Handle, *mut c_int);
    Comm_test_inter(Handle, *mut c_int);
    Comm_get_name(Handle, *mut u8, *mut c_int);
    Comm_group(Handle, *mut Handle);
    Comm_idup(Handle, *mut Handle, *mut Handle);
    Comm_free(*mut Handle);
    Comm_create_keyval(CopyCallback, DeleteCallback, *mut c_int, usize);
    Comm_set_attr(Handle, c_int, *mut c_void);
    Comm_get_attr(Handle, c_int, *mut *mut c_void, *mut c_int);
    Group_translate_ranks(Handle, c_int, *const c_int, Handle, *mut c_int);
    Group_free(*mut Handle);
    Type_create_keyval(CopyCallback, DeleteCallback, *mut c_int, usize);
    Type_set_attr(Handle, c_int, *mut c_void);
    Type_get_attr(Handle, c_int, *mut *mut c_void, *mut c_int);
    Type_get_name(Handle, *mut u8, *mut c_int);
    Type_size_x(Handle, *mut i64);
    Type_get_extent(Handle, *mut isize, *mut isize);
    Type_get_true_extent(Handle, *mut isize, *mut isize);
    Type_get_envelope(Handle, *mut c_int, *mut c_int, *mut c_int, *mut c_int);
    Type_get_contents(Handle, c_int, c_int, c_int, *mut c_int, *mut i64, *mut u8);
    Type_free(*mut Handle);
    Pack(*const u8, c_int, Handle, *mut u8, c_int, *mut c_int, Handle);
    Isend(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Irecv(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    Test(*mut Handle, *mut c_int, usize);
    Testany(c_int, *mut u8, *mut c_int, *mut c_int, usize);
    Cancel(*mut Handle);
    Ibarrier(Handle, *mut Handle);
    Ibcast(*mut u64, c_int, Handle, c_int, Handle, *mut Handle);
    Iallgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, *mut Handle);
    Iallreduce(*const f64, *mut f64, c_int, Handle, Handle, Handle, *mut Handle);
    Allreduce(Address, Address, c_int, Handle, Handle, Handle);
    Reduce(Address, Address, c_int, Handle, Handle, c_int, Handle);
    @optional
    Abi_get_version(*mut c_int, *mut c_int);
    Type_get_envelope_c(Handle, *mut i64, *mut i64, *mut i64, *mut i64, *mut c_int);
    Type_get_contents_c(Handle, i64, i64, i64, i64, *mut c_int, *mut i64, *mut i64, *mut u8);
}

/// The MPI of this process.
pub(crate) struct Mpi {
    pub(crate) abi: Abi,
    pub(crate) functions: Functions,
}

/// Calls a function that has no reason to fail, and ends the job if it does.
macro_rules! call {
    ($mpi:ident.$name:ident($($argument:expr),*)) => {
        $mpi.check(stringify!($name), ($mpi.functions.$name)($($argument),*))
    };
}
pub(crate) use call;

/// The arguments with which a datatype was made.
pub(crate) struct Contents {
    pub(crate) integers: Vec<i64>,
    /// The addresses, and after them the large counts.
    pub(crate) wide: Vec<i64>,
    pub(crate) datatypes: Vec<Handle>,
}

/// Told how long a wait has lasted, after each poll that found it unfinished.
pub(crate) type Waiting<'a> = &'a mut dyn FnMut(Duration);

impl Mpi {
    /// The loaded MPI, or why the layer cannot use it.
    pub(crate) fn get() -> Result<&'static Self, &'static str> {
        static MPI: OnceLock<Result<Mpi, String>> = OnceLock::new();
        let find = || {
            let functions = Functions::find()?;
            let version = functions.Abi_get_version.map(|get| {
                let (mut major, mut minor) = (0, 0);
                // SAFETY: it writes the two numbers.
                unsafe { get(&mut major, &mut minor) };
                major
            });
            let unknown = "the MPI has neither Open MPI's ABI, nor MPICH's, nor the standard one";
            Ok(Self { abi: abi::detect(version).ok_or(unknown)?, functions })
        };
        MPI.get_or_init(find).as_ref().map_err(String::as_str)
    }

    #[inline(always)]
    pub(crate) fn check(&self, function: &str, code: c_int) {
        if code != 0 {
            self.end_job(&format!("MPI_{function} failed in the MPI layer, with code {code}"));
        }
    }

    #[cold]
    pub(crate) fn end_job(&self, why: &str) -> ! {
        log::error!("{why}; ending the job");
        // SAFETY: it takes no pointer.
        unsafe { (self.functions.Abort)(self.abi.comm_world, 1) };
        std::process::abort()
    }

    /// A context that takes locks only if several threads may call the MPI at once.
    pub(crate) fn new_context(
        &self,
        library: &Library,
        bootstrap: &mut dyn Bootstrap,
    ) -> plenum::Result<Context> {
        let mut level = 0;
        // SAFETY: it writes the level. Only MPI calls use the context, and the program keeps to that level.
        unsafe {
            call!(self.Query_thread(&mut level));
            // MPICH 4.3's draft of the standard ABI has 7 for `MPI_THREAD_MULTIPLE`.
            let is_concurrent = level > self.abi.thread_serialized || level == 7;
            Context::with(library, library.settings().clone(), Some(bootstrap), is_concurrent)
        }
    }

    /// Whether it is Open MPI in its fault-tolerant mode.
    pub(crate) fn is_fault_tolerant(&self) -> bool {
        // SAFETY: Open MPI declares it as a `bool`.
        let read = |on: Symbol| unsafe { ptr::with_exposed_provenance::<u8>(on.get()).read() != 0 };
        loader::global(c"ompi_ftmpi_enabled").is_some_and(read)
    }

    /// The answer of Open MPI's `query`, or of MPICH's about any of its `kinds` of GPU.
    fn accepts(&self, query: &CStr, kinds: &[c_int]) -> Option<bool> {
        // SAFETY: Open MPI declares its queries so.
        let open_mpi =
            |query| unsafe { transmute::<Symbol, extern "C" fn() -> c_int>(query)() != 0 };
        let mpich = |query| {
            // SAFETY: MPICH declares its query so.
            let query =
                unsafe { transmute::<Symbol, extern "C" fn(c_int, *mut c_int) -> c_int>(query) };
            let mut answer = 0;
            kinds.iter().any(|&kind| query(kind, &mut answer) == 0 && answer != 0)
        };
        loader::global(query)
            .map(open_mpi)
            .max(loader::global(c"MPIX_GPU_query_support").map(mpich))
    }

    /// Whether it takes buffers in Level Zero's or ROCm's memory.
    pub(crate) fn accepts_other_gpus(&self) -> bool {
        self.accepts(c"MPIX_Query_rocm_support", &[1, 2]) == Some(true)
    }

    /// Whether it says that it takes no buffers in CUDA's memory.
    pub(crate) fn refuses_cuda(&self) -> bool {
        self.accepts(c"MPIX_Query_cuda_support", &[0]) == Some(false)
    }

    /// The first line of what it says about itself.
    pub(crate) fn version(&self) -> String {
        // SAFETY: no MPI has a longer `MPI_MAX_LIBRARY_VERSION_STRING`.
        let all = text(8192, |text| unsafe { call!(self.Get_library_version(text, &mut 0)) });
        Vec::from_iter(all.lines().next().unwrap_or_default().split_whitespace()).join(" ")
    }

    /// A new error code of `class`, for which `MPI_Error_string` gives as much of `message` as fits.
    pub(crate) fn new_error_code(&self, class: c_int, message: &str) -> c_int {
        let end = (0..256).rfind(|&end| message.is_char_boundary(end)).unwrap_or(0);
        let (mut code, message) = (class, CString::new(&message[..end]).unwrap_or_default());
        // SAFETY: no MPI has a shorter `MPI_MAX_ERROR_STRING`.
        let is_made = unsafe {
            (self.functions.Add_error_code)(class, &mut code) == 0
                && (self.functions.Add_error_string)(code, message.as_ptr()) == 0
        };
        if is_made { code } else { class }
    }

    /// Calls the error handler of `comm`, and gives `code` if that returns.
    pub(crate) fn raise(&self, comm: Handle, code: c_int) -> c_int {
        // SAFETY: it takes no pointer.
        unsafe { (self.functions.Comm_call_errhandler)(comm, code) };
        code
    }

    // Communicators.

    fn number(query: unsafe extern "C" fn(Handle, *mut c_int) -> c_int, comm: Handle) -> usize {
        let mut number = 0;
        // SAFETY: it writes the number.
        unsafe { query(comm, &mut number) };
        number as usize
    }

    pub(crate) fn rank(&self, comm: Handle) -> usize {
        Self::number(self.functions.Comm_rank, comm)
    }

    pub(crate) fn size(&self, comm: Handle) -> usize {
        Self::number(self.functions.Comm_size, comm)
    }

    /// The size of the other group, if `comm` is an intercommunicator.
    pub(crate) fn remote_size(&self, comm: Handle) -> Option<usize> {
        let is_inter = Self::number(self.functions.Comm_test_inter, comm) != 0;
        is_inter.then(|| Self::number(self.functions.Comm_remote_size, comm))
    }

    pub(crate) fn comm_name(&self, comm: Handle) -> String {
        // SAFETY: no MPI has a longer `MPI_MAX_OBJECT_NAME`.
        text(256, |name| unsafe { call!(self.Comm_get_name(comm, name, &mut 0)) })
    }

    /// Each member's rank in `MPI_COMM_WORLD`, unless one belongs to another job.
    pub(crate) fn world_ranks(&self, comm: Handle) -> Option<Vec<usize>> {
        let size = self.size(comm);
        let (ranks, mut in_world) = (Vec::from_iter(0..size as c_int), vec![0; size]);
        let (mut members, mut world) = Default::default();
        // SAFETY: both arrays have `size` ranks.
        unsafe {
            call!(self.Comm_group(comm, &mut members));
            call!(self.Comm_group(self.abi.comm_world, &mut world));
            let (from, to) = (ranks.as_ptr(), in_world.as_mut_ptr());
            call!(self.Group_translate_ranks(members, size as c_int, from, world, to));
            call!(self.Group_free(&mut members));
            call!(self.Group_free(&mut world));
        }
        // `MPI_UNDEFINED` is negative.
        in_world.into_iter().map(|rank| rank.try_into().ok()).collect()
    }

    pub(crate) fn return_errors(&self, comm: Handle) {
        // SAFETY: it takes no pointer.
        unsafe { call!(self.Comm_set_errhandler(comm, self.abi.errors_return)) };
    }

    pub(crate) fn free_comm(&self, mut comm: Handle) {
        // SAFETY: it changes only the handle.
        unsafe { call!(self.Comm_free(&mut comm)) };
    }

    // Requests.

    /// Makes progress, and says whether `request` has ended.
    pub(crate) fn test(&self, request: &mut Handle) -> bool {
        let mut has_ended = 0;
        // SAFETY: it writes the handle and the flag.
        unsafe { call!(self.Test(request, &mut has_ended, self.abi.status_ignore)) };
        has_ended != 0
    }

    /// Waits for the request that `start` makes. Unlike the MPI's own wait, it can say that it takes long,
    /// and lets a rank on the same core run.
    pub(crate) fn wait(&self, start: impl FnOnce(&mut Handle), waiting: Waiting) {
        let (mut request, began) = (Handle::default(), Instant::now());
        start(&mut request);
        while !self.test(&mut request) {
            waiting(began.elapsed());
            std::thread::yield_now();
        }
    }

    /// A receive on a private `comm` that nothing will match.
    pub(crate) fn idle_receive(&self, comm: Handle) -> Handle {
        let mut request = Handle::default();
        // SAFETY: it receives no bytes.
        unsafe { call!(self.Irecv(null_mut(), 0, self.abi.byte, 0, 0, comm, &mut request)) };
        request
    }

    pub(crate) fn cancel(&self, mut receive: Handle) {
        // SAFETY: it reads the handle.
        unsafe { call!(self.Cancel(&mut receive)) };
        self.wait(|request| *request = receive, &mut drop);
    }

    /// A barrier of sends and receives with `tag`. Unlike a collective, it cannot match one that the MPI itself
    /// runs on a rank that does not take part.
    pub(crate) fn handshake(&self, comm: Handle, tag: c_int, waiting: Waiting) {
        let (rank, size, byte) = (self.rank(comm), self.size(comm), self.abi.byte);
        for distance in
            (0..usize::BITS).map(|round| 1 << round).take_while(|&distance| distance < size)
        {
            let [to, from] =
                [distance, size - distance].map(|ahead| ((rank + ahead) % size) as c_int);
            let mut send = Handle::default();
            // SAFETY: the messages have no bytes.
            unsafe {
                call!(self.Isend(ptr::null(), 0, byte, to, tag, comm, &mut send));
                self.wait(
                    |request| call!(self.Irecv(null_mut(), 0, byte, from, tag, comm, request)),
                    waiting,
                );
            }
            self.wait(|request| *request = send, waiting);
        }
    }

    // Collectives. All are non-blocking ones, so that the wait is the layer's.

    pub(crate) fn duplicate(&self, comm: Handle, waiting: Waiting) -> Handle {
        let mut copy = Handle::default();
        // SAFETY: the new handle's place outlasts the request.
        self.wait(
            |request| unsafe { call!(self.Comm_idup(comm, &raw mut copy, request)) },
            waiting,
        );
        copy
    }

    pub(crate) fn barrier(&self, comm: Handle, waiting: Waiting) {
        // SAFETY: it writes the request.
        self.wait(|request| unsafe { call!(self.Ibarrier(comm, request)) }, waiting);
    }

    /// The `word` of rank 0.
    pub(crate) fn bcast(&self, comm: Handle, mut word: u64, waiting: Waiting) -> u64 {
        let (place, byte) = (&raw mut word, self.abi.byte);
        // SAFETY: the word outlasts the request.
        self.wait(
            |request| unsafe { call!(self.Ibcast(place, 8, byte, 0, comm, request)) },
            waiting,
        );
        word
    }

    pub(crate) fn allgather(&self, comm: Handle, mine: &[u8], waiting: Waiting) -> Vec<u8> {
        let (mut all, byte) = (mine.repeat(self.size(comm)), self.abi.byte);
        let len = c_int::try_from(mine.len()).expect("wire-up exchanges at most 4 MiB");
        // SAFETY: there is room for all ranks, and both buffers outlast the request.
        let start = |request: &mut _| unsafe {
            call!(self.Iallgather(
                mine.as_ptr(),
                len,
                byte,
                all.as_mut_ptr(),
                len,
                byte,
                comm,
                request
            ))
        };
        self.wait(start, waiting);
        all
    }

    pub(crate) fn allreduce(
        &self,
        comm: Handle,
        mine: &[f64],
        op: Op,
        waiting: Waiting,
    ) -> Vec<f64> {
        const MOST: usize = 1 << 27;
        let (mut all, double, op) = (mine.to_vec(), self.abi.double, self.abi.operation(op));
        for (from, to) in mine.chunks(MOST).zip(all.chunks_mut(MOST)) {
            let (count, from, to) = (from.len() as c_int, from.as_ptr(), to.as_mut_ptr());
            // SAFETY: both have `count` numbers, and outlast the request.
            let start = |request: &mut _| unsafe {
                call!(self.Iallreduce(from, to, count, double, op, comm, request))
            };
            self.wait(start, waiting);
        }
        all
    }

    // Questions that only trying can answer. `alone` is a communicator of one rank that returns errors.

    /// Whether a reduction may have `buffer` as both its input and its output. MPIs differ in that.
    pub(crate) fn accepts_alias(
        &self,
        alone: Handle,
        has_root: bool,
        (buffer, count, datatype, op): (Address, i64, Handle, Handle),
    ) -> bool {
        let count = count.min(2) as c_int;
        // SAFETY: the program's buffer has that many elements, which one rank alone leaves as they are.
        unsafe {
            0 == match has_root {
                true => (self.functions.Reduce)(buffer, buffer, count, datatype, op, 0, alone),
                false => (self.functions.Allreduce)(buffer, buffer, count, datatype, op, alone),
            }
        }
    }

    pub(crate) fn is_committed(&self, alone: Handle, datatype: Handle) -> bool {
        // SAFETY: it packs no elements.
        unsafe { (self.functions.Pack)(&0, 0, datatype, &mut 0, 0, &mut 0, alone) == 0 }
    }

    // Datatypes.

    pub(crate) fn type_name(&self, datatype: Handle) -> String {
        // SAFETY: no MPI has a longer `MPI_MAX_OBJECT_NAME`.
        text(256, |name| unsafe { call!(self.Type_get_name(datatype, name, &mut 0)) })
    }

    pub(crate) fn type_size(&self, datatype: Handle) -> usize {
        let mut size = 0;
        // SAFETY: it writes the size.
        unsafe { call!(self.Type_size_x(datatype, &mut size)) };
        size as usize
    }

    /// The distance from one element to the next, and that from the first byte of data to the end of the last.
    pub(crate) fn extents(&self, datatype: Handle) -> (isize, isize) {
        let (mut extent, mut true_extent) = (0, 0);
        // SAFETY: each writes its two numbers.
        unsafe {
            call!(self.Type_get_extent(datatype, &mut 0, &mut extent));
            call!(self.Type_get_true_extent(datatype, &mut 0, &mut true_extent));
        }
        (extent, true_extent)
    }

    /// The constructor of `datatype`, and how many integers, addresses, large counts and datatypes that took.
    pub(crate) fn envelope(&self, datatype: Handle) -> (Option<Combiner>, [i64; 4]) {
        let (mut combiner, mut lens) = (0, [0i64; 4]);
        // SAFETY: each writes its numbers. An `int` goes to the low half of a zero.
        unsafe {
            let [ints, addresses, counts, types] = lens.each_mut().map(ptr::from_mut);
            match self.functions.Type_get_envelope_c {
                Some(envelope) => {
                    let code = envelope(datatype, ints, addresses, counts, types, &mut combiner);
                    self.check("Type_get_envelope_c", code);
                }
                None => {
                    let [ints, addresses, types] = [ints, addresses, types].map(<*mut _>::cast);
                    call!(self.Type_get_envelope(datatype, ints, addresses, types, &mut combiner));
                }
            }
        }
        (self.abi.combiner(combiner), lens)
    }

    /// How `datatype` was made. Those of the datatypes in the contents that are derived must be freed.
    pub(crate) fn constructor(&self, datatype: Handle) -> (Option<Combiner>, Contents) {
        let (combiner, [ints, addresses, counts, types]) = self.envelope(datatype);
        let mut integers: Vec<c_int> = vec![0; ints as usize];
        let mut wide = vec![0; (addresses + counts) as usize];
        let mut handles = vec![0usize; types as usize];
        if combiner != Some(Combiner::Named) {
            let (i, a, d) = (integers.as_mut_ptr(), wide.as_mut_ptr(), handles.as_mut_ptr().cast());
            // SAFETY: each array has the room that the envelope asked for.
            unsafe {
                match self.functions.Type_get_contents_c {
                    Some(contents) => {
                        let c = a.add(addresses as usize);
                        let code = contents(datatype, ints, addresses, counts, types, i, a, c, d);
                        self.check("Type_get_contents_c", code);
                    }
                    None => {
                        let [ints, addresses, types] = [ints, addresses, types].map(|n| n as c_int);
                        call!(self.Type_get_contents(datatype, ints, addresses, types, i, a, d));
                    }
                }
            }
        }
        let widen =
            |bytes: &[u8]| Handle(bytes.iter().rfold(0, |all, &byte| all << 8 | byte as usize));
        let datatypes = bytemuck::cast_slice(&handles).chunks(self.abi.handle_size()).map(widen);
        let datatypes = datatypes.take(types as usize).collect();
        (
            combiner,
            Contents { integers: integers.into_iter().map(i64::from).collect(), wide, datatypes },
        )
    }

    pub(crate) fn free_type(&self, mut datatype: Handle) {
        // SAFETY: it changes only the handle.
        unsafe { call!(self.Type_free(&mut datatype)) };
    }
}

/// The C string that `fill` writes to so much `room`.
fn text(room: usize, fill: impl FnOnce(*mut u8)) -> String {
    let mut bytes = vec![0; room + 1];
    fill(bytes.as_mut_ptr());
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into()
}
