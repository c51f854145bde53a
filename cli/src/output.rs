//! What the commands print: lines, tables and phrases.

use std::{
    fmt::Write as _,
    io::{self, Write as _},
};

use plenum_config::{Layout, printable, shorten};

/// The most characters that are shown of a table's cell, and of a note.
const LONGEST_CELL: usize = 200;
const LONGEST_NOTE: usize = 1000;

/// As `println!`, but control characters are escaped, and a closed pipe is an error, not a panic.
macro_rules! say {
    ($($text:tt)*) => { $crate::output::print_lines(&format!($($text)*)) };
}

/// Prints one line to stderr.
macro_rules! note {
    ($($text:tt)*) => { $crate::output::print_note(&format!($($text)*)) };
}

pub(crate) use {note, say};

pub(crate) fn print_lines(text: &str) -> io::Result<()> {
    print_data(&text.split('\n').map(printable).collect::<Vec<_>>().join("\n"))
}

/// Prints JSON or CSV, which has its own way to quote.
pub(crate) fn print_data(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub(crate) fn print_note(text: &str) {
    // One write, so that the lines of several ranks do not mix.
    _ = io::stderr().write_all(format!("plenum: {}\n", shorten(text, LONGEST_NOTE)).as_bytes());
}

/// Formats `rows` in columns. A heading that starts with `>` aligns its column to the right. Long
/// cells are cut, since they would widen every row, except in the last column.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let most = |column: usize| if column + 1 < N { LONGEST_CELL } else { usize::MAX };
    let shown =
        |row: [String; N]| std::array::from_fn(|column| shorten(&row[column], most(column)));
    let rows: Vec<[String; N]> = [titles].into_iter().chain(rows).map(shown).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(2 * LONGEST_CELL)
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

/// `8 ranks on 2 hosts`.
pub(crate) fn describe_layout(layout: &Layout) -> String {
    format!("{} on {}", counted(layout.team_size, "rank"), counted(layout.hosts, "host"))
}

pub(crate) fn capitalised(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..]
}
