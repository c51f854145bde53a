//! Making a launcher's ranks load this `libucc.so.1`, and Open MPI use it.

use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use plenum::Settings;

use crate::output::note;

/// What makes Open MPI and its OpenSHMEM use UCC for every collective that it offers.
const SWITCHES: [(&str, &str); 4] = [
    ("coll_ucc_enable", "1"),
    ("coll_ucc_priority", "100"),
    ("scoll_ucc_enable", "1"),
    ("scoll_ucc_priority", "100"),
];

/// `libucc.so.1` of the tree that this program is installed in, or of its build folder.
pub(crate) fn installed_library() -> Option<PathBuf> {
    let folder = env::current_exe().ok()?.parent()?.to_owned();
    let multiarch = format!("../lib/{}-linux-gnu/libucc.so.1", env::consts::ARCH);
    let places = ["../lib/libucc.so.1", "../lib64/libucc.so.1", &multiarch, "libucc.so"];
    places.iter().find_map(|place| folder.join(place).canonicalize().ok())
}

/// The variable that adds the plug-ins beside `library` to those that the settings name. A Rust
/// program does not load that library, so it would look only beside its own file.
pub(crate) fn component_path(library: &Path) -> Option<(&'static str, OsString)> {
    let folder = Some(library.with_file_name("plenum")).filter(|folder| folder.is_dir())?;
    let mut folders = Settings::read_quietly(None, None).0.component_path;
    folders.push(glob::Pattern::escape(folder.to_str()?).into());
    Some(("UCC_COMPONENT_PATH", env::join_paths(folders).ok()?))
}

/// Adds `arguments` to `command`, with the flags and variables that make its ranks use `library`.
pub(crate) fn preload(
    command: &mut Command,
    arguments: &[OsString],
    library: Option<PathBuf>,
) -> Result<()> {
    let library = match library {
        Some(file) => {
            file.canonicalize().with_context(|| format!("--library {}", file.display()))?
        }
        None => installed_library().context(
            "there is no libucc.so.1 beside this program: run `make install`, or give --library \
             (a Rust program needs -n instead)",
        )?,
    };
    command.envs(component_path(&library));
    let shown = library.display();
    let library =
        library.to_str().filter(|path| !path.contains([' ', ':'])).with_context(|| {
            format!("LD_PRELOAD cannot hold {shown}: move it to a path with no space or colon")
        })?;
    let prepended = |others: &str| {
        if others.is_empty() { library.into() } else { format!("{library}:{others}") }
    };
    let preload = prepended(&env::var("LD_PRELOAD").unwrap_or_default());

    // Leave a switch alone if the user has set it.
    for (name, value) in SWITCHES {
        let variable = format!("OMPI_MCA_{name}");
        if env::var_os(&variable).is_none() && !arguments.iter().any(|argument| argument == name) {
            command.env(variable, value);
        }
    }
    let program = PathBuf::from(command.get_program());
    let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
    match name.split('.').next().unwrap_or_default() {
        "mpirun" | "mpiexec" | "orterun" => check_open_mpi(&program, "ompi_info", "coll", library)?,
        "oshrun" | "shmemrun" => check_open_mpi(&program, "oshmem_info", "scoll", library)?,
        "prterun" => {}
        _ => {
            command.args(arguments).env("LD_PRELOAD", preload);
            return Ok(());
        }
    }

    let set_here = command.get_envs().map(|(name, _)| name.to_owned());
    let names = env::vars_os().map(|(name, _)| name).chain(set_here);
    let is_ours = |name: &String| name.to_ascii_uppercase().split('_').any(|part| part == "UCC");
    let names = names.filter_map(|name| name.into_string().ok()).filter(is_ours);
    let names = BTreeSet::from_iter(names).into_iter();
    let exported: Vec<_> = names.chain([format!("LD_PRELOAD={preload}")]).collect();
    // In `mpirun a : b`, each program needs its own `-x` flags.
    for (number, part) in arguments.split(|argument| argument == ":").enumerate() {
        command.args((number > 0).then_some(":"));
        let exports_itself = |export: &str| {
            let name = |text: &str| text.split('=').next().map(str::to_owned);
            part.windows(2)
                .any(|pair| pair[0] == "-x" && pair[1].to_str().and_then(name) == name(export))
        };
        for export in exported.iter().filter(|export| !exports_itself(export)) {
            command.args(["-x", export]);
        }
        for (place, argument) in part.iter().enumerate() {
            let export = argument.to_str().filter(|_| place > 0 && part[place - 1] == "-x");
            match export.and_then(|export| export.strip_prefix("LD_PRELOAD")) {
                Some("") => command.arg(format!("LD_PRELOAD={preload}")),
                Some(rest) if rest.starts_with('=') => {
                    command.arg(format!("LD_PRELOAD={}", prepended(&rest[1..])))
                }
                _ => command.arg(argument),
            };
        }
    }
    Ok(())
}

/// Fails if this Open MPI has no UCC component, because the job would silently run without Plenum.
fn check_open_mpi(launcher: &Path, lister: &str, framework: &str, library: &str) -> Result<()> {
    let output = |command: &mut Command| {
        let output = command.stdin(Stdio::null()).output()?;
        std::io::Result::Ok(
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        )
    };
    let name = launcher.display();
    let version = output(Command::new(launcher).arg("--version"))
        .with_context(|| format!("cannot start {name}"))?;
    let version =
        version.lines().find(|line| line.contains("Open MPI") || line.contains("OpenRTE"));
    let version =
        version.with_context(|| format!("{name} is not Open MPI's, and only that calls UCC"))?;

    let path = env::var_os("PATH").unwrap_or_default();
    let on_path =
        env::split_paths(&path).map(|folder| folder.join(launcher)).find(|file| file.is_file());
    let file = on_path.filter(|_| launcher.components().count() == 1).unwrap_or(launcher.into());
    let lister_file = file.canonicalize().unwrap_or(file).with_file_name(lister);
    // Preload here too: a dynamic UCC component is listed only if some libucc.so.1 can be loaded.
    match output(Command::new(&lister_file).arg("--parsable").env("LD_PRELOAD", library)) {
        Ok(listing) => ensure!(
            listing.contains(&format!("mca:{framework}:ucc:")),
            "{version} was built without UCC ({} lists no {framework} component ucc), so it would \
             not use Plenum. Use one that was configured --with-ucc, such as conda-forge's",
            lister_file.display()
        ),
        Err(cause) => {
            note!("cannot tell whether {name} has UCC: {}: {cause}", lister_file.display())
        }
    }
    Ok(())
}
