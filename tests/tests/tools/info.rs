//! `info` and `ucc_info`.

use crate::{Shell, assert_shows};

#[test]
fn it_shows_components_and_where_settings_came_from() {
    let Some(shell) = Shell::new() else { return };
    shell.write(
        "ucc.conf",
        "\nUCC_TL_SHM_CHUNK_SIZE=32K\n[team_size=3]\nUCC_TL_SHM_TUNE=allreduce:0-4K:@ring",
    );
    shell.write("libplenum_tl_text.so", "not a library");
    let text = shell.out("UCC_COMPONENT_PATH=$PWD UCC_STALL_TIME=9s plenum info --ranks 3");
    assert_shows(&text, "shm 40 built in ready");
    assert_shows(&text, "libplenum_tl_text.so skipped: it cannot be loaded");
    assert_shows(&text, "ucc.conf:2 32K");
    assert_shows(&text, "UCC_STALL_TIME variable UCC_STALL_TIME 9s");
    assert_shows(&text, "allreduce up to 4K shm ring");
    assert!(!shell.out("plenum info --ranks 2").contains("4K:@ring"));
    assert_shows(&shell.out("UCC_TLS=shm plenum info --hosts 2"), "No transport here can connect");
    shell.refuses("plenum info --ranks 2 --hosts 3", 1, "2 ranks cannot fill 3 hosts");
}

#[test]
fn the_selection_is_that_of_a_real_job() {
    let Some(shell) = Shell::with_hosts() else { return };
    let rows = shell.rows("LD_LIBRARY_PATH=$OPEN_MPI/lib $ON_HOSTS 2,2 $PREFIX/bin/ucc_perftest -c barrier,alltoallv -n 1 -w 0");
    let text = shell.out("LD_LIBRARY_PATH=$OPEN_MPI/lib plenum info --ranks 4 --hosts 2");
    for row in rows {
        let line = format!("{} any {} {}", row["collective"], row["transport"], row["algorithm"]);
        assert_shows(&text, &line.replace('"', ""));
    }
}

#[test]
fn it_points_out_rules_that_lose_and_rules_that_turn_shared_memory_off() {
    let Some(shell) = Shell::with_open_mpi() else { return };
    let remarks = |variables: &str, hosts: usize| {
        let info = format!(
            "LD_LIBRARY_PATH=$OPEN_MPI/lib {variables} plenum info --ranks 4 --hosts {hosts}"
        );
        shell
            .out(&info)
            .split_once("Rules to check")
            .map_or(String::new(), |(_, rest)| rest.trim().into())
    };
    for (rule, hosts, remark) in [
        (
            "TL_UCP_TUNE=allreduce:@sra_knomial",
            1,
            "has no effect in this layout: shm wins those calls",
        ),
        ("TL_UCP_TUNE=bcast:39", 1, "has no effect in this layout: shm wins those calls"),
        (
            "TL_UCP_TUNE=inf",
            1,
            "turns shared memory off for every collective: ucp wins those calls",
        ),
        (
            "TL_SHM_TUNE=bcast:1M-inf:0",
            1,
            "turns shared memory off for bcast: ucp wins those calls",
        ),
        ("TL_UCP_TUNE=barrier:inf", 2, "turns the hierarchy off for barrier: ucp wins those calls"),
        (
            "TL_UCP_TUNE=bcast:@dbt",
            2,
            "can affect only the stages of hier in this layout: hier wins those calls",
        ),
        ("TL_SHM_TUNE=bcast:@knomial", 4, "has no effect in this layout: ucp wins those calls"),
    ] {
        assert_eq!(remarks(&format!("UCC_{rule}"), hosts), format!("UCC_{rule} {remark}."));
    }
    for (variables, hosts) in [
        ("UCC_TL_UCP_TUNE=allreduce:@sra_knomial", 4),
        ("UCC_TL_UCP_TUNE=allreduce:@sra_knomial UCC_TLS=ucp", 1),
        ("UCC_TL_UCP_TUNE=allreduce:cuda:@ring#bcast:[8]:inf", 1),
        ("UCC_TL_SHM_TUNE=allreduce:@ring UCC_TUNE=bcast:@knomial", 1),
    ] {
        assert_eq!(remarks(variables, hosts), "", "{variables}");
    }
    let both = remarks("UCC_TL_UCP_TUNE=bcast:0-4K:inf#bcast:4K-inf:@dbt", 1);
    assert_shows(&both, "bcast:0-4K:inf turns shared memory off for bcast");
    assert_shows(&both, "bcast:4K-inf:@dbt has no effect");
}

#[test]
fn the_references_flags_work() {
    let Some(shell) = Shell::new() else { return };
    let header = shell.out(
        "sed -n 's/.*UCC_VERSION_STRING \"\\(.*\\)\"/\\1/p' $PREFIX/include/ucc/api/ucc_version.h",
    );
    assert!(
        shell.out("ucc_info -v").starts_with(&format!("# UCC version={} revision", header.trim()))
    );
    assert!(shell.out("ucc_info -b").lines().all(|line| line.starts_with("#define ")));
    assert_shows(&shell.out("ucc_info -s"), "Default TLs scores: shm=40");
    assert_shows(&shell.out("UCC_TLS=shm ucc_info -c"), "UCC_TLS=shm");
    assert_shows(&shell.out("ucc_info -ca"), "Accepted, with no effect");
    assert_eq!(shell.run("ucc_info").status, 254);
    let reread = shell.run("ucc_info -caf > all; mv all ucc.conf; ucc_info -caf | cmp - ucc.conf");
    assert_eq!((reread.status, &*reread.err), (0, ""));
}

#[test]
fn a_listed_number_selects_the_listed_algorithm() {
    let Some(shell) = Shell::new() else { return };
    let listed = shell.out("ucc_info -A | sed -n '/^tl.shm/,/^$/p' | sed -n '/Allreduce/,/Alltoall/p' | grep ' ring :'");
    let number = listed.split_whitespace().next().unwrap();
    let rows = shell.rows(&format!("UCC_TL_SHM_TUNE=allreduce:@{number} ucc_perftest -n 1 -w 0"));
    assert_eq!(rows[0]["algorithm"], "ring");
}
