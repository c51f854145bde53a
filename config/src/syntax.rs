//! How values are written. Each syntax parses, shows and describes itself.

use plenum_components::{Result, error};
use std::{fmt::Display, marker::PhantomData, path::PathBuf, str::FromStr, time::Duration};
use strum::VariantArray;

/// A way to write values. Whatever `show` gives, `parse` reads back as the same value.
pub(super) trait Syntax {
    type Value;
    /// Completes the sentence "expected ...".
    fn describe() -> String;
    fn parse(text: &str) -> Result<Self::Value>;
    fn show(value: &Self::Value) -> String;

    fn or_expected<T>(value: Option<T>) -> Result<T> {
        value.ok_or_else(|| error!(Invalid, "expected {}", Self::describe()))
    }
}

const SIZE_UNITS: [(&str, u64); 5] =
    [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1)];

/// Reads a byte count such as `512`, `64K`, `8mb` or `inf` (which is `u64::MAX`).
pub fn parse_size(text: &str) -> Result<u64> {
    let upper = text.trim().to_ascii_uppercase();
    if upper == "INF" {
        return Ok(u64::MAX);
    }
    let (number, unit) = split_unit(&upper);
    let unit = unit.strip_suffix('B').unwrap_or(unit);
    let scale = SIZE_UNITS.iter().find(|(name, _)| *name == unit);
    scale
        .and_then(|(_, scale)| number.parse::<u64>().ok()?.checked_mul(*scale))
        .ok_or_else(|| error!(Invalid, "{text:?} is not a size such as 512, 64K, 8M or inf"))
}

/// Writes a byte count exactly, in the largest unit that divides it.
pub fn format_size(bytes: u64) -> String {
    match bytes {
        0 => "0".into(),
        u64::MAX => "inf".into(),
        _ => in_largest_unit(bytes, &SIZE_UNITS),
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (number.trim_end(), &text[number.len()..])
}

fn in_largest_unit(value: u64, units: &[(&str, u64)]) -> String {
    let fits = units.iter().find(|(_, scale)| value.is_multiple_of(*scale));
    let (unit, scale) = fits.expect("the last unit is 1");
    format!("{}{unit}", value / scale)
}

/// Reads an inclusive range of counts: `n`, `lo-hi` or `lo-inf`.
pub(super) fn parse_counts(text: &str) -> Result<(usize, usize)> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let high = match high.trim() {
        high if high.eq_ignore_ascii_case("inf") => Ok(usize::MAX),
        high => high.parse(),
    };
    match (low.trim().parse(), high) {
        (Ok(low), Ok(high)) if low <= high => Ok((low, high)),
        _ => Err(error!(Invalid, "{text:?} is not a count or range such as 8, 2-16 or 32-inf")),
    }
}

pub(super) fn format_counts(&(low, high): &(usize, usize)) -> String {
    match high {
        usize::MAX => format!("{low}-inf"),
        _ if low == high => low.to_string(),
        _ => format!("{low}-{high}"),
    }
}

pub(super) fn parts(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|part| !part.is_empty())
}

pub(super) fn join<T: Display>(items: impl IntoIterator<Item = T>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

pub(super) struct Size<const MIN: usize = 0, const MAX: usize = { usize::MAX }>;

impl<const MIN: usize, const MAX: usize> Syntax for Size<MIN, MAX> {
    type Value = usize;
    fn describe() -> String {
        format!("a size from {} to {}", Self::show(&MIN), Self::show(&MAX))
    }
    fn parse(text: &str) -> Result<usize> {
        let bytes = usize::try_from(parse_size(text)?).unwrap_or(usize::MAX);
        Self::or_expected((MIN..=MAX).contains(&bytes).then_some(bytes))
    }
    fn show(bytes: &usize) -> String {
        format_size(*bytes as u64)
    }
}

pub(super) struct Count<const MIN: usize = 0, const MAX: usize = { usize::MAX }>;

impl<const MIN: usize, const MAX: usize> Syntax for Count<MIN, MAX> {
    type Value = usize;
    fn describe() -> String {
        match MAX {
            usize::MAX => format!("a whole number from {MIN}"),
            _ => format!("a whole number from {MIN} to {MAX}"),
        }
    }
    fn parse(text: &str) -> Result<usize> {
        Self::or_expected(text.parse().ok().filter(|count| (MIN..=MAX).contains(count)))
    }
    fn show(count: &usize) -> String {
        count.to_string()
    }
}

/// `auto`, which is `None`, or a value of `S`.
pub(super) struct Auto<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Auto<S> {
    type Value = Option<S::Value>;
    fn describe() -> String {
        format!("auto, or {}", S::describe())
    }
    fn parse(text: &str) -> Result<Self::Value> {
        if text.eq_ignore_ascii_case("auto") { Ok(None) } else { S::parse(text).map(Some) }
    }
    fn show(value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| "auto".into(), S::show)
    }
}

/// A variant of `E`, by name. Variants called `yes` and `no` take every spelling of a [`Switch`].
pub(super) struct Choice<E>(PhantomData<E>);

impl<E: VariantArray + FromStr + Display> Syntax for Choice<E> {
    type Value = E;
    fn describe() -> String {
        format!("one of {}", join(E::VARIANTS, ", "))
    }
    fn parse(text: &str) -> Result<E> {
        let as_switch = || Switch::show(&Switch::parse(text).ok()?).parse().ok();
        Self::or_expected(text.parse().ok().or_else(as_switch))
    }
    fn show(choice: &E) -> String {
        choice.to_string()
    }
}

pub(super) struct Switch;

impl Syntax for Switch {
    type Value = bool;
    fn describe() -> String {
        "yes or no".into()
    }
    fn parse(text: &str) -> Result<bool> {
        Self::or_expected(match &*text.to_ascii_lowercase() {
            "yes" | "y" | "on" | "true" | "1" => Some(true),
            "no" | "n" | "off" | "false" | "0" => Some(false),
            _ => None,
        })
    }
    fn show(on: &bool) -> String {
        if *on { "yes" } else { "no" }.into()
    }
}

/// A time in whole milliseconds. `inf` is `Duration::MAX`.
pub(super) struct Time;

const TIME_UNITS: [(&str, u64); 4] = [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

impl Syntax for Time {
    type Value = Duration;
    fn describe() -> String {
        "a time such as 500ms, 1.5s, 5m or 2h, or inf".into()
    }
    fn parse(text: &str) -> Result<Duration> {
        let lower = text.to_ascii_lowercase();
        let (number, unit) = match split_unit(&lower) {
            ("", "inf") => return Ok(Duration::MAX),
            (number, "" | "sec") => (number, "s"),
            (number, "min") => (number, "m"),
            other => other,
        };
        let scale = TIME_UNITS.iter().find(|(name, _)| *name == unit);
        let millis = plenum_components::with_default_floats(|| {
            let millis = number.parse::<f64>().ok()? * scale?.1 as f64;
            // The upper bound, some 30,000 years, keeps every value exact in an `f64`.
            (1.0..=1e15).contains(&millis).then(|| millis.round() as u64)
        });
        Self::or_expected(millis.map(Duration::from_millis))
    }
    fn show(time: &Duration) -> String {
        u64::try_from(time.as_millis())
            .map_or_else(|_| "inf".into(), |millis| in_largest_unit(millis, &TIME_UNITS))
    }
}

pub(super) struct Text;

impl Syntax for Text {
    type Value = String;
    fn describe() -> String {
        "a file name".into()
    }
    fn parse(text: &str) -> Result<String> {
        Ok(text.into())
    }
    fn show(text: &String) -> String {
        text.clone()
    }
}

pub(super) struct Paths;

impl Syntax for Paths {
    type Value = Vec<PathBuf>;
    fn describe() -> String {
        "folders joined by colons".into()
    }
    fn parse(text: &str) -> Result<Vec<PathBuf>> {
        // An empty entry must not come to mean the working directory.
        Ok(parts(text, ':').map(Into::into).collect())
    }
    fn show(paths: &Vec<PathBuf>) -> String {
        join(paths.iter().map(|path| path.display()), ":")
    }
}
