//! Compiling the programs of `tests/layer`, each once for all the tests.

use plenum_tests::{Mpi, in_repository, output_of, the_cores};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

fn once(
    mpi: Mpi,
    verb: &str,
    name: &str,
    arguments: impl FnOnce(&mut Command) -> &mut Command,
) -> PathBuf {
    static BUILT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let mpi = mpi.built_with();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("layer").join(mpi.name());
    let file = folder.join(name);
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(&file) {
        let _cores = the_cores();
        fs::create_dir_all(folder).unwrap();
        output_of(arguments(&mut mpi.command(verb)).arg("-o").arg(&file));
        built.insert(file.clone());
    }
    file
}

/// The program made of `tests/layer/cases`.
pub(crate) fn cases(mpi: Mpi) -> PathBuf {
    let files = in_repository("tests/layer/cases").read_dir().unwrap().map(|it| it.unwrap().path());
    let sources = files.filter(|file| file.extension().is_some_and(|it| it == "c"));
    once(mpi, "cc", "cases", |cc| cc.args(["-Og", "-pthread"]).args(sources))
}

/// A library of `tests/layer/standin`, to preload.
pub(crate) fn stand_in(mpi: Mpi, name: &str) -> PathBuf {
    let source = in_repository(&format!("tests/layer/standin/{name}.c"));
    once(mpi, "cc", &format!("lib{name}.so"), |cc| cc.args(["-shared", "-fPIC"]).arg(source))
}

/// The Fortran program, with the macro that chooses its binding.
pub(crate) fn fortran(mpi: Mpi, binding: &str) -> PathBuf {
    // With mpif.h, one procedure gets buffers of several types.
    let flags = [&format!("-D{binding}"), "-fallow-argument-mismatch"];
    let source = in_repository("tests/layer/collectives.F90");
    once(mpi, "fortran", binding, |fortran| fortran.args(flags).arg(source))
}
