//! Hierarchical bcast and reduce, which mirror each other.
//!
//! The data crosses between the subgroups on the root's own rail. In a subgroup that is larger than the
//! smallest, the root may have no rail. Then the leaders' rail carries the data, and the root's subgroup
//! runs its stage before the leaders' in a bcast, and after it in a reduce.

use super::stages::{SegmentScratch, Stage, pipeline};
use crate::{
    Bcast, Collective, Reduce,
    algorithms::slices::Slices,
    p2p::{Group, Outcome},
    plan::Hierarchy,
};

/// From the root to one rank of each subgroup, then within the subgroups.
pub(crate) async fn bcast(group: Group<'_>, hierarchy: &Hierarchy, args: &Bcast<'_>) -> Outcome {
    let (subgroup, path) = (&hierarchy.subgroup, Path::new(hierarchy, group.rank(), args.root));
    let segments = Slices::new(args.buf.len(), group.tuning.segment, 1);
    pipeline(group, hierarchy, segments, async |group, stage, segment| {
        let (comm, root) = match (stage, hierarchy.rail(path.rail), path.root_off_rail) {
            (Stage::Before, _, Some(root)) => (subgroup, root),
            (Stage::Across, Some(rail), _) => (rail, path.root_subgroup),
            (Stage::After, _, None) => (subgroup, path.rail),
            _ => return Ok(()),
        };
        comm.run(group, Collective::Bcast(Bcast { buf: segment.of(args.buf), root })).await
    })
    .await
}

/// Within the subgroups, then from one rank of each to the root.
pub(crate) async fn reduce(group: Group<'_>, hierarchy: &Hierarchy, args: &Reduce<'_>) -> Outcome {
    let (subgroup, path) = (&hierarchy.subgroup, Path::new(hierarchy, group.rank(), args.root));
    let (rail, unit) = (hierarchy.rail(path.rail), args.reduction.element_size());
    let segments = Slices::new(args.src.len(), group.tuning.segment, unit);
    let scratch = SegmentScratch::new(group, segments, rail.map_or(0, |_| segments.width))?;
    pipeline(group, hierarchy, segments, async |group, stage, segment| {
        let (input, output) = (segment.of(args.src), segment.of(args.dst));
        let subtotal = scratch.get(segment, segment.len);
        let (comm, root, src, dst, is_last) = match (stage, rail, path.root_off_rail) {
            (Stage::Before, _, None) => (subgroup, path.rail, input, subtotal, false),
            (Stage::Across, Some(rail), None) => {
                (rail, path.root_subgroup, subtotal, output, path.has_root)
            }
            (Stage::Across, Some(rail), Some(_)) => {
                (rail, path.root_subgroup, input, subtotal, false)
            }
            (Stage::After, Some(_), Some(root)) => (subgroup, root, subtotal, output, true),
            (Stage::After, None, Some(root)) => (subgroup, root, input, output, true),
            _ => return Ok(()),
        };
        let reduction = if is_last { args.reduction.clone() } else { args.reduction.partial() };
        comm.run(group, Collective::Reduce(Reduce { src, dst, reduction, root })).await
    })
    .await
}

/// How data gets between the root and this rank's subgroup.
pub(super) struct Path {
    /// The rail that carries it.
    pub(super) rail: usize,
    /// Whether the root is on that rail.
    has_root: bool,
    pub(super) root_subgroup: usize,
    /// The root's local rank, if it is in this rank's subgroup and not on the rail.
    root_off_rail: Option<usize>,
}

impl Path {
    pub(super) fn new(hierarchy: &Hierarchy, rank: usize, root: usize) -> Self {
        let (root_subgroup, local_root) = hierarchy.map.locate(root);
        let has_root = local_root < hierarchy.rails;
        let is_with_root = hierarchy.map.locate(rank).0 == root_subgroup;
        let root_off_rail = (is_with_root && !has_root).then_some(local_root);
        Self { rail: if has_root { local_root } else { 0 }, has_root, root_subgroup, root_off_rail }
    }
}
