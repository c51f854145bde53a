//! How processes agree on settings and transports, through the caller's allgather.
//!
//! Every decision is made from what all members have seen, so all succeed or fail alike. The
//! context's lock is never held during an exchange.

use std::{future::poll_fn, task::Poll, time::Duration};

use bytemuck::Pod;
use plenum_components::{
    device, error,
    link::{Link, Peer, Sizes},
    mailbox::LinkId,
    selection::SHM_SCORE,
    settings::{Backing, Layout},
};
use plenum_tl_shm::Shm;
use rustc_hash::FxHashSet;

use super::{
    Bootstrap,
    card::{Card, PROTOCOL, places},
    machine::check_spare_descriptors,
    roster::{Terms, Transport},
};
use crate::{Error, ErrorKind, MAX_MEMBERS, Result, Settings, context::Shared, engine::now};

const SHM: &str = "shm";

/// How long an exchange waits between looks for dead members. It gives up at the second sighting.
const PATIENCE: Duration = Duration::from_millis(600);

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

/// A link that members are trying to connect: one that the context has, or one not yet given to it.
enum Candidate {
    Open(LinkId),
    Fresh(Box<dyn Link>),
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
            self.cards.iter().map(|card| engine.directory.enter(card, &engine.mailbox)).collect();
        Ok(String::from_utf8_lossy(&all[0][size_of::<Card>()..]).into())
    }

    async fn agree(&mut self, plugins: &str) -> Result<Terms> {
        let settings = self.agree_on_settings().await?;
        let size = self.cards.len();
        let hosts = self.cards.iter().map(|card| card.host).collect::<FxHashSet<_>>().len();
        let (mut transports, mut obstacles) = (Vec::new(), Vec::new());
        if hosts < size && settings.tls.allows(SHM) {
            match self.share_memory(settings.tl_shm_backing).await? {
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
        let mut places: Vec<_> =
            self.cards.iter().map(|card| card.rank).zip(places(&self.cards)).collect();
        places.sort_by_key(|&(rank, _)| rank);
        Ok(Terms {
            devices: self.common_devices().await?,
            settings,
            transports,
            places: places.into_iter().map(|(_, place)| place).collect(),
        })
    }

    /// The GPU plug-ins that all members can use, in the order of their names.
    async fn common_devices(&mut self) -> Result<Vec<device::table::Imported>> {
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

    /// Connects the members of each host, through `/proc` or else through `/dev/shm`.
    async fn share_memory(&mut self, backing: Backing) -> Result<Result<Transport, String>> {
        let (own, bypass) =
            (self.cards[self.bootstrap.rank()], self.shared.settings.tl_shm_bypass_cache);
        let mut obstacles = Vec::new();
        if backing != Backing::Named {
            let candidate = self.candidate(SHM, || {
                Ok(Box::new(Shm::anonymous(own.identity)?.bypassing_cache(bypass)))
            });
            match self.connect(SHM, SHM_SCORE, true, candidate, true).await? {
                Ok(transport) => return Ok(Ok(transport)),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        if backing != Backing::Memfd {
            let neighbours = self.cards.iter().filter(|card| card.host == own.host).count() - 1;
            // The name lasts until all have connected, so no later meeting can use this link.
            let (candidate, _name) = match Shm::named(own.identity, neighbours) {
                Ok((link, name)) => {
                    (Ok(Candidate::Fresh(Box::new(link.bypassing_cache(bypass)))), Some(name))
                }
                Err(obstacle) => (Err(obstacle), None),
            };
            match self.connect(SHM, SHM_SCORE, true, candidate, false).await? {
                Ok(transport) => return Ok(Ok(transport)),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        Ok(Err(obstacles.join("; ")))
    }

    async fn open_plugin(&mut self, name: &str) -> Result<Result<Transport, String>> {
        let plugin = self.shared.library.plugins().find(|plugin| plugin.name() == name);
        let open = || {
            check_spare_descriptors()?;
            plugin
                .ok_or_else(|| error!(NotFound, "libplenum_tl_{name}.so is not installed"))?
                .open(self.cards.len())
        };
        let candidate = self.candidate(name, open);
        self.connect(name, plugin.map_or(0, |plugin| plugin.score()), false, candidate, true).await
    }

    fn candidate(
        &self,
        name: &str,
        open: impl FnOnce() -> Result<Box<dyn Link>>,
    ) -> Result<Candidate> {
        let mut engine = self.shared.engine.lock()?;
        if let Some(&(_, link)) = engine.directory.links.iter().find(|(known, _)| known == name) {
            return Ok(Candidate::Open(link));
        }
        if engine.directory.founder == 0 {
            return open().map(Candidate::Fresh);
        }
        // Other meetings may be under way or still to come, and peers expect the same link in all.
        let link = engine.mailbox.add_link(open()?);
        engine.directory.links.push((name.into(), link));
        Ok(Candidate::Open(link))
    }

    /// Swaps addresses, connects, and swaps outcomes. If any member fails, all get its reason.
    async fn connect(
        &mut self,
        name: &str,
        score: u32,
        one_host: bool,
        mut candidate: Result<Candidate>,
        reusable: bool,
    ) -> Result<Result<Transport, String>> {
        let offer = candidate.as_mut().map_err(|obstacle| obstacle.clone()).and_then(|candidate| {
            self.with_link(candidate, |link| {
                Ok([bytemuck::bytes_of(&link.sizes()), &link.address()].concat())
            })
        });
        let (offers, mut candidate) = match self.exchange_outcomes(offer, 60).await? {
            Ok(offers) => (offers, candidate?),
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let offers: Option<Vec<(Sizes, &[u8])>> = offers.iter().map(|offer| split(offer)).collect();
        let offers = offers.ok_or_else(garbled)?;
        let least = |size: fn(&Sizes) -> u32| {
            offers.iter().map(|(sizes, _)| size(sizes)).min().unwrap_or(0).max(1024)
        };
        let sizes = Sizes {
            least: least(|sizes| sizes.least),
            usual: least(|sizes| sizes.usual),
            largest: least(|sizes| sizes.largest),
        };

        let own = self.bootstrap.rank();
        let mut strangers: Vec<_> = (0..self.cards.len())
            .filter(|&member| {
                member != own && (!one_host || self.cards[member].host == self.cards[own].host)
            })
            .collect();
        if let Candidate::Open(link) = candidate {
            let engine = self.shared.engine.lock()?;
            strangers.retain(|&member| !engine.directory.is_connected(self.peers[member], link));
        }
        let connected = self.with_link(&mut candidate, |link| {
            strangers
                .iter()
                .try_for_each(|&member| link.connect(self.peers[member], offers[member].1))
        });
        if let Err(obstacle) = self.exchange_outcomes(connected.map(|()| Vec::new()), 4).await? {
            return Ok(Err(obstacle));
        }

        let mut engine = self.shared.engine.lock()?;
        engine.directory.check_open()?;

        let link = match candidate {
            Candidate::Open(link) => link,
            Candidate::Fresh(link) => {
                let link = engine.mailbox.add_link(link);
                engine.directory.links.extend(reusable.then(|| (name.into(), link)));
                link
            }
        };
        strangers.iter().for_each(|&member| engine.directory.note_link(self.peers[member], link));
        Ok(Ok(Transport { name: name.into(), link, sizes, score, one_host }))
    }

    fn with_link<T>(
        &self,
        candidate: &mut Candidate,
        action: impl FnOnce(&mut dyn Link) -> Result<T>,
    ) -> Result<T> {
        match candidate {
            Candidate::Fresh(link) => action(&mut **link),
            Candidate::Open(link) => {
                let engine = self.shared.engine.lock()?;
                engine.directory.check_open()?;
                engine.mailbox.with_link(*link, action)
            }
        }
    }

    /// Gives every member's bytes, or the reason of the first that has none.
    async fn exchange_outcomes(
        &mut self,
        mine: Result<Vec<u8>>,
        usual_len: usize,
    ) -> Result<Result<Vec<Vec<u8>>, String>> {
        let (mut mine, succeeded) = mine
            .map_or_else(|obstacle| (obstacle.to_string().into(), false), |bytes| (bytes, true));
        mine.push(succeeded.into());
        let mut all = self.exchange(mine, usual_len).await?;
        let failed = all.iter_mut().position(|bytes| bytes.pop() != Some(1));
        Ok(match failed {
            None => Ok(all),
            Some(member) => Err(format!(
                "on {}: {}",
                self.describe(member),
                String::from_utf8_lossy(&all[member])
            )),
        })
    }

    /// Gives every member's bytes, of any lengths: in one round if none exceeds `usual_len`, else in two.
    async fn exchange(&mut self, mine: Vec<u8>, usual_len: usize) -> Result<Vec<Vec<u8>>> {
        if self.bootstrap.size() == 1 {
            return Ok(vec![mine]);
        }
        let mut room = usual_len;
        loop {
            let mut padded = [&(mine.len() as u32).to_ne_bytes(), &mine[..]].concat();
            padded.resize(4 + room, 0);
            let all = self.allgather(padded).await?;
            let parts: Vec<_> = all.chunks_exact(4 + room).filter_map(split::<u32>).collect();
            match parts.iter().map(|&(len, _)| len as usize).max() {
                Some(longest) if longest > 4 << 20 || parts.len() != self.bootstrap.size() => {
                    return Err(garbled());
                }
                Some(longest) if longest > room => room = longest,
                _ => {
                    return Ok(parts
                        .iter()
                        .map(|&(len, bytes)| bytes[..len as usize].into())
                        .collect());
                }
            }
        }
    }

    /// One round of the caller's allgather, which fails rather than wait for a member that has died.
    async fn allgather(&mut self, mine: Vec<u8>) -> Result<Vec<u8>> {
        self.bootstrap.start(mine)?;
        let (mut next_look, mut suspect) = (now() + PATIENCE, None);
        poll_fn(|_| {
            if let Some(all) = self.bootstrap.poll()? {
                return Poll::Ready(Ok(all));
            }
            if now() >= next_look {
                if let Some(member) = suspect {
                    return Poll::Ready(Err(error!(
                        PeerLost,
                        "{} ended during set-up",
                        self.describe(member)
                    )));
                }
                let own = self.cards.get(self.bootstrap.rank()).map(|card| card.process);
                suspect = own.and_then(|own| {
                    self.cards.iter().position(|card| own.has_outlived(card.process))
                });
                next_look = now() + PATIENCE;
            }
            Poll::Pending
        })
        .await
    }

    fn describe(&self, member: usize) -> String {
        let card = &self.cards[member];
        format!("rank {} (host {}, pid {})", card.rank, card.host_name(), card.process.pid)
    }
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

fn garbled() -> Error {
    error!(Transport, "the caller's allgather returned something that no member sent")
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
