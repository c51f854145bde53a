//! The two routes from an MPI to Plenum, and the libraries and switches of each.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::launcher::{Kind, Launcher, output_of};
use crate::{installed, output::note};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Route {
    /// Plenum's layer over the profiling interface, for any MPI
    Mpi,
    /// Open MPI's own UCC component
    Ucc,
}

impl Route {
    /// A command line that switches Open MPI's UCC component off is meant to run without Plenum.
    pub(super) fn default_for(launcher: &Launcher, arguments: &[OsString]) -> Self {
        let given = arguments
            .windows(2)
            .rfind(|pair| pair[0] == "coll_ucc_enable")
            .map(|pair| pair[1].clone());
        let switch = given.or_else(|| env::var_os("OMPI_MCA_coll_ucc_enable"));
        let is_off = launcher.kind == Kind::OpenMpi
            && switch.is_some_and(|value| value == "0" || value == "false");
        if launcher.is_for_openshmem() || is_off { Self::Ucc } else { Self::Mpi }
    }

    /// The files to preload. The layer comes with `libucc.so.1`, for OpenSHMEM and UCC's own clients.
    pub(super) fn libraries(self, library: Option<PathBuf>) -> Result<Vec<PathBuf>> {
        Ok(match (self, library) {
            (_, Some(file)) => {
                vec![file.canonicalize().with_context(|| format!("--library {}", file.display()))?]
            }
            (Self::Ucc, None) => vec![installed::library().context(
                "there is no libucc.so.1 beside this program: run `make install`, or give --library \
                 (a Rust program needs -n instead)",
            )?],
            (Self::Mpi, None) => {
                let layer = installed::layer().context(
                    "there is no libplenum_mpi.so beside this program: run `make install`, or give \
                     --library with a libucc.so.1 (a Rust program needs -n instead)",
                )?;
                [layer].into_iter().chain(installed::library()).collect()
            }
        })
    }

    /// The variables that make Open MPI use UCC wherever it can, but for those that the user has set.
    /// Under the layer, a call that is passed on must reach the MPI's own algorithms.
    pub(super) fn switches(self, arguments: &[OsString]) -> Vec<(String, &'static str)> {
        let frameworks = if self == Self::Ucc { &["coll", "scoll"][..] } else { &["scoll"] };
        let switches = frameworks.iter().flat_map(|framework| {
            [(format!("{framework}_ucc_enable"), "1"), (format!("{framework}_ucc_priority"), "100")]
        });
        switches
            .filter(|(name, _)| !arguments.iter().any(|argument| argument == name.as_str()))
            .map(|(name, value)| (format!("OMPI_MCA_{name}"), value))
            .filter(|(variable, _)| env::var_os(variable).is_none())
            .collect()
    }
}

/// Fails if the MPI of `launcher` has no UCC component, because the job would run without Plenum.
pub(super) fn check_has_ucc(launcher: &Launcher, library: &Path) -> Result<()> {
    let Some(version) = &launcher.version else { return Ok(()) };
    let name = launcher.program.display();
    ensure!(
        launcher.kind == Kind::OpenMpi,
        "{name} is not Open MPI's, and only that calls UCC. Use --via mpi"
    );
    let (lister, framework, other_way) = match launcher.is_for_openshmem() {
        true => ("oshmem_info", "scoll", ""),
        false => ("ompi_info", "coll", "--via mpi, or "),
    };
    let lister = launcher.sibling(lister);
    let mut command = Command::new(&lister);
    // A dynamic UCC component is listed only if some libucc.so.1 can be loaded.
    command.arg("--parsable").env("LD_PRELOAD", library);
    match output_of(command) {
        Ok(listing) => ensure!(
            listing.contains(&format!("mca:{framework}:ucc:")),
            "{version} was built without UCC ({} lists no {framework} component ucc), so it would \
             not use Plenum. Use {other_way}one that was configured --with-ucc, such as conda-forge's",
            lister.display()
        ),
        Err(cause) => note!("cannot tell whether {name} has UCC: {}: {cause}", lister.display()),
    }
    Ok(())
}
