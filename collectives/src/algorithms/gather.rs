//! Gather and scatter. Only equal blocks go along trees, because only the root knows the sizes of varied ones.

use super::{
    flat,
    slices::Slices,
    tree::{self, Node},
};
use crate::{
    Buf, Gather, Scatter,
    p2p::{Group, Outcome},
};

/// Everybody sends its block to the root.
///
/// One round; the root takes in `(p-1) b` bytes.
pub(super) async fn direct(group: Group<'_>, args: &Gather<'_>) -> Outcome {
    if group.rank() != args.root {
        return group.send([args.root], args.src).await;
    }
    let total = args.dst.total();
    let own = args.dst.get(args.root).slice(0, args.src.len());
    group.copy(group.output(own, total), args.src).await?;
    for step in group.steps(args.dst.lens(group.size()), None, 0) {
        flat::gather(group, step, &args.dst, total).await?;
    }
    Ok(())
}

/// The root sends each rank its block.
///
/// One round; the root sends `(p-1) b` bytes.
pub(super) async fn scatter_direct(group: Group<'_>, args: &Scatter<'_>) -> Outcome {
    let dst = group.output(args.dst, args.dst.len());
    if group.rank() != args.root {
        return group.recv(args.root, dst).await;
    }
    for step in group.steps(args.src.lens(group.size()), None, 0) {
        flat::scatter(group, step, &args.src).await?;
    }
    group.copy(dst, args.src.get(args.root)).await
}

/// Each rank packs the blocks of its subtree, and sends them to its parent as one. Long blocks go a
/// column at a time. The parent asks for each further column, or they would pile up unread.
///
/// `log_k p` rounds for each column; the root takes in `(p-1) b` bytes.
pub(super) async fn knomial(group: Group<'_>, args: &Gather<'_>) -> Outcome {
    let Node { parent, children } = tree::knomial(group, args.root);
    let (subtree, columns) = (Subtree::new(group, args.root), columns(group, args.src));
    let scratch = group.scratch(subtree.bytes_to_pack(columns))?;
    for column in columns.iter() {
        let (group, own) = (group.phase(column.index), column.of(args.src));
        let packed = scratch.buf().slice(0, subtree.len * column.len);
        let part = |child| subtree.part(group, child, packed);
        if column.index > 0 {
            group.signal(children.clone()).await?;
        }
        for child in children.clone() {
            group.recv(child, part(child)).await?;
        }
        let Some(parent) = parent else {
            group.copy(column.of(args.dst.get(args.root)), own).await?;
            for (rank, block) in group.others().zip(blocks(packed, column.len).skip(1)) {
                group.copy(column.of(args.dst.get(rank)), block).await?;
            }
            continue;
        };
        if column.index > 0 {
            group.await_signal(parent).await?;
        }
        if packed.is_empty() {
            group.send([parent], own).await?;
        } else {
            group.copy(packed.slice(0, column.len), own).await?;
            group.send([parent], packed).await?;
        }
    }
    Ok(())
}

/// The mirror of the [`knomial`] gather, in which the children ask for each further column.
///
/// `log_k p` rounds for each column; the root sends `(p-1) b` bytes.
pub(super) async fn scatter_knomial(group: Group<'_>, args: &Scatter<'_>) -> Outcome {
    let Node { parent, children } = tree::knomial(group, args.root);
    let (subtree, columns) = (Subtree::new(group, args.root), columns(group, args.dst));
    let scratch = group.scratch(subtree.bytes_to_pack(columns))?;
    for column in columns.iter() {
        let (group, own) = (group.phase(column.index), column.of(args.dst));
        let packed = scratch.buf().slice(0, subtree.len * column.len);
        if column.index > 0 {
            group.signal(parent).await?;
        }
        match parent {
            Some(parent) if packed.is_empty() => group.recv(parent, own).await?,
            Some(parent) => {
                group.recv(parent, packed).await?;
                group.copy(own, packed.slice(0, column.len)).await?;
            }
            None => {
                group.copy(own, column.of(args.src.get(args.root))).await?;
                for (rank, block) in group.others().zip(blocks(packed, column.len).skip(1)) {
                    group.copy(block, column.of(args.src.get(rank))).await?;
                }
            }
        }
        for child in children.clone() {
            if column.index > 0 {
                group.await_signal(child).await?;
            }
            group.send([child], subtree.part(group, child, packed)).await?;
        }
    }
    Ok(())
}

/// Columns of a `block` such that the root's scratch holds one from every rank.
fn columns(group: Group<'_>, block: Buf<'_>) -> Slices {
    Slices::new(block.len(), group.tuning.scratch / group.size(), 1)
}

fn blocks(packed: Buf<'_>, len: usize) -> impl Iterator<Item = Buf<'_>> {
    (0..).map(move |index| packed.slice(index * len, len))
}

/// This rank and those below it in a k-nomial tree. They are consecutive, wrapping round after the last.
#[derive(Clone, Copy)]
struct Subtree {
    root: usize,
    len: usize,
}

impl Subtree {
    fn new(group: Group<'_>, root: usize) -> Self {
        Self { root, len: tree::knomial_subtree(group, root, group.rank()) }
    }

    /// A leaf packs nothing, and uses the caller's buffer.
    fn bytes_to_pack(self, columns: Slices) -> usize {
        if self.len == 1 { 0 } else { self.len * columns.width }
    }

    /// What belongs to the subtree of `child` in `packed`, which has a block for each rank of this one.
    fn part<'a>(self, group: Group<'_>, child: usize, packed: Buf<'a>) -> Buf<'a> {
        let (first, block) =
            ((child + group.size() - group.rank()) % group.size(), packed.len() / self.len);
        packed.slice(first * block, tree::knomial_subtree(group, self.root, child) * block)
    }
}
