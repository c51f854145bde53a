//! Calls UCX on the application's thread, whatever its floating-point traps and however small its stack.
//!
//! Any call of UCX may choose a protocol. That computes with floats, and takes some 30 KiB of stack in
//! UCX 1.22, so a small thread or a fiber switches to a spare stack. Another thread would not do even for
//! UCX's start, whose `dlopen` would wait for ever if the caller were in the constructor of a library.

use std::{
    cell::Cell,
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    ptr::null_mut,
};

use plenum_components::DefaultFloats;

/// With this much left, the caller's stack is used.
const ENOUGH: usize = 128 << 10;
/// GPU drivers run on it too. Only what is used is touched.
const SIZE: usize = 1 << 20;

struct Spare {
    /// The caller's, and that of `stack`.
    contexts: [libc::ucontext_t; 2],
    stack: [u8; SIZE],
}

thread_local! {
    /// The start and end of those addresses of this thread's stack that have `ENOUGH` below them.
    static USABLE: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    static SPARE: Cell<Option<Box<MaybeUninit<Spare>>>> = const { Cell::new(None) };
    /// The `&mut dyn FnMut()` that `entry` calls. `makecontext` can pass it only integers.
    static ACTION: Cell<*mut ()> = const { Cell::new(null_mut()) };
}

#[inline]
pub(crate) fn protected<T>(action: impl FnOnce() -> T) -> T {
    let _floats = DefaultFloats::enter();
    let ((start, end), marker) = (USABLE.get().unwrap_or_else(find_usable), 0u8);
    if (start..end).contains(&(&raw const marker).addr()) { action() } else { on_spare(action) }
}

#[cold]
fn find_usable() -> (usize, usize) {
    let (mut attributes, mut start, mut len) = (MaybeUninit::uninit(), null_mut(), 0);
    // SAFETY: the attributes are used only once they have been written.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    let usable = (start.addr() + ENOUGH, start.addr() + len);
    USABLE.set(Some(usable));
    usable
}

#[cold]
fn on_spare<T>(action: impl FnOnce() -> T) -> T {
    let (mut action, mut result) = (Some(action), None);
    switch(&mut || result = action.take().map(|action| catch_unwind(AssertUnwindSafe(action))));
    result.expect("the action has run").unwrap_or_else(|panic| resume_unwind(panic))
}

/// `action` must not panic.
fn switch(mut action: &mut dyn FnMut()) {
    extern "C" fn entry() {
        // SAFETY: `switch` has just set it, and waits until this returns.
        unsafe { (*ACTION.get().cast::<&mut dyn FnMut()>())() }
    }
    ACTION.set((&raw mut action).cast());
    // While the process exits, there is nowhere to keep it.
    let mut spare = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_else(Box::new_uninit);
    // SAFETY: the box outlasts `entry`, which returns to `ours`. Each context is written before it is
    // read, and these calls fail only for a bad address.
    unsafe {
        let spare = spare.as_mut_ptr();
        let (ours, theirs) = (&raw mut (*spare).contexts[0], &raw mut (*spare).contexts[1]);
        libc::getcontext(theirs);
        (*theirs).uc_link = ours;
        (*theirs).uc_stack.ss_sp = (&raw mut (*spare).stack).cast();
        (*theirs).uc_stack.ss_size = SIZE;
        libc::makecontext(theirs, entry, 0);
        libc::swapcontext(ours, theirs);
    }
    let _ = SPARE.try_with(|kept| kept.set(Some(spare)));
}
