//! The handles that callers hold. Each method takes the context's lock and calls its state.

#![forbid(unsafe_code)]

pub(crate) mod context;
pub(crate) mod team;
