//! Running programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The absolute path of a file of this repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let (passed, output) = attempt(command);
    assert!(passed, "{command:?} failed:\n{output}");
    output
}

/// Whether the command succeeded, and its stdout followed by its stderr.
pub(crate) fn attempt(command: &mut Command) -> (bool, String) {
    match command.stdin(Stdio::null()).output() {
        Ok(done) => {
            let printed = [done.stdout, done.stderr].concat();
            (done.status.success(), String::from_utf8_lossy(&printed).into_owned())
        }
        Err(error) => (false, error.to_string()),
    }
}

/// Held while a job runs: its ranks spin, so two jobs at once take far longer than two in turn.
pub fn the_cores() -> MutexGuard<'static, ()> {
    static CORES: Mutex<()> = Mutex::new(());
    CORES.lock().unwrap_or_else(PoisonError::into_inner)
}
