//! From a name to the setting that it stands for, or to the nearest that exists.

use super::{
    Origin, Settings, TransportSettings,
    declared::{Declaration, Reach, Scope},
    list::is_name,
    mistakes::nearest,
    reference,
};
use plenum_components::{Error, Result, error};

/// A declared setting.
#[derive(Clone)]
pub(super) enum Key {
    General(&'static Declaration<Settings>),
    /// A setting of the transport with this name, in lower case.
    Transport(String, &'static Declaration<TransportSettings>),
}

/// What a name stands for.
pub(super) enum Meaning {
    Setting(Key),
    /// One of the reference's settings that has no effect here.
    Inert,
    Unknown,
}

/// A name of the reference's for one of our settings.
pub(super) struct Alias {
    name: &'static str,
    of: &'static str,
    /// Whether it wins when both are given.
    pub(super) overrides: bool,
    /// Its way to write the default.
    default: &'static str,
}

const ALIASES: [Alias; 2] = [
    Alias { name: "UCC_CL_BASIC_TLS", of: "UCC_TLS", overrides: true, default: "all" },
    Alias { name: "UCC_TL_UCP_KN_RADIX", of: "UCC_TL_UCP_RADIX", overrides: false, default: "0" },
];

pub(super) fn alias(name: &str) -> Option<&'static Alias> {
    ALIASES.iter().find(|alias| alias.name == name)
}

/// Looks up a name in capitals that starts with `UCC_`.
pub(super) fn meaning(name: &str) -> Meaning {
    let name = alias(name).map_or(name, |alias| alias.of);
    let Some(name) = name.strip_prefix("UCC_") else { return Meaning::Unknown };
    if let Some(declared) = Settings::DECLARED.iter().find(|d| d.field.eq_ignore_ascii_case(name)) {
        return Meaning::Setting(Key::General(declared));
    }
    let transport_for = |key: &str| transport_in(name.strip_prefix("TL_")?, key);
    for declared in TransportSettings::DECLARED {
        if let Some(transport) = transport_for(declared.field) {
            return Meaning::Setting(Key::Transport(transport, declared));
        }
    }
    // A family's keys are unknown to us, but one slip away from a key of ours is a misspelling.
    let slip = |key: &str| {
        let is_near = |field: &str| strsim::osa_distance(&key.to_ascii_lowercase(), field) == 1;
        TransportSettings::DECLARED.iter().any(|declared| is_near(declared.field))
    };
    let in_family = |family: &&str| name.strip_prefix(family).is_some_and(|key| !slip(key));
    let inert = reference::has(name)
        || reference::FAMILIES.iter().any(in_family)
        || reference::OF_EVERY_COMPONENT.iter().any(|key| transport_for(key).is_some());
    if inert { Meaning::Inert } else { Meaning::Unknown }
}

/// The transport in `<TRANSPORT>_<key>`. A plug-in's name may hold underscores, but
/// `UCP_BCAST_KN_RADIX` is not the radix of a transport called `ucp_bcast_kn`.
fn transport_in(name: &str, key: &str) -> Option<String> {
    let name = name.to_ascii_lowercase();
    let transport = name.strip_suffix(&key.to_ascii_lowercase())?.strip_suffix('_')?;
    let longer_key =
        transport.split_once('_').is_some_and(|(first, _)| reference::TRANSPORTS.contains(&first));
    (is_name(transport) && !longer_key).then(|| transport.into())
}

/// A field of either kind of declaration.
macro_rules! declared {
    ($key:expr, $field:ident) => {
        match $key {
            Key::General(declared) => declared.$field,
            Key::Transport(_, declared) => declared.$field,
        }
    };
}

impl Key {
    /// The general settings, then those of each of `transports`.
    pub(super) fn all<'a>(transports: impl IntoIterator<Item = &'a str>) -> Vec<Self> {
        let of_transport = |name: &'a str| {
            TransportSettings::DECLARED.iter().map(move |d| Self::Transport(name.into(), d))
        };
        let general = Settings::DECLARED.iter().map(Self::General);
        general.chain(transports.into_iter().flat_map(of_transport)).collect()
    }

    pub(super) fn name(&self) -> String {
        match self {
            Self::General(declared) => format!("UCC_{}", declared.field),
            Self::Transport(transport, declared) => {
                format!("UCC_TL_{transport}_{}", declared.field)
            }
        }
        .to_ascii_uppercase()
    }

    pub(super) fn scope(&self) -> Scope {
        declared!(self, scope)
    }

    pub(super) fn reach(&self) -> Reach {
        declared!(self, reach)
    }

    pub(super) fn default(&self) -> &'static str {
        declared!(self, default)
    }

    pub(super) fn help(&self) -> &'static str {
        declared!(self, help).trim()
    }

    pub(super) fn syntax(&self) -> String {
        declared!(self, syntax)()
    }

    pub(super) fn is_tune(&self) -> bool {
        declared!(self, field).ends_with("tune")
    }

    /// The value in `settings`, in its canonical spelling.
    pub(super) fn get(&self, settings: &Settings) -> String {
        match self {
            Self::General(declared) => (declared.get)(settings),
            Self::Transport(transport, declared) => {
                let own = settings.state.transports.get(transport);
                own.map_or_else(|| declared.default.into(), declared.get)
            }
        }
    }

    /// Changes `settings`, unless `text` is bad.
    pub(super) fn set(&self, settings: &mut Settings, text: &str, origin: Origin) -> Result<()> {
        let mut set = |text| match self {
            Self::General(declared) => (declared.set)(settings, text),
            Self::Transport(transport, declared) => {
                let transports = &mut settings.state.transports;
                let mut own = transports.get(transport).cloned().unwrap_or_default();
                (declared.set)(&mut own, text)
                    .map(|()| _ = transports.insert(transport.clone(), own))
            }
        };
        let text = text.trim();
        // Where they are no values of their own, these two ask for the default.
        let wants_default = text.is_empty() || text.eq_ignore_ascii_case("auto");
        set(text).or_else(|why| if wants_default { set(self.default()) } else { Err(why) })?;
        settings.state.origins.insert(self.name(), origin);
        Ok(())
    }

    /// `text` as [`Key::set`] takes it, when it was given under `name`, which may be an alias.
    pub(super) fn translate<'a>(&self, name: &str, text: &'a str) -> &'a str {
        let is_default = alias(name).is_some_and(|alias| alias.default == text.trim());
        if is_default { self.default() } else { text }
    }
}

/// The setting that `name`, with or without `UCC_`, is most likely a misspelling of.
pub(super) fn nearest_setting(name: &str) -> Option<String> {
    let name = name.strip_prefix("UCC_").unwrap_or(name);
    let plug_in = name.strip_prefix("TL_").and_then(|rest| rest.split('_').next());
    let keys = Key::all(reference::TRANSPORTS.into_iter().chain(plug_in));
    let aliases = ALIASES.iter().map(|alias| alias.name.into());
    let names: Vec<_> =
        keys.iter().map(Key::name).chain(aliases).chain(reference::names()).collect();
    // The `UCC_` that all names share says nothing about how close two are.
    let near = nearest(name, names.iter().map(|name| &name["UCC_".len()..]))?;
    Some(format!("UCC_{near}"))
}

pub(super) fn not_found(name: &str) -> Error {
    match nearest_setting(name) {
        Some(near) => error!(NotFound, "there is no setting {name} (did you mean {near}?)"),
        None => error!(NotFound, "there is no setting {name}"),
    }
}
