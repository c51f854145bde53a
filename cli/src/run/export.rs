//! Making each kind of launcher pass the preload and the settings to all ranks, local and remote.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    process::Command,
};

use plenum_config::run_report;

use super::{
    launcher::{Kind, Launcher},
    preload::Preload,
};
use crate::installed;

/// The variables that the ranks must get, apart from `LD_PRELOAD`.
type Variables = BTreeMap<String, OsString>;

/// What the fork agent, `packaging/module/fork-agent`, preloads.
const AGENT_PRELOAD: &str = "OMPI_PLENUM_PRELOAD";

/// Adds `arguments` to `command`, with whatever gives its ranks `preload` and Plenum's variables.
pub(super) fn export(
    command: &mut Command,
    launcher: &Launcher,
    arguments: &[OsString],
    preload: &Preload,
) {
    let set_here =
        command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into())));
    let variables: Variables = env::vars_os()
        .chain(set_here)
        .filter_map(|(name, value)| {
            Some((name.into_string().ok().filter(|it| is_ours(it))?, value))
        })
        .collect();
    // The modulefile may have set it.
    command.env_remove(AGENT_PRELOAD);
    let kind = launcher.kind;
    match kind {
        Kind::OpenMpi | Kind::Prrte if !launcher.refuses_x(arguments) => {
            by_x(command, arguments, &variables, preload)
        }
        Kind::Hydra | Kind::Intel => by_genv(command, kind, arguments, &variables, preload),
        Kind::Slurm => {
            command.args(with_slurm_exports(arguments, &variables, preload));
            by_environment(command, &variables, preload);
        }
        _ => by_environment(command.args(arguments), &variables, preload),
    }
}

fn is_ours(name: &str) -> bool {
    // The fork agent is a shell script, so a name must be one that a shell takes.
    let is_setting = name.to_ascii_uppercase().split('_').any(|part| part == "UCC")
        && !name.starts_with(|letter: char| letter.is_ascii_digit())
        && name.chars().all(|letter| letter == '_' || letter.is_ascii_alphanumeric())
        && !name.starts_with("OMPI_PLENUM_");
    is_setting || name == run_report::VARIABLE
}

/// The programs of `a : b`, each with its own flags.
fn programs(arguments: &[OsString]) -> impl Iterator<Item = (Option<&str>, &[OsString])> {
    let parts = arguments.split(|argument| argument == ":").enumerate();
    parts.map(|(number, part)| ((number > 0).then_some(":"), part))
}

/// The argument `back` places before `place`, or an empty one.
fn earlier(arguments: &[OsString], place: usize, back: usize) -> &str {
    place.checked_sub(back).and_then(|place| arguments[place].to_str()).unwrap_or_default()
}

/// Open MPI's `-x`, which each program needs for itself.
fn by_x(command: &mut Command, arguments: &[OsString], variables: &Variables, preload: &Preload) {
    let inherited = format!("LD_PRELOAD={}", preload.before_inherited());
    for (colon, part) in programs(arguments) {
        command.args(colon);
        let exports_itself = |export: &str| {
            let name = |text: &str| text.split('=').next().map(str::to_owned);
            part.windows(2)
                .any(|pair| pair[0] == "-x" && pair[1].to_str().and_then(name) == name(export))
        };
        for export in variables.keys().chain([&inherited]).filter(|it| !exports_itself(it)) {
            command.args(["-x", export]);
        }
        for (place, argument) in part.iter().enumerate() {
            let changed = match argument.to_str().filter(|_| earlier(part, place, 1) == "-x") {
                Some("LD_PRELOAD") => Some(inherited.clone()),
                export => export.and_then(|export| preload.in_assignment(export)),
            };
            command.arg(changed.map_or(argument.clone(), Into::into));
        }
    }
}

/// Hydra's `-genv`, which holds in spite of `-genvnone` and `-genvlist`. The user's own `-genv` and
/// `-env` come later, and win.
fn by_genv(
    command: &mut Command,
    kind: Kind,
    arguments: &[OsString],
    variables: &Variables,
    preload: &Preload,
) {
    let set_all = |command: &mut Command, flag: &str| {
        for (name, value) in variables {
            command.args([flag, name]).arg(value);
        }
        command.args([flag, "LD_PRELOAD", &preload.before_inherited()]);
    };
    let is_flag = |text: &str, names: [&str; 2]| {
        text.starts_with('-') && names.contains(&text.trim_start_matches('-'))
    };
    let sets = |text: &str| is_flag(text, ["genv", "env"]);
    set_all(command, "-genv");
    for (colon, part) in programs(arguments) {
        command.args(colon);
        // With Intel's, these two flags also drop what `-genv` sets.
        let filters = |argument: &str| is_flag(argument, ["envnone", "envlist"]);
        if kind == Kind::Intel && part.iter().filter_map(|it| it.to_str()).any(filters) {
            set_all(command, "-env");
        }
        for (place, argument) in part.iter().enumerate() {
            let changed = argument.to_str().and_then(|text| {
                if sets(earlier(part, place, 2)) && earlier(part, place, 1) == "LD_PRELOAD" {
                    Some(preload.before(text))
                } else if sets(earlier(part, place, 1)) {
                    preload.in_assignment(text)
                } else {
                    let (flag, assignment) = text.split_once('=').filter(|it| sets(it.0))?;
                    Some(format!("{flag}={}", preload.in_assignment(assignment)?))
                }
            });
            command.arg(changed.map_or(argument.clone(), Into::into));
        }
    }
}

/// The arguments of `srun`, with ours in every `--export`.
fn with_slurm_exports(
    arguments: &[OsString],
    variables: &Variables,
    preload: &Preload,
) -> Vec<OsString> {
    let changed = |place: usize, text: &str| match text.strip_prefix("--export=") {
        Some(list) => Some(format!("--export={}", slurm_list(list, variables, preload))),
        None => (earlier(arguments, place, 1) == "--export")
            .then(|| slurm_list(text, variables, preload)),
    };
    let arguments = arguments.iter().enumerate().map(|(place, argument)| {
        argument.to_str().and_then(|text| changed(place, text)).map_or(argument.clone(), Into::into)
    });
    arguments.collect()
}

/// A list of variables for Slurm to export, with ours. They go by name, since a value may hold a comma.
fn slurm_list(list: &str, variables: &Variables, preload: &Preload) -> String {
    let is_nothing = |item: &&str| ["", "NONE", "NIL"].contains(&&*item.to_ascii_uppercase());
    let items = list.split(',').filter(|item| !is_nothing(item));
    let mut items: Vec<_> =
        items.map(|item| preload.in_assignment(item).unwrap_or(item.into())).collect();
    if !items.iter().any(|item| item.eq_ignore_ascii_case("ALL")) {
        for name in variables.keys().map(String::as_str).chain(["LD_PRELOAD"]) {
            if !items.iter().any(|item| item.split('=').next() == Some(name)) {
                items.push(name.into());
            }
        }
    }
    items.join(",")
}

/// For a command that may start any launcher later. Hydra and `srun` pass on the environment unasked.
/// Open MPI passes on only names that start with `OMPI_`, and its two versions need different
/// means, neither of which conflicts with a script's own `-x`, `--tune` or `mca_base_env_list`.
fn by_environment(command: &mut Command, variables: &Variables, preload: &Preload) {
    command.env("LD_PRELOAD", preload.before_inherited());
    for name in ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"] {
        if let Ok(list) = env::var(name) {
            command.env(name, slurm_list(&list, variables, preload));
        }
    }
    let left_behind = variables.iter().filter(|(name, _)| !name.starts_with("OMPI_"));
    let names: Vec<_> = left_behind.clone().map(|(name, _)| name.as_str()).collect();

    // Open MPI 5 has a list of patterns.
    const PATTERNS: &str = "PMIX_MCA_pmdl_ompi_include_envars";
    let before = env::var(PATTERNS).unwrap_or("OMPI_*,OPAL_*".into());
    let others = names.iter().copied().filter(|name| !name.starts_with("UCC_"));
    let patterns: Vec<_> = [&before, "LD_PRELOAD", "UCC_*"].into_iter().chain(others).collect();
    command.env(PATTERNS, patterns.join(","));

    // Open MPI 4 starts each rank through our agent, which reads copies under names that do travel.
    const AGENT: &str = "OMPI_MCA_orte_fork_agent";
    let Some(agent) = installed::fork_agent() else { return };
    let mut agents = agent.into_os_string();
    if let Some(theirs) = env::var_os(AGENT).filter(|theirs| *theirs != agents) {
        agents.extend([OsStr::new(" "), &theirs]);
    }
    command.env(AGENT, agents).env(AGENT_PRELOAD, preload.alone());
    command.env("OMPI_PLENUM_NAMES", names.join(" "));
    command.envs(left_behind.map(|(name, value)| (format!("OMPI_PLENUM_{name}"), value)));
}
