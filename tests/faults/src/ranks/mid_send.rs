//! Rank 1 is killed or stopped halfway through the copy of a message to rank 0, while rank 0 has
//! business with rank 2 as well. Rank 3 has left by then.

use std::{
    ffi::c_int,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
    thread,
    time::Duration,
};

use plenum::Result;

const PAGE: usize = 4096;

#[repr(align(4096))]
struct Message([u8; 4 * PAGE]);

static mut MESSAGE: Message = Message([0; 4 * PAGE]);
static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Lets the message's third page be used in these ways only.
fn protect(allowed: c_int) {
    // SAFETY: the page is the message's alone.
    unsafe { libc::mprotect((&raw mut MESSAGE.0).byte_add(2 * PAGE).cast(), PAGE, allowed) };
}

extern "C" fn on_fault(_: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(SIGNAL.load(Relaxed)) };
    protect(libc::PROT_READ | libc::PROT_WRITE);
}

pub(super) fn run(signal: c_int) -> Result<()> {
    let world = super::join()?;
    (0..2).try_for_each(|_| world.barrier().run())?;
    if world.rank() == 1 {
        SIGNAL.store(signal, Relaxed);
        // SAFETY: the handler makes only system calls.
        unsafe { libc::signal(libc::SIGSEGV, on_fault as *const () as usize) };
        protect(libc::PROT_NONE);
        // SAFETY: this is the only reference to it.
        let message = unsafe { &mut *(&raw mut MESSAGE.0).cast::<[u8; 4 * PAGE]>() };
        return world.subset(&[1, 0])?.bcast(message, 0).run();
    }
    if world.rank() == 2 {
        // Its messages must queue behind the victim's.
        thread::sleep(Duration::from_secs(2));
    }
    if world.rank() != 3 {
        let others = world.subset(&[0, 2])?;
        (0..2).try_for_each(|_| others.barrier().run())?;
    }
    if world.rank() == 0 {
        let outcome = world.subset(&[1, 0])?.bcast(&mut [0u8; 4 * PAGE], 0).run();
        let lost = outcome.err().map(|error| error.lost_rank());
        assert_eq!(lost, (signal == libc::SIGKILL).then_some(Some(0)));
    }
    Ok(())
}
