//! Opening a transport on all members, or on none.

use plenum_collectives::{
    p2p::LinkId,
    select::{SHM_SCORE, TransportInfo},
};
use plenum_components::{
    error,
    link::{Link, Peer, Sizes},
};
use plenum_config::Backing;
use plenum_tl_shm::Shm;

use super::exchange::{Exchange, garbled};
use crate::{Result, context::Shared, text::split_header};

pub(super) const SHM: &str = "shm";

/// A transport that all members have opened, or the reason why one of them could not.
pub(super) type Opened = Result<TransportInfo, String>;

pub(super) struct Connector<'a, 'b> {
    pub(super) shared: &'a Shared,
    pub(super) exchange: &'a mut Exchange<'b>,
    /// In the bootstrap's order.
    pub(super) peers: &'a [Peer],
}

/// A link that members are trying to connect: one that the context has, or one not yet given to it.
enum Candidate {
    Open(LinkId),
    Fresh { link: Box<dyn Link>, reusable: bool },
}

impl Connector<'_, '_> {
    /// Connects the members of each host, through `/proc` or else through `/dev/shm`.
    pub(super) async fn open_shm(&mut self, backing: Backing, crowded: bool) -> Result<Opened> {
        let own = self.exchange.infos[self.exchange.bootstrap.rank()];
        let bypass = self.shared.settings.tl_shm_bypass_cache;
        let neighbours =
            self.exchange.infos.iter().filter(|info| info.host == own.host).count() - 1;
        let mut reasons = Vec::new();
        if backing != Backing::Named {
            let candidate = self.candidate(SHM, || {
                Ok(Box::new(Shm::anonymous(own.identity)?.tuned(neighbours, bypass, crowded)))
            });
            match self.connect(SHM, SHM_SCORE, candidate).await? {
                Ok(transport) => return Ok(Ok(transport)),
                Err(reason) => reasons.push(reason),
            }
        }
        if backing != Backing::Memfd {
            // The name is unlinked once all have connected, so no later wire-up can use this link.
            let (candidate, _name) = match Shm::named(own.identity, neighbours) {
                Ok((link, name)) => {
                    let link = Box::new(link.tuned(neighbours, bypass, crowded));
                    (Ok(Candidate::Fresh { link, reusable: false }), Some(name))
                }
                Err(reason) => (Err(reason), None),
            };
            match self.connect(SHM, SHM_SCORE, candidate).await? {
                Ok(transport) => return Ok(Ok(transport)),
                Err(reason) => reasons.push(reason),
            }
        }
        Ok(Err(reasons.join("; ")))
    }

    pub(super) async fn open_plugin(&mut self, name: &str) -> Result<Opened> {
        let plugin = self.shared.library.plugins().find(|plugin| plugin.name() == name);
        let open = || {
            check_spare_descriptors()?;
            plugin
                .ok_or_else(|| error!(NotFound, "libplenum_tl_{name}.so is not installed"))?
                .open_with(self.exchange.infos.len(), &self.shared.settings.hints())
        };
        let candidate = self.candidate(name, open);
        self.connect(name, plugin.map_or(0, |plugin| plugin.score()), candidate).await
    }

    fn candidate(
        &self,
        name: &str,
        open: impl FnOnce() -> Result<Box<dyn Link>>,
    ) -> Result<Candidate> {
        let state = &mut *self.shared.lock()?;
        Ok(match state.peers.link_named(name) {
            Some(link) => Candidate::Open(link),
            // While the context is being made, a link that fails can still be dropped.
            None if state.peers.job == 0 => Candidate::Fresh { link: open()?, reusable: true },
            // Other wire-ups may be under way or still to come, and peers expect the same link in all.
            None => Candidate::Open(state.peers.add_link(open()?, Some(name), &state.matcher)),
        })
    }

    /// Exchanges addresses, connects, and exchanges outcomes. If any member fails, all get its reason.
    async fn connect(
        &mut self,
        name: &str,
        score: u32,
        mut candidate: Result<Candidate>,
    ) -> Result<Opened> {
        let mine = candidate.as_mut().map_err(|reason| reason.clone()).and_then(|candidate| {
            self.with_link(candidate, |link| {
                Ok([bytemuck::bytes_of(&link.sizes()), &link.address()].concat())
            })
        });
        let (addresses, mut candidate) = match self.exchange.gather_outcomes(mine, 60).await? {
            Ok(addresses) => (addresses, candidate?),
            Err(reason) => return Ok(Err(reason)),
        };
        let addresses: Option<Vec<(Sizes, &[u8])>> =
            addresses.iter().map(|bytes| split_header(bytes)).collect();
        let addresses = addresses.ok_or_else(garbled)?;
        let sizes = common_sizes(addresses.iter().map(|&(sizes, _)| sizes));

        let (own, one_host) = (self.exchange.bootstrap.rank(), name == SHM);
        let infos = &self.exchange.infos;
        let reaches = |member: usize| !one_host || infos[member].host == infos[own].host;
        let mut unconnected =
            Vec::from_iter((0..infos.len()).filter(|&it| it != own && reaches(it)));
        if let Candidate::Open(link) = candidate {
            let state = self.shared.lock()?;
            unconnected.retain(|&member| !state.peers.is_connected(self.peers[member], link));
        }
        let connected = self.with_link(&mut candidate, |link| {
            let connect = |&member: &usize| link.connect(self.peers[member], addresses[member].1);
            unconnected.iter().try_for_each(connect).map(|()| Vec::new())
        });
        if let Err(reason) = self.exchange.gather_outcomes(connected, 4).await? {
            return Ok(Err(reason));
        }

        let state = &mut *self.shared.lock()?;
        state.check_open()?;
        let link = match candidate {
            Candidate::Open(link) => link,
            Candidate::Fresh { link, reusable } => {
                state.peers.add_link(link, reusable.then_some(name), &state.matcher)
            }
        };
        unconnected.iter().for_each(|&member| state.peers.set_connected(self.peers[member], link));
        Ok(Ok(TransportInfo { name: name.into(), link, sizes, score, one_host }))
    }

    fn with_link<T>(
        &self,
        candidate: &mut Candidate,
        action: impl FnOnce(&mut dyn Link) -> Result<T>,
    ) -> Result<T> {
        match candidate {
            Candidate::Fresh { link, .. } => action(&mut **link),
            Candidate::Open(link) => {
                let state = self.shared.lock()?;
                state.check_open()?;
                state.matcher.with_link(*link, action)
            }
        }
    }
}

/// The smallest of the members' sizes.
fn common_sizes(all: impl Iterator<Item = Sizes> + Clone) -> Sizes {
    let least = |size: fn(Sizes) -> u32| all.clone().map(size).min().unwrap_or(0).max(1024);
    Sizes {
        least: least(|sizes| sizes.least),
        usual: least(|sizes| sizes.usual),
        largest: least(|sizes| sizes.largest),
        within_host: least(|sizes| sizes.within_host),
    }
}

/// A network library that runs out of descriptors may leave out devices without an error, and so
/// seem to have started.
fn check_spare_descriptors() -> Result<()> {
    const PAIRS: usize = 16;
    let pipes: std::io::Result<Vec<_>> = (0..PAIRS).map(|_| std::io::pipe()).collect();
    pipes.map(drop).map_err(|cause| {
        error!(NoResource, "fewer than {} descriptors are free (`ulimit -n`): {cause}", 2 * PAIRS)
    })
}
