//! The library as a file, and in processes that have no MPI.

use crate::collectives::{MOVING, REDUCING};
use plenum_tests::{Install, has_program, output_of};
use std::collections::BTreeSet;
use std::process::Command;
use tempfile::TempDir;

fn inspect(tool: &str, flags: &[&str]) -> Option<String> {
    let layer = Install::plenum()?.layer();
    has_program(tool).then(|| output_of(Command::new(tool).args(flags).arg(layer)))
}

#[test]
fn it_needs_only_the_c_library() {
    let Some(headers) = inspect("objdump", &["-p"]) else { return };
    let needed = headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED"));
    let needed: Vec<_> = needed.map(str::trim).filter(|it| !it.starts_with("ld-linux")).collect();
    assert_eq!(BTreeSet::from_iter(needed), BTreeSet::from(["libc.so.6", "libgcc_s.so.1"]));

    let undefined = inspect("nm", &["-D", "--undefined-only"]).unwrap();
    assert!(!undefined.to_lowercase().contains("mpi"), "{undefined}");
}

#[test]
fn it_exports_both_names_of_what_it_serves_and_nothing_but_mpi() {
    let Some(symbols) = inspect("nm", &["-D", "--defined-only", "-j"]) else { return };
    let exported: BTreeSet<_> = symbols.lines().map(str::to_lowercase).collect();
    let foreign = |name: &&String| !name.starts_with("mpi_") && !name.starts_with("pmpi_");
    assert_eq!(exported.iter().find(foreign), None);

    let counted = MOVING.iter().chain(REDUCING).flat_map(|it| [it.to_string(), format!("{it}_c")]);
    let others =
        ["barrier", "init", "init_thread", "comm_free", "comm_disconnect", "comm_set_name"];
    for name in counted.chain(others.map(String::from)) {
        let both = ["mpi", "pmpi"].iter().all(|it| exported.contains(&format!("{it}_{name}")));
        assert!(both, "{name} is missing from:\n{symbols}");
    }
    // mpi4py takes this one as proof that an MPI is loaded.
    assert!(!exported.contains("mpi_get_version"));
}

#[test]
fn a_process_without_an_mpi_notices_nothing() {
    let Some(install) = Install::plenum() else { return };
    let folder = TempDir::new().unwrap();
    let script = "grep -q libplenum_mpi /proc/$$/maps && grep Threads /proc/$$/status && ls";
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(&folder).env("LD_PRELOAD", install.layer());
    shell.envs([
        ("UCC_LOG_LEVEL", "debug"),
        ("UCC_SUMMARY", "yes"),
        ("UCC_SUMMARY_FILE", "summary"),
    ]);
    assert_eq!(output_of(&mut shell), "Threads:\t1\n");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
