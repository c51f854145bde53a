//! Tests of settings and logging, through the variables and files that a site would use.

mod changing;
mod files;
mod fuzz;
mod manual;
mod process;
mod reading;
mod sections;
mod values;

use plenum_config::{Entry, PRINT_CONFIG, Settings};

const SITE: &str = include_str!("site.conf");

/// Reads `variables` and a file called `ucc.conf`, as Open MPI would.
fn read(variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Settings {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ucc.conf");
    std::fs::write(&path, file).unwrap();
    Settings::from_variables(Some("OMPI"), variables, Some(&path)).unwrap()
}

#[track_caller]
fn read_quietly(variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Settings {
    let settings = read(variables, file);
    assert_eq!(settings.warnings(), [""; 0]);
    settings
}

#[track_caller]
fn assert_one_warning(settings: &Settings, parts: &[&str]) {
    let [warning] = settings.warnings() else { panic!("{:#?}", settings.warnings()) };
    assert!(parts.iter().all(|part| warning.contains(part)), "{warning:?} lacks one of {parts:?}");
}

fn printed(settings: &Settings) -> String {
    settings.print(None, "", PRINT_CONFIG)
}

fn entry(settings: &Settings, name: &str) -> Entry {
    settings.entries().into_iter().find(|entry| entry.name == name).unwrap()
}
