//! The steps of a wire-up: exchange peer info, adopt rank 0's settings, and open the transports.
//!
//! That usually takes two allgathers. The first brings the peer info and the addresses of shared memory.
//! The second says whether all could connect to that, and brings the plug-ins' addresses.
//!
//! Every decision is made from what all members have seen, so all succeed or fail alike. The
//! context's lock is never held during an exchange.

use bytemuck::bytes_of;
use plenum_collectives::select::TransportInfo;
use plenum_components::{device::table::Imported, error, link::Peer};
use plenum_config::{Backing, Layout};
use rustc_hash::FxHashSet;

use super::{
    bootstrap::Bootstrap,
    exchange::{Exchange, Part},
    peer_info::{PROTOCOL, PeerInfo, localities},
    transports::{Connector, SHM, ShmOffer},
};
use crate::{
    Error, Result, Settings,
    context::Shared,
    gpu,
    team::{AgreedConfig, Membership},
    text::{split_header, unpadded},
};

/// The most members of a context or team.
pub const MAX_MEMBERS: usize = 1 << 20;

/// Wires up with the members of `bootstrap`, to be `rank` among them.
pub(crate) async fn wire_up(
    shared: &Shared,
    bootstrap: &mut dyn Bootstrap,
    rank: usize,
) -> Result<Membership> {
    let (own, size) = (bootstrap.rank(), bootstrap.size());
    if size > MAX_MEMBERS {
        return Err(error!(NoResource, "{size} members are more than the limit, {MAX_MEMBERS}"));
    }
    if own >= size {
        return Err(error!(Invalid, "rank {own} is outside an allgather of {size}"));
    }
    let exchange = &mut Exchange { bootstrap, infos: Vec::new() };
    let Introductions { plugins, devices, offer } = introduce(shared, exchange, rank).await?;
    let peers = add_peers(shared, &exchange.infos)?;
    let mut by_rank = vec![Peer::MAX; size];
    for (&PeerInfo { rank, .. }, &peer) in exchange.infos.iter().zip(&peers) {
        let free = by_rank.get_mut(rank as usize).filter(|member| **member == Peer::MAX);
        let bad =
            || error!(Invalid, "rank {rank} is taken twice, or lies outside a team of {size}");
        *free.ok_or_else(bad)? = peer;
    }
    let PeerInfo { identity, job, nonce, .. } = exchange.infos[0];
    let mut membership = Membership { peers: by_rank, job: identity, nonce, config: None };
    // Members of one context are connected already.
    if job != 0 && exchange.infos.iter().all(|info| info.job == job) {
        return Ok(membership);
    }

    let settings = agree_on_settings(shared, exchange).await?;
    let localities = localities(&exchange.infos);
    let connector = Connector { shared, exchange, peers: &peers };
    let transports =
        open_transports(connector, &settings, &plugins, offer, localities[own].crowded).await?;
    let mut ranked: Vec<_> = exchange.infos.iter().map(|info| info.rank).zip(localities).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let localities = ranked.into_iter().map(|(_, locality)| locality).collect();
    membership.config = Some(AgreedConfig { settings, transports, devices, localities });
    Ok(membership)
}

/// What the first exchange brings besides the peer info.
struct Introductions {
    /// The names of the first member's network plug-ins.
    plugins: String,
    /// The GPU plug-ins that all members can use, in the order of their names.
    devices: Vec<Imported>,
    offer: ShmOffer,
}

/// Learns who the members are.
async fn introduce(
    shared: &Shared,
    exchange: &mut Exchange<'_>,
    rank: usize,
) -> Result<Introductions> {
    let own = PeerInfo::new(&shared.lock()?.peers, &shared.settings, rank);
    let plugins: Vec<_> = shared.library.plugins().map(|plugin| plugin.name()).collect();
    let mut devices = gpu::usable_plugins(&shared.library, &shared.settings);
    devices.sort_by_key(|plugin| plugin.name);
    let names: Vec<_> = devices.iter().map(|plugin| plugin.name).collect();
    let (link, address) = ShmOffer::prepare(shared, exchange.bootstrap.size())?;
    let mine = [
        Ok(bytes_of(&own).into()),
        Ok(plugins.join(" ").into()),
        Ok(names.join(" ").into()),
        address,
    ];
    // Changing this length turns the message about other versions into an error of the caller's allgather.
    let all = exchange.gather_parts(&mine, size_of::<PeerInfo>() + 200).await?;
    let [infos, plugins, names, addresses] = all.try_into().expect("there are four parts");

    let read = |part: &Part| Some(split_header::<PeerInfo>(part.as_ref().ok()?)?.0);
    exchange.infos = (infos.iter().map(|part| read(part).filter(|info| info.protocol == PROTOCOL)))
        .collect::<Option<_>>()
        .ok_or_else(|| error!(Mismatch, "the members do not all run the same version of Plenum"))?;
    let text = |part: &Part| String::from_utf8_lossy(part.as_deref().unwrap_or(&[])).into_owned();
    for theirs in names.iter().map(text) {
        devices.retain(|plugin| theirs.split(' ').any(|name| name == plugin.name));
    }
    Ok(Introductions { plugins: text(&plugins[0]), devices, offer: ShmOffer { link, addresses } })
}

fn add_peers(shared: &Shared, infos: &[PeerInfo]) -> Result<Vec<Peer>> {
    if FxHashSet::from_iter(infos.iter().map(|info| info.identity)).len() < infos.len() {
        return Err(error!(Invalid, "one context cannot be two members of a team"));
    }
    let state = &mut *shared.lock()?;
    let add = |info: &PeerInfo| {
        let host = (info.host, unpadded(&info.host_name));
        state.peers.add(info.identity, host, info.process, &state.matcher)
    };
    Ok(infos.iter().map(add).collect())
}

/// Adopts the first member's settings. The first member that had other values warns.
async fn agree_on_settings(shared: &Shared, exchange: &mut Exchange<'_>) -> Result<Settings> {
    let (mut settings, own) = (shared.settings.clone(), exchange.bootstrap.rank());
    let first = exchange.infos[0].settings;
    if let Some(differing) = exchange.infos.iter().position(|info| info.settings != first) {
        let text = if own == 0 { settings.shared_text() } else { String::new() };
        let all = exchange.gather(text.into(), 0).await?;
        let names = settings.adopt(&String::from_utf8_lossy(&all[0])).join(", ");
        if own == differing {
            log::warn!(
                "rank {own} differs from rank 0 in {names}; all ranks use rank 0's settings"
            );
        }
    }
    Ok(settings)
}

/// Opens shared memory if any members share a host, and then the `plugins` that are needed or that
/// the settings ask for.
async fn open_transports(
    mut connector: Connector<'_, '_>,
    settings: &Settings,
    plugins: &str,
    offer: ShmOffer,
    crowded: bool,
) -> Result<Vec<TransportInfo>> {
    let infos = &connector.exchange.infos;
    let (size, layout) = (infos.len(), Layout::of(infos.iter().map(|info| info.host)));
    let hosts = FxHashSet::from_iter(infos.iter().map(|info| info.host)).len();
    let for_layout = settings.for_layout(&layout);
    let rescored = |name| {
        let tune = for_layout.transport(name).tune;
        tune.rules.iter().any(|rule| rule.score.is_some())
    };
    let allowed =
        || plugins.split_whitespace().filter(|name| size > 1 && settings.tls.allows(name));
    let is_wanted = |name, needed: bool| needed || settings.tls.names_explicitly(name);
    let is_opened = |name, needed| is_wanted(name, needed) || rescored(name) || rescored(SHM);

    // The plug-ins that are opened even if shared memory works share its exchanges.
    let mut shm = match settings.tl_shm_backing {
        _ if hosts == size || !settings.tls.allows(SHM) => None,
        Backing::Named => Some(connector.named_shm(crowded, false)),
        _ => Some(connector.anonymous_shm(offer, crowded)?),
    };
    let early = allowed().filter(|&name| is_opened(name, hosts > 1 || shm.is_none()));
    let mut early: Vec<_> = early.map(|name| connector.plugin(name)).collect();
    connector.advance(shm.iter_mut().chain(&mut early).collect()).await?;

    let (mut transports, mut reasons) = (Vec::new(), Vec::new());
    if let Some(shm) = shm {
        let mut opened = connector.finish(shm).await?;
        // A limit on file sizes or on the address space may still leave room for a small segment.
        let fallbacks: &[bool] = match settings.tl_shm_backing {
            Backing::Auto => &[false, true],
            Backing::Named => &[true],
            _ => &[],
        };
        let first = opened.as_ref().err().cloned().unwrap_or_default();
        for &small in fallbacks {
            if opened.is_err() {
                let named = connector.named_shm(crowded, small);
                opened = connector.finish(named).await?.map_err(|last| format!("{first}; {last}"));
            }
        }
        match opened {
            Ok(transport) => transports.push(transport),
            Err(reason) => reasons.push(format!("shm: {reason}")),
        }
    }
    let needs_plugin = size > 1 && (hosts > 1 || transports.is_empty());
    let mut early = early.into_iter().peekable();
    for name in allowed().filter(|&name| is_opened(name, needs_plugin)) {
        let opening = early.next_if(|it| it.name == name).unwrap_or_else(|| connector.plugin(name));
        match connector.finish(opening).await? {
            Ok(transport) => transports.push(transport),
            Err(reason) if is_wanted(name, needs_plugin) => {
                reasons.push(format!("{name}: {reason}"))
            }
            Err(reason) => log::info!("{name}: {reason}"),
        }
    }
    if needs_plugin && transports.iter().all(|transport| transport.one_host) {
        return Err(no_transport(settings, hosts, plugins, reasons));
    }
    if connector.exchange.bootstrap.rank() == 0 {
        reasons.iter().for_each(|reason| log::warn!("going on without {reason}"));
    }
    Ok(transports)
}

fn no_transport(
    settings: &Settings,
    hosts: usize,
    plugins: &str,
    mut reasons: Vec<String>,
) -> Error {
    let left_out: Vec<_> = [SHM]
        .into_iter()
        .filter(|_| hosts == 1)
        .chain(plugins.split_whitespace())
        .filter(|name| !settings.tls.allows(name))
        .collect();
    if !left_out.is_empty() {
        reasons.push(format!("UCC_TLS leaves out {}", left_out.join(" and ")));
    }
    if plugins.is_empty() {
        reasons.push("no network plug-in was found: install libplenum_tl_ucp.so and UCX (libucx0, or conda-forge's ucx)".into());
    }
    let scope = if hosts == 1 { "on this host".into() } else { format!("on {hosts} hosts") };
    error!(NoResource, "no transport connects the ranks {scope}: {}", reasons.join("; "))
}
