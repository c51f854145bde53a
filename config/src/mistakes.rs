//! Helpers for warnings about settings: printing each once, and "did you mean".

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

/// Logs `warning`, unless this process has done so before.
pub fn warn_once(warning: &str) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if LOGGED.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.into()) {
        log::warn!("{warning}");
    }
}

/// The candidate that `name` is most likely a misspelling of, if any is close. Case is ignored.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_ascii_lowercase();
    let max_edits = (name.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= max_edits)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_ascii_lowercase()), candidate))
        .filter(|&(edits, _)| edits <= max_edits)
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown name: empty, or a question that offers the nearest.
pub(super) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|near| format!(" (did you mean {near}?)")).unwrap_or_default()
}
