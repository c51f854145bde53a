//! A plug-in that panics fails the call, and the error says so.

use std::{fs, path::Path, sync::mpsc, thread, time::Duration};

use plenum::{ErrorKind, Settings, launch};
use plenum_tests::{first_release_plugins, the_cores};

use crate::example;

/// Has two ranks send `fault` over `plugin`, which is built from `examples/panicking.rs`. Asserts that
/// the call fails on both with an error that has `cause`.
fn assert_fails(plugin: &Path, fault: &str, cause: &str) {
    let (_cores, folder) = (the_cores(), tempfile::tempdir().unwrap());
    fs::copy(plugin, folder.path().join("libplenum_tl_panicking.so")).unwrap();
    let mut settings = Settings::default();
    settings.set("COMPONENT_PATH", folder.path().to_str().unwrap()).unwrap();
    settings.set("TLS", "panicking").unwrap();

    let (payload, (report, reported)) = (fault.as_bytes().to_vec(), mpsc::channel());
    thread::spawn(move || {
        report.send(launch::threads(2, &settings, |team| {
            assert_eq!(team.allgather_value(team.rank())?, [0, 1]);
            Ok(team.allgather(&payload, &mut payload.repeat(2)).run())
        }))
    });
    let outcomes = reported.recv_timeout(Duration::from_secs(60));
    for outcome in outcomes.unwrap_or_else(|_| panic!("{fault}: the call hangs")).unwrap() {
        let error = outcome.expect_err(fault);
        assert!(
            error.kind() == ErrorKind::Transport && error.to_string().contains(cause),
            "{fault}: {error}"
        );
    }
}

#[test]
fn a_panic_in_a_plugin_fails_the_call() {
    for (fault, method) in
        [("poll", "poll"), ("poll lent", "poll"), ("expect", "expect"), ("has_room", "has_room")]
    {
        let cause = format!("the plug-in panicked: a bug in {method}");
        assert_fails(&example("libpanicking.so"), fault, &cause);
    }
}

#[test]
fn a_panic_in_a_plugin_of_the_first_release_fails_the_call() {
    let Some(plugins) = first_release_plugins() else { return };
    for fault in ["poll", "poll lent", "expect"] {
        assert_fails(&plugins.join("examples/libpanicking.so"), fault, "the plug-in panicked");
    }
}
