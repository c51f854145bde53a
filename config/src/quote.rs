//! Makes text from a file or a variable safe to show in a terminal, a log or a chart.

/// `text`, with escapes for the characters that a terminal would obey, that reorder or break a line,
/// or that XML forbids.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let is_layout = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c.is_control() || is_layout || matches!(c, '\u{fffe}' | '\u{ffff}') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// `text`, cut to `length` characters and [`printable`].
pub fn shorten(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}
