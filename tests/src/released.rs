//! What earlier releases made, which today's library must still work with.

use crate::left_out;
use crate::process::{attempt, in_repository, output_of, the_cores};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The commit of release 0.1.0.
const FIRST_RELEASE: &str = "6885243a38a66931681378e10ef02e17ff80f22a";

/// The folder of each release in `tests/released`. Its files are never edited.
pub fn releases() -> Vec<PathBuf> {
    released_copies("api.txt").iter().map(|file| file.parent().unwrap().into()).collect()
}

/// Each copy of `file` in `tests/released`. The folder `next` holds formats that no release has had yet.
pub fn released_copies(file: &str) -> Vec<PathBuf> {
    let folders = in_repository("tests/released").read_dir().unwrap();
    let copies = folders.map(|folder| folder.unwrap().path().join(file));
    let copies: Vec<_> = copies.filter(|copy| copy.exists()).collect();
    assert!(!copies.is_empty(), "no release has {file}");
    copies
}

/// A folder with the UCX, CUDA and NCCL plug-ins of release 0.1.0, built from the git history, and
/// with `examples/libpanicking.so`, built on that release's `plenum-components`. Without the history, as
/// in a source archive, the test is [`left_out`].
pub fn first_release_plugins() -> Option<PathBuf> {
    let _cores = the_cores();
    // A test's program lies in PROFILE/deps of the target folder.
    let work = env::current_exe().unwrap().ancestors().nth(3).unwrap().join("release-0.1.0");
    let (archive, source) = (work.join("source.tar"), work.join("source"));
    fs::create_dir_all(&source).unwrap();
    let mut git = Command::new("git");
    git.arg("-C").arg(in_repository(".")).args(["archive", FIRST_RELEASE, "-o"]).arg(&archive);
    if let (false, why) = attempt(&mut git) {
        left_out(&format!("the git history of release 0.1.0 is needed: {}", why.trim_end()));
        return None;
    }
    // The files get the time of the commit, so Cargo builds them only once.
    output_of(Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(&source));
    let (manifest, panicking) = (source.join("tl-ucp/Cargo.toml"), source.join("panicking.rs"));
    fs::copy(in_repository("tests/conformance/examples/panicking.rs"), panicking).unwrap();
    let example =
        "[[example]]\nname = 'panicking'\npath = '../panicking.rs'\ncrate-type = ['cdylib']";
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap() + example).unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--locked", "--lib", "--examples", "--target-dir"])
        .arg(&work)
        .current_dir(&source);
    cargo.args(["ucp", "cuda", "nccl"].map(|name| format!("--package=plenum-tl-{name}")));
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    output_of(cargo.env_remove("CARGO_BUILD_TARGET"));
    Some(work.join("debug"))
}
