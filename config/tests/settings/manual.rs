//! The reference table in `docs/settings.md` is generated from the declarations.

use plenum_config::{Entry, Info, Settings, Sharing};
use std::{env, fs};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const MARK: &str = "<!-- Generated from config/src/declared.rs, down to the end. -->\n";

fn row(entry: &Entry) -> String {
    let Info { default, help, syntax, scope, sharing, .. } = entry.info;
    let (name, syntax) = (entry.name.replace("_TL_UCP_", "_TL_<NAME>_"), syntax());
    let default = if default.is_empty() { "empty".into() } else { format!("`{default}`") };
    let sharing = match sharing {
        Sharing::Local => "",
        Sharing::Shared => ", shared",
        Sharing::PerTeam => ", shared, sections",
    };
    format!("| `{name}` | {default} | {syntax} | {scope}{sharing} | {help} |\n")
}

#[test]
fn the_manual_is_current() {
    let mut entries = Settings::default().entries();
    // The rows of `ucp` stand for those of every transport.
    let names: Vec<_> = entries.iter().map(|entry| entry.name.replace("_UCP_", "_SHM_")).collect();
    let twice = |name: &str| names.iter().filter(|other| *other == name).count() == 2;
    entries.retain(|entry| !twice(&entry.name));
    let rows: String = entries.iter().map(row).collect();

    let manual = fs::read_to_string(MANUAL).unwrap();
    let (prose, _) = manual.split_once(MARK).unwrap();
    let head = "| Name | Default | Values | Scope | Meaning |\n|---|---|---|---|---|\n";
    let current = format!("{prose}{MARK}\n{head}{rows}");
    if env::var_os("PLENUM_REGENERATE").is_some() {
        return fs::write(MANUAL, current).unwrap();
    }
    assert!(
        manual == current,
        "docs/settings.md is stale. Regenerate it with:\n\
         PLENUM_REGENERATE=1 cargo test -p plenum-config --test settings manual"
    );
}

#[test]
fn defaults_are_declared_in_their_canonical_spelling() {
    for Entry { name, value, info, .. } in Settings::default().entries() {
        assert_eq!(value, info.default, "{name}");
    }
}
