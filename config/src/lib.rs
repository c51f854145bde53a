//! Settings: declared once in `declared.rs`, and read from variables, `ucc.conf` and the program.
//!
//! ```
//! # use plenum_config::Settings;
//! let mut settings = Settings::default();
//! settings.set("UCC_TL_SHM_CHUNK_SIZE", "64K")?;
//! assert_eq!(settings.transport("shm").chunk_size, Some(65536));
//! # Ok::<(), plenum_components::Error>(())
//! ```

mod agree;
mod change;
mod declared;
mod file;
mod key;
mod list;
pub mod logging;
mod mistakes;
mod print;
mod process;
mod processor;
mod read;
mod reference;
mod section;
mod syntax;
mod tune;

pub use crate::logging::Level;
use declared::OnError;
pub use declared::{Backing, Crowded, Gpu, Scope, Settings, StallAction, TransportSettings};
pub use list::NameList;
pub use mistakes::nearest;
pub use mistakes::warn_once;
pub use print::{Entry, Origin, PRINT_CONFIG, PRINT_DOC, PRINT_HEADER, PRINT_HIDDEN};
pub use process::{host_name, library_dir};
pub use section::Layout;
pub use syntax::{format_size, parse_size};
pub use tune::{Rule, Tune};

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

/// What [`Settings`] holds beside its declared fields.
#[derive(Clone, Debug, Default)]
struct State {
    prefix: Option<String>,
    /// By name in lower case. Only those for which something was set.
    transports: BTreeMap<String, TransportSettings>,
    /// The transports that discovery has reported.
    found: BTreeSet<String>,
    sections: Vec<section::Section>,
    /// By the setting's full name.
    origins: BTreeMap<String, Origin>,
    file: Option<PathBuf>,
    warnings: Vec<String>,
}

impl Settings {
    /// The caller's prefix, such as `OMPI`.
    pub fn prefix(&self) -> Option<&str> {
        self.state.prefix.as_deref()
    }

    /// The file that was read, if any.
    pub fn file(&self) -> Option<&Path> {
        self.state.file.as_deref()
    }

    /// What was wrong with the variables and the file.
    pub fn warnings(&self) -> &[String] {
        &self.state.warnings
    }

    /// Whether an error in a running collective ends the process.
    #[doc(hidden)]
    pub fn aborts_on_error(&self) -> bool {
        match self.on_error {
            OnError::Auto => matches!(self.prefix(), Some("OMPI" | "OSHMEM")),
            OnError::Return => false,
            OnError::Abort => true,
        }
    }

    /// The settings of the transport called `name`.
    #[doc(hidden)]
    pub fn transport(&self, name: &str) -> TransportSettings {
        let own = self.state.transports.get(&name.to_ascii_lowercase());
        let mut settings = own.cloned().unwrap_or_default();
        if settings.tune.rules.is_empty() {
            settings.tune = self.tune.clone();
        }
        settings
    }
}
