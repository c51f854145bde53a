//! `ucc_lib_config_h` and `ucc_context_config_h`: reading, changing and printing settings.

use std::sync::Mutex;

use plenum::{Result, Settings, raw::Status};
use plenum_config::{Scope, logging};

use crate::{
    handle::{Class, Handle, Object, lock},
    library::{Library, LibraryConfig},
    pointers::{Out, Stream, Text},
    status::{create, guard},
};

pub(crate) struct ContextConfig(pub(crate) Mutex<Settings>);

impl Object for ContextConfig {
    const CLASS: Class = Class::ContextConfig;
}

#[unsafe(no_mangle)]
extern "C" fn ucc_lib_config_read(
    prefix: Text,
    file: Text,
    mut config: Out<Handle<LibraryConfig>>,
) -> Status {
    create("ucc_lib_config_read", || {
        logging::default_to_stdout();
        let prefix = prefix.optional().filter(|prefix| !prefix.is_empty());
        let settings = Settings::read(prefix.as_deref(), file.path())?.into();
        let from_named_file = file.path().is_some();
        config.get("config")?.write(Handle::new(LibraryConfig { settings, from_named_file }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_lib_config_modify(
    config: Handle<LibraryConfig>,
    name: Text,
    value: Text,
) -> Status {
    guard("ucc_lib_config_modify", || {
        let mut settings = lock(&config.get()?.settings);
        settings.modify(Scope::Lib, None, &name.get("name")?, &value.get("value")?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_lib_config_print(
    config: Handle<LibraryConfig>,
    stream: Stream,
    title: Text,
    flags: u32,
) {
    guard("ucc_lib_config_print", || {
        stream.write(&text(&config.get()?.settings, Scope::Lib, title, flags))
    });
}

#[unsafe(no_mangle)]
extern "C" fn ucc_lib_config_release(config: Handle<LibraryConfig>) {
    guard("ucc_lib_config_release", || config.destroy());
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_config_read(
    library: Handle<Library>,
    file: Text,
    mut config: Out<Handle<ContextConfig>>,
) -> Status {
    create("ucc_context_config_read", || {
        let settings = context_settings(library.get()?, file)?;
        config.get("config")?.write(Handle::new(ContextConfig(settings.into())));
        Ok(())
    })
}

/// Reads the environment again, since it may have changed, but keeps the library-scope settings.
fn context_settings(library: &Library, file: Text) -> Result<Settings> {
    let inherited = library.core.settings();
    if library.from_named_file && file.path().is_none() {
        return Ok(inherited.clone());
    }
    let mut settings = Settings::read(inherited.prefix(), file.path())?;
    for entry in inherited.entries().iter().filter(|entry| entry.info.scope == Scope::Lib) {
        settings.set(&entry.name, &entry.value)?;
    }
    settings.note_transports(library.core.components().iter().filter_map(plenum::Component::name));
    Ok(settings)
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_config_modify(
    config: Handle<ContextConfig>,
    component: Text,
    name: Text,
    value: Text,
) -> Status {
    guard("ucc_context_config_modify", || {
        let (component, name, value) =
            (component.optional(), name.get("name")?, value.get("value")?);
        lock(&config.get()?.0).modify(Scope::Context, component.as_deref(), &name, &value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_config_print(
    config: Handle<ContextConfig>,
    stream: Stream,
    title: Text,
    flags: u32,
) {
    guard("ucc_context_config_print", || {
        stream.write(&text(&config.get()?.0, Scope::Context, title, flags))
    });
}

#[unsafe(no_mangle)]
extern "C" fn ucc_context_config_release(config: Handle<ContextConfig>) {
    guard("ucc_context_config_release", || config.destroy());
}

fn text(settings: &Mutex<Settings>, scope: Scope, title: Text, flags: u32) -> String {
    lock(settings).print(Some(scope), &title.optional().unwrap_or_default(), flags)
}
