//! What the commands print: lines, tables and phrases.

use std::fmt::Write as _;

use plenum_config::Layout;

/// As `println!`, but a closed pipe is an error to return, not a panic.
macro_rules! say {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), "{}", format_args!($($text)*))
    }};
}

/// Prints a line to stderr, in one write so that the lines of several ranks do not mix.
macro_rules! note {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let line = format!("plenum: {}\n", format_args!($($text)*));
        _ = std::io::stderr().write_all(line.as_bytes());
    }};
}

pub(crate) use {note, say};

/// Formats `rows` in columns. A heading that starts with `>` aligns its column to the right.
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

/// `8 ranks on 2 hosts`.
pub(crate) fn describe_layout(layout: &Layout) -> String {
    format!("{} on {}", counted(layout.team_size, "rank"), counted(layout.hosts, "host"))
}

pub(crate) fn capitalised(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..]
}
