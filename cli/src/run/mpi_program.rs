//! Recognising an MPI program, which `--ranks` cannot start as one job.

use std::{ffi::OsString, fs::File, io::Read, path::Path, process::Command};

use super::launcher::{file_of, launcher_name, output_of};

/// What shows that this command line uses MPI, if anything does.
pub(super) fn evidence(program: &Path, arguments: &[OsString]) -> Option<&'static str> {
    if launcher_name(program).is_some() {
        return Some("is a launcher");
    }
    let file = file_of(program)?;
    let is_python = program.file_name()?.to_string_lossy().starts_with("python");
    let script = arguments.iter().find(|argument| !argument.to_string_lossy().starts_with('-'));
    let script = script.filter(|_| is_python).and_then(|script| script.to_str());
    let runs_mpi4py = |script: &str| {
        script.starts_with("mpi4py") && !script.ends_with(".py")
            || imports_mpi4py(script)
            || file_imports_mpi4py(script.as_ref())
    };
    if script.is_some_and(runs_mpi4py) || file_imports_mpi4py(&file) {
        return Some("uses mpi4py");
    }
    // Unlike the file's own list of libraries, this covers those that they need in turn.
    let mut ldd = Command::new("ldd");
    ldd.arg(file);
    let libraries = output_of(ldd).ok()?;
    let is_mpi = |line: &str| {
        let name = line.trim_start();
        ["libmpi.", "libmpi_", "libmpich"].iter().any(|start| name.starts_with(start))
    };
    libraries.lines().any(is_mpi).then_some("links an MPI library")
}

/// Reads only the start, since the file may be a large binary. A pipe is left for the ranks to read.
fn file_imports_mpi4py(file: &Path) -> bool {
    let mut start = Vec::new();
    file.is_file()
        && File::open(file).and_then(|file| file.take(256 << 10).read_to_end(&mut start)).is_ok()
        && imports_mpi4py(&String::from_utf8_lossy(&start))
}

fn imports_mpi4py(source: &str) -> bool {
    source.split(['\n', ';']).map(str::trim_start).any(|line| {
        (line.starts_with("import ") || line.starts_with("from ")) && line.contains("mpi4py")
    })
}
