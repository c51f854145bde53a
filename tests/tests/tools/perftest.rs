//! `perftest` and `compare`.

use crate::{Shell, assert_shows};

const QUICK: &str = "plenum perftest -n 2 -w 1";
const ALL: &str = "allgather,allgatherv,allreduce,alltoall,alltoallv,bcast,gather,gatherv,reduce,\
    reduce_scatter,reduce_scatterv,scatter,scatterv,scan,exscan";

#[test]
fn every_collective_is_checked_in_every_mode() {
    let Some(shell) = Shell::new() else { return };
    for mode in
        ["--ranks 3 -r 1", "--ranks 5 -i -S 1", "--ranks 2 -p -r 1 -M local", "--ranks 1 -i"]
    {
        let rows = shell.rows(&format!("{QUICK} -c {ALL} -b 0 -e 70K -f 41 {mode}"));
        assert_eq!(rows.len(), 15 * 5, "{mode}");
        for row in rows.iter().filter(|row| row["bytes"] != 0) {
            assert_eq!(row["checked"], true, "{mode}: {row}");
            assert_eq!(
                row["transport"],
                if row["ranks"] == 1 { "self" } else { "shm" },
                "{mode}: {row}"
            );
        }
    }
}

#[test]
fn every_datatype_and_reduction_is_checked() {
    let Some(shell) = Shell::new() else { return };
    let reals = "int8 int16 int32 int64 int128 uint8 uint16 uint32 uint64 uint128 float16 bfloat16 \
        float32 float64 float128";
    let reals = reals.split(' ').map(|name| (name, "sum prod min max avg"));
    let complex = ["float32_complex", "float64_complex", "float128_complex"]
        .map(|name| (name, "sum prod avg"));
    for (datatype, ops) in reals.chain(complex) {
        for op in ops.split(' ') {
            let line = format!(
                "{QUICK} --ranks 3 -c allreduce,reducedt -N 9 -b 1100 -e 1100 -d {datatype} -o {op}"
            );
            assert!(shell.rows(&line).iter().all(|row| row["checked"] == true), "{line}");
        }
    }
}

#[test]
fn a_wrong_result_fails_the_run() {
    let Some(shell) = Shell::new() else { return };
    for collective in ["allreduce", "bcast", "alltoall"] {
        // Ranks with different seeds send what the others do not expect.
        let rank = format!("{QUICK} -c {collective} -b 64 --seed $PLENUM_RANK");
        let ran = shell.run(&format!("plenum run --ranks 2 -- sh -c '{rank}'"));
        assert_eq!(ran.status, 1);
        assert_shows(&ran.err, &format!("wrong result of {collective} on rank"));
    }
}

#[test]
fn the_table_is_the_references() {
    let Some(shell) = Shell::new() else { return };
    let table = shell.out("ucc_perftest --ranks 2 -c alltoall -d int64 -F");
    let lines: Vec<_> = table.lines().collect();
    let header = [
        "Collective:             Alltoall",
        "Memory type:            host",
        "Datatype:               int64",
        "Reduction:              N/A",
        "Inplace:                0",
        "Warmup:                 ",
        "  small                 100",
        "  large                 20",
        "Iterations:             ",
        "  small                 1000",
        "  large                 200",
        "",
        "       Count        Size                Time, us                           Bandwidth, GB/s",
        "                                 avg         min         max         avg         max         min",
    ];
    assert_eq!(lines[..lines.len() - 2], header);
    let [.., row, total] = lines[..] else { panic!("{table}") };
    assert!(row.starts_with("         256        2048") && row.len() == 8 * 12, "{row}");
    assert!(total.starts_with("Total time: ") && total.ends_with(" ms"), "{total}");
    assert_shows(&shell.out(&format!("{QUICK} -c barrier")), "N/A N/A");
    assert_shows(&shell.out("ucc_perftest -c bcast -n 1"), "Inplace: N/A");
}

#[test]
fn a_script_can_pick_the_rows_by_their_five_numbers() {
    let Some(shell) = Shell::new() else { return };
    let sizes = |command: &str| {
        shell.out(&format!("{command} | awk 'NF == 5 && /^[ 0-9.]*$/ {{ print $2 }}'"))
    };
    assert_eq!(sizes("ucc_perftest -n 1"), "512\n");
    assert!(sizes("ucc_perftest").starts_with("8\n16\n"));
    assert_eq!(sizes("ucc_perftest -b 1 -e 4 -n 1"), "4\n8\n16\n");
    assert_eq!(sizes(&format!("{QUICK} -b 1 -e 4 --plain")), "4\n8\n16\n");
    assert_shows(&shell.out(&format!("{QUICK} -b 1 -e 4")), "Median 99% Transport Algorithm Check");
}

#[test]
fn counts_and_bandwidths_follow_the_references_formulas() {
    let Some(shell) = Shell::new() else { return };
    let expected = [
        ("allreduce", 100, Some(600.0)),
        ("allgather", 100, Some(1200.0)),
        ("alltoallv", 400, Some(1200.0)),
        ("reduce_scatter", 400, Some(1200.0)),
        ("bcast", 100, Some(400.0)),
        ("gather", 100, Some(1200.0)),
        ("scatter", 400, Some(1200.0)),
        ("scatterv", 400, None),
        ("memcpy", 100, Some(800.0)),
        ("reducedt_strided", 100, Some(1200.0)),
    ];
    let names = expected.map(|(name, ..)| name).join(",");
    let rows = shell.rows(&format!("{QUICK} --ranks 4 -c {names} --gen exp:min=100"));
    assert_eq!(rows.len(), expected.len());
    for (row, (_, count, on_bus)) in rows.iter().zip(expected) {
        let time = row["max_us"].as_f64().unwrap();
        assert_eq!(row["count"], count, "{row}");
        assert_eq!(
            row["min_gb_per_s"].as_f64().map(|rate| (rate * time * 1e3).round()),
            on_bus,
            "{row}"
        );
    }
}

#[test]
fn each_row_names_what_the_trace_shows() {
    let Some(shell) = Shell::new() else { return };
    let tuned = "UCC_TUNE=allreduce:1K-inf:@ring UCC_COLL_TRACE=info UCC_LOG_FILE=trace";
    let rows = shell.rows(&format!("{tuned} {QUICK} --ranks 2 -b 4 -e 1K -f 256"));
    assert_eq!(rows[1]["algorithm"], "ring");
    for row in rows {
        let line = format!(
            "allreduce bytes={} transport=shm algorithm={}",
            row["bytes"], row["algorithm"]
        );
        assert_shows(&shell.read("trace"), &line.replace('"', ""));
    }
}

#[test]
fn alltoallv_takes_matrices() {
    let Some(shell) = Shell::new() else { return };
    let pattern = "[collective]\ntype = ALLTOALLV\ncounts = {\n 1,20000\n 0,4\n}\n[collective]\ncounts = {5,5,5,5}";
    shell.write("pattern", pattern);
    let line = format!("{QUICK} -c alltoallv --gen file:name=pattern@nrep=2");
    let counts: Vec<_> =
        shell.rows(&format!("{line} --ranks 2")).iter().map(|row| row["count"].clone()).collect();
    assert_eq!(counts, [20004, 10, 20004, 10]);
    shell.refuses(&format!("{line} --ranks 3"), 1, "matrix 1 has 4 counts, but 3 ranks need 9");
    for kind in 0..4 {
        let matrix = format!("matrix:kind={kind}@nrep=2@token_size=2@num_tokens=9@shuffle=1");
        let rows = shell.rows(&format!("{QUICK} --ranks 4 -c alltoallv --seed 5 --gen {matrix}"));
        assert!(
            rows.len() == 2 && rows.iter().all(|row| row["checked"] == true && row["count"] != 0)
        );
    }
}

#[test]
fn saved_runs_are_compared_and_drawn() {
    let Some(shell) = Shell::new() else { return };
    shell.out(&format!("{QUICK} -b 256 -e 512 --chart one.svg --json > a.json"));
    shell.out(&format!("UCC_TUNE=allreduce:@ring {QUICK} -b 512 -e 1K --csv > b.csv"));
    assert_shows(&shell.read("one.svg"), "Bus bandwidth");
    let ran = shell.run("plenum compare a.json b.csv --chart both.svg");
    assert_shows(&ran.out, "allreduce 2K shm");
    assert_shows(&ran.out, "shm ring");
    assert_shows(&ran.err, "left out 2 rows");
    assert_shows(&shell.read("both.svg"), "allreduce (b.csv)");
    for (file, time) in [("old", 3.0), ("new", 1.5)] {
        shell.out(&format!(r#"sed 's/"median_us".*/"median_us": {time},/' a.json > {file}"#));
    }
    let halved = shell.out("plenum compare old new");
    assert_shows(&halved, "Geometric mean of the speed-ups: 2.00x");
    shell.refuses(
        "sed 's/\"version\": 1/\"version\": 2/' a.json > c; plenum compare a.json c",
        1,
        "format version 2",
    );
    shell.refuses("head -c 300 a.json > c; plenum compare a.json c", 1, "not a whole run");
}

#[test]
fn a_mistake_takes_one_line_to_explain() {
    let Some(shell) = Shell::new() else { return };
    for (flags, status, words) in [
        ("-c allreduc", 2, "allgather, allgatherv, allreduce"),
        ("-d float", 2, "bfloat16"),
        ("-b 1x", 2, "not a size"),
        ("-n 0", 2, "not in 1..="),
        ("--rnks 2", 2, "'--ranks'"),
        ("--gen exp:mn=1", 2, "exp takes min=, max="),
        ("--gen matrix:nrep=0", 2, "nrep is at least 1"),
        ("--json nowhere/", 1, "it names a folder"),
        ("--json .", 1, "it names a folder"),
        ("-b 8 -e 4", 2, "-b 8 is above -e 4"),
        ("-d float32_complex -o max", 2, "max is not supported for float32_complex"),
        ("--ranks 2 -r 2", 1, "the ranks are 0 to 1"),
        ("--json nowhere/run.json", 1, "cannot write nowhere/run.json"),
        ("-b 16T -e 16T", 1, "cannot allocate"),
    ] {
        shell.refuses(&format!("plenum perftest {flags}"), status, words);
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_loses_no_file() {
    let Some(shell) = Shell::new() else { return };
    for command in [
        QUICK,
        &format!("{QUICK} -e 1K --csv run.csv"),
        "plenum info",
        "ucc_info -caf",
        "plenum completions zsh",
    ] {
        let ran = shell.run(&format!("exec 3> >(:); wait $!; {command} >&3"));
        assert_eq!((ran.status, &*ran.err), (0, ""), "{command}");
    }
    assert_eq!(shell.read("run.csv").lines().count(), 5);
}

#[test]
fn saving_to_stdout_or_stderr_adds_to_their_file() {
    let Some(shell) = Shell::new() else { return };
    for target in ["/dev/stdout >> log", "/dev/stderr 2>> log", "log >> log"] {
        shell.out(&format!("echo earlier > log; {QUICK} -b 4 -e 4 --csv {target}"));
        let log = shell.read("log");
        assert!(log.starts_with("earlier\n") && log.contains(",allreduce,"), "{target}\n{log}");
    }
}

#[test]
fn saving_follows_a_link_to_a_file_that_is_yet_to_be_made() {
    let Some(shell) = Shell::new() else { return };
    shell.out("mkdir runs; ln -s runs/latest link; ln -s new.csv runs/latest; ln -s no/file lost");
    shell.out(&format!("{QUICK} -b 4 -e 4 --csv link && test -L link -a -L runs/latest"));
    assert_eq!(shell.read("runs/new.csv").lines().count(), 2);
    shell.refuses(&format!("{QUICK} --csv lost"), 1, "cannot write lost");
}

#[test]
fn a_row_that_fails_leaves_the_finished_ones() {
    let Some(shell) = Shell::new() else { return };
    let line = format!("UCC_TUNE=bcast:1K-inf:0 {QUICK} --ranks 2 -c bcast -f 32 --csv run.csv");
    for counts in ["-b 1 -e 1K", "-b 1K -e 1K"] {
        shell.refuses(&format!("{line} {counts}"), 1, "no transport for bcast");
        // The second run has no row, and leaves the file alone.
        assert_eq!(shell.read("run.csv").lines().count(), 3);
    }
}

#[test]
fn the_last_of_a_repeated_flag_counts() {
    let Some(shell) = Shell::new() else { return };
    for program in ["plenum perftest", "ucc_perftest"] {
        let rows = shell.rows(&format!("{program} -n 2 -w 1 -b 4 -e 4 -c reduce -c bcast,gather"));
        let names: Vec<_> = rows.iter().map(|row| &row["collective"]).collect();
        assert_eq!(names, ["bcast", "gather"]);
    }
}
