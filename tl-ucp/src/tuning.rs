//! The UCX settings that Plenum chooses for its own worker, and the fragment sizes that suit them.

#![forbid(unsafe_code)]

use std::fs;

use plenum_components::{Result, link::Sizes, plugin::Hints};

use crate::{
    context::{self, Context, Parameters},
    user_settings::UserSettings,
};

/// Whose settings they are: the prefix for `ucp_config_modify`, and those that the user's names may
/// have after `UCX_`. That function wants `TCP_` in some versions and refuses it in others.
type Scope = (&'static str, &'static [&'static str]);

const UCP: Scope = ("", &[""]);
const TCP: Scope = ("*", &["", "TCP_"]);
const SHARED_MEMORY: Scope = ("MM_", &["", "MM_", "POSIX_", "SYSV_"]);

/// Settings that go together, as `NAME=value`: if the user has set one of them, UCX gets none of ours.
type Group = (Scope, &'static [&'static str]);

/// The longest fragment that fits one segment of UCX's shared memory.
pub(crate) const SHM_FRAGMENT: u32 = 60 << 10;

/// Up to this size, no protocol beats a copy.
const ALWAYS_EAGER: usize = 4096;
const _: () = assert!(plenum_components::link::MAX_NOTICE <= ALWAYS_EAGER);

const ALWAYS: &[Group] = &[
    // A fragment fits one segment, so UCX need not split and reassemble it.
    (TCP, &["TX_SEG_SIZE=257k", "RX_SEG_SIZE=257k"]),
    // The same. UCX corrupts segments of 64 KiB or more, and these few stay in the cache.
    (SHARED_MEMORY, &["SEG_SIZE=65472", "FIFO_SIZE=16", "FIFO_ELEM_SIZE=4224", "RX_BUFS_GROW=32"]),
    // UCX cannot stop a put over TCP from landing after its transfer was aborted.
    (TCP, &["PUT_ENABLE=n"]),
    // No call may wait for a host that does not answer.
    (TCP, &["CONN_NB=y"]),
];

const WITH_ERROR_HANDLING: &[Group] = &[
    // Without this, UCX does not use shared memory for endpoints that report failures.
    (SHARED_MEMORY, &["ERROR_HANDLING=y"]),
    (UCP, &["KEEPALIVE_INTERVAL=1s"]),
];

// Closing an endpoint in the middle of a zero-copy send corrupts UCX's TCP stream. Its short protocol
// also writes straight from our buffer, and copies only what the socket does not take.
const WITHOUT_RDMA: &[Group] = &[(UCP, &["ZCOPY_THRESH=inf"]), (UCP, &["RNDV_THRESH=inf"])];

/// The patterns and values of those of our settings that the user has left to us.
fn defaults(user: &UserSettings, rdma: bool, handles_errors: bool) -> Vec<(String, &'static str)> {
    let lists = [(ALWAYS, true), (WITH_ERROR_HANDLING, handles_errors), (WITHOUT_RDMA, !rdma)];
    let mut defaults = Vec::new();
    for &(scope, group) in lists.iter().filter(|(_, applies)| *applies).flat_map(|(list, _)| *list)
    {
        let (ours, theirs) = scope;
        let is_set = |name| match scope {
            UCP => user.has_for_protocols(name),
            _ => theirs.iter().any(|prefix| user.has(&format!("{prefix}{name}"))),
        };
        let group = group.iter().filter_map(|setting| setting.split_once('='));
        if !group.clone().any(|(name, _)| is_set(name)) {
            defaults.extend(group.map(|(name, value)| (format!("{ours}{name}"), value)));
        }
    }
    defaults
}

/// How messages travel, given what UCX has to work with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Protocols {
    /// Without RDMA, a fragment fits one segment of the transport that it is expected to take.
    pub(crate) sizes: Sizes,
    /// UCX is given the address of a longer payload, and may choose rendezvous. That saves copies where
    /// an adapter moves the bytes; elsewhere it only adds a round trip.
    pub(crate) max_eager: usize,
    pub(crate) rdma: bool,
    /// Whether endpoints have UCX's peer error handling. It lets a transfer be broken off, and sends
    /// keepalives. But on all transports except RC, zero-copy rendezvous then needs an adapter that
    /// can invalidate a memory key.
    pub(crate) handles_errors: bool,
}

/// Opens a context that is set up for the transports that it finds.
pub(crate) fn open_context(peers: usize, hints: Hints<'_>) -> Result<(Context, Protocols)> {
    let user = UserSettings::read(hints.get("prefix"), context::library_file(context::load()?));
    let handles_errors = hints.get("failure_ends_job") != Some("yes");
    let number = |name| hints.get(name).and_then(|text| text.parse().ok());
    let open = |rdma| {
        let mut settings = defaults(&user, rdma, handles_errors);
        settings.extend(hints.get("net_devices").map(|devices| ("NET_DEVICES".into(), devices)));
        Context::open(&Parameters {
            prefix: &user.prefix,
            endpoints: number("endpoints").unwrap_or(peers),
            ranks_per_host: number("ranks_per_host").unwrap_or(1),
            settings,
        })
    };
    // The settings depend on the transports, which only an open context lists. So guess, and reopen if wrong.
    let guess = fs::read_dir("/dev/infiniband").is_ok_and(|mut devices| devices.next().is_some());
    let mut context = open(guess)?;
    let transports = context.transports();
    let has = |starts: &[&str]| {
        transports.iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    let rdma = has(&["rc_", "dc_", "ud_", "srd"]);
    if rdma != guess {
        context = open(rdma)?;
    }
    let sizes = if rdma {
        Sizes { least: 256 << 10, usual: 1 << 20, ..Sizes::all(16 << 20) }
    } else if has(&["posix", "sysv", "xpmem"]) {
        Sizes { within_host: SHM_FRAGMENT, ..Sizes::all(256 << 10) }
    } else {
        Sizes::all(256 << 10)
    };
    let max_eager =
        if rdma || user.has_for_protocols("RNDV_THRESH") { ALWAYS_EAGER } else { usize::MAX };
    let protocols = Protocols { sizes, max_eager, rdma, handles_errors };
    log::debug!("UCX has {transports:?}: {protocols:?}");
    Ok((context, protocols))
}
