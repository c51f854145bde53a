//! What the commands print and save: lines, tables, sizes and files.

use std::{fmt::Write as _, fs, io::Write, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use plenum_components::settings::Layout;

/// As `println!`, but a closed pipe is an error to return, not a panic.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), "{}", format_args!($($text)*))
    }};
}

/// A remark on stderr, in one write so that those of several ranks stay whole.
macro_rules! note {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let line = format!("plenum: {}\n", format_args!($($text)*));
        _ = std::io::stderr().write_all(line.as_bytes());
    }};
}

pub(crate) use {note, say};

/// Lines whose cells stand in columns. A heading that starts with `>` sets its column flush right.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [titles].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let mut line = String::new();
        for ((cell, width), heading) in row.iter().zip(widths).zip(headings) {
            _ = match heading.starts_with('>') {
                true => write!(line, "  {cell:>width$}"),
                false => write!(line, "  {cell:<width$}"),
            };
        }
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// `1 rank`, `2 ranks`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Replaces the file at `path`, or the one that it links to, with all of `content` or not at all.
pub(crate) fn save(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return fs::write(path, content);
        }
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let mut file = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(folder_of(&path))?;
        if let Some(old) = old {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Fails now if [`save`] would fail after a long measurement.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let probe = || match fs::canonicalize(path) {
        Ok(old) if old.is_file() || old.is_dir() => {
            fs::File::options().append(true).open(&old)?;
            tempfile::tempfile_in(folder_of(&old)).map(drop)
        }
        Ok(_) => Ok(()),
        Err(_) => tempfile::tempfile_in(folder_of(path)).map(drop),
    };
    probe().with_context(|| format!("cannot write {}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `8 ranks on 2 hosts`.
pub(crate) fn describe_layout(layout: &Layout) -> String {
    format!("{} on {}", counted(layout.team_size, "rank"), counted(layout.hosts, "host"))
}

pub(crate) fn capitalised(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..]
}
