//! The same file as editors and people write it, and files that are wrong.

use crate::{SITE, assert_one_warning, printed, read, read_quietly};
use plenum_components::ErrorKind;
use plenum_config::Settings;
use std::{fs, path::Path, time::Duration};

fn each_assignment(rewrite: fn(&str, &str) -> String) -> Vec<u8> {
    let lines = SITE.lines().map(|line| match line.split_once('=') {
        Some((name, value)) if name.starts_with("UCC_") => rewrite(name, value) + "\n",
        _ => format!("{line}\n"),
    });
    lines.collect::<String>().into()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let plain = read_quietly(&[], SITE);
    assert_eq!(plain.stall_time, Duration::from_secs(90));
    assert_eq!(plain.component_path, ["/opt/site plugins", "/opt/more"].map(Path::new));
    assert_eq!(plain.transport("shm").tune.rules.len(), 2);

    let marked = format!("\u{feff}{SITE}");
    let variants: Vec<Vec<u8>> = vec![
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(SITE, u16::to_le_bytes),
        [b"# caf\xe9\n", SITE.as_bytes(), b"\x1a"].concat(),
        SITE.replace('\n', "\r\n").into(),
        SITE.replace('\n', "\r").into(),
        SITE.replace("team_size=", " Team_Size = ").replace("inf]", "INF ] # two hosts").into(),
        each_assignment(|name, value| format!("\t{name} =\u{a0}{value}  ")),
        each_assignment(|name, value| format!("{name}: {value}")),
        each_assignment(|name, value| format!("export {name}=\"{value}\"")),
        each_assignment(|name, value| format!("{name}='{value}'# it's so")),
        each_assignment(|name, value| format!("{name}=“{value}”")),
        each_assignment(|name, value| format!("{name}={value} # why: see #4")),
        each_assignment(|name, value| format!("; old\n{}={value}\t; new", name.to_lowercase())),
    ];
    for (number, variant) in variants.iter().enumerate() {
        assert_eq!(printed(&read_quietly(&[], variant)), printed(&plain), "variant {number}");
    }
}

#[test]
fn a_bad_line_is_named_and_the_rest_counts() {
    for (line, cause) in [
        ("UCC_TLS ucp", "expected NAME=value"),
        ("UCC_TLS=\"ucp", "quotes"),
        ("UCC_TLS='shm','ucp'", "quotes"),
        ("UCC_SPIN_COUNT=1", "replaces the value on line 1"),
        ("UCC_TL_SHM_TUNE=bcast:0 #allreduce:@ring", "starts a comment"),
    ] {
        let settings = read(&[], format!("UCC_SPIN_COUNT=2\r\n{line}\r\nUCC_SUMMARY=y"));
        assert_one_warning(&settings, &["ucc.conf:2", cause]);
        assert!(settings.summary);
    }
}

#[test]
fn a_file_of_junk_does_not_flood_the_log() {
    let settings = read(&[], format!("{}=\x1b[2J\n", "x".repeat(999)).repeat(1000));
    assert_eq!(settings.warnings().len(), 21);
    assert!(settings.warnings().iter().all(|warning| warning.len() < 200));
}

#[test]
fn an_unusable_file_is_an_error_only_when_the_program_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let full = "UCC_SUMMARY=y\n#".to_owned() + &" ".repeat((1 << 20) - 15);
    assert!(read_quietly(&[], &full).summary);
    fs::write(folder.path().join("large"), full + " ").unwrap();
    for (name, kind, cause) in [
        ("large", ErrorKind::Invalid, "over 1 MiB"),
        ("missing", ErrorKind::NotFound, "No such file"),
        (".", ErrorKind::NotFound, "Is a directory"),
    ] {
        let path = folder.path().join(name);
        let error = Settings::from_variables(None, &[], Some(&path)).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        let path = path.to_str().unwrap();
        let settings = Settings::from_variables(None, &[("UCC_CONFIG_FILE", path)], None).unwrap();
        assert_one_warning(&settings, &[path, cause]);
        assert!(!settings.summary && settings.file().is_none());
    }
}
