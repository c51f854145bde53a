//! How `plenum run` learns that its job has used Plenum: it names an empty file, and the job writes to it.

use std::{env, fs::File, io::Write};

use crate::{StandardDescriptors, process::is_privileged};

/// The variable that names the file.
pub const VARIABLE: &str = "PLENUM_RUN_REPORT";

/// Appends a line to the file, if there is one. It may be on a file system that this host lacks.
pub fn note_use() {
    if let Some(path) = env::var_os(VARIABLE).filter(|_| !is_privileged()) {
        let _reserved = StandardDescriptors::reserve();
        _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(b"used\n"));
    }
}
