//! How many allgathers a wire-up takes, and what it tells UCX. UCX's own log is the witness.

use std::{env, process::Command};

use plenum_faults::{Ended, Running, Transport};
use plenum_tests::{Install, can_make_hosts, in_repository, output_of};

use crate::{assert_says, on_each_transport, rank, start};

/// Runs three ranks on two hosts, which differ only by name. Each gets the variables `env(rank)`.
fn on_two_hosts(prefix: &str, env: impl Fn(usize) -> Vec<(&'static str, String)>) -> Ended {
    let place = |number: usize| {
        let script = format!(r#"hostname host{} && exec "$@""#, number / 2);
        let wrapper = ["unshare", "--uts", "sh", "-c", &script, "sh"];
        let mut rank = rank(Transport::UcxTcp, &wrapper, &["wire-up", prefix]);
        rank.env("UCC_TLS", "all").envs(env(number));
        rank
    };
    Running::start(3, place).wait()
}

type Variables<'a> = &'a [(&'static str, &'a str)];

/// Calls `test` for each UCX, with a function that runs a job under its debug log. The job's last rank
/// gets further variables.
fn on_each_ucx(test: impl Fn(&dyn Fn(&str, Variables, Variables) -> Ended)) {
    if !Transport::all().contains(&Transport::UcxTcp) || !can_make_hosts() {
        return;
    }
    for library in Install::ucx_preloads() {
        let logged = [
            ("LD_PRELOAD", &*library),
            ("UCX_LOG_LEVEL", "debug"),
            ("UCX_LOG_FILE", "stderr"),
            // Otherwise UCX's thread may deadlock on a debug line of its own hook on `munmap`, which
            // glibc calls as it makes the thread an arena.
            ("MALLOC_ARENA_MAX", "1"),
        ];
        test(&|prefix, all, last| {
            on_two_hosts(prefix, |rank| {
                let variables = logged.iter().chain(all).chain(last.iter().filter(|_| rank == 2));
                variables.map(|&(name, value)| (name, value.into())).collect()
            })
        });
    }
}

#[track_caller]
fn assert_logged(ended: &Ended, text: &str, times: usize) {
    ended.assert_finished(3);
    assert_eq!(ended.log.matches(text).count(), times, "{text:?} in:\n{}", ended.log);
}

#[test]
fn a_context_takes_two_allgathers_and_a_team_within_it_one() {
    on_each_transport(|transport| {
        assert_logged(&start(transport, 3, &["wire-up", ""]).wait(), "allgathers 2 and 1", 3);
    });
    on_each_ucx(|run| {
        assert_logged(&run("", &[], &[]), "allgathers 2 and 1", 3);
        assert_logged(&run("", &[], &[("UCC_TL_SHM_FLAT_RANKS", "5")]), "allgathers 3 and 1", 3);
        assert_logged(&run("", &[("UCC_TL_SHM_BACKING", "named")], &[]), "allgathers 3 and 1", 3);
    });
}

#[test]
fn ucx_is_told_the_endpoints_and_the_ranks_on_the_host() {
    on_each_ucx(|run| {
        let found = run("", &[], &[]);
        assert_logged(&found, "estimated number of endpoints is 3\n", 3);
        assert_logged(&found, "estimated number of endpoints per node is 2\n", 2);
        assert_logged(&found, "estimated number of endpoints per node is 1\n", 1);
        let given =
            run("", &[("UCC_ESTIMATED_NUM_EPS", "77"), ("UCC_ESTIMATED_NUM_PPN", "7")], &[]);
        assert_logged(&given, "estimated number of endpoints is 77\n", 3);
        assert_logged(&given, "estimated number of endpoints per node is 7\n", 3);
    });
}

#[test]
fn ucx_reads_the_variables_with_the_callers_prefix() {
    on_each_ucx(|run| {
        for (prefix, name, takers) in [
            ("OMPI", "OMPI_UCC_UCX_NUM_EPS", 3),
            ("OMPI", "OMPI_UCX_NUM_EPS", 3),
            ("", "UCC_UCX_NUM_EPS", 3),
            ("TORCH", "OMPI_UCX_NUM_EPS", 0),
        ] {
            let ended = run(prefix, &[(name, "55")], &[]);
            assert_logged(&ended, "estimated number of endpoints is 55\n", takers);
            assert_logged(&ended, "plenum WARN", 0);
        }
    });
}

#[test]
fn ucc_net_devices_overrides_that_of_ucx() {
    on_each_ucx(|run| {
        run("", &[("UCX_NET_DEVICES", "absent"), ("UCC_NET_DEVICES", "lo")], &[])
            .assert_finished(3);
        let refused = run("", &[("UCX_TLS", "tcp")], &[("UCC_NET_DEVICES", "absent")]);
        let errors = refused.after("failed NoResource");
        assert_eq!(errors.len(), 3, "{}", refused.log);
        errors.iter().for_each(|error| assert_says(error, &["rank 2", "UCC_NET_DEVICES"]));
    });
}

#[test]
fn error_handling_is_off_only_if_every_rank_is_under_an_mpi_that_ends_the_job() {
    let handles_errors = |ended: Ended| {
        ended.assert_finished(3);
        let lanes = ended.log.lines().filter(|line| line.contains(" keepalive_lane "));
        let with_keepalive: Vec<_> =
            lanes.map(|line| !line.contains(" keepalive_lane <none>")).collect();
        assert!(with_keepalive.iter().all(|&each| each == with_keepalive[0]), "{}", ended.log);
        *with_keepalive.first().unwrap_or_else(|| panic!("no endpoint:\n{}", ended.log))
    };
    on_each_ucx(|run| {
        assert!(!handles_errors(run("OMPI", &[], &[])));
        assert!(handles_errors(run("OMPI", &[], &[("UCC_ON_ERROR", "return")])));
        assert!(handles_errors(run("", &[], &[])));
        assert!(handles_errors(run("", &[("UCC_ON_ERROR", "abort")], &[])));
    });
}

/// The ranks are placed round-robin, so that those of a host are not consecutive.
#[test]
fn under_pmix_a_rank_fetches_once_for_each_host() {
    let has_hosts = Transport::all().contains(&Transport::UcxTcp) && can_make_hosts();
    let Some(open_mpi) = Install::reference().filter(|_| has_hosts) else { return };
    let mut job = Command::new(in_repository("benches/yardstick/on-hosts"));
    Transport::UcxTcp.choose(&mut job);
    let path = format!("{}/bin:{}", open_mpi.prefix.display(), env::var("PATH").unwrap());
    job.env("PATH", path).env("UCC_TLS", "all");
    job.args(["3,3", "--allow-run-as-root", "--map-by", "node", "--timeout", "100"]);
    job.args(["sh", "-c", r#"PMIX_MCA_pmix_client_get_verbose=2 "$0" wire-up "" 2>&1 | awk "$1""#]);
    job.arg(env!("CARGO_BIN_EXE_plenum-faults")).arg(
        r#"/client get for .* key plenum\./ { gets++ } /^allgathers/ { count = $0 }
           END { print count ", gets " gets }"#,
    );
    let output = output_of(&mut job);
    let mut lines: Vec<_> =
        output.lines().filter_map(|it| it.strip_prefix("allgathers 2 and 1, gets ")).collect();
    lines.sort_by_key(|gets| gets.len());
    // In each of three allgathers, one for each host. Its leader also collects the three parts.
    assert_eq!(lines, ["6", "6", "6", "6", "15", "15"], "{output}");
}
