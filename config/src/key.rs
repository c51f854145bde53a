//! Looks a setting up by name, and gets and sets its value as text.

use crate::{
    Origin, Settings, TransportSettings,
    declared::{Declaration, Info},
    list::is_name,
    mistakes::nearest,
    reference,
};
use plenum_components::{Error, Result, error};

/// A declared setting.
pub(super) enum Key {
    General(&'static Declaration<Settings>),
    /// A setting of the transport with this name, in lower case.
    Transport(String, &'static Declaration<TransportSettings>),
}

/// The reference UCC's name for one of our settings.
pub(super) struct Alias {
    name: &'static str,
    of: &'static str,
    /// Whether it wins when both are given.
    pub(super) overrides: bool,
    /// How the reference writes the default.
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
pub(super) fn lookup(name: &str) -> Option<Key> {
    let name = alias(name).map_or(name, |alias| alias.of).strip_prefix("UCC_")?;
    let general = Settings::DECLARED.iter().find(|one| one.info.field.eq_ignore_ascii_case(name));
    let of_transport = |declared: &'static Declaration<_>| {
        Some(Key::Transport(transport_in(name, declared.info.field)?, declared))
    };
    general.map(Key::General).or_else(|| TransportSettings::DECLARED.iter().find_map(of_transport))
}

/// Whether `full_name` is a setting of the reference UCC that is accepted and has no effect here.
pub(super) fn is_ignored(full_name: &str) -> bool {
    let Some(name) = full_name.strip_prefix("UCC_") else { return false };
    // Any name with one of the ignored prefixes is accepted, unless it is one typo from a key of ours.
    let is_typo = |key: &str| {
        let is_near = |field: &str| strsim::osa_distance(&key.to_ascii_lowercase(), field) == 1;
        TransportSettings::DECLARED.iter().any(|declared| is_near(declared.info.field))
    };
    let has_prefix = |prefix: &&str| name.strip_prefix(prefix).is_some_and(|key| !is_typo(key));
    // UCX reads the names with `UCX_` itself.
    name.starts_with("UCX_")
        || reference::PREFIXES.iter().any(has_prefix)
        || reference::OF_EVERY_COMPONENT.iter().any(|key| transport_in(name, key).is_some())
        || reference::names().any(|known| known == full_name)
}

/// The transport in `TL_<TRANSPORT>_<key>`. A plug-in's name may hold underscores, but
/// `UCP_BCAST_KN_RADIX` is not the radix of a transport called `ucp_bcast_kn`.
fn transport_in(name: &str, key: &str) -> Option<String> {
    let name = name.strip_prefix("TL_")?.to_ascii_lowercase();
    let transport = name.strip_suffix(&key.to_ascii_lowercase())?.strip_suffix('_')?;
    let longer_key =
        transport.split_once('_').is_some_and(|(first, _)| reference::TRANSPORTS.contains(&first));
    (is_name(transport) && !longer_key).then(|| transport.into())
}

impl Key {
    /// The key whose [`Key::name`] is `name`.
    pub(super) fn named(name: &str) -> Self {
        lookup(name).expect("it was a key's name")
    }

    /// The general settings, then those of each of `transports`.
    pub(super) fn all(transports: impl IntoIterator<Item = String>) -> Vec<Self> {
        let of_transport = |name: String| {
            TransportSettings::DECLARED.iter().map(move |d| Self::Transport(name.clone(), d))
        };
        let general = Settings::DECLARED.iter().map(Self::General);
        general.chain(transports.into_iter().flat_map(of_transport)).collect()
    }

    pub(super) fn name(&self) -> String {
        let field = self.info().field;
        match self {
            Self::General(_) => format!("UCC_{field}"),
            Self::Transport(transport, _) => format!("UCC_TL_{transport}_{field}"),
        }
        .to_ascii_uppercase()
    }

    pub(super) fn info(&self) -> &'static Info {
        match self {
            Self::General(declared) => &declared.info,
            Self::Transport(_, declared) => &declared.info,
        }
    }

    /// The value in `settings`, in its canonical spelling.
    pub(super) fn get(&self, settings: &Settings) -> String {
        match self {
            Self::General(declared) => (declared.get)(settings),
            Self::Transport(transport, declared) => {
                let own = settings.state.transports.get(transport);
                own.map_or_else(|| declared.info.default.into(), declared.get)
            }
        }
    }

    /// Changes `settings`, unless `text` is bad.
    pub(super) fn set(&self, settings: &mut Settings, text: &str, origin: Origin) -> Result<()> {
        let mut set = |text| match self {
            Self::General(declared) => (declared.set)(settings, text),
            Self::Transport(transport, declared) => {
                let transports = &mut settings.state.transports;
                if let Some(own) = transports.get_mut(transport) {
                    return (declared.set)(own, text);
                }
                let mut own = TransportSettings::default();
                (declared.set)(&mut own, text)
                    .map(|()| _ = transports.insert(transport.clone(), own))
            }
        };
        let text = text.trim();
        // Unless the setting's syntax takes them as values, these two ask for the default.
        let wants_default = text.is_empty() || text.eq_ignore_ascii_case("auto");
        set(text).or_else(|why| if wants_default { set(self.info().default) } else { Err(why) })?;
        settings.state.origins.insert(self.name(), origin);
        Ok(())
    }

    /// `text` as [`Key::set`] takes it, when it was given under `name`, which may be an alias.
    pub(super) fn translate<'a>(&self, name: &str, text: &'a str) -> &'a str {
        let is_default = alias(name).is_some_and(|alias| alias.default == text.trim());
        if is_default { self.info().default } else { text }
    }
}

/// The setting that `name`, with or without `UCC_`, is most likely a misspelling of.
pub(super) fn nearest_setting(name: &str) -> Option<String> {
    let name = name.strip_prefix("UCC_").unwrap_or(name);
    let plug_in = name.strip_prefix("TL_").and_then(|rest| rest.split('_').next());
    let keys = Key::all(reference::TRANSPORTS.into_iter().chain(plug_in).map(String::from));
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
