//! Saved runs of `perftest`, as JSON and CSV. Both carry a version, which changes when a field is
//! removed or changes its meaning. Files of every earlier version must still load, so a field that
//! is added is an `Option` or has a default.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files::read_text;

/// No time in microseconds and no bandwidth is larger.
const LARGEST: f64 = 1e15;
const FORMAT: &str = "plenum-perftest";
const VERSION: u32 = 1;
const FOREIGN: &str = "it is not a whole run from perftest --json or --csv";

/// One size of one collective. What does not apply is `None`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) collective: String,
    pub(crate) ranks: usize,
    pub(crate) hosts: usize,
    pub(crate) memory: String,
    pub(crate) datatype: String,
    pub(crate) op: Option<String>,
    pub(crate) in_place: bool,
    pub(crate) persistent: bool,
    pub(crate) count: Option<usize>,
    pub(crate) bytes: Option<usize>,
    pub(crate) iterations: usize,
    pub(crate) avg_us: f64,
    pub(crate) min_us: f64,
    pub(crate) max_us: f64,
    pub(crate) median_us: f64,
    pub(crate) max_median_us: f64,
    pub(crate) p99_us: f64,
    pub(crate) avg_gb_per_s: Option<f64>,
    pub(crate) max_gb_per_s: Option<f64>,
    pub(crate) min_gb_per_s: Option<f64>,
    pub(crate) transport: String,
    pub(crate) algorithm: String,
    pub(crate) checked: bool,
}

impl Row {
    fn check(&self) -> Result<()> {
        let figures = [
            ("avg_us", Some(self.avg_us)),
            ("min_us", Some(self.min_us)),
            ("max_us", Some(self.max_us)),
            ("median_us", Some(self.median_us)),
            ("max_median_us", Some(self.max_median_us)),
            ("p99_us", Some(self.p99_us)),
            ("avg_gb_per_s", self.avg_gb_per_s),
            ("max_gb_per_s", self.max_gb_per_s),
            ("min_gb_per_s", self.min_gb_per_s),
        ];
        for (name, value) in figures.map(|(name, value)| (name, value.unwrap_or(0.0))) {
            ensure!(
                (0.0..=LARGEST).contains(&value),
                "{name} is {value:?}, not from 0 to {LARGEST:e}"
            );
        }
        Ok(())
    }
}

/// What a JSON file and each line of a CSV file start with.
#[derive(Serialize, Deserialize)]
struct FormatTag {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Document {
    #[serde(flatten)]
    tag: FormatTag,
    rows: Vec<Row>,
}

impl FormatTag {
    fn current() -> Self {
        Self { format: FORMAT.into(), version: VERSION }
    }

    fn check(tag: Result<Self>) -> Result<()> {
        let Self { format, version } = tag.context(FOREIGN)?;
        ensure!(format == FORMAT, FOREIGN);
        ensure!(
            (1..=VERSION).contains(&version),
            "it has format version {version}, and this tool reads up to {VERSION}"
        );
        Ok(())
    }
}

pub(crate) fn to_json(rows: &[Row]) -> Result<String> {
    let document = Document { tag: FormatTag::current(), rows: rows.into() };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

pub(crate) fn to_csv(rows: &[Row]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize((FormatTag::current(), row)))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// The rows of a file in either format.
pub(crate) fn load(path: &Path) -> Result<Vec<Row>> {
    let read = || {
        let text = read_text(path)?;
        let rows =
            if text.trim_start().starts_with('{') { parse_json(&text) } else { parse_csv(&text) }?;
        for (number, row) in (1..).zip(&rows) {
            row.check().with_context(|| format!("row {number}"))?;
        }
        anyhow::Ok(rows)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse_json(text: &str) -> Result<Vec<Row>> {
    FormatTag::check(serde_json::from_str(text).map_err(Into::into))?;
    Ok(serde_json::from_str::<Document>(text)?.rows)
}

/// A spreadsheet that has saved the file may have added spaces and empty rows, and written `TRUE`.
fn parse_csv(text: &str) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
    let (names, mut rows) = (reader.headers()?.clone(), Vec::new());
    for record in reader.records() {
        let record = record.context(FOREIGN)?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let cells = record.iter().map(|cell| match cell {
            "TRUE" | "True" => "true",
            "FALSE" | "False" => "false",
            other => other,
        });
        let record = csv::StringRecord::from_iter(cells);
        FormatTag::check(
            record
                .deserialize(Some(&names))
                .context("expected commas between its columns, and their names in the first line"),
        )?;
        rows.push(
            record.deserialize(Some(&names)).with_context(|| format!("row {}", rows.len() + 1))?,
        );
    }
    ensure!(!rows.is_empty(), "{FOREIGN}: it has no rows");
    Ok(rows)
}
