//! What the commands print and save: lines, tables, sizes and files.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
};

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

/// What a path to save to leads to.
enum Target {
    /// Our stdout or stderr. Replacing its file would lose what is there, and what is yet to come.
    Stream(File),
    /// A device or a named pipe.
    Special,
    /// A regular file at the end of any links, with its permissions if it exists.
    Regular(PathBuf, Option<fs::Permissions>),
}

impl Target {
    fn of(path: &Path) -> io::Result<Self> {
        let old = match fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome?),
        };
        if let Some(stream) = old.as_ref().and_then(stream_to) {
            return Ok(Self::Stream(stream));
        }
        if old.as_ref().is_some_and(|old| !old.is_file() && !old.is_dir()) {
            return Ok(Self::Special);
        }
        // `metadata` has refused links that go round in a circle.
        let mut path = path.to_owned();
        while let Ok(next) = fs::read_link(&path) {
            path = folder_of(&path).join(next);
        }
        let name = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
        if matches!(name, Some(b"" | b"." | b"..")) || path.is_dir() {
            return Err(io::Error::other("it names a folder, not a file"));
        }
        Ok(Self::Regular(path, old.map(|old| old.permissions())))
    }
}

/// Stdout or stderr, if one of them is `file`.
fn stream_to(file: &fs::Metadata) -> Option<File> {
    let streams = [io::stdout().as_fd(), io::stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
    streams.into_iter().flatten().map(File::from).find(|stream| {
        stream.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (file.dev(), file.ino()))
    })
}

/// Replaces the file at `path`, or the one that it links to, with all of `content` or not at all.
/// Stdout, stderr and devices are written to instead.
pub(crate) fn save(path: &Path, content: &[u8]) -> Result<()> {
    let write = || match Target::of(path)? {
        Target::Stream(mut stream) => stream.write_all(content),
        Target::Special => fs::write(path, content),
        Target::Regular(path, permissions) => {
            let mut file = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(folder_of(&path))?;
            if let Some(permissions) = permissions {
                file.as_file().set_permissions(permissions)?;
            }
            file.write_all(content)?;
            file.as_file().sync_all()?;
            file.persist(path).map(drop).map_err(|failure| failure.error)
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Fails now if [`save`] would fail after a long measurement.
pub(crate) fn check_writable(path: &Path) -> Result<()> {
    let probe = || {
        let Target::Regular(path, old) = Target::of(path)? else { return Ok(()) };
        if old.is_some() {
            File::options().append(true).open(&path)?;
        }
        tempfile::tempfile_in(folder_of(&path)).map(drop)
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
