//! Opening a transport on all members, or on none.

use plenum_collectives::{
    matching::LinkId,
    selection::{SHM_SCORE, TransportInfo},
};
use plenum_components::{
    error,
    link::{Link, Sizes},
};
use plenum_config::Backing;
use plenum_tl_shm::Shm;

use super::{
    Meeting, SHM,
    exchange::{garbled, split},
};
use crate::Result;

/// A link that members are trying to connect: one that the context has, or one not yet given to it.
enum Candidate {
    Open(LinkId),
    Fresh { link: Box<dyn Link>, reusable: bool },
}

impl Meeting<'_> {
    /// Connects the members of each host, through `/proc` or else through `/dev/shm`.
    pub(super) async fn share_memory(
        &mut self,
        backing: Backing,
        crowded: bool,
    ) -> Result<Result<TransportInfo, String>> {
        let (own, bypass) =
            (self.cards[self.bootstrap.rank()], self.shared.settings.tl_shm_bypass_cache);

        let mut obstacles = Vec::new();
        if backing != Backing::Named {
            let candidate = self.candidate(SHM, || {
                Ok(Box::new(Shm::anonymous(own.identity)?.tuned(bypass, crowded)))
            });
            match self.connect(SHM, SHM_SCORE, candidate).await? {
                Ok(offer) => return Ok(Ok(offer)),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        if backing != Backing::Memfd {
            let neighbours = self.cards.iter().filter(|card| card.host == own.host).count() - 1;
            // The name lasts until all have connected, so no later meeting can use this link.
            let (candidate, _name) = match Shm::named(own.identity, neighbours) {
                Ok((link, name)) => {
                    let link = Box::new(link.tuned(bypass, crowded));
                    (Ok(Candidate::Fresh { link, reusable: false }), Some(name))
                }
                Err(obstacle) => (Err(obstacle), None),
            };
            match self.connect(SHM, SHM_SCORE, candidate).await? {
                Ok(offer) => return Ok(Ok(offer)),
                Err(obstacle) => obstacles.push(obstacle),
            }
        }
        Ok(Err(obstacles.join("; ")))
    }

    pub(super) async fn open_plugin(
        &mut self,
        name: &str,
    ) -> Result<Result<TransportInfo, String>> {
        let plugin = self.shared.library.plugins().find(|plugin| plugin.name() == name);
        let open = || {
            check_spare_descriptors()?;
            plugin
                .ok_or_else(|| error!(NotFound, "libplenum_tl_{name}.so is not installed"))?
                .open(self.cards.len())
        };
        let candidate = self.candidate(name, open);
        self.connect(name, plugin.map_or(0, |plugin| plugin.score()), candidate).await
    }

    fn candidate(
        &self,
        name: &str,
        open: impl FnOnce() -> Result<Box<dyn Link>>,
    ) -> Result<Candidate> {
        let engine = &mut *self.shared.engine.lock()?;
        Ok(match engine.directory.link_named(name) {
            Some(link) => Candidate::Open(link),
            // While the context is being made, a link that fails can still be dropped.
            None if engine.directory.founder == 0 => {
                Candidate::Fresh { link: open()?, reusable: true }
            }
            // Other meetings may be under way or still to come, and peers expect the same link in all.
            None => {
                Candidate::Open(engine.directory.add_link(open()?, Some(name), &engine.matcher))
            }
        })
    }

    /// Swaps addresses, connects, and swaps outcomes. If any member fails, all get its reason.
    async fn connect(
        &mut self,
        name: &str,
        score: u32,
        mut candidate: Result<Candidate>,
    ) -> Result<Result<TransportInfo, String>> {
        let mine = candidate.as_mut().map_err(|obstacle| obstacle.clone()).and_then(|candidate| {
            self.with_link(candidate, |link| {
                Ok([bytemuck::bytes_of(&link.sizes()), &link.address()].concat())
            })
        });
        let (addresses, mut candidate) = match self.exchange_outcomes(mine, 60).await? {
            Ok(addresses) => (addresses, candidate?),
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let addresses: Option<Vec<(Sizes, &[u8])>> =
            addresses.iter().map(|bytes| split(bytes)).collect();
        let addresses = addresses.ok_or_else(garbled)?;
        let sizes = common_sizes(addresses.iter().map(|&(sizes, _)| sizes));

        let (own, one_host) = (self.bootstrap.rank(), name == SHM);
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
                .try_for_each(|&member| link.connect(self.peers[member], addresses[member].1))
        });
        if let Err(obstacle) = self.exchange_outcomes(connected.map(|()| Vec::new()), 4).await? {
            return Ok(Err(obstacle));
        }

        let engine = &mut *self.shared.engine.lock()?;
        engine.directory.check_open()?;
        let link = match candidate {
            Candidate::Open(link) => link,
            Candidate::Fresh { link, reusable } => {
                engine.directory.add_link(link, reusable.then_some(name), &engine.matcher)
            }
        };
        strangers.iter().for_each(|&member| engine.directory.note_link(self.peers[member], link));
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
                let engine = self.shared.engine.lock()?;
                engine.directory.check_open()?;
                engine.matcher.with_link(*link, action)
            }
        }
    }
}

/// The least of the members' sizes.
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
