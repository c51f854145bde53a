//! Keeps the library's files and sockets off descriptors 0, 1 and 2.
//!
//! A program may have closed those, and still print. A file of ours that took the number would then
//! get the output. UCX, PMIx and GPU drivers open files on our behalf, so moving our own would not do.

use std::{
    fs::File,
    os::{
        fd::{AsRawFd, IntoRawFd, RawFd},
        unix::fs::OpenOptionsExt,
    },
    sync::{Mutex, MutexGuard, PoisonError},
};

/// While one of these lives, each standard descriptor that was closed is taken by a placeholder, on
/// which reads and writes fail as they did before. When the last is dropped, they are closed again.
#[must_use]
pub struct StandardDescriptors(());

struct Reservations {
    count: usize,
    is_placeholder: [bool; 3],
}

fn reservations() -> MutexGuard<'static, Reservations> {
    static ALL: Mutex<Reservations> =
        Mutex::new(Reservations { count: 0, is_placeholder: [false; 3] });
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The status flags of a descriptor, if it is open.
fn flags(descriptor: RawFd) -> Option<i32> {
    // SAFETY: it only asks, and takes any number.
    Some(unsafe { libc::fcntl(descriptor, libc::F_GETFL) }).filter(|&flags| flags >= 0)
}

impl StandardDescriptors {
    /// Reserves those that are closed now.
    pub fn reserve() -> Self {
        let mut all = reservations();
        all.count += 1;
        for _ in (0..=2).filter(|&descriptor| flags(descriptor).is_none()) {
            // A new file gets the lowest free number.
            let file = File::options().read(true).custom_flags(libc::O_PATH).open("/").ok();
            let standard = file.filter(|file| file.as_raw_fd() <= 2);
            if let Some(descriptor) = standard.map(File::into_raw_fd) {
                all.is_placeholder[descriptor as usize] = true;
            }
        }
        Self(())
    }
}

impl Drop for StandardDescriptors {
    fn drop(&mut self) {
        let mut all = reservations();
        all.count -= 1;
        if all.count > 0 {
            return;
        }
        for (descriptor, was_ours) in (0..).zip(std::mem::take(&mut all.is_placeholder)) {
            // The program may have put a file of its own there, with `dup2` or `freopen`.
            if was_ours && flags(descriptor).is_some_and(|flags| flags & libc::O_PATH != 0) {
                // SAFETY: it is the placeholder, which nothing else owns.
                unsafe { libc::close(descriptor) };
            }
        }
    }
}
