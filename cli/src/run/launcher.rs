//! Finding out whose launcher a command is.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};

/// The ways in which launchers pass variables to their ranks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Open MPI's `mpirun` and `oshrun`.
    OpenMpi,
    /// `prterun`, which takes Open MPI's flags but belongs to no MPI.
    Prrte,
    /// The `mpiexec` of MPICH and its descendants.
    Hydra,
    /// Intel MPI's own Hydra.
    Intel,
    /// `srun`.
    Slurm,
    /// A job script, a program, or a launcher that is unknown here.
    Other,
}

/// A command that starts a job.
pub(super) struct Launcher {
    pub(super) program: PathBuf,
    pub(super) kind: Kind,
    /// What it says it is, if it was asked.
    pub(super) version: Option<String>,
}

impl Launcher {
    /// Several MPIs use the same names, so the name only shows that it is safe to ask for the
    /// version. A job script would run instead of answering.
    pub(super) fn identify(program: &Path) -> Result<Self> {
        let known = |kind, version| Ok(Self { program: program.into(), kind, version });
        match launcher_name(program) {
            None => return known(Kind::Other, None),
            Some("srun") => return known(Kind::Slurm, None),
            Some("prterun") => return known(Kind::Prrte, None),
            Some(_) => {}
        }
        let mut command = Command::new(program);
        command.arg("--version");
        let text =
            output_of(command).with_context(|| format!("cannot start {}", program.display()))?;
        let line = |mark: &str| text.lines().find(|line| line.contains(mark)).map(str::trim);
        if let Some(version) = line("Open MPI").or(line("OpenRTE")) {
            known(Kind::OpenMpi, Some(version.into()))
        } else if let Some(version) = line("Intel(R) MPI") {
            known(Kind::Intel, Some(version.into()))
        } else if line("HYDRA").is_some() {
            let number = line("Version:").and_then(|line| line.split_whitespace().nth(1));
            known(Kind::Hydra, Some(format!("MPICH's Hydra {}", number.unwrap_or_default())))
        } else {
            known(Kind::Other, Some(text.lines().next().unwrap_or_default().into()))
        }
    }

    /// Whether it starts OpenSHMEM programs. It is the same file as `mpirun`, so only the name tells.
    pub(super) fn is_for_openshmem(&self) -> bool {
        matches!(launcher_name(&self.program), Some("oshrun" | "shmemrun"))
    }

    /// The program `name` of the same installation, or else of the path.
    pub(super) fn sibling(&self, name: &str) -> PathBuf {
        let file = file_of(&self.program).and_then(|file| file.canonicalize().ok());
        file.unwrap_or_default().with_file_name(name)
    }

    /// Whether this is an Open MPI before 5 with a `mca_base_env_list`, which then ends a job that
    /// has `-x`. A site's or a user's file may set that list, so it takes `ompi_info` to tell.
    pub(super) fn refuses_x(&self, arguments: &[OsString]) -> bool {
        let number = self.version.as_deref().and_then(|line| line.split(") ").nth(1));
        let major = number.and_then(|number| number.split('.').next()?.parse::<u32>().ok());
        let is_set = || {
            let mut command = Command::new(self.sibling("ompi_info"));
            command.args("--parsable --param mca base --level 9".split(' '));
            let listing = output_of(command).unwrap_or_default();
            let mut values =
                listing.lines().filter_map(|it| it.split_once(":mca_base_env_list:value:"));
            values.any(|(_, value)| !value.is_empty())
        };
        major.is_some_and(|major| major < 5)
            && (arguments.iter().any(|argument| argument == "mca_base_env_list") || is_set())
    }
}

/// The launcher whose name `program` has, or links to, as with `mpirun.openmpi`.
pub(super) fn launcher_name(program: &Path) -> Option<&'static str> {
    const NAMES: [&str; 7] =
        ["mpirun", "mpiexec", "orterun", "oshrun", "shmemrun", "prterun", "srun"];
    let name = |file: &Path| {
        let name = file.file_name().and_then(OsStr::to_str).filter(|it| !it.ends_with(".sh"))?;
        NAMES.into_iter().find(|&known| name.split('.').next() == Some(known))
    };
    name(program).or_else(|| name(&file_of(program)?.canonicalize().ok()?))
}

/// The file that a shell would run for `program`.
pub(super) fn file_of(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return program.is_file().then(|| program.into());
    }
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// What `command` prints on stdout and stderr, whatever its exit status.
pub(super) fn output_of(mut command: Command) -> io::Result<String> {
    let (mut reader, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // The command holds the writing ends, which would keep the pipe open.
    drop(command);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    // This fails if SIGCHLD is ignored, and then there is nothing to reap.
    _ = child.wait();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
