//! The alltoallv in which the senders say where their blocks go.

use super::alltoall;
use crate::{
    Alltoall, BlockList, Blocks, Put,
    p2p::{Group, Outcome},
};

/// A block's offset in its receiver's window, and its length.
type Placement = [u64; 2];

/// An alltoall tells each rank where its blocks go, and it checks that they lie in its window. An
/// ordinary alltoallv follows, so no rank ever writes another's memory.
///
/// Twice the rounds of `pairwise`, and 16 more bytes for each peer.
pub(super) async fn pairwise(group: Group<'_>, args: &Put<'_>) -> Outcome {
    let (size, stride) = (group.size(), size_of::<Placement>());
    let (ours, theirs) = (group.scratch(size * stride)?, group.scratch(size * stride)?);
    let blocks = |whole| Blocks::Even { whole, stride };
    let placements = Alltoall { src: blocks(ours.buf()), dst: blocks(theirs.buf()) };
    for (rank, &offset) in args.offsets.iter().enumerate() {
        let placement: Placement = [offset as u64, args.src.get(rank).len() as u64];
        placements.src.get(rank).copy_from_slice(bytemuck::bytes_of(&placement));
    }
    alltoall::pairwise(group.phase(0), &placements).await?;
    group.call.returned(None).await?;

    let (mut src, mut dst) = (BlockList::default(), BlockList::default());
    for rank in 0..size {
        let mut placement = Placement::default();
        bytemuck::bytes_of_mut(&mut placement).copy_from_slice(placements.dst.get(rank).bytes());
        src.push(args.src.get(rank));
        dst.push(args.target(rank, placement[0] as usize, placement[1] as usize)?);
    }
    let data = Alltoall { src: Blocks::Varied(src), dst: Blocks::Varied(dst) };
    alltoall::pairwise(group.phase(1), &data).await
}
