//! Finds which of UCX's settings the user has made, so that Plenum does not override them.

#![forbid(unsafe_code)]

use std::{
    env, fs,
    path::{Path, PathBuf},
};

/// The names of the settings in the environment and in every `ucx.conf`.
pub(crate) struct UserSettings {
    /// What comes before `_UCX_` in the names that apply to this worker alone.
    pub(crate) prefix: String,
    names: Vec<String>,
}

impl UserSettings {
    /// `caller` is the prefix of the caller's settings, and `library` the file of UCX's `libucs`.
    pub(crate) fn read(caller: Option<&str>, library: Option<PathBuf>) -> Self {
        let files: Vec<_> = (folders(library.as_deref()))
            .filter_map(|folder| fs::read_to_string(folder.join("ucx.conf")).ok())
            .collect();
        let in_files = (files.iter().flat_map(|file| file.lines()))
            .filter_map(|line| Some(line.split_once('=')?.0.trim().to_owned()));
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).chain(in_files);
        let names: Vec<_> = names.filter(|name| name.contains("UCX_")).collect();

        // UCX takes one prefix. The reference UCC gives it `OMPI_UCC`, and users also write `OMPI`.
        let is_used =
            |prefix: &str| names.iter().any(|it| it.starts_with(&format!("{prefix}_UCX_")));
        let long = caller.map_or("UCC".into(), |caller| format!("{caller}_UCC"));
        let prefix =
            caller.filter(|short| is_used(short) && !is_used(&long)).map_or(long, Into::into);
        Self { prefix, names }
    }

    /// Whether `UCX_name` is set.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.contains(&format!("UCX_{name}"))
    }

    /// The same for a setting of UCX's protocols, which unlike those of its transports take the prefix.
    pub(crate) fn has_for_protocols(&self, name: &str) -> bool {
        self.has(name) || self.names.contains(&format!("{}_UCX_{name}", self.prefix))
    }
}

/// Where UCX looks for `ucx.conf`. Beside the library that is `../etc` in 1.13, and later `../etc/ucx`.
fn folders(library: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let beside =
        library.and_then(Path::parent).map(|lib| ["../etc", "../etc/ucx"].map(|to| lib.join(to)));
    let named = ["HOME", "UCX_CONFIG_DIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    beside.into_iter().flatten().chain(named).chain(["/etc/ucx".into(), ".".into()])
}
