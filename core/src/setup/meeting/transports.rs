//! Opening a transport on all members, or on none.

use plenum_components::{
    error,
    link::{Link, Sizes},
    mailbox::LinkId,
    selection::SHM_SCORE,
    settings::Backing,
};
use plenum_tl_shm::Shm;

use super::{
    Meeting, SHM,
    exchange::{garbled, split},
};
use crate::{
    Result,
    setup::{machine::check_spare_descriptors, roster::Transport},
};

/// A link that members are trying to connect: one that the context has, or one not yet given to it.
enum Candidate {
    Open(LinkId),
    Fresh(Box<dyn Link>),
}

impl Meeting<'_> {
    /// Connects the members of each host, through `/proc` or else through `/dev/shm`.
    pub(super) async fn share_memory(
        &mut self,
        backing: Backing,
    ) -> Result<Result<Transport, String>> {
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

    pub(super) async fn open_plugin(&mut self, name: &str) -> Result<Result<Transport, String>> {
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
}
