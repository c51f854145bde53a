//! Plenum's network transport: a `Link` on UCX, and so on InfiniBand, RoCE and TCP.
//!
//! Each message is one UCX active message. Each module uses only those that come after it here:
//!
//! - `link` implements the trait, and `progress_thread` drives UCX while the application does not.
//! - `flush` waits for sent messages to arrive, and `peers` opens endpoints and tracks failures.
//! - `worker` starts UCX operations, whose `callbacks` report to `queues`.
//! - `tuning` chooses the settings of the UCX `context`, where `user_settings` leaves them open.
//! - `header` is the wire format, and `caller_thread` protects the thread that calls UCX.

mod callbacks;
mod caller_thread;
mod context;
mod flush;
mod header;
mod link;
mod peers;
mod progress_thread;
mod queues;
mod tuning;
mod user_settings;
mod worker;

pub use link::UcpLink;

plenum_components::export_plugin!(UcpLink);

#[global_allocator]
static ALLOCATOR: plenum_components::memory::Allocator = plenum_components::memory::Allocator;
