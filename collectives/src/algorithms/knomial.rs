//! Algorithms in which everybody talks to `k-1` others in each round, `k` times as far away as in
//! the round before.

use super::flat;
use crate::{Allreduce, Barrier, Buf, Outcome, group::Group};
use plenum_kernels::Reduction;

/// Recursive k-ing: in each round, the members whose ranks differ in one base-`k` digit swap their
/// vectors and reduce them in rank order, so all get the same bits. That needs a *core* of `q k^m`
/// members, with `q < k`. Each of the rest has a member of the core stand in for it.
///
/// `m` rounds of `(k-1) n` bytes and one of `(q-1) n`; two more rounds if there is a rest.
pub(super) async fn allreduce(group: Group<'_>, call: &Allreduce) -> Outcome {
    let (rank, size, radix) = (group.rank(), group.size(), group.tuning().radix);
    let core = size - size % radix.pow(size.ilog(radix));
    let (outer, partial) = (group.step(0), call.reduction.partial());
    let pieces = group.pieces(call.src.len(), call.reduction.element_size());
    if rank >= core {
        for piece in pieces.iter() {
            outer.send_piece([rank - core], piece, call.src).await?;
        }
        return group.step(size).recv(rank - core, call.dst).await;
    }
    let guest = Some(rank + core).filter(|&guest| guest < size);
    let mut held = call.src;
    if let Some(guest) = guest {
        for piece in pieces.iter() {
            let pair = [rank, guest].into_iter();
            flat::fold_among(outer, pair, &partial, piece, held, piece.of(call.dst)).await?;
        }
        held = call.dst;
    }
    for distance in distances(core, radix) {
        let count = radix.min(core / distance);
        let first = rank - rank / distance % count * distance;
        let members = (0..count).map(|digit| first + digit * distance);
        let reduction = if distance * count == core { &call.reduction } else { &partial };
        swap_and_fold(group.step(distance), members, reduction, held, call.dst).await?;
        held = call.dst;
    }
    group.step(size).send(guest, call.dst).await
}

/// After a round, each member has heard, at first or second hand, from `k` times as many of those
/// before it.
///
/// `log_k p` rounds; at most `k-1` messages in each.
pub(super) async fn dissemination(group: Group<'_>, _: &Barrier) -> Outcome {
    let (rank, size, radix) = (group.rank(), group.size(), group.tuning().radix);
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

/// Sets `dst` to the reduction of the `own` vectors of all `members`.
async fn swap_and_fold(
    group: Group<'_>,
    members: impl Iterator<Item = usize> + Clone,
    reduction: &Reduction,
    own: Buf,
    dst: Buf,
) -> Outcome {
    let pieces = group.pieces(own.len(), reduction.element_size());
    // Starting after this member, so that no member is everybody's first.
    let later = members.clone().filter(|&member| member > group.rank());
    let others = later.chain(members.clone().filter(|&member| member < group.rank()));
    for turn in 0..pieces.count() + 1 {
        if let Some(piece) = pieces.get(turn) {
            group.send_piece(others.clone(), piece, own).await?;
        }
        if let Some(piece) = pieces.due(turn, 1) {
            flat::fold_among(group, members.clone(), reduction, piece, own, piece.of(dst)).await?;
        }
    }
    Ok(())
}
