//! A plug-in that panics fails the call, and the error says so.

use std::{
    fs,
    path::Path,
    sync::{Barrier, mpsc},
    thread,
    time::Duration,
};

use plenum::{ErrorKind, Settings, launch};
use plenum_tests::{first_release_plugins, the_cores};

use crate::example;

/// Has each of two ranks send its payload over `plugin`, which is built from `examples/panicking.rs`.
/// Asserts that the call fails on both, each with an error that has its one of `causes`.
fn assert_fails(plugin: &Path, payloads: [&'static str; 2], causes: [&str; 2]) {
    let (_cores, folder) = (the_cores(), tempfile::tempdir().unwrap());
    fs::copy(plugin, folder.path().join("libplenum_tl_panicking.so")).unwrap();
    let mut settings = Settings::default();
    settings.set("COMPONENT_PATH", folder.path().to_str().unwrap()).unwrap();
    settings.set("TLS", "panicking").unwrap();

    let (fault, (report, reported)) = (payloads[0], mpsc::channel());
    thread::spawn(move || {
        let both = Barrier::new(2);
        report.send(launch::threads(2, &settings, |team| {
            assert_eq!(team.allgather_value(team.rank())?, [0, 1]);
            let payload = payloads[team.rank()].as_bytes();
            let outcome = team.allgather(payload, &mut payload.repeat(2)).run();
            // Each rank keeps its context, and so stays alive, until the other's call has ended too.
            both.wait();
            Ok(outcome)
        }))
    });
    let outcomes = reported.recv_timeout(Duration::from_secs(60));
    let outcomes = outcomes.unwrap_or_else(|_| panic!("{fault}: the call hangs")).unwrap();
    for (outcome, cause) in outcomes.into_iter().zip(causes) {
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
        assert_fails(&example("libpanicking.so"), [fault; 2], [&cause; 2]);
    }
}

#[test]
fn a_panic_on_one_rank_fails_the_call_on_the_other_too() {
    let causes = ["a bug in has_room", "where the team has failed"];
    assert_fails(&example("libpanicking.so"), ["has_room", "harmless"], causes);
}

#[test]
fn a_panic_in_a_plugin_of_the_first_release_fails_the_call() {
    let Some(plugins) = first_release_plugins() else { return };
    for fault in ["poll", "poll lent", "expect"] {
        assert_fails(
            &plugins.join("examples/libpanicking.so"),
            [fault; 2],
            ["the plug-in panicked"; 2],
        );
    }
}
