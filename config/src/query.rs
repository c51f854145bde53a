//! Reads from [`Settings`] what is not simply a field: the settings of a transport or of a team.

use crate::{
    Caller, Layout, Settings, TransportSettings, declared::OnError, key::Key, section::Value,
};
use plenum_components::ErrorKind;
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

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

    /// Who has created the context.
    #[doc(hidden)]
    pub fn caller(&self) -> Caller {
        self.state.caller.unwrap_or_else(|| Caller::of_prefix(self.prefix()))
    }

    /// Whether an error of `kind` in a collective ends the process.
    #[doc(hidden)]
    pub fn aborts_on(&self, kind: ErrorKind) -> bool {
        match (self.on_error, self.caller()) {
            (OnError::Auto, Caller::OpenMpiUlfm) => kind != ErrorKind::PeerLost,
            (OnError::Auto, caller) => caller.falls_back_alone(),
            (on_error, _) => on_error == OnError::Abort,
        }
    }

    /// Whether every failure ends the job, even the death of a rank.
    #[doc(hidden)]
    pub fn failure_ends_job(&self) -> bool {
        self.aborts_on(ErrorKind::PeerLost)
    }

    /// Whether a rank's death ends the job without our help, because an MPI's launcher sees to it.
    #[doc(hidden)]
    pub fn death_ends_job(&self) -> bool {
        let caller = self.caller();
        caller.falls_back_alone() && caller != Caller::OpenMpiUlfm && self.failure_ends_job()
    }

    /// Whether the job may be ended if a failed call's buffer cannot be taken back from a peer that writes it.
    /// The MPI layer must do the same about a transfer of the MPI's.
    #[doc(hidden)]
    pub fn lets_peers_write(&self) -> bool {
        self.failure_ends_job()
            || self.caller() == Caller::MpiLayer && self.on_error == OnError::Auto
    }

    /// The text of the [`Hints`](plenum_components::plugin::Hints) with which a plug-in is opened. The
    /// arguments are what wire-up has found.
    #[doc(hidden)]
    pub fn hints(&self, death_ends_job: bool, ranks_on_host: usize) -> String {
        let given = |count: usize| (count > 0).then(|| count.to_string());
        let is_all = |devices: &String| devices.is_empty() || devices.eq_ignore_ascii_case("all");
        let hints = [
            ("failure_ends_job", Some(if death_ends_job { "yes" } else { "no" }.into())),
            ("prefix", self.prefix().map(String::from)),
            ("net_devices", Some(self.net_devices.clone()).filter(|devices| !is_all(devices))),
            ("endpoints", given(self.estimated_num_eps)),
            ("ranks_per_host", given(self.estimated_num_ppn).or(given(ranks_on_host))),
        ];
        let line = |(name, value): (&str, Option<String>)| Some(format!("{name}={}\n", value?));
        hints.into_iter().filter_map(line).collect()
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

    /// The settings for a team: these, overridden by each section that fits, in the file's order.
    /// A TUNE that is set outside the sections is not overridden.
    #[doc(hidden)]
    pub fn for_layout(&self, layout: &Layout) -> Cow<'_, Self> {
        let mut settings = Cow::Borrowed(self);
        let fitting = self.state.sections.iter().filter(|section| section.header.fits(layout));
        let last_values: BTreeMap<_, _> = fitting.flat_map(|section| &section.values).collect();
        for (name, Value { text, origin }) in last_values {
            let key = Key::named(name);
            let outside = || match &key {
                Key::Transport(name, _) => self.transport(name).tune.to_string(),
                Key::General(_) => key.get(self),
            };
            if !name.ends_with("TUNE") || outside().is_empty() {
                key.set(settings.to_mut(), text, origin.clone()).expect("checked when it was read");
            }
        }
        settings
    }

    /// The transports for which something is set, in a section or outside.
    pub(super) fn configured_transports(&self) -> BTreeSet<String> {
        let names = self.state.sections.iter().flat_map(|section| section.values.keys());
        let in_sections = names.filter_map(|name| match Key::named(name) {
            Key::Transport(name, _) => Some(name),
            Key::General(_) => None,
        });
        self.state.transports.keys().cloned().chain(in_sections).collect()
    }
}
