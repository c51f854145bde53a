//! Splits `ucc.conf` into headers and assignments, in any common encoding and quoting style.

use plenum_components::{Result, error};
use std::{fs::File, io::Read, path::Path};

const MAX_BYTES: u64 = 1 << 20;
const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// A line that is neither blank nor a comment.
pub(super) enum Line<'a> {
    /// What stands between `[` and `]`, or why the header is malformed.
    Header(Result<&'a str>),
    /// `name` is in capitals. `comment` is what follows a `#` after the value.
    Assignment {
        name: String,
        value: &'a str,
        comment: &'a str,
    },
    Bad(&'static str),
}

pub(super) fn load(path: &Path) -> Result<String> {
    let _reserved = crate::StandardDescriptors::reserve();
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |why| error!(NotFound, "cannot read the settings file {}: {why}", path.display()),
    )?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(error!(Invalid, "the settings file {} is over 1 MiB", path.display()));
    }
    Ok(decode(&bytes))
}

/// UTF-8 or UTF-16, with any of the three line ends. Names and values are ASCII, apart from paths,
/// so a comment in some other encoding does no harm.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into(),
    };
    // Byte order marks, zero-width spaces and the DOS end mark are invisible in an editor.
    text.replace(['\u{feff}', '\u{200b}', '\u{1a}'], "").replace("\r\n", "\n").replace('\r', "\n")
}

/// The lines that are neither blank nor comments, with their numbers.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, Line<'_>)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !is_comment(line))
        .map(|(number, line)| (number, parse(line)))
}

/// `value` in a form that reads back from a line: bare if it can be, and else in quotes.
pub(super) fn quoted(value: &str) -> String {
    let mut forms = QUOTES.iter().map(|(open, close)| format!("{open}{value}{close}"));
    let reads_back = |form: &str| split_value(form) == Some((value, ""));
    let needed = (!reads_back(value)).then(|| forms.find(|form| reads_back(form)));
    needed.flatten().unwrap_or_else(|| value.into())
}

fn is_comment(text: &str) -> bool {
    text.is_empty() || text.starts_with(['#', ';'])
}

fn parse(line: &str) -> Line<'_> {
    if let Some(rest) = line.strip_prefix('[') {
        let closed = rest.split_once(']').filter(|(_, after)| is_comment(after.trim()));
        let terms = closed.ok_or_else(|| error!(Invalid, "a header must end with ]"));
        return Line::Header(terms.map(|(terms, _)| terms));
    }
    let line = match line.split_once(char::is_whitespace) {
        Some((word, rest)) if word.eq_ignore_ascii_case("export") => rest,
        _ => line,
    };
    let Some((name, rest)) = line.split_once(['=', ':']) else {
        return Line::Bad("expected NAME=value");
    };
    match split_value(rest) {
        Some((value, after)) => Line::Assignment {
            name: name.trim().to_ascii_uppercase(),
            value,
            comment: after.strip_prefix('#').unwrap_or_default(),
        },
        None => Line::Bad("the quotes must enclose the whole value"),
    }
}

/// The value and the comment after it. Outside quotes a comment needs a space before it, since a
/// bare `#` joins TUNE rules.
fn split_value(rest: &str) -> Option<(&str, &str)> {
    for (open, close) in QUOTES {
        if let Some(quoted) = rest.trim_start().strip_prefix(open) {
            let (value, after) = quoted.split_once(close)?;
            return is_comment(after.trim()).then_some((value, after.trim()));
        }
    }
    let mut marks = rest.match_indices(['#', ';']).map(|(at, _)| at);
    let comment = marks.find(|&at| rest[..at].ends_with(char::is_whitespace));
    let (value, after) = rest.split_at(comment.unwrap_or(rest.len()));
    Some((value.trim(), after))
}
