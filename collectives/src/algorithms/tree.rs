//! Rooted collectives along trees. A member passes each piece on as soon as it has it.
//!
//! The *k-nomial* tree is the shallowest, but its root has `(k-1) log_k p` children. The *double
//! tree* is two binary trees, each for half of the vector. The inner members of one are the leaves
//! of the other, so nobody sends or receives more than the vector once.

use std::iter::once;

use super::{flat, knomial::distances};
use crate::{Bcast, Buf, Fan, Outcome, Reduce, group::Group};
use plenum_kernels::Reduction;

/// `log_k p` rounds; the root sends `n` bytes to each child.
pub(super) async fn bcast_knomial(group: Group<'_>, call: &Bcast) -> Outcome {
    down(group, knomial(group, call.root), call.buf).await
}

/// `log p` rounds, and one for each further piece; `n` bytes.
pub(super) async fn bcast_double(group: Group<'_>, call: &Bcast) -> Outcome {
    let half = |which| {
        down(group.step(which), binary(group, call.root, which), halves(call.buf, 1)[which])
    };
    group.join(half(0), half(1)).await
}

/// `log_k p` rounds; the root takes in `n` bytes from each child.
pub(super) async fn reduce_knomial(group: Group<'_>, call: &Reduce) -> Outcome {
    up(group, knomial(group, call.root), &call.reduction, call.src, call.dst).await
}

/// `log p` rounds, and one for each further piece; `n` bytes.
pub(super) async fn reduce_double(group: Group<'_>, call: &Reduce) -> Outcome {
    let unit = call.reduction.element_size();
    let (src, dst) = (halves(call.src, unit), halves(call.dst, unit));
    let half = |which| {
        let tree = binary(group, call.root, which);
        up(group.step(which), tree, &call.reduction, src[which], dst[which])
    };
    group.join(half(0), half(1)).await
}

/// `log_k p` rounds; one message.
pub(super) async fn fanin(group: Group<'_>, call: &Fan) -> Outcome {
    let Node { parent, children } = knomial(group, call.root);
    for child in children {
        group.await_signal(child).await?;
    }
    match parent {
        Some(parent) => group.signal([parent]).await,
        None => Ok(()),
    }
}

/// `log_k p` rounds; one message to each child.
pub(super) async fn fanout(group: Group<'_>, call: &Fan) -> Outcome {
    down(group, knomial(group, call.root), Buf::EMPTY).await
}

async fn down(
    group: Group<'_>,
    node: Node<impl Iterator<Item = usize> + Clone>,
    buf: Buf,
) -> Outcome {
    for piece in group.pieces(buf.len(), 1).iter() {
        if let Some(parent) = node.parent {
            group.recv_piece(parent, piece, buf).await?;
        }
        group.send_piece(node.children.clone(), piece, buf).await?;
    }
    Ok(())
}

async fn up(
    group: Group<'_>,
    node: Node<impl Iterator<Item = usize> + Clone>,
    reduction: &Reduction,
    src: Buf,
    dst: Buf,
) -> Outcome {
    let (is_leaf, partial) = (node.children.clone().next().is_none(), reduction.partial());
    for piece in group.pieces(src.len(), reduction.element_size()).iter() {
        let family = once(group.rank()).chain(node.children.clone());
        match node.parent {
            None => flat::fold_among(group, family, reduction, piece, src, piece.of(dst)).await?,
            Some(parent) if is_leaf => group.send_piece([parent], piece, src).await?,
            Some(parent) => {
                let subtotal = group.scratch(piece.len());
                flat::fold_among(group, family, &partial, piece, src, subtotal.buf()).await?;
                group.send_as_piece([parent], piece, subtotal.buf()).await?;
            }
        }
    }
    Ok(())
}

/// This member's neighbours in a tree.
struct Node<Children> {
    parent: Option<usize>,
    children: Children,
}

/// Counting from the root in base `k`, a member's parent is itself with the lowest non-zero digit
/// cleared. The children with the largest subtrees come first.
fn knomial(group: Group<'_>, root: usize) -> Node<impl Iterator<Item = usize> + Clone> {
    let (size, radix) = (group.size(), group.tuning().radix);
    let (place, member) = ((group.rank() + size - root) % size, move |place| (place + root) % size);
    let digits = move |distance| place % (distance * radix);
    let parent = distances(size, radix).map(digits).find(|&digits| digits != 0);
    let below = distances(size, radix).rev().filter(move |&distance| digits(distance) == 0);
    let children =
        below.flat_map(move |distance| (place + distance..size).step_by(distance).take(radix - 1));
    Node { parent: parent.map(|digits| member(place - digits)), children: children.map(member) }
}

/// The root is place 0 and feeds place 1; place `i` feeds `2i` and `2i+1`. Tree 0 counts places
/// upwards from the root and tree 1 downwards.
fn binary(
    group: Group<'_>,
    root: usize,
    which: usize,
) -> Node<impl Iterator<Item = usize> + Clone> {
    let size = group.size();
    let turned = move |place| if which == 0 { place } else { (size - place) % size };
    let place = turned((group.rank() + size - root) % size);
    let member = move |place| (turned(place) + root) % size;
    let children = (2 * place).max(1)..size.min(2 * place + 2);
    Node { parent: (place > 0).then(|| member(place / 2)), children: children.map(member) }
}

fn halves(whole: Buf, unit: usize) -> [Buf; 2] {
    let middle = whole.len().div_ceil(2 * unit) * unit;
    [whole.slice(0, middle), whole.slice(middle, middle)]
}
