//! The steps of a wire-up: exchange peer info, adopt rank 0's settings, and open the transports.
//!
//! Every decision is made from what all members have seen, so all succeed or fail alike. The
//! context's lock is never held during an exchange.

use plenum_collectives::select::TransportInfo;
use plenum_components::{device::table::Imported, error, link::Peer};
use plenum_config::Layout;
use rustc_hash::FxHashSet;

use super::{
    bootstrap::Bootstrap,
    exchange::Exchange,
    peer_info::{PROTOCOL, PeerInfo, localities},
    transports::{Connector, SHM},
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
    let plugins = exchange_infos(shared, exchange, rank).await?;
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
        open_transports(connector, &settings, &plugins, localities[own].crowded).await?;
    let devices = agree_on_gpu_plugins(shared, exchange).await?;
    let mut ranked: Vec<_> = exchange.infos.iter().map(|info| info.rank).zip(localities).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    let localities = ranked.into_iter().map(|(_, locality)| locality).collect();
    membership.config = Some(AgreedConfig { settings, transports, devices, localities });
    Ok(membership)
}

/// Learns who the members are. Gives the names of the first one's plug-ins.
async fn exchange_infos(
    shared: &Shared,
    exchange: &mut Exchange<'_>,
    rank: usize,
) -> Result<String> {
    let mut own = PeerInfo::new(&shared.lock()?.peers, &shared.settings, rank);
    own.devices = gpu::usable_plugins(&shared.library, &shared.settings).len() as u64;
    let plugins: Vec<_> = shared.library.plugins().map(|plugin| plugin.name()).collect();
    let mine = [bytemuck::bytes_of(&own), plugins.join(" ").as_bytes()].concat();
    let all = exchange.gather(mine, size_of::<PeerInfo>() + 28).await?;
    let infos = all.iter().map(|bytes| split_header::<PeerInfo>(bytes).map(|(info, _)| info));
    exchange.infos = infos
        .map(|info| info.filter(|info| info.protocol == PROTOCOL))
        .collect::<Option<_>>()
        .ok_or_else(|| error!(Mismatch, "the members do not all run the same version of Plenum"))?;
    Ok(String::from_utf8_lossy(&all[0][size_of::<PeerInfo>()..]).into())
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
    crowded: bool,
) -> Result<Vec<TransportInfo>> {
    let infos = &connector.exchange.infos;
    let (size, layout) = (infos.len(), Layout::of(infos.iter().map(|info| info.host)));
    let hosts = FxHashSet::from_iter(infos.iter().map(|info| info.host)).len();
    let (mut transports, mut reasons) = (Vec::new(), Vec::new());
    if hosts < size && settings.tls.allows(SHM) {
        match connector.open_shm(settings.tl_shm_backing, crowded).await? {
            Ok(transport) => transports.push(transport),
            Err(reason) => reasons.push(format!("shm: {reason}")),
        }
    }
    let needs_plugin = size > 1 && (hosts > 1 || transports.is_empty());
    let rescored = |name| {
        let tune = settings.for_layout(&layout).transport(name).tune;
        tune.rules.iter().any(|rule| rule.score.is_some())
    };
    for name in plugins.split_whitespace().filter(|name| size > 1 && settings.tls.allows(name)) {
        let is_wanted = needs_plugin || settings.tls.names_explicitly(name);
        if is_wanted || rescored(name) || rescored(SHM) {
            match connector.open_plugin(name).await? {
                Ok(transport) => transports.push(transport),
                Err(reason) if is_wanted => reasons.push(format!("{name}: {reason}")),
                Err(reason) => log::info!("{name}: {reason}"),
            }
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

/// The GPU plug-ins that all members can use, in the order of their names.
async fn agree_on_gpu_plugins(
    shared: &Shared,
    exchange: &mut Exchange<'_>,
) -> Result<Vec<Imported>> {
    if exchange.infos.iter().any(|info| info.devices == 0) {
        return Ok(Vec::new());
    }
    let mut devices = gpu::usable_plugins(&shared.library, &shared.settings);
    devices.sort_by_key(|plugin| plugin.name);
    let names: Vec<_> = devices.iter().map(|plugin| plugin.name).collect();
    for theirs in exchange.gather(names.join(" ").into(), 12).await? {
        let theirs = String::from_utf8_lossy(&theirs);
        devices.retain(|plugin| theirs.split(' ').any(|name| name == plugin.name));
    }
    Ok(devices)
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
