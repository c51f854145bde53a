//! Opening a transport on all members, or on none.
//!
//! The members exchange addresses, connect, and exchange how that went. Several transports can share
//! each of those exchanges.

use bytemuck::{Pod, Zeroable, bytes_of};
use plenum_collectives::{
    p2p::LinkId,
    select::{SHM_SCORE, TransportInfo},
};
use plenum_components::{
    error,
    link::{KernelCopy, Link, Peer, Sizes},
};
use plenum_tl_shm::{Shm, segment::Name};

use super::exchange::{Exchange, Part, garbled};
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

/// A transport on its way to being open.
pub(super) struct Opening {
    pub(super) name: String,
    score: u32,
    /// As `Plugin::CONNECTS_LAZILY`.
    connects_lazily: bool,
    candidate: Result<Candidate>,
    /// The same step on all members.
    step: Step,
    /// Unlinks a named segment when it is dropped.
    _segment: Option<Name>,
}

enum Step {
    Addresses,
    /// With this member's own outcome.
    Outcomes(Connections, Result<()>),
    Done(Result<Connections, String>),
}

#[derive(Clone)]
struct Connections {
    sizes: Sizes,
    kernel_copy: KernelCopy,
    /// The peers that the link did not reach before.
    peers: Vec<Peer>,
}

/// What comes before a link's address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AddressHeader {
    sizes: Sizes,
    connects_lazily: u32,
}

/// Shared memory whose address went with the peer info, before anyone knew whether it would be needed.
pub(super) struct ShmOffer {
    /// This member's link, if it was made for the offer.
    pub(super) link: Option<Shm>,
    /// Empty for a member that made no offer.
    pub(super) addresses: Vec<Part>,
}

impl ShmOffer {
    /// This member's link and address.
    pub(super) fn prepare(shared: &Shared, members: usize) -> Result<(Option<Shm>, Part)> {
        let (state, settings) = (shared.lock()?, &shared.settings);
        state.check_open()?;
        if let Some(link) = state.peers.link_named(SHM) {
            return Ok((None, Ok(state.matcher.with_link(link, |link| address_of(link, false)))));
        }
        // Once the context is made, a link whose address has gone out could not be dropped again.
        if state.peers.job != 0 || members == 1 || !settings.tls.allows(SHM) {
            return Ok((None, Ok(Vec::new())));
        }
        let link = Shm::anonymous(state.peers.identity);
        let address =
            link.as_ref().map(|link| address_of(link, false)).map_err(ToString::to_string);
        Ok((link.ok(), address))
    }
}

impl Opening {
    fn new(name: &str, score: u32, candidate: Result<Candidate>) -> Self {
        let (name, step) = (name.into(), Step::Addresses);
        Self { name, score, connects_lazily: false, candidate, step, _segment: None }
    }
}

impl Connector<'_, '_> {
    /// Shared memory that the members of each host open through `/proc`.
    pub(super) fn anonymous_shm(&self, offer: ShmOffer, crowded: bool) -> Result<Opening> {
        let identity = self.shared.lock()?.peers.identity;
        let candidate = self.candidate(SHM, || {
            let link = offer.link.map_or_else(|| Shm::anonymous(identity), Ok)?;
            Ok(self.tuned(link, crowded))
        });
        let mut opening = Opening::new(SHM, SHM_SCORE, candidate);
        if !offer.addresses.contains(&Ok(Vec::new())) {
            self.take_in(&mut opening, offer.addresses)?;
        }
        Ok(opening)
    }

    /// Shared memory that they open through `/dev/shm`, as a `small` segment if need be.
    pub(super) fn named_shm(&self, crowded: bool, small: bool) -> Opening {
        let identity = self.exchange.infos[self.exchange.bootstrap.rank()].identity;
        let made = Shm::named(identity, self.members_on_host().count() - 1, small);
        let (link, segment) = match made {
            Ok((link, segment)) => (Ok(self.tuned(link, crowded)), Some(segment)),
            Err(reason) => (Err(reason), None),
        };
        // The name is unlinked once all have connected, so no later wire-up can use this link.
        let candidate = link.map(|link| Candidate::Fresh { link, reusable: false });
        Opening { _segment: segment, ..Opening::new(SHM, SHM_SCORE, candidate) }
    }

    fn tuned(&self, link: Shm, crowded: bool) -> Box<dyn Link> {
        let neighbours = self.members_on_host().count() - 1;
        let link = link.tuned(neighbours, self.shared.settings.tl_shm_bypass_cache, crowded);
        Box::new(link.with_kernel_copy(self.shared.settings.tl_shm_single_copy))
    }

    pub(super) fn plugin(&self, name: &str) -> Opening {
        let plugin = self.shared.library.plugins().find(|plugin| plugin.name() == name);
        let infos = &self.exchange.infos;
        let candidate = self.candidate(name, || {
            check_spare_descriptors()?;
            let death_ends_job = infos.iter().all(|info| info.death_ends_job != 0);
            let on_host = self.members_on_host().count();
            plugin
                .ok_or_else(|| error!(NotFound, "libplenum_tl_{name}.so is not installed"))?
                .open_with(infos.len(), &self.shared.settings.hints(death_ends_job, on_host))
        });
        Opening {
            connects_lazily: plugin.is_some_and(|plugin| plugin.connects_lazily()),
            ..Opening::new(name, plugin.map_or(0, |plugin| plugin.score()), candidate)
        }
    }

    /// The members on this host, this one too.
    fn members_on_host(&self) -> impl Iterator<Item = usize> {
        let infos = &self.exchange.infos;
        let host = infos[self.exchange.bootstrap.rank()].host;
        (0..infos.len()).filter(move |&member| infos[member].host == host)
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

    /// Takes all `openings` through their remaining steps, with one exchange for a step of each.
    pub(super) async fn advance(&mut self, mut openings: Vec<&mut Opening>) -> Result<()> {
        loop {
            openings.retain(|opening| !matches!(opening.step, Step::Done(_)));
            if openings.is_empty() {
                return Ok(());
            }
            let mine: Vec<_> = openings.iter_mut().map(|it| self.next_part(it)).collect();
            let usual_len = openings.iter().map(|opening| self.usual_len(opening)).sum();
            let all = self.exchange.gather_parts(&mine, usual_len).await?;
            openings.iter_mut().zip(all).try_for_each(|(it, parts)| self.take_in(it, parts))?;
        }
    }

    fn next_part(&self, opening: &mut Opening) -> Part {
        let is_lazy = opening.connects_lazily;
        let part = match &opening.step {
            Step::Outcomes(_, outcome) => outcome.clone().and_then(|()| {
                self.with_link(&mut opening.candidate, |link| {
                    Ok(bytes_of(&link.kernel_copy()).into())
                })
            }),
            _ => self.with_link(&mut opening.candidate, |link| Ok(address_of(link, is_lazy))),
        };
        part.map_err(|reason| reason.to_string())
    }

    /// A longer part costs another allgather. UCX's address grows by some 150 bytes with each adapter.
    /// The largest jobs get less room, since every member receives the padding of all.
    fn usual_len(&self, opening: &Opening) -> usize {
        match opening.step {
            Step::Addresses if opening.name == SHM => 160,
            Step::Addresses => ((16 << 20) / self.peers.len()).clamp(512, 2048),
            _ => size_of::<KernelCopy>(),
        }
    }

    /// Moves `opening` a step on, given every member's part. If any member failed, all get its reason.
    fn take_in(&self, opening: &mut Opening, all: Vec<Part>) -> Result<()> {
        opening.step = match (self.exchange.unless_failed(all), &opening.step) {
            (Err(reason), _) => Step::Done(Err(reason)),
            (Ok(outcomes), Step::Outcomes(connections, _)) => Step::Done(Ok(Connections {
                kernel_copy: common_kernel_copy(&outcomes),
                ..connections.clone()
            })),
            (Ok(addresses), _) => self.connect(opening, &addresses)?,
        };
        Ok(())
    }

    fn connect(&self, opening: &mut Opening, addresses: &[Vec<u8>]) -> Result<Step> {
        let addresses: Option<Vec<(AddressHeader, &[u8])>> =
            addresses.iter().map(|bytes| split_header(bytes)).collect();
        let addresses = addresses.ok_or_else(garbled)?;
        let mut members: Vec<_> = match opening.name == SHM {
            true => self.members_on_host().collect(),
            false => (0..self.peers.len()).collect(),
        };
        members.retain(|&member| member != self.exchange.bootstrap.rank());
        if let Ok(Candidate::Open(link)) = opening.candidate {
            let state = self.shared.lock()?;
            members.retain(|&member| !state.peers.is_connected(self.peers[member], link));
        }
        let outcome = self.with_link(&mut opening.candidate, |link| {
            members.iter().try_for_each(|&it| link.connect(self.peers[it], addresses[it].1))
        });
        let connections = Connections {
            sizes: common_sizes(addresses.iter().map(|(header, _)| header.sizes)),
            kernel_copy: KernelCopy::NEVER,
            peers: members.iter().map(|&member| self.peers[member]).collect(),
        };
        if addresses.iter().all(|(header, _)| header.connects_lazily != 0) {
            return outcome.map(|()| Step::Done(Ok(connections)));
        }
        Ok(Step::Outcomes(connections, outcome))
    }

    /// Takes `opening` through its remaining steps, and gives its link to the context.
    pub(super) async fn finish(&mut self, mut opening: Opening) -> Result<Opened> {
        self.advance(vec![&mut opening]).await?;
        let Opening { name, score, candidate, step, .. } = opening;
        let Connections { sizes, kernel_copy, peers } = match step {
            Step::Done(Ok(connections)) => connections,
            Step::Done(Err(reason)) => return Ok(Err(reason)),
            _ => unreachable!("it has been through its steps"),
        };
        let state = &mut *self.shared.lock()?;
        state.check_open()?;
        let link = match candidate? {
            Candidate::Open(link) => link,
            Candidate::Fresh { link, reusable } => {
                state.peers.add_link(link, reusable.then_some(&name), &state.matcher)
            }
        };
        peers.into_iter().for_each(|peer| state.peers.set_connected(peer, link));
        let peers_may_write = self.exchange.infos.iter().all(|info| info.lets_peers_write != 0);
        Ok(Ok(TransportInfo {
            one_host: name == SHM,
            name: name.into(),
            link,
            sizes,
            score,
            kernel_copy,
            peers_may_write,
        }))
    }

    fn with_link<T>(
        &self,
        candidate: &mut Result<Candidate>,
        action: impl FnOnce(&mut dyn Link) -> Result<T>,
    ) -> Result<T> {
        match candidate.as_mut().map_err(|reason| reason.clone())? {
            Candidate::Fresh { link, .. } => action(&mut **link),
            Candidate::Open(link) => {
                let state = self.shared.lock()?;
                state.check_open()?;
                state.matcher.with_link(*link, action)
            }
        }
    }
}

fn address_of(link: &dyn Link, connects_lazily: bool) -> Vec<u8> {
    let header = AddressHeader { sizes: link.sizes(), connects_lazily: connects_lazily.into() };
    [bytes_of(&header), &link.address()].concat()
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

/// Where the kernel's copy is used: nowhere if any member cannot use it. Otherwise the median member's probe
/// decides, since a busy core may have spoilt some.
fn common_kernel_copy(outcomes: &[Vec<u8>]) -> KernelCopy {
    let read = |bytes: &Vec<u8>| split_header(bytes).map_or(KernelCopy::NEVER, |(found, _)| found);
    let mut all = Vec::from_iter(outcomes.iter().map(read));
    all.sort_by_key(|found: &KernelCopy| (found.from, found.beats_streaming == 0));
    if all.contains(&KernelCopy::NEVER) { KernelCopy::NEVER } else { all[all.len() / 2] }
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
