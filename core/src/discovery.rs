//! Finds and loads `libplenum_tl_*.so`.

use std::path::{Path, PathBuf};

use plenum_components::{
    device::table as gpu_table,
    error,
    plugin::{Imported, table},
};
use plenum_config::{Gpu, library_dir};

use crate::{Result, Settings};

const FILE_PATTERN: &str = "libplenum_tl_*.so";

/// Names that the built-in transports have.
const RESERVED: [&str; 3] = ["self", "shm", "hier"];

/// A file that is named like a plug-in.
pub struct Component {
    path: PathBuf,
    loaded: Result<Loaded>,
    /// The `GPU` setting of its library.
    gpu: Gpu,
}

enum Loaded {
    Link(Imported),
    Device(gpu_table::Imported),
}

impl Component {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The transport's name, if it was loaded.
    pub fn name(&self) -> Option<&str> {
        self.plugin().map(Imported::name).or(self.device().map(|plugin| plugin.name))
    }

    /// The transport's default score, if it was loaded.
    pub fn score(&self) -> Option<u32> {
        self.plugin().map(Imported::score).or(self.device().map(|plugin| plugin.score))
    }

    /// What it would run on, or why it was skipped or cannot run here.
    pub fn probe(&self) -> Result<String> {
        match self.loaded.as_ref().map_err(Clone::clone)? {
            Loaded::Link(plugin) => plugin.probe(),
            Loaded::Device(_) if self.gpu == Gpu::No => Err(error!(Unsupported, "UCC_GPU is no")),
            Loaded::Device(plugin) => plugin.probe(self.gpu == Gpu::Yes),
        }
    }

    /// Whether it is a plug-in for GPU memory.
    pub fn is_for_gpus(&self) -> bool {
        self.device().is_some()
    }

    pub(crate) fn plugin(&self) -> Option<Imported> {
        if let Ok(Loaded::Link(plugin)) = self.loaded { Some(plugin) } else { None }
    }

    pub(crate) fn device(&self) -> Option<&gpu_table::Imported> {
        if let Ok(Loaded::Device(plugin)) = &self.loaded { Some(plugin) } else { None }
    }
}

/// Loads the plug-ins in `UCC_COMPONENT_PATH`, then those beside the library. Of two with the same
/// name, the first wins.
pub(crate) fn discover(settings: &Settings) -> Vec<Component> {
    let mut found: Vec<Component> = Vec::new();
    for path in candidates(settings) {
        let mut new = Component { loaded: load(&path), path, gpu: settings.gpu };
        if let Some(name) = new.name() {
            if let Some(earlier) = found.iter().find(|earlier| earlier.name() == Some(name)) {
                new.loaded = Err(error!(Unsupported, "{} comes first", earlier.path.display()));
            } else if RESERVED.contains(&name) {
                new.loaded = Err(error!(Invalid, "the name {name} is built in"));
            } else {
                log::info!("loaded transport {name} from {}", new.path.display());
            }
        }
        if let Err(reason) = &new.loaded {
            // A second copy of a file that was loaded, as in a second installation, is no fault.
            let mut loaded = found.iter().filter(|earlier| earlier.loaded.is_ok());
            let is_copy = loaded.any(|earlier| earlier.path.file_name() == new.path.file_name());
            let level = if is_copy { log::Level::Info } else { log::Level::Warn };
            log::log!(level, "skipped {}: {reason}", new.path.display());
        }
        found.push(new);
    }
    found
}

fn candidates(settings: &Settings) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for folder in settings.component_path.iter().map(|folder| folder.to_string_lossy()) {
        // A relative path would load code from whatever the working directory happens to be.
        if folder.starts_with('/') {
            folders.push(folder.into_owned());
        } else {
            log::warn!("UCC_COMPONENT_PATH: ignored {folder}, which is not an absolute path");
        }
    }
    // The code is in lib/libucc.so.1, or in a program in bin/.
    if let Some(folder) = library_dir().filter(|folder| folder.is_absolute()) {
        let multiarch = format!("../lib/{}-linux-*", std::env::consts::ARCH);
        let libs =
            if folder.ends_with("bin") { &["../lib", "../lib64", &multiarch][..] } else { &["."] };
        let folder = glob::Pattern::escape(&folder.to_string_lossy());
        folders.extend(libs.iter().map(|lib| format!("{folder}/{lib}/plenum")));
    }
    let mut files = Vec::new();
    for folder in folders {
        match glob::glob(&format!("{folder}/{FILE_PATTERN}")) {
            Ok(matches) => files.extend(matches.flatten().map(|file| resolve_folder(&file))),
            Err(cause) => log::warn!("UCC_COMPONENT_PATH: ignored {folder}: {}", cause.msg),
        }
    }
    let mut seen = std::collections::HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    files
}

fn resolve_folder(file: &Path) -> PathBuf {
    let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(file.file_name()).map_or_else(|| file.into(), |(folder, name)| folder.join(name))
}

fn load(path: &Path) -> Result<Loaded> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: whoever can put a file in these folders chooses this process's code. A file that has
    // the entry point is a plug-in, and is never unloaded.
    unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(|cause| {
            let (cause, prefix) = (cause.to_string(), format!("{}: ", path.display()));
            error!(NoResource, "it cannot be loaded: {}", cause.trim_start_matches(&prefix))
        })?;
        let library = std::mem::ManuallyDrop::new(library);
        type Entry<T> = unsafe extern "C" fn() -> *const T;
        if let Ok(entry) = library.get::<Entry<gpu_table::Table>>(gpu_table::ENTRY.as_bytes()) {
            return gpu_table::Imported::new(entry()).map(Loaded::Device);
        }
        match library.get::<Entry<table::Table>>(table::ENTRY.as_bytes()) {
            Ok(entry) => Imported::new(entry()).map(Loaded::Link),
            Err(_) => Err(error!(Invalid, "it is no plug-in: it has no {}", table::ENTRY)),
        }
    }
}
