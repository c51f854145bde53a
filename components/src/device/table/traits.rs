//! The two traits that a GPU plug-in implements, and how their calls cross the table.

use std::mem::MaybeUninit;

use super::Table;
use crate::{
    Memory, Result,
    device::{Address, CallInfo, GpuCall, List, Member, Region, Stream},
    plugin::{export::guarded, table::Handle},
};

/// Declares a trait, the C functions that call it, and a type that calls those. Each C function takes
/// a handle first and a place for its answer last, and says whether it succeeded.
macro_rules! interface {
    (
        $(#[$about:meta])* trait $trait:ident, as $vis:vis $calls:ident, called through $foreign:ident;
        $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*
    ) => {
        $(#[$about])*
        pub trait $trait: Send {
            $($(#[$doc])* fn $name(&mut self $(, $argument: $type)*) -> Result<$answer>;)*
        }

        #[doc = concat!("The C functions for [`", stringify!($trait), "`].")]
        #[repr(C)]
        $vis struct $calls {
            $($name: unsafe extern "C" fn(Handle, $($type,)* *mut $answer) -> bool,)*
        }

        impl $calls {
            /// Those that call `T`.
            $vis const fn of<T: $trait>() -> Self {
                $(unsafe extern "C" fn $name<T: $trait>(this: Handle, $($argument: $type,)* out: *mut $answer) -> bool {
                    // SAFETY: see the parent module.
                    guarded(false, || unsafe { (*this.cast::<T>()).$name($($argument),*).map(|value| out.write(value)) }.map(|()| true))
                })*
                Self { $($name: $name::<T>),* }
            }
        }

        impl $trait for $foreign {
            $(fn $name(&mut self $(, $argument: $type)*) -> Result<$answer> {
                let mut out = MaybeUninit::uninit();
                // SAFETY: see the parent module; success means that the answer is written.
                unsafe {
                    let done = (self.calls.$name)(self.handle, $($argument,)* out.as_mut_ptr());
                    if done { Ok(out.assume_init()) } else { Err(self.table.failure()) }
                }
            })*
        }
    };
}

interface! {
    /// Memory and streams of the process's one GPU, for any thread. The type that has them holds no
    /// data. The first buffer or stream that they are shown chooses the GPU.
    trait Services, as pub ServiceCalls, called through Gpu;

    /// What kind of memory `address` is in.
    fn locate(address: u64) -> Memory;
    /// Checks that the caller's `stream` can take work. Says whether it is this thread's alone.
    fn adopt(stream: Stream) -> bool;
    /// The GPU's identifier.
    fn identity() -> [u8; 16];
    /// Makes the GPU current on this thread, as a [`Transport`] needs it to be.
    fn enter() -> ();
    /// Restores what was current before.
    fn leave() -> ();

    /// Copies from the GPU to the host, and starts on `next`, which only these services will write
    /// before the next flush.
    fn download(to: Region, from: Region, next: Region) -> ();
    /// Starts to copy from the host to the GPU. `from` is free at once.
    fn upload(to: Region, from: Region) -> ();
    /// Starts to copy within the GPU.
    fn copy(to: Region, from: Region) -> ();
    /// Starts to reduce `inputs` in order, dividing an average by `what.members`, if it can.
    fn reduce(what: &CallInfo, to: Region, inputs: List<'_, Region>) -> bool;
    /// Waits for what was started. The four above take effect in order.
    fn flush() -> ();

    /// Makes a stream that waits for no other.
    fn open_stream() -> Stream;
    /// Ends such a stream once its work is done.
    fn close_stream(stream: Stream) -> ();
    /// Marks the present end of `stream`.
    fn record_event(stream: Stream) -> usize;
    /// Whether the work before `mark` is done.
    fn query_event(mark: usize) -> bool;
    /// Makes `stream`'s later work wait for `mark`.
    fn wait_event(stream: Stream, mark: usize) -> ();
    /// Gives `mark` back.
    fn release_event(mark: usize) -> ();
    /// Holds back `stream`'s later work, and gives the gate that does so.
    fn close_gate(stream: Stream) -> usize;
    /// Lets that work go on.
    fn open_gate(gate: usize) -> ();
}

interface! {
    /// A connection among some members, who launch the same collectives on it in the same order.
    trait Transport, as pub(super) TransportCalls, called through Connection;

    /// What the others need in order to connect.
    fn address() -> Address;
    /// Starts to connect to `members`, which are in rank order.
    fn connect(members: List<'_, Member>) -> ();
    /// Starts to put `job` on `stream`. The job launched before it finishes first.
    fn launch(job: &GpuCall<'_>, stream: Stream) -> ();
    /// Whether the last `connect` or `launch` is through. Fails, for good, once the connection has.
    fn poll() -> bool;
    /// Makes launched work end without waiting for peers. Repeated until it has; nothing else follows.
    fn abort() -> ();
}

/// A plug-in's [`Services`].
#[derive(Clone, Copy)]
pub struct Gpu {
    pub(super) table: &'static Table,
    pub(super) calls: &'static ServiceCalls,
    /// It points to no data.
    pub(super) handle: Handle,
}

// SAFETY: the services are for any thread.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

/// A plug-in's open [`Transport`].
pub struct Connection {
    pub(super) table: &'static Table,
    pub(super) calls: &'static TransportCalls,
    pub(super) handle: Handle,
}

// SAFETY: a transport is `Send`, as the trait demands of it.
unsafe impl Send for Connection {}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: see the parent module.
        unsafe { (self.table.close)(self.handle) }
    }
}
