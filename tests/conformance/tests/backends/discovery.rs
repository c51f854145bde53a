//! Which files are taken as plug-ins, and what is said of the others.

use std::{fs, path::Path, process::Command};

use plenum_tests::{has_program, output_of, the_cores};

use crate::{PROGRAM, socket_plugin};

/// Runs every collective on the transport `socket`. Gives whether that worked, and what was logged.
fn run(component_path: &str, working_directory: &Path) -> (bool, String) {
    let mut job = Command::new(PROGRAM);
    job.args(["job", "backends=socket", "sizes=2", "rows=defaults", "rounds=2"]);
    job.env("UCC_COMPONENT_PATH", component_path).env("UCC_TLS", "socket");
    let output = job.current_dir(working_directory).output().unwrap();
    let passed = output.status.success() && output.stdout.ends_with(b"passed defaults 36\n");
    (passed, String::from_utf8(output.stderr).unwrap())
}

fn install(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    fs::copy(socket_plugin(), folder.join("libplenum_tl_socket.so")).unwrap();
}

#[test]
fn a_pattern_finds_the_plugin_and_each_bad_file_gets_one_line() {
    let (_cores, root) = (the_cores(), tempfile::tempdir().unwrap());
    if !has_program("cc") {
        return;
    }
    let folder = root.path().join("site-1.0");
    install(&folder);
    let file = |name: &str| folder.join(format!("libplenum_tl_{name}.so"));
    let compile = |name, code: &str| {
        let source = root.path().join("source.c");
        fs::write(&source, code).unwrap();
        output_of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(file(name)).arg(source));
    };
    fs::write(file("text"), "not a shared object\n".repeat(10)).unwrap();
    fs::copy(socket_plugin(), file("twin")).unwrap();
    compile("other", "int unrelated;");
    compile("future", "unsigned version = 999; void *plenum_component(void) { return &version; }");
    compile("null", "void *plenum_component(void) { return 0; }");
    compile("needy", "void *absent(void); void *plenum_component(void) { return absent(); }");

    let (passed, log) =
        run(&format!("/no/such/folder:{}/site-*", root.path().display()), root.path());
    assert!(passed, "{log}");
    let reasons = [
        ("text", "it cannot be loaded: invalid ELF header"),
        ("twin", "libplenum_tl_socket.so comes first"),
        ("other", "it is no plug-in: it has no plenum_component"),
        ("future", "its table has version 999, and this library takes 3 to"),
        ("null", "it gave no table"),
        ("needy", "it cannot be loaded: undefined symbol: absent"),
    ];
    for (name, reason) in reasons {
        let skipped = format!("skipped {}: ", file(name).display());
        let lines = log.lines().filter(|line| line.contains(&skipped) && line.contains(reason));
        assert_eq!(lines.count(), 2, "one line from each rank about {name}:\n{log}");
    }
    assert_eq!(log.lines().count(), 2 * reasons.len(), "{log}");
}

#[test]
fn the_working_directory_is_never_searched() {
    let (_cores, root) = (the_cores(), tempfile::tempdir().unwrap());
    install(root.path());
    install(&root.path().join("plenum"));
    for path in ["", ":", ".", "plenum", "*", "/no/such/folder:"] {
        let (passed, log) = run(path, root.path());
        assert!(!passed && log.contains("no network plug-in was found"), "{path:?}: {log}");
    }
    assert!(run(root.path().to_str().unwrap(), root.path()).0);
}
