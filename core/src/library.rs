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
}

impl Library {
    /// A library with the settings of the environment and of `ucc.conf`.
    pub fn new() -> Result<Self> {
        Ok(Self::with_settings(Settings::read(None, None)?))
    }

    /// A library with `settings`.
    pub fn with_settings(mut settings: Settings) -> Self {
        let _reserved = StandardDescriptors::reserve();
        logging::install(&settings);
        let components = discover(&settings);
        settings.note_transports(components.iter().filter_map(Component::name));
        log::info!(
            "Plenum {} in {}, settings file: {}",
            env!("CARGO_PKG_VERSION"),
            plenum_config::library_dir().unwrap_or_default().display(),
            settings.file().map_or("none".into(), |file| file.display().to_string()),
        );
        Self { settings: settings.into(), components: components.into() }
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

    pub(crate) fn plugins(&self) -> impl Iterator<Item = Imported> {
        self.components().iter().filter_map(Component::plugin)
    }
}
