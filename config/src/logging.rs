//! A small backend for the `log` crate, with UCC's level names and `UCC_LOG_FILE`.

use crate::{Level, Settings, StandardDescriptors, host_name, printable};
use std::{
    fmt,
    fs::File,
    io::{self, Write},
    process,
    sync::{
        Once, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

fn filter(level: Level) -> log::LevelFilter {
    match level {
        Level::Fatal => log::LevelFilter::Off,
        Level::Error => log::LevelFilter::Error,
        Level::Warn | Level::Diag => log::LevelFilter::Warn,
        Level::Info => log::LevelFilter::Info,
        Level::Debug => log::LevelFilter::Debug,
        _ => log::LevelFilter::Trace,
    }
}

enum Sink {
    Stdout,
    Stderr,
    File(File),
}

/// Empty unless `UCC_LOG_FILE` chose one.
static SINK: OnceLock<Sink> = OnceLock::new();
static STDOUT_BY_DEFAULT: AtomicBool = AtomicBool::new(false);

/// Makes standard output the stream to use when `UCC_LOG_FILE` names none, as C callers expect.
pub fn default_to_stdout() {
    STDOUT_BY_DEFAULT.store(true, Relaxed);
}

/// Starts logging as `settings` say. The first call in a process wins, and a logger that the
/// program has already installed stays, with its own level.
pub fn install(settings: &Settings) {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        if log::set_logger(&Logger).is_ok() {
            log::set_max_level(filter(settings.log_level));
        }
        if !settings.log_file.is_empty() {
            match open(&settings.log_file) {
                Ok(sink) => _ = SINK.set(sink),
                Err(cause) => log::warn!("cannot open UCC_LOG_FILE={}: {cause}", settings.log_file),
            }
        }
    });
}

/// Writes a line whatever the level, with `tag` in the level's place.
pub fn print(tag: &str, text: fmt::Arguments<'_>) {
    write(if STDOUT_BY_DEFAULT.load(Relaxed) { &Sink::Stdout } else { &Sink::Stderr }, tag, text);
}

/// As [`print()`], but to standard error for C callers too, unless `UCC_LOG_FILE` says otherwise.
pub fn print_to_stderr(tag: &str, text: fmt::Arguments<'_>) {
    write(&Sink::Stderr, tag, text);
}

fn write(default: &Sink, tag: &str, text: fmt::Arguments<'_>) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let (seconds, micros, pid) = (now.as_secs(), now.subsec_micros(), process::id());
    // One write for each line, so that the lines of ranks that share a stream do not mix.
    let line = format!("[{seconds}.{micros:06}] [{}:{pid}] plenum {tag} {text}", host_name());
    let line = printable(&line) + "\n";
    // A full disk or a closed pipe must not fail a collective.
    _ = match SINK.get().unwrap_or(default) {
        Sink::File(file) => { file }.write_all(line.as_bytes()),
        Sink::Stdout => io::stdout().write_all(line.as_bytes()),
        Sink::Stderr => io::stderr().write_all(line.as_bytes()),
    };
}

fn open(name: &str) -> io::Result<Sink> {
    Ok(match name {
        "stdout" => Sink::Stdout,
        "stderr" => Sink::Stderr,
        _ => Sink::File(append_to(name)?),
    })
}

/// Opens a file for appending, in whose `name` `%p` is the process id and `%h` the host.
pub fn append_to(name: &str) -> io::Result<File> {
    let _reserved = StandardDescriptors::reserve();
    let path = name.replace("%p", &process::id().to_string()).replace("%h", &host_name());
    File::options().create(true).append(true).open(path)
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            print(record.level().as_str(), *record.args());
        }
    }

    fn flush(&self) {}
}
