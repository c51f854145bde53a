//! Scan and exscan: each rank gets the reduction of the vectors of the ranks up to it.
//!
//! Operands stay in rank order, so the operation need not be commutative. Sums are kept in the output, so
//! no scratch is needed. In an exscan each rank first hands its vector to the next, and a scan among all
//! ranks but the first does the rest. That adds one round and `n` bytes to the costs below.

use std::iter::once;

use super::{
    exchange::{self, Side},
    knomial::distances,
};
use crate::{
    Buf, Scan,
    p2p::{Group, Outcome},
};

/// Everybody sends its vector to all later ranks.
///
/// One round; `(p-1) n` bytes.
pub(super) async fn direct(group: Group<'_>, args: &Scan<'_>) -> Outcome {
    in_rounds(group, args, group.size()).await
}

/// Hillis and Steele's scan: each round makes a rank's sum reach `k` times as far back.
///
/// `log_k p` rounds; at most `(k-1) n` bytes in each.
pub(super) async fn knomial(group: Group<'_>, args: &Scan<'_>) -> Outcome {
    in_rounds(group, args, group.tuning.radix).await
}

/// The same with a radix of two, which sends the fewest bytes.
///
/// `log p` rounds; `n` bytes in each.
pub(super) async fn doubling(group: Group<'_>, args: &Scan<'_>) -> Outcome {
    in_rounds(group, args, 2).await
}

/// Each rank adds its input to a fragment from the rank before, and passes the sum on.
///
/// `p-1` rounds, and one for each further fragment; `n` bytes.
pub(super) async fn chain(group: Group<'_>, args: &Scan<'_>) -> Outcome {
    let Some(Inclusive { first, input }) = make_inclusive(group, args).await? else {
        return Ok(());
    };
    let (rank, partial) = (group.rank(), args.reduction.partial());
    let (chain, next) = (group.phase(first), Some(rank + 1).filter(|&next| next < group.size()));
    for fragment in group.fragments(input.len(), partial.element_size()).iter() {
        let mut sum = fragment.of(input);
        if rank > first {
            let dst = fragment.of(args.dst);
            chain.recv_reduce(rank - 1..rank + 1, &partial, fragment, sum, dst).await?;
            sum = dst;
        }
        chain.send_fragment(next, fragment, sum).await?;
    }
    finish(group, args, first, input).await
}

async fn in_rounds(group: Group<'_>, args: &Scan<'_>, radix: usize) -> Outcome {
    let Some(Inclusive { first, input }) = make_inclusive(group, args).await? else {
        return Ok(());
    };
    let (rank, size, partial) = (group.rank(), group.size(), args.reduction.partial());
    let mut sum = input;
    for (round, distance) in distances(size - first, radix).enumerate() {
        let later = (rank + distance..size).step_by(distance).take(radix - 1);
        let earlier = ((rank - first) / distance).min(radix - 1);
        let inputs = (0..=earlier).rev().map(|hops| rank - hops * distance);
        let group = group.phase(first + round);
        for step in group.steps([sum.len()], Some(&partial), 1) {
            if let Some(fragment) = step.fragment(sum.len()) {
                group.send_fragment(later.clone(), fragment, fragment.of(sum)).await?;
            }
            if let Some(fragment) = step.behind(1).fragment(sum.len()).filter(|_| earlier > 0) {
                let (own, dst) = (fragment.of(sum), fragment.of(args.dst));
                group.recv_reduce(inputs.clone(), &partial, fragment, own, dst).await?;
            }
        }
        if earlier > 0 {
            sum = args.dst;
        }
    }
    finish(group, args, first, input).await
}

/// A scan among the ranks from `first` on.
struct Inclusive<'a> {
    first: usize,
    input: Buf<'a>,
}

/// Turns an exscan into a scan, in which rank 0 takes no part. Both begin in phase 0, so that a mix of
/// the two is seen in the first message.
async fn make_inclusive<'a>(group: Group<'_>, args: &Scan<'a>) -> Outcome<Option<Inclusive<'a>>> {
    if !args.is_exclusive {
        return Ok(Some(Inclusive { first: 0, input: args.src }));
    }
    let rank = group.rank();
    let outgoing = (rank + 1 < group.size()).then(|| Side::new(rank + 1, args.src));
    let incoming = (rank > 0).then(|| Side::new(rank - 1, args.dst));
    exchange::copy(group, outgoing, incoming).await?;
    Ok((rank > 0).then_some(Inclusive { first: 1, input: args.dst }))
}

/// The first rank has received nothing, and reduces its lone `input`. An average is divided only now,
/// because later ranks needed the undivided sums.
async fn finish(group: Group<'_>, args: &Scan<'_>, first: usize, input: Buf<'_>) -> Outcome {
    let reduction = args.reduction.clone().over(group.rank() + 1 - first);
    let sum = match group.rank() {
        rank if rank == first => input,
        _ if reduction.divisor() > 1 => args.dst,
        _ => return Ok(()),
    };
    for fragment in group.fragments(sum.len(), reduction.element_size()).iter() {
        let (sum, dst) = (fragment.of(sum), fragment.of(args.dst));
        group.recv_reduce(once(group.rank()), &reduction, fragment, sum, dst).await?;
    }
    Ok(())
}
