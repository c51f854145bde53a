//! Reads the settings from the environment and `ucc.conf`, and decides which value wins.

use crate::logging;
use crate::{
    Origin, Scope, Settings, Tune,
    declared::Sharing,
    file::{self, Line},
    key::{self, Key},
    mistakes::warn_once,
    process::{is_privileged, library_dir},
    quote::shorten,
    section::{Header, Section, Value},
};
use plenum_components::Result;
use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

/// A file that is not a settings file at all must not flood the log.
const MAX_WARNINGS: usize = 20;

/// The site's file for a library or program in `folder`. Debian's `lib/TRIPLET` is a level deeper.
fn site_file(folder: &Path) -> PathBuf {
    let is_multiarch =
        folder.file_name().is_some_and(|name| name.to_string_lossy().contains("-linux-"))
            && folder.parent().is_some_and(|parent| parent.ends_with("lib"));
    folder.join(if is_multiarch { "../../share/ucc.conf" } else { "../share/ucc.conf" })
}

impl Settings {
    /// Reads the environment and one file: `file`, which must then be readable, or the one that
    /// `UCC_CONFIG_FILE` chooses. Starts logging, and logs what it finds wrong once per process.
    ///
    /// A setuid process reads nothing but `file`.
    pub fn read(prefix: Option<&str>, file: Option<&Path>) -> Result<Self> {
        let (settings, outcome) = Self::read_quietly(prefix, file);
        // Also after a failure, which the caller will want to log.
        logging::install(&settings);
        settings.warnings().iter().for_each(|warning| warn_once(warning));
        outcome.map(|()| settings)
    }

    /// What [`Settings::read`] finds, and whether it fails. It neither logs nor opens the log's file.
    #[doc(hidden)]
    pub fn read_quietly(prefix: Option<&str>, file: Option<&Path>) -> (Self, Result<()>) {
        let (mut variables, mut default_files) = (BTreeMap::new(), Vec::new());
        if !is_privileged() {
            let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
            variables.extend(env::vars_os().map(|(name, value)| (lossy(name), lossy(value))));
            let home = env::var_os("HOME").filter(|home| !home.is_empty());
            default_files.extend(home.map(|home| Path::new(&home).join("ucc.conf")));
            default_files.extend(library_dir().map(|folder| site_file(&folder)));
        }
        Reader::new(prefix, variables).read(file, default_files)
    }

    /// As [`Settings::read`] with `variables` for the environment. It looks for no default file
    /// and logs nothing: see [`Settings::warnings`].
    pub fn from_variables(
        prefix: Option<&str>,
        variables: &[(&str, &str)],
        file: Option<&Path>,
    ) -> Result<Self> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let (settings, outcome) = Reader::new(prefix, variables.collect()).read(file, Vec::new());
        outcome.map(|()| settings)
    }

    /// The settings that `text` gives as a file.
    pub(super) fn from_text(text: &str) -> Self {
        let mut reader = Reader::new(None, BTreeMap::new());
        reader.scan(Path::new(""), text);
        reader.settings
    }
}

/// The ways to give a value, from the lowest precedence. The order is the reference UCC's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Variable,
    PrefixedVariable,
    PrefixedLine,
    Line,
}

/// Where the lines under the last header go.
enum Place {
    Top,
    Section(Header),
    /// The header is bad, or is for another machine.
    Nowhere,
}

struct Reader {
    settings: Settings,
    variables: BTreeMap<String, String>,
    /// The valid values since the last header, each with its precedence and its setting's name.
    pending: Vec<((i8, Source), String, Value)>,
    /// Values are parsed into this, to check them and to get their canonical spelling.
    scratch: Settings,
}

impl Reader {
    fn new(prefix: Option<&str>, variables: BTreeMap<String, String>) -> Self {
        let mut settings = Settings::default();
        settings.state.prefix = prefix.filter(|prefix| !prefix.is_empty()).map(Into::into);
        Self { settings, variables, pending: Vec::new(), scratch: Settings::default() }
    }

    fn read(mut self, named: Option<&Path>, default_files: Vec<PathBuf>) -> (Settings, Result<()>) {
        for (name, text) in self.variables.clone() {
            self.check(&name, &text, Origin::Variable(name.clone()));
        }
        let path = match (named, self.variables.get("UCC_CONFIG_FILE").map(|path| path.trim())) {
            (Some(path), _) => Some(path.into()),
            (None, Some("")) => None,
            (None, Some(path)) if !path.eq_ignore_ascii_case("auto") => Some(path.into()),
            (None, _) => default_files.into_iter().find(|path| path.exists()),
        };
        let mut outcome = Ok(());
        match path.map(|path: PathBuf| (file::load(&path), path)) {
            Some((Ok(text), path)) => {
                self.scan(&path, &text);
                self.settings.state.file = Some(path);
            }
            Some((Err(why), _)) if named.is_some() => outcome = Err(why),
            Some((Err(why), _)) => self.warn(|| format!("{why}; going on without it")),
            None => {}
        }
        self.commit(Place::Top);
        (self.settings, outcome)
    }

    fn scan(&mut self, path: &Path, text: &str) {
        let mut place = Place::Top;
        let mut seen = BTreeMap::new();
        for (line, content) in file::lines(text) {
            let at = Origin::File(format!("{}:{line}", path.display()));
            match content {
                Line::Bad(why) => self.warn(|| format!("{at}: ignoring this line: {why}")),
                Line::Header(terms) => {
                    self.commit(place);
                    seen.clear();
                    let header = terms.and_then(Header::parse).unwrap_or_else(|why| {
                        self.warn(|| format!("{at}: ignoring this section: {why}"));
                        None
                    });
                    place = header.map_or(Place::Nowhere, Place::Section);
                }
                Line::Assignment { name, value, comment } => {
                    let earlier = seen.insert(name.clone(), (line, value));
                    if let Some((first, _)) = earlier.filter(|(_, earlier)| *earlier != value) {
                        self.warn(|| format!("{at}: {name} replaces the value on line {first}"));
                    }
                    if name.ends_with("TUNE") && looks_like_rules(comment) {
                        self.warn(|| {
                            format!("{at}: a # after a space starts a comment, not a rule")
                        });
                    }
                    if !self.variables.contains_key(&name) {
                        self.check(&name, value, at);
                    }
                }
            }
        }
        self.commit(place);
    }

    /// Checks a variable or a line, and keeps it for [`Reader::commit`] if it is valid and has our prefix or none.
    fn check(&mut self, given: &str, text: &str, origin: Origin) {
        let in_file = matches!(origin, Origin::File(_));
        let at = if in_file { format!("{origin}: ") } else { String::new() };
        let prefixed = self.without_prefix(given);
        let name = prefixed.unwrap_or(given);
        let key = match key::lookup(name) {
            Some(key) if key.info().scope != Scope::Process || prefixed.is_none() => key,
            None if !key::is_ignored(name) => {
                // Module files set `UCC_HOME` and the like, and other callers have their prefixes.
                let misspelt = || name.starts_with("UCC_") && key::nearest_setting(name).is_some();
                let for_another = !name.starts_with("UCC_") && name.contains("_UCC_");
                if (in_file && !for_another) || (!in_file && misspelt()) {
                    let written = prefixed.map(|_| format!("{given}: ")).unwrap_or_default();
                    self.warn(|| format!("{at}{written}{}", key::not_found(&shorten(name, 60))));
                }
                return;
            }
            _ => return,
        };
        if in_file && name == "UCC_CONFIG_FILE" {
            return;
        }
        if let Err(why) = key.set(&mut self.scratch, key.translate(name, text), Origin::Default) {
            return self.warn(|| format!("{at}ignoring {given}={}: {why}", shorten(text, 60)));
        }
        let source = match (in_file, prefixed.is_some()) {
            (false, false) => Source::Variable,
            (false, true) => Source::PrefixedVariable,
            (true, true) => Source::PrefixedLine,
            (true, false) => Source::Line,
        };
        let by_name = key::alias(name).map_or(0, |alias| if alias.overrides { 1 } else { -1 });
        let value = Value { text: key.get(&self.scratch), origin };
        self.pending.push(((by_name, source), key.name(), value));
    }

    /// The rest of `name`, from `UCC_` on, if it starts with the caller's prefix.
    fn without_prefix<'a>(&self, name: &'a str) -> Option<&'a str> {
        let prefix = self.settings.prefix()?;
        let (start, rest) = name.split_at_checked(prefix.len())?;
        let rest = rest.strip_prefix('_').filter(|rest| rest.starts_with("UCC_"));
        rest.filter(|_| start.eq_ignore_ascii_case(prefix))
    }

    /// Stores the pending values in `place`. For each setting, the one of highest precedence wins.
    fn commit(&mut self, place: Place) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|(precedence, ..)| *precedence);
        let mut values: BTreeMap<_, _> =
            pending.into_iter().map(|(_, name, value)| (name, value)).collect();
        match place {
            Place::Top => values.into_iter().for_each(|(name, Value { text, origin })| {
                Key::named(&name).set(&mut self.settings, &text, origin).expect("it was checked");
            }),
            Place::Section(header) => {
                values.retain(|name, Value { origin: at, .. }| {
                    let is_per_team = Key::named(name).info().sharing == Sharing::PerTeam;
                    if !is_per_team {
                        self.warn(|| format!("{at}: ignoring {name}: put it above the sections"));
                    }
                    is_per_team
                });
                if !values.is_empty() {
                    self.settings.state.sections.push(Section { header, values });
                }
            }
            Place::Nowhere => {}
        }
    }

    fn warn(&mut self, message: impl FnOnce() -> String) {
        let warnings = &mut self.settings.state.warnings;
        match warnings.len() {
            ..MAX_WARNINGS => warnings.push(shorten(&message(), 500)),
            MAX_WARNINGS => warnings.push("further faults in the settings are not shown".into()),
            _ => {}
        }
    }
}

fn looks_like_rules(comment: &str) -> bool {
    comment.contains([':', '@']) && comment.parse().is_ok_and(|tune: Tune| !tune.rules.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_in_a_multiarch_folder_has_the_same_site_file_as_the_tools() {
        for (folder, up) in
            [("/usr/bin", ".."), ("/usr/lib64", ".."), ("/usr/lib/x86_64-linux-gnu", "../..")]
        {
            let folder = Path::new(folder);
            assert_eq!(site_file(folder), folder.join(up).join("share/ucc.conf"));
        }
    }
}
