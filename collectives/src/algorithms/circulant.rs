//! Träff's circulant schedule: the fewest rounds and the fewest bytes at once, for any team size.
//!
//! Each rank counts blocks from its own, and starts with all `p`. In a round it *keeps* the
//! nearer half of those it *has*, and sends the rest to the rank at whose block they start. It receives
//! as many, and reduces them into its first ones. That is a reduce-scatter; run backwards, it is an allgather.

use super::{
    exchange::{self, Runs, Side},
    slices::Slices,
};
use crate::{
    Allgather, Allreduce, Bcast, Blocks, Buf, Reduce, ReduceScatter,
    p2p::{Group, Outcome},
};
use plenum_kernels::Reduction;

/// A reduce-scatter, then an allgather. Each block is reduced once, so all get the same bits.
///
/// `2 log p` rounds; `2 n (p-1) / p` bytes; no scratch.
pub(super) async fn allreduce(group: Group<'_>, args: &Allreduce<'_>) -> Outcome {
    let cuts = even_cuts(args.src, group.size(), args.reduction.element_size());
    halve(group.phase(0), &args.reduction, &cuts, args.src, args.dst).await?;
    double(group.phase(1), &cuts, args.dst, None).await
}

/// The root's vector is scattered by halves, and an allgather brings everybody the rest.
///
/// `2 log p` rounds; the root sends `2 n (p-1) / p` bytes; no scratch.
pub(super) async fn bcast(group: Group<'_>, args: &Bcast<'_>) -> Outcome {
    let cuts = even_cuts(args.buf, group.size(), 1);
    for Halving { peer, blocks, gives } in halvings(group.rank(), group.size(), args.root) {
        let side = Some(Side { peer, runs: cuts.runs(args.buf, blocks) });
        exchange::copy(group.phase(0), side.filter(|_| gives), side.filter(|_| !gives)).await?;
    }
    double(group.phase(1), &cuts, args.buf, Some(args.root)).await
}

/// A reduce-scatter, whose results are gathered by halves. Only the root has an output to work in,
/// so the vector goes a segment at a time.
///
/// `2 log p` rounds for each segment; the root takes in `2 n (p-1) / p` bytes.
pub(super) async fn reduce(group: Group<'_>, args: &Reduce<'_>) -> Outcome {
    let unit = args.reduction.element_size();
    let segments = Slices::new(args.src.len(), group.tuning.scratch, unit);
    let scratch = (group.rank() != args.root).then(|| group.scratch(segments.width)).transpose()?;
    for segment in segments.iter() {
        let (group, src) = (group.phase(segment.index), segment.of(args.src));
        let work = match &scratch {
            Some(scratch) => scratch.buf().slice(0, segment.len),
            None => segment.of(args.dst),
        };
        let cuts = even_cuts(src, group.size(), unit);
        halve(group.phase(0), &args.reduction, &cuts, src, work).await?;
        for back in halvings(group.rank(), group.size(), args.root).rev() {
            let side = Some(Side { peer: back.peer, runs: cuts.runs(work, back.blocks) });
            let (outgoing, incoming) = (side.filter(|_| !back.gives), side.filter(|_| back.gives));
            exchange::copy(group.phase(1), outgoing, incoming).await?;
        }
    }
    Ok(())
}

/// The input may not be written, so a column of every block at a time is packed into scratch.
///
/// `log p` rounds for each column; `(p-1) b` bytes.
pub(super) async fn reduce_scatter(group: Group<'_>, args: &ReduceScatter<'_>) -> Outcome {
    let (size, unit) = (group.size(), args.reduction.element_size());
    for column in Slices::columns(&args.src, size, group.tuning.scratch, unit).iter() {
        let cuts = Cuts { size, start: |block| column.packed_len(&args.src, block) };
        let scratch = group.scratch(column.packed_len(&args.src, size))?;
        let work = scratch.buf();
        column
            .packing(&args.src, size, work)
            .try_for_each(|(input, packed)| group.call.copy(packed, input))?;
        halve(group.phase(column.index), &args.reduction, &cuts, work, work).await?;
        group.copy(column.of(args.dst), cuts.block(work, group.rank())).await?;
    }
    Ok(())
}

/// Equal blocks travel between the outputs themselves. Varied ones may lie anywhere, so they are
/// packed, a column at a time.
///
/// `log p` rounds; `(p-1) b` bytes.
pub(super) async fn allgather(group: Group<'_>, args: &Allgather<'_>) -> Outcome {
    let size = group.size();
    if let Blocks::Even { whole, .. } = args.dst {
        group.copy(args.dst.get(group.rank()), args.src).await?;
        return double(group, &even_cuts(whole, size, 1), whole, None).await;
    }
    for column in Slices::columns(&args.dst, size, group.tuning.scratch, 1).iter() {
        let cuts = Cuts { size, start: |block| column.packed_len(&args.dst, block) };
        let scratch = group.scratch(column.packed_len(&args.dst, size))?;
        let work = scratch.buf();
        group.call.copy(cuts.block(work, group.rank()), column.of(args.src))?;
        double(group.phase(column.index), &cuts, work, None).await?;
        for (output, packed) in column.packing(&args.dst, size, work) {
            group.copy(output, packed).await?;
        }
    }
    Ok(())
}

/// Leaves in this rank's block of `work` the reduction of that block of everybody's `src`.
async fn halve(
    group: Group<'_>,
    reduction: &Reduction,
    cuts: &Cuts<impl Fn(usize) -> usize>,
    src: Buf<'_>,
    work: Buf<'_>,
) -> Outcome {
    let (rank, size, partial) = (group.rank(), group.size(), reduction.partial());
    if size % 2 == 1 {
        // The middle block is neither passed on nor added to in the first round.
        let middle = (rank + size / 2) % size;
        group.copy(cuts.block(work, middle), cuts.block(src, middle)).await?;
    }
    let mut held = src;
    for round in rounds(rank, size) {
        let outgoing = Side { peer: round.ahead, runs: cuts.runs(held, round.far) };
        let incoming = Side { peer: round.behind, runs: cuts.runs(work, round.near) };
        let reduction = if round.keeps == 1 { reduction } else { &partial };
        let own = cuts.runs(held, round.near);
        exchange::reduce(group.phase(round.keeps), reduction, outgoing, incoming, own).await?;
        held = work;
    }
    Ok(())
}

/// Fills `whole`, of which each rank starts with its own block. Nothing is sent to a `source`
/// that has it all, whose buffer may be read-only.
async fn double(
    group: Group<'_>,
    cuts: &Cuts<impl Fn(usize) -> usize>,
    whole: Buf<'_>,
    source: Option<usize>,
) -> Outcome {
    let lacks = |rank| source != Some(rank);
    for round in rounds(group.rank(), group.size()).rev() {
        let side = |peer, blocks| Side { peer, runs: cuts.runs(whole, blocks) };
        let outgoing = lacks(round.behind).then(|| side(round.behind, round.near));
        let incoming = lacks(group.rank()).then(|| side(round.ahead, round.far));
        exchange::copy(group.phase(round.keeps), outgoing, incoming).await?;
    }
    Ok(())
}

/// Consecutive blocks, wrapping round from the last to the first.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    count: usize,
}

/// A round of the reduce-scatter: `far` goes to `ahead`, and `behind` adds to `near`.
struct Round {
    keeps: usize,
    ahead: usize,
    behind: usize,
    near: Span,
    far: Span,
}

fn depth(size: usize) -> u32 {
    size.next_power_of_two().trailing_zeros()
}

fn rounds(rank: usize, size: usize) -> impl DoubleEndedIterator<Item = Round> {
    (0..depth(size)).map(move |round| {
        let has = size.div_ceil(1 << round);
        let (keeps, count) = (has.div_ceil(2), has / 2);
        let (ahead, behind) = ((rank + keeps) % size, (rank + size - keeps) % size);
        let (near, far) = (Span { first: rank, count }, Span { first: ahead, count });
        Round { keeps, ahead, behind, near, far }
    })
}

/// A step of a scatter by halves: this rank gives `blocks` to `peer`, or is given them.
struct Halving {
    peer: usize,
    blocks: Span,
    gives: bool,
}

/// The steps of `rank` in a scatter from `root`: down a binomial tree, the largest subtree first.
fn halvings(rank: usize, size: usize, root: usize) -> impl DoubleEndedIterator<Item = Halving> {
    let relative = (rank + size - root) % size;
    (0..depth(size)).rev().filter_map(move |level| {
        let (half, absolute) = (1 << level, |relative| (relative + root) % size);
        let (giver, taker) = (relative & !half, relative | half);
        (relative.is_multiple_of(half) && taker < size).then(|| Halving {
            peer: absolute(relative ^ half),
            blocks: Span { first: absolute(taker), count: half.min(size - taker) },
            gives: relative == giver,
        })
    })
}

/// Where each of `size` blocks starts in a buffer without gaps. Block `size` starts at its end.
struct Cuts<F> {
    size: usize,
    start: F,
}

fn even_cuts(whole: Buf<'_>, size: usize, unit: usize) -> Cuts<impl Fn(usize) -> usize + use<>> {
    let stride = whole.len().div_ceil(size * unit) * unit;
    Cuts { size, start: move |block| block * stride }
}

impl<F: Fn(usize) -> usize> Cuts<F> {
    fn between<'a>(&self, whole: Buf<'a>, first: usize, end: usize) -> Buf<'a> {
        let offset = (self.start)(first);
        whole.slice(offset, (self.start)(end) - offset)
    }

    fn block<'a>(&self, whole: Buf<'a>, block: usize) -> Buf<'a> {
        self.between(whole, block, block + 1)
    }

    fn runs<'a>(&self, whole: Buf<'a>, Span { first, count }: Span) -> Runs<'a> {
        let (end, wrapped) =
            (self.size.min(first + count), (first + count).saturating_sub(self.size));
        [self.between(whole, first, end), self.between(whole, 0, wrapped)]
    }
}
