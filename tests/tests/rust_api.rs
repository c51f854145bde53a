//! The documented Rust API still has all that each release had.

use plenum_tests::{has_program, in_repository, output_of, releases};
use std::{collections::HashSet, fs, path::Path, process::Command};

#[test]
fn every_released_item_keeps_its_path_and_signature() {
    if !has_program("python3") {
        return;
    }
    // The folder that `make lint` uses, where the dependencies are checked already.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "doc",
        "--offline",
        "--no-deps",
        "--lib",
        "-p",
        "plenum",
        "-p",
        "plenum-components",
    ]);
    cargo.arg("--target-dir").arg(target).current_dir(in_repository("."));
    output_of(cargo.env_remove("CARGO_BUILD_TARGET").env_remove("RUSTDOCFLAGS"));

    let present =
        output_of(Command::new(in_repository("tests/public-api")).arg(target.join("doc")));
    let present: HashSet<_> = present.lines().collect();
    for release in releases() {
        let released = fs::read_to_string(release.join("api.txt")).unwrap();
        let lost: Vec<_> = released.lines().filter(|line| !present.contains(line)).collect();
        assert!(lost.is_empty(), "lost or changed since {release:?}:\n{}", lost.join("\n"));
    }
}
