//! Parsers for the values that several flags take.

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use plenum_collectives::Buf;
use plenum_config::parse_size;

/// One of `choices`, by its name in any case. Help, errors and completions list the names.
pub(crate) fn one_of<T>(choices: impl IntoIterator<Item = T>) -> impl TypedValueParser<Value = T>
where
    T: Copy + Into<&'static str> + Send + Sync + 'static,
{
    let choices: Vec<T> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|&choice| choice.into())).map(move |name| {
        let named = choices.iter().find(|&&choice| choice.into().eq_ignore_ascii_case(&name));
        *named.expect("it is one of the possible values")
    })
}

/// A number within `range`.
pub(crate) fn within(range: impl std::ops::RangeBounds<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

/// A number that may end in K, M or G.
pub(crate) fn size(text: &str) -> Result<usize, String> {
    let size = parse_size(text).map_err(|cause| cause.to_string())? as usize;
    if size > Buf::MAX_LEN { Err("no memory is that large".into()) } else { Ok(size) }
}
