//! Hierarchical bcast and reduce, which mirror each other.
//!
//! The data crosses between the parts on the root's own rail. In a part that is larger than the
//! smallest the root may have none. Then the leaders' rail carries it, and the root's part does its
//! work on the other side of the crossing.

use super::{Slices, Slots, Stage, pipeline, split};
use crate::{Bcast, Buf, Collective, Outcome, Reduce, group::Group, shape::Split};

/// From the root to one member of each part, then within the parts.
pub(crate) async fn bcast(group: Group<'_>, call: &Bcast) -> Outcome {
    let split = split(group);
    let way = Way::new(split, group.rank(), call.root);
    let segments = Slices::new(call.buf.len(), group.tuning().segment, 1);
    pipeline(group, segments, async |group, stage, segment| {
        let (comm, root) = match (stage, split.rail(way.rail), way.stray_root) {
            (Stage::Before, _, Some(root)) => (&split.part, root),
            (Stage::Across, Some(rail), _) => (rail, way.root_part),
            (Stage::After, _, None) => (&split.part, way.rail),
            _ => return Ok(()),
        };
        group.stage(comm, Collective::Bcast(Bcast { buf: segment.of(call.buf), root })).await
    })
    .await
}

/// Within the parts, then from one member of each to the root.
pub(crate) async fn reduce(group: Group<'_>, call: &Reduce) -> Outcome {
    let split = split(group);
    let way = Way::new(split, group.rank(), call.root);
    let (rail, unit) = (split.rail(way.rail), call.reduction.element_size());
    let segments = Slices::new(call.src.len(), group.tuning().segment, unit);
    let slots = rail.map(|_| Slots::new(group, segments, segments.width));
    pipeline(group, segments, async |group, stage, segment| {
        let (input, output) = (segment.of(call.src), segment.of(call.dst));
        let subtotal = slots.as_ref().map_or(Buf::EMPTY, |slots| slots.get(segment, segment.len));
        let (comm, root, src, dst, is_last) = match (stage, rail, way.stray_root) {
            (Stage::Before, _, None) => (&split.part, way.rail, input, subtotal, false),
            (Stage::Across, Some(rail), None) => {
                (rail, way.root_part, subtotal, output, way.has_root)
            }
            (Stage::Across, Some(rail), Some(_)) => (rail, way.root_part, input, subtotal, false),
            (Stage::After, Some(_), Some(root)) => (&split.part, root, subtotal, output, true),
            (Stage::After, None, Some(root)) => (&split.part, root, input, output, true),
            _ => return Ok(()),
        };
        let reduction = if is_last { call.reduction.clone() } else { call.reduction.partial() };
        group.stage(comm, Collective::Reduce(Reduce { src, dst, reduction, root })).await
    })
    .await
}

/// How data gets between the root and this member's part.
struct Way {
    /// The rail that carries it.
    rail: usize,
    /// Whether the root is on that rail.
    has_root: bool,
    root_part: usize,
    /// The root's rank in this member's part, if it is there and not on the rail.
    stray_root: Option<usize>,
}

impl Way {
    fn new(split: &Split, rank: usize, root: usize) -> Self {
        let (root_part, seat) = split.seating.locate(root);
        let has_root = seat < split.rails;
        let is_near = split.seating.locate(rank).0 == root_part;
        let stray_root = (is_near && !has_root).then_some(seat);
        Self { rail: if has_root { seat } else { 0 }, has_root, root_part, stray_root }
    }
}
