//! The summary, as tables and as JSON.

use crate::job::Job;
use crate::summary_file::Summary;
use crate::{assert_shows, under};
use plenum_tests::{Mpi, released_copies};
use serde_json::Value;
use std::fs;
use tempfile::NamedTempFile;

under!(it_counts_the_calls_taken_and_passed_on: debian, mpich);
fn it_counts_the_calls_taken_and_passed_on(mpi: Mpi) {
    let Some(job) = Job::cases(mpi, "3", &["fifteen_calls", "seven_for_the_mpi"]) else { return };
    let ended = job.set("UCC_SUMMARY=yes").pass();
    assert_eq!(ended.out, "fifteen_calls: ok\nseven_for_the_mpi: ok\n");

    let summary = ended.summary();
    let json = &summary.json;
    assert_eq!(["allreduce", "bcast", "barrier"].map(|it| summary.taken(it)), [30, 9, 6], "{json}");
    assert_eq!(summary.passed_on("allreduce"), [3, 6, 12], "{json}");
    assert_eq!(summary.collectives().len(), 3, "{json}");
    assert!(
        json["ranks"] == 3 && json["checked"] == false && json["stood_aside"].is_null(),
        "{json}"
    );
    assert_shows(
        json["mpi"].as_str().unwrap(),
        if mpi == Mpi::Mpich { "MPICH" } else { "Open MPI" },
    );
    assert_shows(json["program"].as_str().unwrap(), "cases");

    let parts =
        |it: &Value| [it["passed_on"].as_array().unwrap(), &[it["taken"].clone()][..]].concat();
    let sum: f64 =
        summary.collectives().iter().flat_map(parts).map(|it| it["time_s"].as_f64().unwrap()).sum();
    let [wall, inside, share] =
        ["wall_s", "collectives_s", "share"].map(|it| json[it].as_f64().unwrap());
    assert!(0.0 < inside && inside <= wall, "{json}");
    assert!((sum - inside).abs() < 1e-4 && (share * wall - inside).abs() < 0.01 * wall, "{json}");

    for passed_on in summary.of("allreduce")["passed_on"].as_array().unwrap() {
        assert_shows(&ended.err, passed_on["reason"].as_str().unwrap());
    }
}

#[test]
fn jobs_append_lines_with_the_fields_of_every_release() {
    let file = NamedTempFile::new().unwrap();
    for setting in ["UCC_MPI_CHECK=yes", "UCC_MPI_CHECK=no"] {
        let Some(job) = Job::cases(Mpi::Debian, "2", &["fifteen_calls", "seven_for_the_mpi"])
        else {
            return;
        };
        let ended =
            job.set(setting).set(&format!("UCC_SUMMARY_FILE={}", file.path().display())).pass();
        // The checking mode always prints its table.
        assert_eq!(ended.err.contains("allreduce"), setting.ends_with("yes"), "{}", ended.err);
    }
    let lines: Vec<_> = fs::read_to_string(file).unwrap().lines().map(Summary::parse).collect();
    assert_eq!(lines.iter().map(|it| &it.json["checked"]).collect::<Vec<_>>(), [true, false]);
    for sample in released_copies("mpi-summary.json") {
        let sample = Summary::parse(&fs::read_to_string(sample).unwrap());
        assert!(
            covers(&lines[0].json, &sample.json),
            "{}\nlacks a field of\n{}",
            lines[0].json,
            sample.json
        );
    }
}

/// Whether `today` has each field of `released`, with a value of the same type.
fn covers(today: &Value, released: &Value) -> bool {
    match (today, released) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, it)| covers(&today[name], it))
        }
        (Value::Array(now), Value::Array(then)) => {
            then.iter().all(|it| now.iter().any(|now| covers(now, it)))
        }
        (Value::Number(now), Value::Number(then)) => now.is_f64() == then.is_f64(),
        (Value::String(_), Value::String(_))
        | (Value::Bool(_), Value::Bool(_))
        | (_, Value::Null) => true,
        _ => false,
    }
}
