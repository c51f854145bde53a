//! Wire-up: how processes learn about each other and connect, through the caller's allgather.

#![forbid(unsafe_code)]

mod bootstrap;
mod exchange;
mod peer_info;
mod protocol;
mod transports;

pub(crate) use bootstrap::Alone;
pub use bootstrap::Bootstrap;
pub use protocol::MAX_MEMBERS;
pub(crate) use protocol::wire_up;
