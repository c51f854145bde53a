//! The built-in and plug-in transports: which there are, and what each can run here.

use plenum::{Library, Machine};
use plenum_collectives::{
    Algorithm,
    select::{HIERARCHY, SHM_SCORE},
};
use plenum_tl_shm::Shm;

use crate::output::table;

pub(super) fn describe(library: &Library) -> String {
    let allowed = |name: &str, state: String| match library.settings().tls.allows(name) {
        true => state,
        false => format!("switched off by UCC_TLS; otherwise {state}"),
    };
    let built_in =
        |name: &str, score: String, state| [name.into(), score, "built in".into(), state];
    let mut rows = vec![
        built_in("self", "-".into(), "ready: teams of one".into()),
        built_in("shm", SHM_SCORE.to_string(), allowed("shm", "ready: shared memory".into())),
    ];
    for component in library.components() {
        let state = match (component.name(), component.probe()) {
            (Some(name), Ok(about)) => allowed(name, format!("ready: {about}")),
            (Some(_), Err(reason)) => format!("cannot run: {reason}"),
            (None, outcome) => {
                format!("skipped: {}", outcome.unwrap_or_else(|why| why.to_string()))
            }
        };
        let score = component.score().map_or("-".into(), |score| score.to_string());
        let name = component.name().unwrap_or("-").into();
        rows.push([name, score, component.path().display().to_string(), state]);
    }
    let hint = match library.components() {
        [] => "\n  No plug-in was found, so jobs stay on one host. `make install` adds them.",
        _ => "",
    };
    table(["Name", ">Score", "File", "State"], rows) + hint + &small_segment_hint()
}

/// Says so if a rank for each CPU could not share memory at full speed from inside containers.
fn small_segment_hint() -> String {
    let ranks = Machine::detect().cpus.len().max(2);
    match Shm::has_room_for_named(ranks - 1) {
        true => String::new(),
        false => format!(
            "\n  /dev/shm is small: {ranks} ranks in user or PID namespaces of their own, as under Apptainer, \
             would get a small segment, and slower long messages."
        ),
    }
}

/// The name and score of each plug-in for host memory that can run here and that `UCC_TLS` allows.
pub(crate) fn usable_links(library: &Library) -> impl Iterator<Item = (&str, u32)> {
    let usable =
        library.components().iter().filter(|one| !one.is_for_gpus() && one.probe().is_ok());
    let named = usable.filter_map(|one| one.name().zip(one.score()));
    named.filter(|(name, _)| library.settings().tls.allows(name))
}

/// Whether a rule of `transport` may choose `algorithm`. Shared memory has a hierarchy of its own.
pub(crate) fn runs(transport: &str, algorithm: &Algorithm) -> bool {
    transport == "shm" || algorithm.hierarchical == (transport == HIERARCHY)
}
