//! Changes that the program makes after reading.

use crate::{
    Caller, Origin, Scope, Settings, key,
    mistakes::{suggestion, warn_once},
    quote::shorten,
    reference::{BUILT_IN, OWN_TRANSPORTS, TRANSPORTS},
    syntax::join,
};
use plenum_components::{Result, error};
use std::collections::BTreeSet;

fn full_name(name: &str) -> String {
    let name = name.trim().to_ascii_uppercase();
    if name.starts_with("UCC_") { name } else { format!("UCC_{name}") }
}

impl Settings {
    /// Sets `name`, with or without `UCC_`, over whatever the variables and the file gave. An
    /// unknown name is `NotFound`, a bad value is `Invalid`, and neither changes anything.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = full_name(name);
        let Some(key) = key::lookup(&name) else {
            return if key::is_ignored(&name) { Ok(()) } else { Err(key::not_found(&name)) };
        };
        key.set(self, key.translate(&name, value), Origin::Program)
            .map_err(|why| error!(Invalid, "{name}={}: {why}", shorten(value, 60)))?;
        for section in &mut self.state.sections {
            section.values.remove(&key.name());
        }
        self.state.sections.retain(|section| !section.values.is_empty());
        Ok(())
    }

    /// As [`Settings::set`], with the rules of `ucc_lib_config_modify` and
    /// `ucc_context_config_modify`: `name` must belong to `scope`, and `components` is `all` (every
    /// layer) or a list such as `cl/basic,tl/ucp`. Either all of them change, or none.
    #[doc(hidden)]
    pub fn modify(
        &mut self,
        scope: Scope,
        components: Option<&str>,
        name: &str,
        value: &str,
    ) -> Result<()> {
        let names = match components.map(str::to_ascii_lowercase).as_deref() {
            None => vec![full_name(name)],
            Some(list) => {
                let list = if list.trim() == "all" { "cl/basic,cl/hier" } else { list };
                list.split(',').map(|one| self.name_in(one.trim(), name)).collect::<Result<_>>()?
            }
        };
        let mut changed = self.clone();
        for name in names {
            let own = match key::lookup(&name) {
                Some(key) => key.info().scope,
                None if key::is_ignored(&name) => Scope::Context,
                None => return Err(key::not_found(&name)),
            };
            if own != scope {
                return Err(error!(NotFound, "{name} is a {own} setting, not a {scope} setting"));
            }
            changed.set(&name, value)?;
        }
        *self = changed;
        Ok(())
    }

    /// Records who creates the context, which the prefix alone does not always say.
    #[doc(hidden)]
    pub fn set_caller(&mut self, caller: Caller) {
        self.state.caller = Some(caller);
    }

    /// The full name of `component`'s setting `key`.
    fn name_in(&self, component: &str, key: &str) -> Result<String> {
        match component.split_once('/') {
            Some(("cl", name @ ("basic" | "hier"))) => Ok(full_name(&format!("CL_{name}_{key}"))),
            Some(("tl", name))
                if OWN_TRANSPORTS.contains(&name) || self.state.found.contains(name) =>
            {
                Ok(full_name(&format!("TL_{name}_{key}")))
            }
            _ => Err(error!(NotFound, "there is no component {component:?}")),
        }
    }

    /// Records the transports that discovery found, so that [`Settings::modify`] accepts them.
    /// Warns of each setting that names an unknown transport.
    #[doc(hidden)]
    pub fn note_transports<'a>(&mut self, found: impl IntoIterator<Item = &'a str>) {
        self.state.found.extend(found.into_iter().map(str::to_ascii_lowercase));
        let found = || self.state.found.iter().map(String::as_str);
        let known = || found().chain(TRANSPORTS);
        let here = join(BTreeSet::from_iter(found().chain(BUILT_IN.iter().copied())), ", ");
        let listed = self.tls.names.iter().map(|name| ("UCC_TLS".to_owned(), name.clone()));
        let configured = self.configured_transports().into_iter();
        let named = listed.chain(configured.map(|name| (full_name(&format!("TL_{name}_*")), name)));
        for (at, name) in named.filter(|(_, name)| !known().any(|known| known == name)) {
            let hint = suggestion(&name, known());
            let warning =
                format!("{at}: there is no transport {name}{hint}; those here are {here}");
            if !self.state.warnings.contains(&warning) {
                warn_once(&warning);
                self.state.warnings.push(warning);
            }
        }
    }
}
