//! Lists the settings with their values and help, for `ucc_info` and the C API's print functions.

use crate::{
    Origin, Scope, Settings,
    declared::Info,
    file::quoted,
    key::Key,
    reference::{self, PREFIXES},
    syntax::join,
};

/// For [`Settings::print`]: the `NAME=value` lines. The four flags have the C API's values.
pub const PRINT_CONFIG: u32 = 1;
/// For [`Settings::print`]: the title.
pub const PRINT_HEADER: u32 = 2;
/// For [`Settings::print`]: each setting's help, syntax and default.
pub const PRINT_DOC: u32 = 4;
/// For [`Settings::print`]: the reference's names that are accepted and have no effect.
pub const PRINT_HIDDEN: u32 = 8;

/// A setting, its value and what is declared about it.
pub struct Entry {
    /// The variable's name, with `UCC_`.
    pub name: String,
    /// In its canonical spelling, so that it equals `info.default` exactly when it is the default.
    pub value: String,
    /// Where the value came from.
    pub origin: Origin,
    /// Its default, help and so on.
    pub info: &'static Info,
}

impl Settings {
    /// Every setting. Of the transports: `shm`, `ucp`, and any other for which something is set.
    #[doc(hidden)]
    pub fn entries(&self) -> Vec<Entry> {
        let mut transports = self.configured_transports();
        transports.extend(["shm", "ucp"].map(String::from));
        let entry = |key: Key| {
            let (name, value, info) = (key.name(), key.get(self), key.info());
            // The fields are public, so a program can change one without recording an origin.
            let untraced = if value == info.default { Origin::Default } else { Origin::Program };
            let origin = self.state.origins.get(&name).cloned().unwrap_or(untraced);
            Entry { name, value, origin, info }
        };
        Key::all(transports).into_iter().map(entry).collect()
    }

    /// The settings of `scope`, or all, as the text of a settings file. `flags` combines
    /// [`PRINT_CONFIG`] and the other `PRINT_` flags.
    #[doc(hidden)]
    pub fn print(&self, scope: Option<Scope>, title: &str, flags: u32) -> String {
        let wanted = |flag| flags & flag != 0;
        let in_scope = |other| scope.is_none_or(|scope| scope == other);
        let mut text = String::new();
        if wanted(PRINT_HEADER) {
            text += &format!("#\n{}#\n", comment(title));
        }
        if !wanted(PRINT_CONFIG) {
            return text;
        }
        let entries = self.entries().into_iter().filter(|entry| in_scope(entry.info.scope));
        for Entry { name, value, info, .. } in entries {
            if wanted(PRINT_DOC) {
                let (help, syntax, default) = (comment(info.help), (info.syntax)(), info.default);
                text += format!("\n{help}# syntax:    {syntax}\n# default:   {default}").trim_end();
                text += "\n";
            }
            text += &format!("{name}={}\n", quoted(&value));
        }
        if in_scope(Scope::Context) {
            if wanted(PRINT_HIDDEN) {
                let prefixes = PREFIXES.iter().map(|prefix| format!("UCC_{prefix}*"));
                let names = join(reference::names().chain(prefixes), " ");
                text += &format!("\n{}", comment(&format!("Accepted, with no effect: {names}")));
            }
            text += &self.sections_text();
        }
        text
    }
}

/// `text` as comment lines of about 80 columns.
fn comment(text: &str) -> String {
    let mut lines = vec![String::from("#")];
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < 80) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("# {word}")),
        }
    }
    lines.join("\n") + "\n"
}
