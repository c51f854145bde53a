//! The stored files of each release, in `tests/released/VERSION`. They are never edited.

use std::{collections::BTreeSet, fs};

use plenum_tests::releases;
use serde_json::Value;

use crate::{Shell, assert_shows};

#[test]
fn the_files_of_every_release_still_open() {
    let Some(shell) = Shell::new() else { return };
    for release in releases() {
        shell.out(&format!("cp '{}'/{{run.*,ucc.conf}} .", release.display()));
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

#[test]
fn a_saved_run_has_the_fields_of_every_release() {
    let Some(shell) = Shell::new() else { return };
    shell.out(
        "UCC_TLS=shm ucc_perftest --ranks 2 -c allreduce,barrier -b 8 -e 8 -n 1 -w 0 \
         --json run.json --csv run.csv",
    );
    let run: Value = serde_json::from_str(&shell.read("run.json")).unwrap();
    assert_eq!(run["rows"][0]["transport"], "shm");
    assert_has_released_fields(&run, "run.json");

    let columns = |csv: &str| -> BTreeSet<_> {
        csv.lines().next().unwrap().split(',').map(String::from).collect()
    };
    let present = columns(&shell.read("run.csv"));
    for release in releases() {
        let released = columns(&fs::read_to_string(release.join("run.csv")).unwrap());
        assert!(released.is_subset(&present), "lost: {:?}", released.difference(&present));
    }
}

/// Asserts that `json` has each field of every release's `file`, with a value of the same type.
#[track_caller]
pub(crate) fn assert_has_released_fields(json: &Value, file: &str) {
    let present = fields(json, "");
    for release in releases() {
        let released: Value =
            serde_json::from_slice(&fs::read(release.join(file)).unwrap()).unwrap();
        assert_eq!(json["format"], released["format"]);
        let released = fields(&released, "");
        assert!(released.is_subset(&present), "lost: {:?}", released.difference(&present));
    }
}

/// The path and type of each value that is not null, such as `.rows[].bytes: integer`.
fn fields(json: &Value, path: &str) -> BTreeSet<String> {
    let leaf = |kind| BTreeSet::from([format!("{path}: {kind}")]);
    match json {
        Value::Null => BTreeSet::new(),
        Value::Bool(_) => leaf("boolean"),
        Value::Number(number) => leaf(if number.is_f64() { "real" } else { "integer" }),
        Value::String(_) => leaf("string"),
        Value::Array(items) => {
            items.iter().flat_map(|item| fields(item, &format!("{path}[]"))).collect()
        }
        Value::Object(members) => members
            .iter()
            .flat_map(|(name, value)| fields(value, &format!("{path}.{name}")))
            .collect(),
    }
}
