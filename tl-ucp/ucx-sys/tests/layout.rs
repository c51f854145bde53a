//! The declarations agree with the headers of the system's UCX and of Open MPI's.

use std::{fmt::Write, fs, path::Path, process::Command};

use plenum_tests::{Install, left_out, output_of};
use plenum_ucx_sys::{CONSTANTS, FIELDS};

fn assert_agrees_with(headers: &Path) {
    let mut source =
        "#include <stddef.h>\n#include <ucp/api/ucp.h>\n#include <ucs/debug/log_def.h>\n"
            .to_owned();
    let mut require =
        |fact: String| writeln!(source, "_Static_assert({fact}, \"{fact}\");").unwrap();
    require("sizeof(ucs_status_t) == 1".into());
    for (name, value) in CONSTANTS {
        require(format!("{name} == {value}"));
    }
    for (structure, field, offset, size) in FIELDS {
        require(format!("offsetof({structure}, {field}) == {offset}"));
        require(format!("sizeof((({structure} *)0)->{field}) == {size}"));
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("layout.c");
    fs::write(&file, source).unwrap();
    output_of(Command::new("cc").arg("-fsyntax-only").arg("-I").arg(headers).arg(file));
}

#[test]
fn agrees_with_the_system_headers() {
    let headers = Path::new("/usr/include");
    if headers.join("ucp/api/ucp.h").exists() {
        assert_agrees_with(headers);
    } else {
        left_out("UCX's headers are not installed (libucx-dev)");
    }
}

#[test]
fn agrees_with_the_headers_beside_open_mpi() {
    if let Some(install) = Install::reference() {
        assert_agrees_with(&install.headers());
    }
}
