//! `status`.

use plenum_tests::in_repository;
use serde_json::Value;

use crate::{Shell, assert_shows, launch::CONNECTED, released::assert_has_released_fields};

#[test]
fn it_names_the_rank_that_the_others_wait_for() {
    let Some(shell) = Shell::new() else { return };
    let pid = shell.out(&format!(
        "plenum run --ranks 3 -- ucc_perftest -n 100000000 >/dev/null & {CONNECTED}
         until plenum status $job | grep allreduce >/dev/null; do sleep 0.05; done
         kill -STOP ${{ranks[1]}}
         until [ $(plenum status $job | grep -c ', for ') = 2 ]; do sleep 0.1; done
         plenum status $job > table; plenum status ${{ranks[2]}} --json --recent 5 > json
         kill $job; echo -n ${{ranks[1]}}"
    ));
    let table = shell.read("table");
    assert_shows(&table, "3 ranks, 3 visible here");
    assert_shows(&table, "allreduce(512 bytes, float32, sum)");
    assert_shows(&table, &format!("Waited for: rank 1 (pid {pid}), which is stopped."));
    assert_eq!(table.matches("Waited for").count(), 1, "{table}");

    let json: Value = serde_json::from_str(&shell.read("json")).unwrap();
    let ranks = json["jobs"][0]["ranks"].as_array().unwrap();
    assert!(json["version"] == 1 && ranks.len() == 3 && ranks[1]["stopped"] == true, "{json}");
    let calls = ranks[0]["calls"].as_array().unwrap();
    assert!(
        calls.len() == 6 && calls[0]["state"] == "running" && calls[1]["state"] == "done",
        "{json}"
    );
    assert_ne!(calls[0]["waits_for"], serde_json::json!([]), "{json}");
    assert_has_released_fields(&json, "status.json");
}

#[test]
fn reports_give_the_jobs_ranks_and_tell_the_halves_of_a_split_apart() {
    assert_tells_halves_apart("ucc");
}

#[test]
fn reports_do_the_same_under_the_mpi_layer() {
    assert_tells_halves_apart("mpi");
}

fn assert_tells_halves_apart(route: &str) {
    let Some(shell) = Shell::with_open_mpi() else { return };
    shell.out(&format!(
        "mpicc {} -o halves || exit
         UCC_STALL_TIME=1s UCC_LOG_FILE=log UCC_GPU=no plenum run --via {route} -- mpirun --oversubscribe -n 4 ./halves >/dev/null 2>&1 & job=$!
         until [ \"$(grep -sc stall: log)\" = 2 ]; do sleep 0.1; done
         plenum status $job > table; plenum status $job --json > json
         touch go; ! wait $job",
        in_repository("tests/tests/tools/halves.c").display()
    ));
    let (log, table) = (shell.read("log"), shell.read("table"));
    let json: Value = serde_json::from_str(&shell.read("json")).unwrap();
    let ranks = &json["jobs"][0]["ranks"];
    let id = |rank: usize| &ranks[rank]["calls"][0]["team"];
    // Open MPI gives both halves one id, which leaves only the suffix to tell them apart.
    assert!(route != "ucc" || id(0) == id(1), "{json}");
    let name = |rank: usize| format!("rank {rank} (team rank {}, host", rank / 2);
    for (first, late) in [(0, 2), (1, 3)] {
        let (call, team) = (&ranks[first]["calls"][0], format!("{}@{first}", id(first)));
        assert!(call["team_name"] == team, "{json}");
        let awaited = &call["waits_for"][0];
        assert!(awaited["rank"] == 1 && awaited["job_rank"] == late, "{json}");
        assert_shows(
            &table,
            &format!(
                "{team} 1 allreduce(4 bytes, int32, sum) running rank {late} (team rank 1), for"
            ),
        );

        let stall =
            log.lines().find(|line| line.contains(&format!("team {team}, on {}", name(first))));
        let stall = stall.expect(&log);
        assert_shows(stall, &format!("Not arrived: {}", name(late)));
        assert_shows(stall, &format!("barrier(), call 0 of team {team}"));
    }
    let mismatch = log.lines().find(|line| line.contains("mismatch")).expect(&log);
    for words in [format!("call 1 of team {}@1: ", id(1)), name(1), name(3)] {
        assert_shows(mismatch, &words);
    }
}

#[test]
fn a_process_without_a_job_is_an_error() {
    let Some(shell) = Shell::new() else { return };
    shell.refuses("plenum status $$", 1, "has a Plenum context");
    shell.refuses("plenum status 4294967295", 1, "there is no process");
}
