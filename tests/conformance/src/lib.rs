//! Seeded random collectives, and the sequential oracle that says what each must give.

mod case;
mod element;

pub use case::{Case, Layout};
pub use element::pick;
