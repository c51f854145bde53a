//! Reads a text file. Saves one atomically, following links, and writes through to streams and devices.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{MetadataExt, PermissionsExt},
        },
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// The text of a file, without a byte order mark. The limit ends the reading of an endless device.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    const MOST_MIB: u64 = 256;
    let mut file = File::open(path)?.take(MOST_MIB << 20);
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    ensure!(file.limit() > 0, "it has {MOST_MIB} MiB or more");
    Ok(text.strip_prefix('\u{feff}').map(Into::into).unwrap_or(text))
}

/// What the path of an output file turns out to be.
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
        // This ends, because `metadata` has already failed on a loop of links.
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
