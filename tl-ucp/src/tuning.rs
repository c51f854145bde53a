//! The UCX settings that Plenum chooses for its own worker, and the fragment sizes that suit them.

#![forbid(unsafe_code)]

use std::{env, fs, path::PathBuf};

use plenum_components::{Result, link::Sizes};

use crate::context::Context;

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
    // Without this, UCX does not use shared memory for endpoints that report failures.
    (SHARED_MEMORY, &["ERROR_HANDLING=y"]),
    // UCX cannot stop a put over TCP from landing after its transfer was aborted.
    (TCP, &["PUT_ENABLE=n"]),
    // No call may wait for a host that does not answer.
    (TCP, &["CONN_NB=y"]),
    (UCP, &["KEEPALIVE_INTERVAL=1s"]),
];

// Closing an endpoint in the middle of a zero-copy send corrupts UCX's TCP stream. Its short protocol
// also writes straight from our buffer, and copies only what the socket does not take.
const WITHOUT_RDMA: &[Group] = &[(UCP, &["ZCOPY_THRESH=inf"]), (UCP, &["RNDV_THRESH=inf"])];

/// The names of the UCX settings that the user has made, in the environment or in a `ucx.conf`.
struct UserSettings(Vec<String>);

impl UserSettings {
    fn read() -> Self {
        let named = ["HOME", "UCX_CONFIG_DIR"].into_iter().filter_map(env::var_os);
        let folders = named.map(PathBuf::from).chain(["/etc/ucx".into(), ".".into()]);
        let files: Vec<_> =
            folders.filter_map(|folder| fs::read_to_string(folder.join("ucx.conf")).ok()).collect();
        let in_files = (files.iter().flat_map(|file| file.lines()))
            .filter_map(|line| Some(line.split_once('=')?.0.trim().to_owned()));
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok()).chain(in_files);
        Self(names.filter_map(|name| Some(name.strip_prefix("UCX_")?.to_owned())).collect())
    }

    fn has(&self, prefix: &str, name: &str) -> bool {
        self.0.iter().any(|set| set.strip_prefix(prefix) == Some(name))
    }

    /// The patterns and values of our settings that the user has left to us.
    fn defaults(&self, rdma: bool) -> Vec<(String, &'static str)> {
        let mut defaults = Vec::new();
        for ((ours, theirs), group) in ALWAYS.iter().chain(if rdma { &[] } else { WITHOUT_RDMA }) {
            let group = group.iter().filter_map(|setting| setting.split_once('='));
            if !group.clone().any(|(name, _)| theirs.iter().any(|prefix| self.has(prefix, name))) {
                defaults.extend(group.map(|(name, value)| (format!("{ours}{name}"), value)));
            }
        }
        defaults
    }
}

/// How messages travel, given what UCX has to work with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Protocols {
    /// Without RDMA, a fragment fits one segment of the transport that it is expected to take.
    pub(crate) sizes: Sizes,
    /// UCX is given the address of a longer payload, and may choose rendezvous. That saves copies where
    /// an adapter moves the bytes; elsewhere it only adds a round trip.
    pub(crate) max_eager: usize,
}

/// Opens a context that is set up for the transports that it finds.
pub(crate) fn open_context(peers: usize) -> Result<(Context, Protocols)> {
    let user = UserSettings::read();
    // The settings depend on the transports, which only an open context lists. So guess, and reopen if wrong.
    let guess = fs::read_dir("/dev/infiniband").is_ok_and(|mut devices| devices.next().is_some());
    let mut context = Context::open(peers, &user.defaults(guess))?;
    let transports = context.transports();
    let has = |starts: &[&str]| {
        transports.iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    let rdma = has(&["rc_", "dc_", "srd"]);
    if rdma != guess {
        context = Context::open(peers, &user.defaults(rdma))?;
    }
    let sizes = if rdma {
        Sizes { least: 256 << 10, usual: 1 << 20, ..Sizes::all(16 << 20) }
    } else if has(&["posix", "sysv", "xpmem"]) {
        Sizes { within_host: SHM_FRAGMENT, ..Sizes::all(256 << 10) }
    } else {
        Sizes::all(256 << 10)
    };
    let max_eager = if rdma || user.has("", "RNDV_THRESH") { ALWAYS_EAGER } else { usize::MAX };
    let protocols = Protocols { sizes, max_eager };
    log::debug!("UCX has {transports:?}: {protocols:?}");
    Ok((context, protocols))
}
