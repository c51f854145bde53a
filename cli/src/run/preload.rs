//! The value of `LD_PRELOAD` in the ranks.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};

use crate::installed::LAYER;

/// Plenum's libraries, as `LD_PRELOAD` lists them.
pub(super) struct Preload(String);

impl Preload {
    pub(super) fn new(libraries: &[PathBuf]) -> Result<Self> {
        let paths = libraries.iter().map(|file| {
            file.to_str().filter(|path| !path.contains([' ', ':'])).with_context(|| {
                let file = file.display();
                format!("LD_PRELOAD cannot hold {file}: move it to a path with no space or colon")
            })
        });
        Ok(Self(paths.collect::<Result<Vec<_>>>()?.join(":")))
    }

    pub(super) fn alone(&self) -> &str {
        &self.0
    }

    /// Ours, and then the user's `others`. A layer among those, as from the modulefile, is dropped:
    /// it would be a second one, or take the calls that `--via ucc` sends another way.
    pub(super) fn before(&self, others: &str) -> String {
        let ours = self.0.split(':');
        let is_foreign = |file: &&str| {
            !file.is_empty() && !file.ends_with(LAYER) && !ours.clone().any(|own| own == *file)
        };
        let others = others.split([':', ' ']).filter(is_foreign);
        ours.clone().chain(others).collect::<Vec<_>>().join(":")
    }

    /// Ours, and then those of this process's environment.
    pub(super) fn before_inherited(&self) -> String {
        self.before(&env::var("LD_PRELOAD").unwrap_or_default())
    }

    /// `LD_PRELOAD=others` with ours put in, or `None` if `assignment` is to another variable.
    pub(super) fn in_assignment(&self, assignment: &str) -> Option<String> {
        Some(format!("LD_PRELOAD={}", self.before(assignment.strip_prefix("LD_PRELOAD=")?)))
    }
}
