//! Algorithms in which everybody talks to `k-1` others in each round, `k` times as far away as in
//! the round before.

use crate::{
    Allreduce, Barrier, Buf,
    p2p::{Group, Outcome},
};
use plenum_kernels::Reduction;

/// Recursive k-ing: in each round, the ranks whose ranks differ in one base-`k` digit swap their
/// vectors and reduce them in rank order, so all get the same bits. That needs a *core* of `q k^m`
/// ranks, with `q < k`. Each *extra* rank sends its vector to a proxy in the core, and gets the
/// result back.
///
/// `m` rounds of `(k-1) n` bytes and one of `(q-1) n`; two more rounds if there are extra ranks.
pub(super) async fn allreduce(group: Group<'_>, args: &Allreduce<'_>) -> Outcome {
    let (rank, size, radix) = (group.rank(), group.size(), group.tuning.radix);
    let core = size - size % radix.pow(size.ilog(radix));
    let (outer, partial) = (group.phase(0), args.reduction.partial());
    let fragments = group.fragments(args.src.len(), args.reduction.element_size());
    if rank >= core {
        for fragment in fragments.iter() {
            outer.send_fragment([rank - core], fragment, fragment.of(args.src)).await?;
        }
        return group.phase(size).recv(rank - core, args.dst).await;
    }
    let extra = Some(rank + core).filter(|&extra| extra < size);
    let mut held = args.src;
    if let Some(extra) = extra {
        for fragment in fragments.iter() {
            let pair = [rank, extra].into_iter();
            outer
                .recv_reduce(pair, &partial, fragment, fragment.of(held), fragment.of(args.dst))
                .await?;
        }
        held = args.dst;
    }
    for distance in distances(core, radix) {
        let count = radix.min(core / distance);
        let first = rank - rank / distance % count * distance;
        let ranks = (0..count).map(|digit| first + digit * distance);
        let reduction = if distance * count == core { &args.reduction } else { &partial };
        swap_and_reduce(group.phase(distance), ranks, reduction, held, args.dst).await?;
        held = args.dst;
    }
    group.phase(size).send(extra, args.dst).await
}

/// After a round, each rank has heard, directly or through others, from `k` times as many of those
/// before it.
///
/// `log_k p` rounds; at most `k-1` messages in each.
pub(super) async fn dissemination(group: Group<'_>, _: &Barrier) -> Outcome {
    let (rank, size, radix) = (group.rank(), group.size(), group.tuning.radix);
    for distance in distances(size, radix) {
        let hops = (distance..size).step_by(distance).take(radix - 1);
        group.signal(hops.clone().map(|hop| (rank + hop) % size)).await?;
        for hop in hops {
            group.await_signal((rank + size - hop) % size).await?;
        }
    }
    Ok(())
}

/// The powers of `radix` below `size`.
pub(super) fn distances(
    size: usize,
    radix: usize,
) -> impl DoubleEndedIterator<Item = usize> + Clone {
    let count = (size - 1).checked_ilog(radix).map_or(0, |highest| highest + 1);
    (0..count).map(move |power| radix.pow(power))
}

/// Sets `dst` to the reduction of the `own` vectors of all `ranks`.
async fn swap_and_reduce(
    group: Group<'_>,
    ranks: impl Iterator<Item = usize> + Clone,
    reduction: &Reduction,
    own: Buf<'_>,
    dst: Buf<'_>,
) -> Outcome {
    // Starting after this rank, so that the ranks do not all address the same one first.
    let later = ranks.clone().filter(|&rank| rank > group.rank());
    let others = later.chain(ranks.clone().filter(|&rank| rank < group.rank()));
    for step in group.steps([own.len()], Some(reduction), 1) {
        if let Some(fragment) = step.fragment(own.len()) {
            group.send_fragment(others.clone(), fragment, fragment.of(own)).await?;
        }
        if let Some(fragment) = step.behind(1).fragment(own.len()) {
            let (own, dst) = (fragment.of(own), fragment.of(dst));
            group.recv_reduce(ranks.clone(), reduction, fragment, own, dst).await?;
        }
    }
    Ok(())
}
