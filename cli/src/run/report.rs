//! Learning whether a job has used Plenum, and saying so if it has not.

use std::{env, fs, os::unix::process::ExitStatusExt, path, path::PathBuf, process::ExitStatus};

use plenum_config::run_report;
use tempfile::TempPath;

use super::route::Route;
use crate::output::note;

/// An empty file, to which rank 0 of the job appends. It is removed with this value.
pub(super) struct Report(TempPath);

impl Report {
    /// Makes the file where the job's other hosts probably see it too.
    pub(super) fn new() -> Option<Self> {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.filter(|folder| folder.is_absolute());
        let home = env::home_dir().filter(|folder| folder.is_dir());
        let cache = cache.or(home.map(|home| home.join(".cache"))).map(|it| it.join("plenum"));
        let file = cache.into_iter().chain([env::temp_dir()]).find_map(|folder| {
            fs::create_dir_all(&folder).ok()?;
            tempfile::Builder::new()
                .prefix("plenum-run-")
                .tempfile_in(path::absolute(folder).ok()?)
                .ok()
        });
        if file.is_none() {
            note!(
                "cannot tell whether the job uses Plenum: no cache or temporary folder is writable"
            );
        }
        file.map(|file| Self(file.into_temp_path()))
    }

    pub(super) fn variable(&self) -> (&'static str, &path::Path) {
        (run_report::VARIABLE, &self.0)
    }

    /// Says so if no rank has written to the file.
    pub(super) fn conclude(self, route: Route, status: ExitStatus) {
        // Opening, unlike `stat`, makes NFS fetch what another host has written.
        if fs::read(&self.0).is_ok_and(|lines| !lines.is_empty()) {
            // The job script of another `plenum run` may have started this one.
            return run_report::note_use();
        }
        if status.signal().is_some() {
            return;
        }
        let causes = match route {
            _ if !status.success() => {
                "The job may have failed before MPI_Init, or the launcher dropped LD_PRELOAD"
            }
            Route::Mpi => {
                "The launcher may have dropped LD_PRELOAD, or the program links its MPI statically or never called MPI_Init"
            }
            Route::Ucc => {
                "The launcher may have dropped LD_PRELOAD, or the program never started an Open MPI or OpenSHMEM that was built with UCC"
            }
        };
        let folder = self.0.parent().unwrap_or(&self.0).display();
        note!(
            "no rank used Plenum. {causes}. (It cannot be seen from here if the job is only queued, \
             or if rank 0's host does not share {folder}.)"
        );
    }
}
