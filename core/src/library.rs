//! What a process sets up once: its settings and its plug-ins.

use std::sync::Arc;

use plenum_components::plugin::Imported;
use plenum_config::{StandardDescriptors, logging};

use crate::{Component, Result, Settings, discovery::discover};

/// The settings and the plug-ins that contexts are made from. Clones share them.
#[derive(Clone)]
pub struct Library {
    settings: Arc<Settings>,
    components: Arc<[Component]>,
    /// A transport of the front end's, which takes the place of the plug-ins that no setting names.
    own_network: Option<Imported>,
}

impl Library {
    /// A library with the settings of the environment and of `ucc.conf`.
    pub fn new() -> Result<Self> {
        Ok(Self::with_settings(Settings::read(None, None)?))
    }

    /// A library with `settings`.
    pub fn with_settings(settings: Settings) -> Self {
        Self::with_network(settings, None)
    }

    /// The same, for a front end that may have its own way between hosts.
    #[doc(hidden)]
    pub fn with_network(mut settings: Settings, own_network: Option<Imported>) -> Self {
        let _reserved = StandardDescriptors::reserve();
        logging::install(&settings);
        // Loading them takes time, so that is left out unless `UCC_TLS` may call for one.
        let needs_plugins = own_network.is_none() || settings.tls != Settings::default().tls;
        let components = if needs_plugins { discover(&settings) } else { Vec::new() };
        let own_name = own_network.map(|network| network.name());
        settings.note_transports(components.iter().filter_map(Component::name).chain(own_name));
        log::info!(
            "Plenum {} in {}, settings file: {}",
            env!("CARGO_PKG_VERSION"),
            plenum_config::library_dir().unwrap_or_default().display(),
            settings.file().map_or("none".into(), |file| file.display().to_string()),
        );
        Self { settings: settings.into(), components: components.into(), own_network }
    }

    /// The settings that its contexts start from.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Every file that looked like a plug-in, whether it could be loaded or not.
    #[doc(hidden)]
    pub fn components(&self) -> &[Component] {
        &self.components
    }

    /// The network transports that a context may open.
    pub(crate) fn plugins(&self) -> impl Iterator<Item = Imported> {
        let tls = &self.settings.tls;
        let own = self.own_network.filter(|network| tls.allows(network.name()));
        let found = self.components().iter().filter_map(Component::plugin);
        found.filter(move |plugin| own.is_none() || tls.names_explicitly(plugin.name())).chain(own)
    }
}
