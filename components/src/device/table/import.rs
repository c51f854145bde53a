//! Plenum's side of the table.

use std::{ffi::CStr, ptr::dangling_mut};

use super::{Connection, Gpu, OLDEST, Table, VERSION};
use crate::{
    Result,
    device::{CallInfo, Setup},
    error,
    plugin::import::log,
};

/// A loaded GPU plug-in.
#[derive(Clone)]
pub struct Imported {
    table: &'static Table,
    /// Its name in settings and traces.
    pub name: &'static str,
    /// Its default score.
    pub score: u32,
    /// The names of its algorithms.
    pub algorithms: Vec<&'static str>,
    /// Its built-in rules.
    pub rules: &'static str,
}

impl Imported {
    /// Checks the table that a plug-in's entry point gave.
    ///
    /// # Safety
    /// `table` is null or begins with a version. If that is one of ours, it is a correct table of a
    /// shared object that is never unloaded.
    pub unsafe fn new(table: *const Table) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let version =
                table.cast::<u32>().as_ref().ok_or_else(|| error!(Invalid, "it gave no table"))?;
            if !(OLDEST..=VERSION).contains(version) {
                return Err(error!(
                    Unsupported,
                    "it has device version {version}, and this library takes {OLDEST} to {VERSION}"
                ));
            }
            let table = &*table;
            let text = |start| {
                CStr::from_ptr(start)
                    .to_str()
                    .map_err(|_| error!(Invalid, "its names are not text"))
            };
            (table.start_logging)(log, ::log::max_level() as u32);
            let algorithms = text(table.algorithms)?.split(' ').collect();
            Ok(Self {
                table,
                name: text(table.name)?,
                score: table.score,
                algorithms,
                rules: text(table.rules)?,
            })
        }
    }

    /// What it would run on, or why it cannot run here.
    pub fn probe(&self, insist: bool) -> Result<String> {
        // SAFETY: see the parent module.
        if unsafe { (self.table.probe)(insist) } {
            Ok(self.table.answer())
        } else {
            Err(self.table.failure())
        }
    }

    /// They may be used once a probe has succeeded.
    pub fn services(&self) -> Option<Gpu> {
        self.table.services.map(|calls| Gpu { table: self.table, calls, handle: dangling_mut() })
    }

    /// Whether it can run such calls.
    pub fn serves(&self, question: &CallInfo) -> bool {
        // SAFETY: see the parent module.
        unsafe { (self.table.serves)(question) }
    }

    /// Prepares this member's end of a connection.
    pub fn open(&self, setup: &Setup) -> Result<Connection> {
        // SAFETY: see the parent module.
        let (table, handle) = (self.table, unsafe { (self.table.open)(setup) });
        if handle.is_null() {
            Err(table.failure())
        } else {
            Ok(Connection { table, calls: table.transport, handle })
        }
    }
}
