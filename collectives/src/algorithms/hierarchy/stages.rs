//! The three stages of a hierarchical collective, and the pipeline that overlaps them.

use crate::{
    Barrier, Buf, Collective, Fan,
    algorithms::slices::{Slice, Slices},
    p2p::{Group, Outcome, Scratch, Started},
    plan::Hierarchy,
};

/// A rank may have nothing to do in some of these.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Within the subgroups, before anything has crossed between them.
    Before,
    /// Between the subgroups, along a rail.
    Across,
    /// Within the subgroups again.
    After,
}

const STAGES: [Stage; 3] = [Stage::Before, Stage::Across, Stage::After];

/// Each subgroup fans in to its leader, the leaders run a barrier, and each fans out to its subgroup.
pub(crate) async fn barrier(group: Group<'_>, hierarchy: &Hierarchy, _: &Barrier) -> Outcome {
    hierarchy.subgroup.run(group.phase(0), Collective::Fanin(Fan { root: 0 })).await?;
    if let Some(leaders) = hierarchy.rail(0) {
        leaders.run(group.phase(1), Collective::Barrier(Barrier)).await?;
    }
    hierarchy.subgroup.run(group.phase(2), Collective::Fanout(Fan { root: 0 })).await
}

/// Takes each of `segments` through the stages. They run at once, each a segment behind the one
/// before, so that the network and the memory are both kept busy.
pub(super) async fn pipeline<'a>(
    group: Group<'a>,
    hierarchy: &Hierarchy,
    segments: Slices,
    run: impl AsyncFn(Group<'a>, Stage, Slice) -> Outcome,
) -> Outcome {
    let due = async |step: usize, stage: Stage| match step
        .checked_sub(stage as usize)
        .and_then(|index| segments.get(index))
    {
        Some(segment) => run(group.phase(step).phase(stage as usize), stage, segment).await,
        None => Ok(()),
    };
    if segments.count() == 1 {
        for stage in STAGES {
            due(stage as usize, stage).await?;
        }
        return Ok(());
    }
    let due = &due;
    for step in 0..segments.count() + STAGES.len() - 1 {
        // A future of its own, so that the future of a short call need not have room for three stages.
        let all = Started::new(group.call, || {
            let within = group.join(due(step, Stage::Before), due(step, Stage::After));
            group.join(due(step, Stage::Across), within)
        });
        all.await?;
        // A segment may be too short to need credits, so without barriers the senders of a one-way
        // collective could fill a slow rank's memory. The first comes once every stage has begun.
        if group.call.signature.is_one_way()
            && step + 1 >= STAGES.len()
            && (step + 1) % group.tuning.segments_ahead == 0
        {
            barrier(group.phase(step).phase(STAGES.len()), hierarchy, &Barrier).await?;
        }
    }
    Ok(())
}

/// Scratch for each of the segments that are in the pipeline at once.
pub(super) struct SegmentScratch<'a>([Scratch<'a>; STAGES.len()]);

impl<'a> SegmentScratch<'a> {
    pub(super) fn new(group: Group<'a>, segments: Slices, bytes: usize) -> Outcome<Self> {
        let scratch = |index| group.scratch(segments.get(index).map_or(0, |_| bytes));
        Ok(Self([scratch(0)?, scratch(1)?, scratch(2)?]))
    }

    pub(super) fn get(&self, segment: Slice, bytes: usize) -> Buf<'_> {
        self.0[segment.index % STAGES.len()].buf().slice(0, bytes)
    }
}
