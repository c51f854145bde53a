//! Rooted collectives along trees. A rank passes each fragment on as soon as it has it.
//!
//! The *k-nomial* tree is the shallowest, but its root has `(k-1) log_k p` children. The *double
//! tree* is two binary trees, each for half of the vector. The inner ranks of one are the leaves
//! of the other, so nobody sends or receives more than the vector once.

use std::iter::once;

use super::knomial::distances;
use crate::{
    Bcast, Buf, Fan, Reduce,
    p2p::{Group, Outcome},
};
use plenum_kernels::Reduction;

/// `log_k p` rounds; the root sends `n` bytes to each child.
pub(super) async fn bcast_knomial(group: Group<'_>, args: &Bcast<'_>) -> Outcome {
    down(group, knomial(group, args.root), args.buf).await
}

/// `log p` rounds, and one for each further fragment; `n` bytes.
pub(super) async fn bcast_double(group: Group<'_>, args: &Bcast<'_>) -> Outcome {
    let half = |which| {
        down(group.phase(which), binary(group, args.root, which), halves(args.buf, 1)[which])
    };
    group.join(half(0), half(1)).await
}

/// `log_k p` rounds; the root takes in `n` bytes from each child.
pub(super) async fn reduce_knomial(group: Group<'_>, args: &Reduce<'_>) -> Outcome {
    up(group, knomial(group, args.root), &args.reduction, args.src, args.dst).await
}

/// `log p` rounds, and one for each further fragment; `n` bytes.
pub(super) async fn reduce_double(group: Group<'_>, args: &Reduce<'_>) -> Outcome {
    let unit = args.reduction.element_size();
    let (src, dst) = (halves(args.src, unit), halves(args.dst, unit));
    let half = |which| {
        let tree = binary(group, args.root, which);
        up(group.phase(which), tree, &args.reduction, src[which], dst[which])
    };
    group.join(half(0), half(1)).await
}

/// `log_k p` rounds; one message.
pub(super) async fn fanin(group: Group<'_>, args: &Fan) -> Outcome {
    let Node { parent, children } = knomial(group, args.root);
    for child in children {
        group.await_signal(child).await?;
    }
    match parent {
        Some(parent) => group.signal([parent]).await,
        None => Ok(()),
    }
}

/// `log_k p` rounds; one message to each child.
pub(super) async fn fanout(group: Group<'_>, args: &Fan) -> Outcome {
    down(group, knomial(group, args.root), Buf::EMPTY).await
}

/// Passes `buf` from the root to the leaves.
async fn down(
    group: Group<'_>,
    node: Node<impl Iterator<Item = usize> + Clone>,
    buf: Buf<'_>,
) -> Outcome {
    for fragment in group.fragments(buf.len(), 1).iter() {
        if let Some(parent) = node.parent {
            group.recv_fragment(parent, fragment, fragment.of(buf)).await?;
        }
        group.send_fragment(node.children.clone(), fragment, fragment.of(buf)).await?;
    }
    Ok(())
}

/// Reduces from the leaves to the root's `dst`.
async fn up(
    group: Group<'_>,
    node: Node<impl Iterator<Item = usize> + Clone>,
    reduction: &Reduction,
    src: Buf<'_>,
    dst: Buf<'_>,
) -> Outcome {
    let (is_leaf, partial) = (node.children.clone().next().is_none(), reduction.partial());
    for fragment in group.fragments(src.len(), reduction.element_size()).iter() {
        let (inputs, own) = (once(group.rank()).chain(node.children.clone()), fragment.of(src));
        match node.parent {
            None => group.recv_reduce(inputs, reduction, fragment, own, fragment.of(dst)).await?,
            Some(parent) if is_leaf => group.send_fragment([parent], fragment, own).await?,
            Some(parent) => {
                let subtotal = group.scratch(fragment.len())?;
                group.recv_reduce(inputs, &partial, fragment, own, subtotal.buf()).await?;
                group.send_fragment([parent], fragment, subtotal.buf()).await?;
            }
        }
    }
    Ok(())
}

/// This rank's neighbours in a tree.
pub(super) struct Node<Children> {
    pub(super) parent: Option<usize>,
    pub(super) children: Children,
}

/// Counting from the root in base `k`, a rank's parent is itself with the lowest non-zero digit
/// cleared. The children with the largest subtrees come first.
pub(super) fn knomial(group: Group<'_>, root: usize) -> Node<impl Iterator<Item = usize> + Clone> {
    let (size, radix) = (group.size(), group.tuning.radix);
    let (relative, absolute) =
        ((group.rank() + size - root) % size, move |relative| (relative + root) % size);
    let digits = move |distance| relative % (distance * radix);
    let parent = distances(size, radix).map(digits).find(|&digits| digits != 0);
    let below = distances(size, radix).rev().filter(move |&distance| digits(distance) == 0);
    let children = below
        .flat_map(move |distance| (relative + distance..size).step_by(distance).take(radix - 1));
    Node {
        parent: parent.map(|digits| absolute(relative - digits)),
        children: children.map(absolute),
    }
}

/// How many ranks the subtree of `rank` has in that tree.
pub(super) fn knomial_subtree(group: Group<'_>, root: usize, rank: usize) -> usize {
    let (size, radix) = (group.size(), group.tuning.radix);
    let relative = (rank + size - root) % size;
    let lowest_digit =
        distances(size, radix).find(|distance| !relative.is_multiple_of(distance * radix));
    lowest_digit.unwrap_or(size).min(size - relative)
}

/// In ranks relative to the root, the only child of 0 is 1, and those of `i` are `2i` and `2i+1`. Tree 0
/// counts upwards from the root, and tree 1 downwards.
fn binary(
    group: Group<'_>,
    root: usize,
    which: usize,
) -> Node<impl Iterator<Item = usize> + Clone> {
    let size = group.size();
    let mirrored = move |relative| if which == 0 { relative } else { (size - relative) % size };
    let relative = mirrored((group.rank() + size - root) % size);
    let absolute = move |relative| (mirrored(relative) + root) % size;
    let children = (2 * relative).max(1)..size.min(2 * relative + 2);
    Node {
        parent: (relative > 0).then(|| absolute(relative / 2)),
        children: children.map(absolute),
    }
}

fn halves(whole: Buf<'_>, unit: usize) -> [Buf<'_>; 2] {
    let middle = whole.len().div_ceil(2 * unit) * unit;
    [whole.slice(0, middle), whole.slice(middle, middle)]
}
