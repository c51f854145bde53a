//! A job on several hosts that lacks the plug-in, or UCX under it.

use std::{io, process::Command, time::Duration};

use plenum::launch::Launcher;
use plenum_tests::{can_make_hosts, left_out, the_cores};

use crate::PROGRAM;

/// Runs three ranks on two hosts, each after the shell command `preparation`. Checks
/// that every one fails and gives `advice`.
fn assert_all_fail(component_path: &str, preparation: &str, advice: &str) {
    let (printed, output) = io::pipe().unwrap();
    let launcher = Launcher::new(3).keep_going(true).time_limit(Duration::from_secs(30));
    let job = launcher.start(move |rank| {
        let script = format!("hostname host{}; {preparation}; exec \"$0\" backends=ucp", rank / 2);
        let mut command = Command::new("unshare");
        command.args(["--uts", "sh", "-ec", &script, PROGRAM]);
        command.env("UCC_COMPONENT_PATH", component_path).env("UCX_NET_DEVICES", "lo");
        command.stderr(output.try_clone().unwrap());
        command
    });
    let (ending, printed) = (job.unwrap().wait(), io::read_to_string(printed).unwrap());
    assert!(ending.statuses.iter().all(|status| status.code() == Some(1)), "{ending:?}\n{printed}");
    assert_eq!(
        printed.matches("no transport connects the ranks on 2 hosts").count(),
        3,
        "{printed}"
    );
    assert_eq!(printed.matches(advice).count(), 3, "{printed}");
}

#[test]
fn without_the_plugin_every_rank_says_what_to_install() {
    let _cores = the_cores();
    if can_make_hosts() {
        assert_all_fail("", "true", "install libplenum_tl_ucp.so and UCX (libucx0");
    }
}

#[test]
fn without_ucx_on_one_host_every_rank_says_what_to_install() {
    let (_cores, folder) = (the_cores(), tempfile::tempdir().unwrap());
    let Some(plugin) = crate::usable("ucp") else {
        return left_out("it needs UCX and its plug-in");
    };
    std::fs::copy(&plugin, folder.path().join(plugin.file_name().unwrap())).unwrap();
    // The loader takes the first file of that name, and cannot load this one.
    std::fs::write(folder.path().join("libucp.so.0"), "").unwrap();
    let hide = r#"[ "$PLENUM_RANK" != 2 ] || export LD_LIBRARY_PATH="$UCC_COMPONENT_PATH""#;
    if can_make_hosts() {
        assert_all_fail(
            folder.path().to_str().unwrap(),
            hide,
            "install UCX 1.13 or later (libucx0",
        );
    }
}
