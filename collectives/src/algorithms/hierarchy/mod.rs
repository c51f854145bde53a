//! Collectives composed of smaller ones, on a team that is [split](Split) into parts: hosts, or the
//! cache groups of one host.
//!
//! Each stage picks its own transport and algorithm, so it goes through shared memory within a host
//! and over the network between hosts, and it may itself be hierarchical.

mod allreduce;
mod blocks;
mod rooted;

pub(super) use allreduce::{leaders as allreduce_leaders, rails as allreduce_rails};
pub(super) use blocks::{allgather, alltoall};
pub(super) use rooted::{bcast, reduce};

use super::slices::{Slice, Slices};
use crate::{
    Barrier, Buf, Collective, Fan, Outcome,
    group::{Group, Scratch},
    shape::Split,
};

/// The three stages that every pipeline has. A member may have nothing to do in some.
#[derive(Clone, Copy)]
enum Stage {
    /// Within the parts, before anything has crossed.
    Before,
    /// Between the parts, along a rail.
    Across,
    /// Within the parts again.
    After,
}

const STAGES: [Stage; 3] = [Stage::Before, Stage::Across, Stage::After];

/// A segment may be too short to need credits, so a barrier after this many keeps the senders of a
/// one-way collective from burying a slow member in messages.
const MAX_LEAD: usize = 16;

/// Each part reports to its leader, the leaders meet, and each releases its part.
pub(super) async fn barrier(group: Group<'_>, _: &Barrier) -> Outcome {
    let split = split(group);
    group.step(0).stage(&split.part, Collective::Fanin(Fan { root: 0 })).await?;
    if let Some(leaders) = split.rail(0) {
        group.step(1).stage(leaders, Collective::Barrier(Barrier)).await?;
    }
    group.step(2).stage(&split.part, Collective::Fanout(Fan { root: 0 })).await
}

fn split(group: Group<'_>) -> &Split {
    group.comm().split().expect("selection offers a hierarchical algorithm only to a split team")
}

/// Takes each of `segments` through the stages. They run at once, each a segment behind the one
/// before, so that the network and the memory are both kept busy.
async fn pipeline<'a>(
    group: Group<'a>,
    segments: Slices,
    run: impl AsyncFn(Group<'a>, Stage, Slice) -> Outcome,
) -> Outcome {
    let due = async |turn: usize, stage: Stage| match turn
        .checked_sub(stage as usize)
        .and_then(|index| segments.get(index))
    {
        Some(segment) => run(group.step(turn).step(stage as usize), stage, segment).await,
        None => Ok(()),
    };
    if segments.count() == 1 {
        for stage in STAGES {
            due(stage as usize, stage).await?;
        }
        return Ok(());
    }
    let due = &due;
    for turn in 0..segments.count() + STAGES.len() - 1 {
        // Boxed, so that the future of a short call does not have room for three stages.
        let all = group.boxed(|| {
            let within = group.join(due(turn, Stage::Before), due(turn, Stage::After));
            group.join(due(turn, Stage::Across), within)
        });
        all.await?;
        if (turn + 1) % MAX_LEAD == 0 {
            barrier(group.step(turn).step(STAGES.len()), &Barrier).await?;
        }
    }
    Ok(())
}

/// Scratch for each of the segments that are in a pipeline at once.
struct Slots<'a>([Option<Scratch<'a>>; STAGES.len()]);

impl<'a> Slots<'a> {
    fn new(group: Group<'a>, segments: Slices, bytes: usize) -> Self {
        Self(std::array::from_fn(|slot| segments.get(slot).map(|_| group.scratch(bytes))))
    }

    fn get(&self, segment: Slice, bytes: usize) -> Buf {
        let slot = &self.0[segment.index % STAGES.len()];
        slot.as_ref().map_or(Buf::EMPTY, |slot| slot.buf().slice(0, bytes))
    }
}
