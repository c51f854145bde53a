//! The UCX settings that Plenum chooses for its own worker, and the fragment sizes that suit them.

#![forbid(unsafe_code)]

use std::{env, ffi::CStr, fs, path::PathBuf};

use plenum_components::{Result, link::Sizes};

use crate::context::Context;

/// Settings that go together: if the user has set one of them, UCX gets none of ours.
struct Group {
    /// The prefixes that the user's names for them may have, after `UCX_`.
    prefixes: &'static [&'static str],
    /// The user's name without its prefix, the pattern for `ucp_config_modify`, and our value.
    /// That function wants a transport's prefix in some versions and refuses it in others.
    settings: &'static [(&'static str, &'static CStr, &'static CStr)],
}

/// The longest fragment that fits one segment of UCX's shared memory.
pub(crate) const SHM_FRAGMENT: u32 = 60 << 10;

/// Up to this size, no protocol beats a copy.
const ALWAYS_EAGER: usize = 4096;
const _: () = assert!(plenum_components::link::MAX_NOTICE <= ALWAYS_EAGER);

const TCP: &[&str] = &["", "TCP_"];
const SHARED_MEMORY: &[&str] = &["", "MM_", "POSIX_", "SYSV_"];

const ALWAYS: &[Group] = &[
    // A fragment fits one segment, so UCX need not split and reassemble it.
    Group {
        prefixes: TCP,
        settings: &[
            ("TX_SEG_SIZE", c"*TX_SEG_SIZE", c"257k"),
            ("RX_SEG_SIZE", c"*RX_SEG_SIZE", c"257k"),
        ],
    },
    // The same. UCX corrupts segments of 64 KiB or more, and these few stay in the cache.
    Group {
        prefixes: SHARED_MEMORY,
        settings: &[
            ("SEG_SIZE", c"MM_SEG_SIZE", c"65472"),
            ("FIFO_SIZE", c"MM_FIFO_SIZE", c"16"),
            ("FIFO_ELEM_SIZE", c"MM_FIFO_ELEM_SIZE", c"4224"),
            ("RX_BUFS_GROW", c"MM_RX_BUFS_GROW", c"32"),
        ],
    },
    // Without this, UCX does not use shared memory for endpoints that report failures.
    Group { prefixes: SHARED_MEMORY, settings: &[("ERROR_HANDLING", c"MM_ERROR_HANDLING", c"y")] },
    // UCX cannot stop a put over TCP from landing after its transfer was aborted.
    Group { prefixes: TCP, settings: &[("PUT_ENABLE", c"*PUT_ENABLE", c"n")] },
    // No call may wait for a host that does not answer.
    Group { prefixes: TCP, settings: &[("CONN_NB", c"*CONN_NB", c"y")] },
    Group { prefixes: &[""], settings: &[("KEEPALIVE_INTERVAL", c"KEEPALIVE_INTERVAL", c"1s")] },
];

const WITHOUT_RDMA: &[Group] = &[
    // Closing an endpoint in the middle of a zero-copy send corrupts UCX's TCP stream. Its short
    // protocol also writes straight from our buffer, and copies only what the socket does not take.
    Group { prefixes: &[""], settings: &[("ZCOPY_THRESH", c"ZCOPY_THRESH", c"inf")] },
    Group { prefixes: &[""], settings: &[("RNDV_THRESH", c"RNDV_THRESH", c"inf")] },
];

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
    fn defaults(&self, rdma: bool) -> impl Iterator<Item = (&'static CStr, &'static CStr)> {
        let is_ours = |group: &&Group| {
            let mut names = group.settings.iter().map(|setting| setting.0);
            !names.any(|name| group.prefixes.iter().any(|prefix| self.has(prefix, name)))
        };
        let groups = ALWAYS.iter().chain(if rdma { &[] } else { WITHOUT_RDMA });
        let settings = groups.filter(is_ours).flat_map(|group| group.settings);
        settings.map(|&(_, pattern, value)| (pattern, value))
    }
}

/// How messages travel, given what UCX has to work with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Protocols {
    /// Without RDMA, a fragment fits one segment of the transport that it is expected to take.
    pub(crate) sizes: Sizes,
    /// Whether UCX may leave a long payload at its sender until it is fetched. That saves copies
    /// where an adapter moves the bytes; elsewhere it only adds a round trip.
    rendezvous: bool,
}

impl Protocols {
    /// Whether UCX is given the address of a payload of `len` bytes, and may choose rendezvous.
    #[inline]
    pub(crate) fn is_zcopy(&self, len: usize) -> bool {
        self.rendezvous && len > ALWAYS_EAGER
    }
}

/// Opens a context that is set up for the transports that it finds.
pub(crate) fn open_context(peers: usize) -> Result<(Context, Protocols)> {
    let user = UserSettings::read();
    // The settings depend on the transports, which only an open context lists. So guess, and reopen if wrong.
    let guess = fs::read_dir("/dev/infiniband").is_ok_and(|mut devices| devices.next().is_some());
    let mut context = Context::open(peers, user.defaults(guess))?;
    let transports = context.transports();
    let has = |starts: &[&str]| {
        transports.iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
    };
    let rdma = has(&["rc_", "dc_", "srd"]);
    if rdma != guess {
        context = Context::open(peers, user.defaults(rdma))?;
    }
    let sizes = if rdma {
        Sizes { least: 256 << 10, usual: 1 << 20, ..Sizes::all(16 << 20) }
    } else if has(&["posix", "sysv", "xpmem"]) {
        Sizes { within_host: SHM_FRAGMENT, ..Sizes::all(256 << 10) }
    } else {
        Sizes::all(256 << 10)
    };
    let protocols = Protocols { sizes, rendezvous: rdma || user.has("", "RNDV_THRESH") };
    log::debug!("UCX has {transports:?}: {protocols:?}");
    Ok((context, protocols))
}
