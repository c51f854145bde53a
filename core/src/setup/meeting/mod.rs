//! How processes agree on settings and transports, through the caller's allgather.
//!
//! Every decision is made from what all members have seen, so all succeed or fail alike. The
//! context's lock is never held during an exchange.

mod exchange;
mod transports;

use exchange::split;
use plenum_components::{error, link::Peer};
use plenum_config::Layout;
use rustc_hash::FxHashSet;

use super::{
    Bootstrap,
    card::{Card, PROTOCOL, places},
    roster::Terms,
};
use crate::{Error, ErrorKind, MAX_MEMBERS, Result, Settings, context::Shared};

const SHM: &str = "shm";

/// What a meeting ends with.
pub(crate) struct Agreement {
    /// By rank.
    pub(crate) members: Vec<Peer>,
    pub(crate) founder: u64,
    pub(crate) nonce: u64,
    /// `None` if all belong to this context, whose terms then hold.
    pub(crate) terms: Option<Terms>,
}

pub(crate) struct Meeting<'a> {
    shared: &'a Shared,
    bootstrap: &'a mut dyn Bootstrap,
    /// These two are in the bootstrap's order.
    cards: Vec<Card>,
    peers: Vec<Peer>,
}

impl<'a> Meeting<'a> {
    /// Meets the members of `bootstrap`, to be `rank` among them.
    pub(crate) async fn hold(
        shared: &'a Shared,
        bootstrap: &'a mut dyn Bootstrap,
        rank: usize,
    ) -> Result<Agreement> {
        let (place, size) = (bootstrap.rank(), bootstrap.size());
        if size > MAX_MEMBERS {
            return Err(error!(
                NoResource,
                "{size} members are more than the limit, {MAX_MEMBERS}"
            ));
        }
        if place >= size {
            return Err(error!(Invalid, "rank {place} is outside an allgather of {size}"));
        }
        let mut meeting = Self { shared, bootstrap, cards: Vec::new(), peers: Vec::new() };
        let plugins = meeting.exchange_cards(rank).await?;
        let mut members = vec![Peer::MAX; size];
        for (card, &peer) in meeting.cards.iter().zip(&meeting.peers) {
            match members.get_mut(card.rank as usize) {
                Some(member @ &mut Peer::MAX) => *member = peer,
                _ => {
                    return Err(error!(
                        Invalid,
                        "rank {} is taken twice, or lies outside a team of {size}", card.rank
                    ));
                }
            }
        }
        let Card { identity, founder, nonce, .. } = meeting.cards[0];
        let acquainted = founder != 0 && meeting.cards.iter().all(|card| card.founder == founder);
        let terms = if acquainted { None } else { Some(meeting.agree(&plugins).await?) };
        Ok(Agreement { members, founder: identity, nonce, terms })
    }

    /// Learns who the members are. Gives the names of the first one's plug-ins.
    async fn exchange_cards(&mut self, rank: usize) -> Result<String> {
        let mut card =
            Card::new(&self.shared.engine.lock()?.directory, &self.shared.settings, rank);
        card.devices = self.shared.library.devices(&self.shared.settings).len() as u64;
        let plugins: Vec<_> = self.shared.library.plugins().map(|plugin| plugin.name()).collect();
        let all = self
            .exchange(
                [bytemuck::bytes_of(&card), plugins.join(" ").as_bytes()].concat(),
                size_of::<Card>() + 28,
            )
            .await?;
        let cards = all.iter().map(|bytes| {
            split::<Card>(bytes).map(|(card, _)| card).filter(|card| card.protocol == PROTOCOL)
        });
        self.cards = cards.collect::<Option<_>>().ok_or_else(|| {
            error!(Mismatch, "the members do not all run the same version of Plenum")
        })?;
        if self.cards.iter().map(|card| card.identity).collect::<FxHashSet<_>>().len()
            < self.cards.len()
        {
            return Err(error!(Invalid, "one context cannot be two members of a team"));
        }
        let engine = &mut *self.shared.engine.lock()?;
        self.peers =
            self.cards.iter().map(|card| engine.directory.enter(card, &engine.matcher)).collect();
        Ok(String::from_utf8_lossy(&all[0][size_of::<Card>()..]).into())
    }

    async fn agree(&mut self, plugins: &str) -> Result<Terms> {
        let settings = self.agree_on_settings().await?;
        let (size, places) = (self.cards.len(), places(&self.cards));
        let hosts = self.cards.iter().map(|card| card.host).collect::<FxHashSet<_>>().len();
        let (mut transports, mut obstacles) = (Vec::new(), Vec::new());
        if hosts < size && settings.tls.allows(SHM) {
            let crowded = places[self.bootstrap.rank()].crowded;
            match self.share_memory(settings.tl_shm_backing, crowded).await? {
                Ok(transport) => transports.push(transport),
                Err(obstacle) => obstacles.push(format!("shm: {obstacle}")),
            }
        }
        let needs_plugin = size > 1 && (hosts > 1 || transports.is_empty());
        let layout = Layout::of(self.cards.iter().map(|card| card.host));
        let rescored = |name| {
            let tune = settings.for_layout(&layout).transport(name).tune;
            tune.rules.iter().any(|rule| rule.score.is_some())
        };
        for name in plugins.split_whitespace().filter(|name| size > 1 && settings.tls.allows(name))
        {
            if needs_plugin
                || settings.tls.names_explicitly(name)
                || rescored(name)
                || rescored(SHM)
            {
                match self.open_plugin(name).await? {
                    Ok(transport) => transports.push(transport),
                    Err(obstacle) if needs_plugin || settings.tls.names_explicitly(name) => {
                        obstacles.push(format!("{name}: {obstacle}"))
                    }
                    Err(obstacle) => log::info!("{name}: {obstacle}"),
                }
            }
        }
        if needs_plugin && transports.iter().all(|transport| transport.one_host) {
            return Err(no_transport(&settings, hosts, plugins, obstacles));
        }
        if self.bootstrap.rank() == 0 {
            obstacles.iter().for_each(|obstacle| log::warn!("going on without {obstacle}"));
        }
        let mut places: Vec<_> = self.cards.iter().map(|card| card.rank).zip(places).collect();
        places.sort_by_key(|&(rank, _)| rank);
        Ok(Terms {
            devices: self.common_devices().await?,
            settings,
            transports,
            places: places.into_iter().map(|(_, place)| place).collect(),
        })
    }

    /// The GPU plug-ins that all members can use, in the order of their names.
    async fn common_devices(&mut self) -> Result<Vec<plenum_components::device::table::Imported>> {
        if self.cards.iter().any(|card| card.devices == 0) {
            return Ok(Vec::new());
        }
        let mut devices = self.shared.library.devices(&self.shared.settings);
        devices.sort_by_key(|plugin| plugin.name);
        let names: Vec<_> = devices.iter().map(|plugin| plugin.name).collect();
        for theirs in self.exchange(names.join(" ").into(), 12).await? {
            let theirs = String::from_utf8_lossy(&theirs);
            devices.retain(|plugin| theirs.split(' ').any(|name| name == plugin.name));
        }
        Ok(devices)
    }

    /// Takes over the first member's settings. The first member that had others says so.
    async fn agree_on_settings(&mut self) -> Result<Settings> {
        let (mut settings, place) = (self.shared.settings.clone(), self.bootstrap.rank());
        if let Some(dissenter) =
            self.cards.iter().position(|card| card.settings != self.cards[0].settings)
        {
            let text = if place == 0 { settings.shared_text() } else { String::new() };
            let all = self.exchange(text.into(), 0).await?;
            let names = settings.adopt(&String::from_utf8_lossy(&all[0]));
            if place == dissenter {
                log::warn!(
                    "rank {place} differs from rank 0 in {}; all ranks use rank 0's settings",
                    names.join(", ")
                );
            }
        }
        Ok(settings)
    }
}

fn no_transport(
    settings: &Settings,
    hosts: usize,
    plugins: &str,
    mut obstacles: Vec<String>,
) -> Error {
    let left_out: Vec<_> = [SHM]
        .into_iter()
        .filter(|_| hosts == 1)
        .chain(plugins.split_whitespace())
        .filter(|name| !settings.tls.allows(name))
        .collect();
    if !left_out.is_empty() {
        obstacles.push(format!("UCC_TLS leaves out {}", left_out.join(" and ")));
    }
    if plugins.is_empty() {
        obstacles.push("no network plug-in was found: install libplenum_tl_ucp.so and UCX (libucx0, or conda-forge's ucx)".into());
    }
    let scope = if hosts == 1 { "on this host".into() } else { format!("on {hosts} hosts") };
    Error::new(
        ErrorKind::NoResource,
        format!("no transport connects the ranks {scope}: {}", obstacles.join("; ")),
    )
}
