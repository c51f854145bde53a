//! The installed tree, as a linker, a loader and a build system see it.

use plenum_tests::{Install, has_program, in_repository, output_of};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

const PUBLIC_FUNCTIONS: &str = "
    init_version finalize get_version get_version_string status_string lib_get_attr
    lib_config_read lib_config_modify lib_config_release lib_config_print
    context_config_read context_config_modify context_config_release context_config_print
    context_create context_destroy context_progress context_get_attr
    team_create_post team_create_test team_destroy team_get_attr
    collective_init collective_post collective_finalize collective_init_and_post
    collective_triggered_post
    ee_create ee_destroy ee_get_event ee_ack_event ee_set_event ee_wait
    dt_create_generic dt_destroy mem_map mem_unmap";

#[test]
fn exactly_the_public_functions_are_exported() {
    let Some(plenum) = Install::plenum() else { return };
    let public: BTreeSet<_> =
        PUBLIC_FUNCTIONS.split_whitespace().map(|name| format!("ucc_{name}")).collect();
    assert_eq!(public.len(), 37);
    let symbols =
        output_of(Command::new("nm").args(["-DP", "--defined-only"]).arg(plenum.library()));
    let exported = symbols.lines().filter_map(|line| line.split(' ').next()).map(String::from);
    assert_eq!(exported.collect::<BTreeSet<_>>(), public);
}

/// The values of one kind of entry in a library's dynamic section.
fn dynamic_entries(library: &Path, kind: &str) -> Vec<String> {
    let headers = output_of(Command::new("objdump").arg("-p").arg(library));
    headers.lines().filter_map(|line| Some(line.trim().strip_prefix(kind)?.trim().into())).collect()
}

#[test]
fn the_soname_is_the_references() {
    let Some(plenum) = Install::plenum() else { return };
    assert_eq!(dynamic_entries(&plenum.library(), "SONAME"), ["libucc.so.1"]);
}

#[test]
fn the_library_and_the_layer_need_only_libc_libgcc_and_the_loader() {
    let Some(plenum) = Install::plenum() else { return };
    for library in [plenum.library(), plenum.layer()] {
        let mut needed = dynamic_entries(&library, "NEEDED");
        needed.retain(|name| name != "libgcc_s.so.1" && !name.starts_with("ld-linux"));
        assert_eq!(needed, ["libc.so.6"], "{}", library.display());
    }
}

fn assert_runs_on(plenum: &Install, program: &Path) {
    let lib = plenum.prefix.join("lib");
    let version = output_of(Command::new(program).env("LD_LIBRARY_PATH", lib));
    assert!(version.starts_with("1.8.0"), "{version}");
}

#[test]
fn a_program_builds_through_pkg_config() {
    let Some(plenum) = Install::plenum().filter(|_| has_program("pkg-config")) else { return };
    let flags = output_of(
        Command::new("pkg-config")
            .args(["--cflags", "--libs", "ucc = 1.8.0"])
            .env("PKG_CONFIG_PATH", plenum.prefix.join("lib/pkgconfig")),
    );
    let build = tempfile::tempdir().unwrap();
    let source = in_repository("tests/c/consumer/main.c");
    output_of(Command::new("cc").arg(source).args(flags.split_whitespace()).current_dir(&build));
    assert_runs_on(&plenum, &build.path().join("a.out"));
}

#[test]
fn a_program_builds_through_cmake() {
    let Some(plenum) = Install::plenum().filter(|_| has_program("cmake")) else { return };
    let build = tempfile::tempdir().unwrap();
    output_of(
        Command::new("cmake")
            .arg(in_repository("tests/c/consumer"))
            .env("CMAKE_PREFIX_PATH", &plenum.prefix)
            .current_dir(&build),
    );
    output_of(Command::new("cmake").args(["--build", "."]).current_dir(&build));
    assert_runs_on(&plenum, &build.path().join("consumer"));
}
