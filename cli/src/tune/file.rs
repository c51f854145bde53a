//! Puts a section into a settings file, and keeps every byte that `tune` did not write there.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};

use super::section::{MARK, Section};
use crate::files::save;

/// The file's bytes. One that does not exist yet has none.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    ensure!(path.is_file() || !path.exists(), "{name} is not a regular file");
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        outcome => outcome.with_context(|| format!("cannot read {name}"))?,
    };
    ensure!(
        !bytes.contains(&0),
        "cannot add to {name}, which is binary or UTF-16: save it as UTF-8"
    );
    Ok(bytes)
}

pub(super) fn replace_section(path: &Path, section: &Section) -> Result<()> {
    save(path, &merge(&read(path)?, &section.layout.header(), &section.to_string()))
}

/// The new section goes last, where it overrides all others. The marked lines of an earlier run for
/// the same layout are removed, but their header stays if somebody has added a line under it. Marked
/// lines for a transport that this run lacks move to the new section.
fn merge(old: &[u8], header: &str, section: &str) -> Vec<u8> {
    let lines: Vec<_> = old.split_inclusive(|&byte| byte == b'\n').collect();
    let is_marked = |line: &[u8]| line.trim_ascii().ends_with(MARK.as_bytes());
    let is_renewed = |line: &[u8]| {
        let name = line.trim_ascii().split_inclusive(|&byte| byte == b'=').next();
        section.lines().any(|new| new.as_bytes().starts_with(name.unwrap_or_default()))
    };
    let (mut text, mut moved) = (Vec::new(), Vec::new());
    for block in lines.chunk_by(|_, next| !next.trim_ascii().starts_with(b"[")) {
        if !(block[0].starts_with(header.as_bytes()) && is_marked(block[0])) {
            text.extend(block.concat());
            continue;
        }
        for line in block[1..].iter().filter(|line| is_marked(line) && !is_renewed(line)) {
            moved.extend([line.trim_ascii(), b"\n"].concat());
        }
        let added: Vec<_> = block.iter().copied().filter(|line| !is_marked(line)).collect();
        if !added.concat().trim_ascii().is_empty() {
            text.extend([header.as_bytes(), b"\n", &added.concat()].concat());
        }
    }
    while !text.is_empty() && !text.ends_with(b"\n\n") && !text.ends_with(b"\n\r\n") {
        text.push(b'\n');
    }
    [&text, section.as_bytes(), b"\n", &moved].concat()
}

#[cfg(test)]
mod tests {
    use super::merge;

    const NEW: &str = "[team_size=2] # plenum tune\nA=new # plenum tune";

    fn merged(old: &str) -> String {
        String::from_utf8(merge(old.as_bytes(), "[team_size=2]", NEW)).unwrap()
    }

    #[test]
    fn only_an_earlier_run_for_the_same_layout_is_replaced() {
        let others = "# site\r\nB=1\n[team_size=2]\nA=by hand\n[team_size=4] # plenum tune\nA=4 # plenum tune\n\n";
        let old = format!("[team_size=2] # plenum tune\nA=old # plenum tune\n\n{others}");
        assert_eq!(merged(others), format!("{others}{NEW}\n"));
        assert_eq!(merged(&merged(others)), merged(others));
        assert!(!merged(&old).contains("old"));
        assert_eq!(merged("B=1"), format!("B=1\n\n{NEW}\n"));
    }

    #[test]
    fn an_earlier_value_that_is_not_renewed_stays() {
        let old = "[team_size=2] # plenum tune\nA=old # plenum tune\nB=old # plenum tune";
        assert_eq!(merged(old), format!("{NEW}\nB=old # plenum tune\n"));
    }

    #[test]
    fn a_line_added_to_the_section_stays_under_its_header() {
        let old = "[team_size=2] # plenum tune\nA=old # plenum tune\nC=mine\n";
        assert_eq!(merged(old), format!("[team_size=2]\nC=mine\n\n{NEW}\n"));
    }
}
