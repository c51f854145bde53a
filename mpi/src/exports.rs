//! The C functions. Each is exported as `MPI_X` and as `PMPI_X`, since Fortran bindings and profilers call
//! the second.

use std::{
    ffi::{c_char, c_int},
    mem::transmute,
    time::Instant,
};

use crate::{
    abi::{Abi, Handle},
    arguments::{Address, Array, Handles, Narrow},
    layer::Layer,
    lifetime,
    loader::{Next, Symbol},
    memory,
    mpi::Mpi,
    serve::{serve, serve_short},
    summary::Function,
};

/// What a function returns in a process that has no MPI. It is `MPI_ERR_OTHER` or near it in every ABI.
#[cold]
fn no_mpi() -> c_int {
    plenum_config::logging::print_to_stderr(
        "ERROR",
        format_args!("MPI was called, but no MPI is loaded"),
    );
    16
}

/// Calls the function at `$symbol`.
macro_rules! call_at {
    ($symbol:expr, $($argument:ident: $type:ty),*) => {
        // SAFETY: it is the same MPI function, and gets the caller's own arguments.
        unsafe { transmute::<Symbol, unsafe extern "C" fn($($type),*) -> c_int>($symbol)($($argument),*) }
    };
}

/// Exports one function under both its names. In `$body`, `$pass_on()` calls the MPI's own, or gives
/// `$missing` if there is none. `$next` is the function's [`Next`].
macro_rules! export {
    ($name:expr, $next:ident, ($($argument:ident: $type:ty),*), $missing:expr, |$pass_on:ident| $body:expr) => {
        pub(super) static $next: Next = Next::new(concat!("PMPI_", $name, "\0"));

        const _: () = {
            #[unsafe(export_name = concat!("MPI_", $name))]
            extern "C" fn plain($($argument: $type),*) -> c_int {
                #[cold]
                #[inline(never)]
                extern "C" fn maybe_profiled($($argument: $type),*) -> c_int {
                    match $next.in_profiler() {
                        Some(profiler) => call_at!(profiler, $($argument: $type),*),
                        None => implementation($($argument),*),
                    }
                }
                match $next.is_known_to_have_no_profiler() {
                    true => implementation($($argument),*),
                    false => maybe_profiled($($argument),*),
                }
            }

            #[unsafe(export_name = concat!("PMPI_", $name))]
            extern "C" fn profiling($($argument: $type),*) -> c_int {
                implementation($($argument),*)
            }

            #[inline(never)]
            extern "C" fn implementation($($argument: $type),*) -> c_int {
                #[inline(never)]
                extern "C" fn in_mpi($($argument: $type),*) -> c_int {
                    match $next.in_mpi() {
                        Some(own) => call_at!(own, $($argument: $type),*),
                        None => $missing,
                    }
                }
                let $pass_on = move || in_mpi($($argument),*);
                $body
            }
        };
    };
}

/// Serves a collective, on the short path if it can. Both paths read the arguments with the same method.
/// The general one calls `in_mpi` itself, so that the short one has only one copy of them to keep.
macro_rules! serve {
    ($function:ident, $comm:ident, $describe:ident($($argument:ident),*)) => {
        serve_short(Function::$function, $comm, #[inline(always)] move |call| call.$describe($($argument),*), &move |failure| {
            let pass_on = || in_mpi($($argument,)* $comm);
            serve(Function::$function, $comm, failure, &|call| call.$describe($($argument),*), &pass_on)
        })
    };
}

/// Exports collectives, in each of which `N` is a count: an `int`, or 64 bits in the large-count form.
macro_rules! collectives {
    ($($name:literal, $function:ident: $describe:ident($($argument:ident: $type:ty),*);)*) => {$(
        mod $describe {
            use super::*;

            mod plain {
                use super::*;
                type N = c_int;
                export!($name, NEXT, ($($argument: $type,)* comm: Handle), no_mpi(), |_pass_on| {
                    serve!($function, comm, $describe($($argument),*))
                });
            }

            mod large {
                use super::*;
                type N = i64;
                export!(concat!($name, "_c"), NEXT, ($($argument: $type,)* comm: Handle),
                    narrowed(plain::NEXT.in_mpi(), $($argument,)* comm), |_pass_on| {
                    // Without the layer, the program would have called the plain form, and a profiler seen it.
                    if NEXT.in_mpi().is_none() && plain::NEXT.in_profiler().is_some() {
                        return narrowed(plain::NEXT.in_profiler(), $($argument,)* comm);
                    }
                    serve!($function, comm, $describe($($argument),*))
                });

                /// Calls the `plain` form. mpi4py prefers a large-count function that it finds, even if its MPI
                /// has none.
                #[allow(clippy::too_many_arguments, reason = "they are MPI's")]
                fn narrowed(plain: Option<Symbol>, $($argument: $type,)* comm: Handle) -> c_int {
                    let (Some(plain), Ok(mpi)) = (plain, Mpi::get()) else { return no_mpi() };
                    let (ranks, storage) = (array_len(mpi, Function::$function, comm), &mut Vec::new());
                    $(let Some($argument) = $argument.narrow(ranks, storage) else {
                        return mpi.raise(comm, Abi::ERR_COUNT);
                    };)*
                    call_at!(plain, $($argument: <$type as Narrow>::Plain,)* comm: Handle)
                }
            }
        }
    )*};
}

/// How many values each array among the arguments of `function` has.
fn array_len(mpi: &Mpi, function: Function, comm: Handle) -> usize {
    if mpi.abi.cut(comm) == mpi.abi.comm_null {
        return 0;
    }
    let remote = mpi.remote_size(comm).filter(|_| function != Function::ReduceScatter);
    remote.unwrap_or_else(|| mpi.size(comm))
}

collectives! {
    "Bcast", Bcast: bcast(buffer: Address, count: N, datatype: Handle, root: c_int);
    "Gather", Gather: gather(send: Address, send_count: N, send_type: Handle,
        recv: Address, recv_count: N, recv_type: Handle, root: c_int);
    "Gatherv", Gatherv: gatherv(send: Address, send_count: N, send_type: Handle,
        recv: Address, counts: Array<N>, displs: Array<N>, recv_type: Handle, root: c_int);
    "Scatter", Scatter: scatter(send: Address, send_count: N, send_type: Handle,
        recv: Address, recv_count: N, recv_type: Handle, root: c_int);
    "Scatterv", Scatterv: scatterv(send: Address, counts: Array<N>, displs: Array<N>, send_type: Handle,
        recv: Address, recv_count: N, recv_type: Handle, root: c_int);
    "Allgather", Allgather: allgather(send: Address, send_count: N, send_type: Handle,
        recv: Address, recv_count: N, recv_type: Handle);
    "Allgatherv", Allgatherv: allgatherv(send: Address, send_count: N, send_type: Handle,
        recv: Address, counts: Array<N>, displs: Array<N>, recv_type: Handle);
    "Alltoall", Alltoall: alltoall(send: Address, send_count: N, send_type: Handle,
        recv: Address, recv_count: N, recv_type: Handle);
    "Alltoallv", Alltoallv: alltoallv(
        send: Address, send_counts: Array<N>, send_displs: Array<N>, send_type: Handle,
        recv: Address, recv_counts: Array<N>, recv_displs: Array<N>, recv_type: Handle);
    "Alltoallw", Alltoallw: alltoallw(
        send: Address, send_counts: Array<N>, send_displs: Array<N>, send_types: Handles,
        recv: Address, recv_counts: Array<N>, recv_displs: Array<N>, recv_types: Handles);
    "Reduce", Reduce: reduce(send: Address, recv: Address, count: N, datatype: Handle, op: Handle, root: c_int);
    "Allreduce", Allreduce: allreduce(send: Address, recv: Address, count: N, datatype: Handle, op: Handle);
    "Reduce_scatter", ReduceScatter: reduce_scatter(
        send: Address, recv: Address, counts: Array<N>, datatype: Handle, op: Handle);
    "Reduce_scatter_block", ReduceScatterBlock: reduce_scatter_block(
        send: Address, recv: Address, count: N, datatype: Handle, op: Handle);
    "Scan", Scan: scan(send: Address, recv: Address, count: N, datatype: Handle, op: Handle);
    "Exscan", Exscan: exscan(send: Address, recv: Address, count: N, datatype: Handle, op: Handle);
}

export!("Barrier", BARRIER, (comm: Handle), no_mpi(), |_pass_on| {
    serve!(Barrier, comm, barrier())
});

export!("Init", INIT, (argc: usize, argv: usize), no_mpi(), |pass_on| init(pass_on));
export!("Init_thread", INIT_THREAD, (argc: usize, argv: usize, required: c_int, provided: usize), no_mpi(),
    |pass_on| init(pass_on));

fn init(pass_on: impl FnOnce() -> c_int) -> c_int {
    let (began, code) = (Instant::now(), pass_on());
    if code == 0 {
        lifetime::start(began);
    }
    code
}

export!("Comm_dup", COMM_DUP, (comm: Handle, copy: Handles), no_mpi(), |pass_on| duplicate(comm, copy, pass_on));
export!("Comm_dup_with_info", COMM_DUP_WITH_INFO, (comm: Handle, info: Handle, copy: Handles), no_mpi(),
    |pass_on| duplicate(comm, copy, pass_on));

fn duplicate(comm: Handle, copy: Handles, pass_on: impl FnOnce() -> c_int) -> c_int {
    let code = pass_on();
    if let Some((layer, copy)) = (code == 0).then(|| with_layer(copy)).flatten()
        && copy != layer.mpi.abi.comm_null
    {
        // A profiler may go straight to the MPI.
        let sees_free =
            [&COMM_FREE, &COMM_DISCONNECT].iter().all(|next| next.in_profiler().is_none());
        layer.communicators.note_duplicate(layer.mpi.abi.cut(comm), copy, sees_free);
    }
    code
}

/// The layer, and the handle at `place`.
fn with_layer(place: Handles) -> Option<(&'static Layer, Handle)> {
    let layer = Layer::get()?;
    Some((layer, place.read(&layer.mpi.abi, 1).ok()?.next()?))
}

export!("Type_set_name", TYPE_SET_NAME, (datatype: Handle, name: *const c_char), no_mpi(), |pass_on| {
    // A predefined datatype is known by the name that it is about to lose.
    if let Some(layer) = Layer::get() {
        layer.types.note_if_predefined(layer.mpi.abi.cut(datatype));
    }
    pass_on()
});

export!("Comm_free", COMM_FREE, (comm: Handles), no_mpi(), |pass_on| free(comm, pass_on));
export!("Comm_disconnect", COMM_DISCONNECT, (comm: Handles), no_mpi(), |pass_on| free(comm, pass_on));

fn free(comm: Handles, pass_on: impl FnOnce() -> c_int) -> c_int {
    match with_layer(comm) {
        Some((layer, comm)) => layer.communicators.while_freeing(comm, pass_on),
        None => pass_on(),
    }
}

export!("Comm_set_name", COMM_SET_NAME, (comm: Handle, name: *const c_char), no_mpi(), |pass_on| {
    let code = pass_on();
    if let Some(layer) = Layer::get().filter(|_| code == 0) {
        layer.communicators.rename(layer.mpi.abi.cut(comm));
    }
    code
});

export!("Alloc_mem", ALLOC_MEM, (size: isize, info: Handle, place: *mut usize), no_mpi(), |pass_on| {
    let Some(address) = (!place.is_null()).then(|| memory::allocate(size, info)).flatten() else {
        return pass_on();
    };
    // SAFETY: the caller gave the place for a pointer.
    unsafe { place.write(address) };
    0
});

export!("Free_mem", FREE_MEM, (address: usize), no_mpi(), |pass_on| {
    if memory::free(address) { 0 } else { pass_on() }
});
