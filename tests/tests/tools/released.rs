//! The stored files of each release, in `tests/released/VERSION`. They are never edited.

use plenum_tests::in_repository;

use crate::{Shell, assert_shows};

#[test]
fn the_files_of_every_release_still_open() {
    let Some(shell) = Shell::new() else { return };
    let releases = Vec::from_iter(in_repository("tests/released").read_dir().unwrap());
    assert!(!releases.is_empty());
    for release in releases {
        shell.out(&format!("cp '{}'/* .", release.unwrap().path().display()));
        let compared = shell.out("plenum compare run.json run.csv");
        assert_shows(&compared, "allreduce 8 shm");
        assert_shows(&compared, "Geometric mean of the speed-ups: 1.00x");

        // A setting, value or algorithm that is no longer known would draw a warning.
        let info = shell.run("plenum info --ranks 2 && plenum info --ranks 3");
        assert_eq!((info.status, &*info.err), (0, ""));
        let rows = shell.rows("UCC_TLS=shm ucc_perftest --ranks 2 -b 8 -e 8 -n 1 -w 0");
        assert_eq!(rows[0]["algorithm"], "ring");
    }
}
