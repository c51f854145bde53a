//! Agreement between ranks: all take rank 0's value of each setting that is not `Sharing::Local`.

use crate::{Origin, Settings, declared::Sharing, key::Key, syntax::join};

impl Settings {
    /// The settings that all ranks must share, as the text of a file. Two ranks have the same
    /// text exactly when they agree, however their values were spelt.
    #[doc(hidden)]
    pub fn shared_text(&self) -> String {
        let keys = Key::all(self.configured_transports()).into_iter();
        let shared = keys.filter(|key| key.info().sharing != Sharing::Local);
        let changed = shared.filter(|key| key.get(self) != key.info().default);
        let lines = changed.map(|key| format!("{}={}\n", key.name(), key.get(self)));
        lines.collect::<String>() + &self.sections_text()
    }

    /// Takes the values in rank 0's [`Settings::shared_text`], and returns the names of those that differed.
    #[doc(hidden)]
    pub fn adopt(&mut self, text: &str) -> Vec<String> {
        let mut theirs = Self::from_text(text);
        let keys = Key::all(&self.configured_transports() | &theirs.configured_transports());
        let mut differed = Vec::new();
        for key in keys.iter().filter(|key| key.info().sharing != Sharing::Local) {
            let value = key.get(&theirs);
            if value != key.get(self) {
                key.set(self, &value, Origin::RankZero).expect("a value that is shown can be read");
                differed.push(key.name());
            }
        }
        if theirs.sections_text() != self.sections_text() {
            let values = theirs.state.sections.iter_mut().flat_map(|one| one.values.values_mut());
            values.for_each(|value| value.origin = Origin::RankZero);
            self.state.sections = theirs.state.sections;
            differed.push("the sections of ucc.conf".into());
        }
        differed
    }

    pub(super) fn sections_text(&self) -> String {
        join(&self.state.sections, "")
    }
}
