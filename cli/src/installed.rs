//! The files that are installed with this program.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use plenum::Settings;

/// The file name of the MPI layer.
pub(crate) const LAYER: &str = "libplenum_mpi.so";

/// `libucc.so.1` of the tree that this program is installed in, or of its build folder.
pub(crate) fn library() -> Option<PathBuf> {
    in_libdir("libucc.so.1").or_else(|| beside_program("libucc.so"))
}

/// The MPI layer, from the same places.
pub(crate) fn layer() -> Option<PathBuf> {
    in_libdir(LAYER).or_else(|| beside_program(LAYER))
}

/// The script through which Open MPI 4 starts ranks that must get variables from a job script.
pub(crate) fn fork_agent() -> Option<PathBuf> {
    beside_program("../share/plenum/fork-agent")
}

/// The variable that adds the plug-ins beside `library` to those that the settings name. A Rust
/// program does not load that library, so it would look only beside its own file.
pub(crate) fn component_path(library: &Path) -> Option<(&'static str, OsString)> {
    let folder = Some(library.with_file_name("plenum")).filter(|folder| folder.is_dir())?;
    let mut folders = Settings::read_quietly(None, None).0.component_path;
    folders.push(glob::Pattern::escape(folder.to_str()?).into());
    Some(("UCC_COMPONENT_PATH", env::join_paths(folders).ok()?))
}

fn in_libdir(name: &str) -> Option<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let found = |folder: &&str| beside_program(&format!("../{folder}/{name}"));
    ["lib", "lib64", &multiarch].iter().find_map(found)
}

fn beside_program(path: &str) -> Option<PathBuf> {
    env::current_exe().ok()?.parent()?.join(path).canonicalize().ok()
}
