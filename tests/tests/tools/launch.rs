//! Launchers, `plenum run`, and the summary that it can ask for.

use plenum_tests::{has_program, in_repository};

use crate::{Shell, assert_shows};

const PERFTEST: &str =
    "$PREFIX/bin/ucc_perftest -c allreduce,alltoall -b 1 -e 64K -f 256 -n 2 -w 1";
const ENDLESS: &str = "ucc_perftest -n 100000000 >/dev/null";
/// Waits until the launcher `$job` has three connected ranks, and puts their ids in `$ranks`.
pub(crate) const CONNECTED: &str = r#"job=$!
    until ranks=($(plenum status $job --json 2>/dev/null | sed -n 's/^ \{10\}"pid": \(.*\),/\1/p')); [ ${#ranks[@]} = 3 ]
    do sleep 0.05; done"#;
/// Succeeds once none of those runs.
const ALL_END: &str = r#"for pid in ${ranks[@]}; do while grep -qs 'State:.[^Z]' /proc/$pid/status; do sleep 0.05; done; done"#;

#[track_caller]
fn assert_runs(shell: &Shell, launcher: &str, ranks: u64, hosts: u64) {
    let rows = shell.rows(&format!("{launcher} {PERFTEST}"));
    assert_eq!(rows.len(), 6);
    for row in rows {
        assert!(
            row["ranks"] == ranks && row["hosts"] == hosts && row["checked"] == true,
            "{launcher}: {row}"
        );
        assert_eq!(row["transport"] == "shm", hosts == 1, "{launcher}: {row}");
    }
}

#[test]
fn perftest_runs_under_open_mpi_5() {
    let Some(shell) = Shell::with_open_mpi() else { return };
    assert_runs(&shell, "mpirun --oversubscribe -n 3", 3, 1);
    assert_runs(&shell, "oshrun --oversubscribe -n 2", 2, 1);
    assert_runs(&shell, "prterun --map-by :OVERSUBSCRIBE -n 3", 3, 1);
}

#[test]
fn only_a_job_of_one_may_start_ranks_of_its_own() {
    let Some(shell) = Shell::with_open_mpi() else { return };
    let rows = shell.rows(&format!("mpirun -n 1 {PERFTEST} --ranks 3"));
    assert_eq!(rows[0]["ranks"], 3);
    let ran = shell.run(&format!("mpirun --oversubscribe -n 2 {PERFTEST} --ranks 3"));
    assert_eq!(ran.status, 1);
    assert_shows(&ran.err, "--ranks 3, but the launcher has started 2");
}

#[test]
fn perftest_runs_over_two_hosts() {
    let Some(shell) = Shell::with_hosts() else { return };
    assert_runs(&shell, "LD_LIBRARY_PATH=$OPEN_MPI/lib $ON_HOSTS 2,1", 3, 2);
}

/// Debian's is Open MPI 4.1, which has no UCC component.
#[test]
fn the_systems_open_mpi_launches_perftest_but_has_no_route_through_ucc() {
    let Some(shell) = Shell::new().filter(|_| has_program("mpirun.openmpi")) else { return };
    assert_runs(&shell, "mpirun.openmpi --oversubscribe -n 3", 3, 1);
    let has_ucc =
        shell.out("$(dirname $(command -v mpirun.openmpi))/ompi_info").contains("coll: ucc");
    let ran = shell.run("plenum run --via ucc -- mpirun.openmpi -n 1 touch started");
    assert_eq!(ran.err.contains("was built without UCC"), !has_ucc, "{}", ran.err);
    assert_eq!(shell.folder.path().join("started").exists(), has_ucc);
}

#[test]
fn a_launcher_without_pmix_is_refused() {
    let Some(shell) = Shell::new() else { return };
    shell.refuses("PMI_SIZE=4 ucc_perftest", 1, "offers no PMIx");
    shell.refuses("plenum run --ranks 2 -- ./missing", 1, "cannot start ./missing as rank 0");
}

fn build_late(shell: &Shell) {
    shell.out(&format!("mpicc {} -o late", in_repository("tests/tests/tools/late.c").display()));
}

/// The summary comes from Plenum alone, so it also shows that the preload has reached every rank.
#[track_caller]
fn assert_blames_rank_1(summary: &str, transport: &str) {
    assert_shows(summary, "means over all 2 ranks");
    let lines = summary.lines().filter_map(|line| line.split_once("SUMMARY"));
    let lines: Vec<Vec<_>> = lines.map(|(_, line)| line.split_whitespace().collect()).collect();
    let calls = lines.iter().find(|line| line[0] == "allreduce").unwrap();
    assert_eq!([calls[1], calls[3], calls[4]], [transport, "5", "20"], "{summary}");
    let worst = &lines[lines.iter().position(|line| line[0] == "rank").unwrap() + 1];
    assert!(worst[0] == "1" && worst[3].parse::<f64>().unwrap() > 0.1, "{summary}");
}

#[test]
fn run_via_ucc_puts_an_mpi_program_on_plenum_and_the_summary_names_the_late_rank() {
    let Some(shell) = Shell::with_open_mpi() else { return };
    build_late(&shell);
    let line = "plenum run --via ucc --summary -- mpirun --oversubscribe -n 1 ./late : -x LD_PRELOAD=libm.so.6 -n 1 ./late 2>&1 >out";
    assert_blames_rank_1(&shell.out(line), "shm");
    assert_eq!(shell.read("out"), "");
}

#[test]
fn run_via_ucc_reaches_ranks_on_other_hosts() {
    let Some(shell) = Shell::with_hosts() else { return };
    build_late(&shell);
    shell.write(
        "mpirun",
        "#!/bin/sh\nexec plenum run --via ucc --summary -- $OPEN_MPI/bin/mpirun \"$@\"",
    );
    assert_blames_rank_1(
        &shell.out("chmod +x mpirun; PATH=$PWD:$PATH $ON_HOSTS 1,1 ./late 2>&1"),
        "ucp",
    );
}

#[test]
fn run_lets_a_rust_program_find_the_installed_plug_ins_after_the_users_own() {
    let Some(shell) = Shell::with_open_mpi() else { return };
    // This copy is a Rust program with no plug-in beside it.
    shell.out("cp $PREFIX/bin/plenum program");
    let program =
        "env UCC_TLS=ucp LD_LIBRARY_PATH=$OPEN_MPI/lib ./program perftest -b 1 -e 1 -n 1 -w 0";
    assert_shows(&shell.run(&format!("{program} --ranks 2")).err, "no network plug-in was found");
    for launcher in ["-n 2", "mpirun --oversubscribe -n 2"] {
        let rows = shell.rows(&format!("plenum run {launcher} {program}"));
        assert!(rows[0]["transport"] == "ucp" && rows[0]["ranks"] == 2, "{launcher}: {rows:?}");
    }
    shell.write("ucc.conf", "UCC_COMPONENT_PATH=/from/the/file");
    let path = shell.out("plenum run -n 1 printenv UCC_COMPONENT_PATH");
    assert!(path.starts_with("/from/the/file:/") && path.ends_with("/lib/plenum\n"), "{path}");
}

#[test]
fn run_puts_an_openshmem_program_on_plenum() {
    let Some(shell) = Shell::with_open_mpi() else { return };
    shell.write("barrier.c", "#include <shmem.h>\nint main(void) { shmem_init(); shmem_barrier_all(); shmem_finalize(); }");
    let line = "OSHMEM_CC=cc oshcc barrier.c && UCC_COLL_TRACE=info plenum run -- oshrun --oversubscribe -n 2 ./a.out";
    assert_shows(&shell.out(line), "plenum TRACE barrier bytes=0 transport=shm");
    // A job script takes the layer's route, which must serve OpenSHMEM too.
    let ran =
        shell.run("UCC_COLL_TRACE=info plenum run -- env oshrun --oversubscribe -n 2 ./a.out");
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_shows(&(ran.out + &ran.err), "plenum TRACE barrier bytes=0 transport=shm");
}

#[test]
fn the_summary_does_not_wait_for_ever_for_a_dead_rank() {
    let Some(shell) = Shell::new() else { return };
    let ran = shell.run(&format!("plenum run --summary --keep-going --ranks 3 -- {ENDLESS} & {CONNECTED}; kill -9 ${{ranks[2]}}; wait $job"));
    assert_eq!(ran.status, 137);
    assert_shows(&ran.err, "means over 2 of 3 ranks");
}

#[test]
fn when_a_rank_fails_the_others_end_unless_told_to_go_on() {
    let Some(shell) = Shell::new() else { return };
    let stubborn = "sh -c '[ $PLENUM_RANK = 1 ] && exit 7; trap \"\" TERM; exec sleep 100'";
    shell.refuses(
        &format!("plenum run --ranks 3 -- {stubborn}"),
        7,
        "rank 1 ended with exit status: 7",
    );
    let patient = "sh -c '[ $PLENUM_RANK = 1 ] && exit 7; sleep 1.3; echo $PLENUM_SIZE'";
    let ran = shell.run(&format!("plenum run --keep-going --ranks 3 -- {patient}"));
    assert_eq!((ran.status, &*ran.out), (7, "3\n3\n"));
    let absent =
        shell.run("plenum run --ranks 2 -- sh -c '[ $PLENUM_RANK = 1 ] || exec ucc_perftest'");
    assert_shows(&absent.err, "rank 1 (host");
    assert_shows(&absent.err, "ended during set-up");
}

#[test]
fn ranks_end_with_their_launcher_even_behind_a_wrapper() {
    let Some(shell) = Shell::new() else { return };
    for (signal, status) in [("INT", "130\n"), ("KILL", "137\n")] {
        let job = format!("env --default-signal plenum run --ranks 3 -- sh -c '{ENDLESS}; exit' &");
        assert_eq!(
            shell.out(&format!(
                "{job} {CONNECTED}; kill -{signal} $job; wait $job; echo $?; {ALL_END}"
            )),
            status
        );
    }
}

#[test]
fn ranks_get_a_core_each_if_there_are_enough() {
    let Some(shell) = Shell::new() else { return };
    let cpus: usize = shell.out("nproc").trim().parse().unwrap();
    let sets = |flags: String| {
        let line =
            format!("plenum run {flags} -- grep Cpus_allowed_list /proc/self/status | sort -u");
        shell.out(&line).lines().count()
    };
    assert_eq!(sets(format!("--ranks {cpus}")), cpus);
    assert_eq!(sets(format!("--ranks {cpus} --no-bind")), 1);
    assert_eq!(sets(format!("--ranks {}", cpus + 1)), 1);
}

#[test]
fn what_runs_behind_a_wrapper_ends_when_another_rank_fails() {
    let Some(shell) = Shell::new() else { return };
    shell.write(
        "rank",
        r#"if [ $PLENUM_RANK = 1 ]; then until [ -s plain -a -s stubborn ]; do sleep 0.05; done; exit 7; fi
        sh -c 'trap "" TERM; echo $$ > stubborn; exec sleep 200' &
        sh -c 'sleep 200 & echo $! > plain; wait'; true"#,
    );
    let job = "plenum run --ranks 2 -- sh rank >/dev/null 2>&1; echo $?";
    assert_eq!(shell.out(&format!("{job}; ranks=($(cat plain stubborn)); {ALL_END}")), "7\n");
}

#[test]
fn the_summary_counts_the_bytes_of_collectives_that_share_no_size() {
    let Some(shell) = Shell::new() else { return };
    let perftest = "ucc_perftest --ranks 2 -c alltoallv,gatherv,scatterv -b 100 -e 100 -n 2 -w 1";
    let summary = shell.run(&format!("UCC_SUMMARY=yes {perftest} >/dev/null")).err;
    // A block has 400 bytes. A root has two, and the other rank one.
    for (kind, mean) in [("alltoallv", 800.0), ("gatherv", 600.0), ("scatterv", 600.0)] {
        let (_, line) = summary.split_once(&format!(" {kind} ")).expect(&summary);
        let numbers = line.split_whitespace().skip(2).take(2).map(|word| word.parse().unwrap());
        let numbers: Vec<f64> = numbers.collect();
        assert_eq!(numbers[1] / numbers[0], mean, "{summary}");
    }
}
