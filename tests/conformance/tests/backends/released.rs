//! Programs and link plug-ins that were written or built for release 0.1.0.

use std::{fs, io, path::Path, process::Command, time::Duration};

use plenum::launch::Launcher;
use plenum_tests::{
    Trace, first_release_plugins, has_program, in_repository, output_of, the_cores,
};

use crate::{PROGRAM, example};

/// Runs every collective on `backend`, with no plug-ins but those in `folder`. The matrix checks which
/// transport served each call.
fn assert_conforms(backend: &str, folder: &Path) {
    let _cores = the_cores();
    let mut matrix = Command::new(PROGRAM);
    matrix.arg(format!("backends={backend}")).args(["sizes=3", "rows=defaults"]);
    let table = output_of(matrix.env("UCC_COMPONENT_PATH", folder));
    assert!(table.contains("\ndefaults "), "{table}");
}

#[test]
fn the_rust_examples_compile_unchanged_and_run() {
    let _cores = the_cores();
    for (name, says) in [
        ("conjugate_gradient", "3 ranks solved"),
        ("sample_sort", "3 ranks sorted"),
        ("survivors", "2 of 3 ranks finished"),
    ] {
        let (printed, output) = io::pipe().unwrap();
        let launcher = Launcher::new(3).keep_going(true).time_limit(Duration::from_secs(60));
        let job = launcher.start(move |_| {
            let mut rank = Command::new(example(&format!("{name}_0_1_0")));
            rank.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
            rank.env("UCC_COLL_TRACE", "info");
            rank
        });
        let (job, printed) = (job.unwrap(), io::read_to_string(printed).unwrap());
        let failed = job.wait().statuses.iter().filter(|status| !status.success()).count();
        assert!(printed.contains(says) && failed == usize::from(name == "survivors"), "{printed}");
        let mut trace = Trace::default();
        trace.read(&printed);
        trace.assert_transports(&["shm"]);
    }
}

#[test]
fn the_example_plugin_compiles_unchanged_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("libplenum_tl_socket.so");
    fs::copy(example("libsocket_plugin_0_1_0.so"), plugin).unwrap();
    assert_conforms("socket", folder.path());
}

#[test]
fn a_plugin_in_c_with_the_released_table_runs() {
    if !has_program("cc") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O1", "-o"]).arg(folder.path().join("libplenum_tl_c.so"));
    output_of(cc.arg(in_repository("tests/released/0.1.0/link_plugin.c")));
    assert_conforms("c", folder.path());
}

/// Its long messages go by rendezvous, so it keeps buffers that it is lent.
#[test]
fn the_released_ucx_plugin_runs() {
    if let Some(plugins) = first_release_plugins() {
        assert_conforms("ucx-big", &plugins);
    }
}
