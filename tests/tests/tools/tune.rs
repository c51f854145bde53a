//! `tune`. How good its choices are is for `benches/yardstick/tune-recovery` to show.

use plenum_tests::in_repository;

use crate::{Shell, assert_shows};

const SITE: &str = "# the site's own\nUCC_STALL_TIME=9m\n[team_size=2]\nUCC_TL_SHM_TUNE=bcast,barrier,allgather:0#allreduce:@ring\n";

#[test]
fn it_overrides_a_bad_section_and_keeps_the_rest_of_the_file() {
    let Some(shell) = Shell::new() else { return };
    shell.write("real.conf", SITE);
    shell.out("chmod 640 real.conf; ln -s real.conf ucc.conf");
    let bcast = "UCC_TLS=shm ucc_perftest --ranks 2 -c bcast -b 2 -e 2 -n 1 -w 0";
    shell.refuses(bcast, 1, "the TUNE settings leave no transport for bcast");
    for run in 0..2 {
        let ran = shell.run("UCC_TLS=shm plenum tune --ranks 2 --output ucc.conf --max-size 32");
        assert_eq!(ran.status, 0, "{}", ran.err);
        assert!(!ran.err.contains(['\r', '\x1b']) && !ran.err.contains("UCC_"), "{}", ran.err);
        if run == 0 {
            assert_shows(&ran.out, "bcast 8 none refused");
        }
        let after = shell.read("real.conf");
        assert!(after.starts_with(SITE), "{after}");
        assert_eq!(after.matches("[team_size=2 ppn=2 nnodes=1]").count(), 1, "{after}");
    }
    assert_eq!(shell.out("stat -c %a real.conf; ls -A"), "640\nreal.conf\nucc.conf\n");
    assert_eq!(shell.rows(bcast)[0]["transport"], "shm");
}

#[test]
fn an_algorithm_gets_a_rule_for_just_the_sizes_at_which_it_clearly_wins() {
    let Some(shell) = Shell::new() else { return };
    let source = in_repository("tests/tests/tools/rigged_clock.c");
    shell.out(&format!("cc -shared -fPIC {} -o clock.so", source.display()));
    let report = shell.out(
        "LD_PRELOAD=$PWD/clock.so UCC_COLL_TRACE=debug UCC_TLS=shm \
         plenum tune --ranks 2 --output ucc.conf --max-size 512",
    );
    assert_shows(&shell.read("ucc.conf"), r#"UCC_TL_SHM_TUNE="allreduce:16-256:host:@ring" #"#);
    assert_shows(&report, "100.00 shm ring 50.00 2.00x");
    let rows = shell.rows("UCC_TLS=shm ucc_perftest --ranks 2 -b 2 -e 128 -f 4 -n 1 -w 0");
    let on_ring = Vec::from_iter(rows.iter().map(|row| row["algorithm"] == "ring"));
    assert_eq!(on_ring, [false, true, true, false]);
}

#[test]
fn it_says_what_would_keep_the_section_from_working() {
    let Some(shell) = Shell::new() else { return };
    let ran = shell.run(
        "UCC_TLS=shm UCC_TUNE=allreduce:@ring plenum tune --ranks 2 -o other.conf --max-size 8",
    );
    assert_eq!(ran.status, 0, "{}", ran.err);
    assert_shows(&ran.err, "UCC_TUNE (variable UCC_TUNE) overrides the new section");
    assert_shows(&ran.err, "set UCC_CONFIG_FILE=");
}

#[test]
fn it_fails_before_measuring_and_leaves_the_file_alone() {
    let Some(shell) = Shell::new() else { return };
    shell.refuses("plenum tune --output nowhere/ucc.conf", 1, "cannot write nowhere/ucc.conf");
    shell.refuses("plenum tune --ranks 1 --output ucc.conf", 1, "nothing to tune");
    shell.refuses("printf 'A\\0=\\0' > wide; plenum tune --output wide", 1, "UTF-16");
    shell.write("kept.conf", "# mine\n");
    assert_eq!(shell.run("timeout -s INT 0.3 plenum tune --output kept.conf").status, 124);
    assert_eq!(shell.out("cat kept.conf; ls -A"), "# mine\nkept.conf\nwide\n");
}

#[test]
fn it_tunes_a_job_on_two_hosts() {
    let Some(shell) = Shell::with_hosts() else { return };
    let on_hosts = "LD_LIBRARY_PATH=$OPEN_MPI/lib $ON_HOSTS 2,1";
    shell.out(&format!("{on_hosts} $PREFIX/bin/plenum tune --output ucc.conf --max-size 8"));
    let section = shell.read("ucc.conf");
    assert!(section.starts_with("[team_size=3 ppn=1-2 nnodes=2]"), "{section}");
    assert!(
        section.contains("UCC_CL_HIER_TUNE=") && section.contains("UCC_TL_UCP_TUNE="),
        "{section}"
    );
    assert_eq!(shell.run("plenum info --ranks 3 --hosts 2").err, "");
}

#[test]
fn it_keeps_what_it_has_not_measured() {
    let Some(shell) = Shell::new() else { return };
    let earlier = "UCC_TL_SHM_CHUNK_SIZE=48K\n[team_size=2 ppn=2 nnodes=1] # plenum tune\n\
        UCC_TL_SHM_TUNE=\"allreduce:1M-inf:host:@ring\" # plenum tune\n\
        UCC_TL_UCP_TUNE=\"gather:host:@0#bcast:0-16:host:0\" # plenum tune\n";
    // The first is not in force while it is tuned, and the second is.
    for file in ["other.conf", "ucc.conf"] {
        shell.write(file, earlier);
        shell.out(&format!("UCC_TLS=shm plenum tune --ranks 2 --output {file} --max-size 8"));
        let after = shell.read(file);
        assert_shows(&after, "UCC_TL_SHM_CHUNK_SIZE=48K # plenum tune");
        assert_shows(&after, "allreduce:1M-inf:host:@ring");
        assert_shows(&after, "UCC_TL_UCP_TUNE=\"gather:host:@0#bcast:0-16:host:0\"");
    }
}
