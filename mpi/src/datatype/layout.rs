//! Where the bytes of a derived datatype lie.
//!
//! `MPI_Pack` cannot stop inside an element, and a subarray of any size is one element. A layout can find any
//! part of the packed form, so a long message is packed a fragment at a time, and needs no copy of the whole.

use std::sync::Arc;

/// Bytes in memory, in the order in which they are packed.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// What is added to all its addresses.
    offset: isize,
    /// Bytes in the packed form.
    len: usize,
    /// How many contiguous runs it has, at most.
    runs: usize,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Run,
    Repeat {
        item: Arc<Layout>,
        stride: isize,
    },
    /// Each item, after where it starts in the packed form.
    Sequence(Arc<[(usize, Layout)]>),
}

/// `count` runs of `len` bytes, of which the first is at `address` and each other `stride` further.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) address: isize,
    pub(crate) len: usize,
    pub(crate) count: usize,
    pub(crate) stride: isize,
}

impl Layout {
    /// `len` contiguous bytes.
    pub(crate) const fn run(len: usize) -> Self {
        Self { offset: 0, len, runs: 1, shape: Shape::Run }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Where it starts, if it is contiguous.
    pub(crate) fn as_run(&self) -> Option<isize> {
        matches!(self.shape, Shape::Run).then_some(self.offset)
    }

    pub(crate) fn mean_run(&self) -> usize {
        self.len / self.runs
    }

    pub(crate) fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// `count` of it, each `stride` bytes after the last.
    pub(crate) fn repeated(self, count: usize, stride: isize) -> Self {
        let (len, runs) = (self.len.saturating_mul(count), self.runs.saturating_mul(count));
        match &self.shape {
            _ if len == 0 => Self::run(0),
            _ if count == 1 => self,
            Shape::Run if stride == self.len as isize => Self { len, ..self },
            Shape::Repeat { item, stride: inner }
                if inner.checked_mul((self.len / item.len) as isize) == Some(stride) =>
            {
                Self { len, runs, ..self }
            }
            _ => Self { offset: 0, len, runs, shape: Shape::Repeat { item: self.into(), stride } },
        }
    }

    /// The `items`, one after another.
    pub(crate) fn sequence(items: impl IntoIterator<Item = Self>) -> Self {
        let (mut all, mut len, mut runs) = (Vec::<(usize, Self)>::new(), 0usize, 0usize);
        for item in items.into_iter().filter(|item| item.len > 0) {
            let start = len;
            len = len.saturating_add(item.len);
            let end_of = |last: &Self| Some(last.as_run()?.wrapping_add_unsigned(last.len));
            match all.last_mut() {
                Some((_, last)) if item.as_run().is_some_and(|at| end_of(last) == Some(at)) => {
                    last.len += item.len
                }
                _ => {
                    runs = runs.saturating_add(item.runs);
                    all.push((start, item));
                }
            }
        }
        match all.len() {
            0 => Self::run(0),
            1 => all.remove(0).1,
            _ => Self { offset: 0, len, runs, shape: Shape::Sequence(all.into()) },
        }
    }

    /// Shows `visit`, in order, where the `len` packed bytes from `start` lie, if the layout is at `base`.
    pub(crate) fn visit(
        &self,
        base: isize,
        start: usize,
        len: usize,
        visit: &mut impl FnMut(Runs),
    ) {
        let (base, end) = (base.wrapping_add(self.offset), start + len);
        match &self.shape {
            Shape::Run => {
                visit(Runs { address: base.wrapping_add_unsigned(start), len, count: 1, stride: 0 })
            }
            Shape::Repeat { item, stride } => {
                let (mut at, mut index, mut within) = (start, start / item.len, start % item.len);
                while at < end {
                    let base = base.wrapping_add(stride.wrapping_mul(index as isize));
                    if let Some(offset) =
                        item.as_run().filter(|_| within == 0 && end - at >= item.len)
                    {
                        let (address, count) = (base.wrapping_add(offset), (end - at) / item.len);
                        visit(Runs { address, len: item.len, count, stride: *stride });
                        (at, index) = (at + count * item.len, index + count);
                    } else {
                        let part = (item.len - within).min(end - at);
                        item.visit(base, within, part, visit);
                        (at, index, within) = (at + part, index + 1, 0);
                    }
                }
            }
            Shape::Sequence(items) => {
                let first = items.partition_point(|(begins, _)| *begins <= start) - 1;
                for (begins, item) in items[first..].iter().take_while(|(begins, _)| *begins < end)
                {
                    let from = start.saturating_sub(*begins);
                    item.visit(base, from, item.len.min(end - begins) - from, visit);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A layout, and the address of each of its bytes.
    fn random(rng: &mut Rng, depth: usize) -> (Layout, Vec<isize>) {
        let shift = |bytes: &[isize], by: isize| Vec::from_iter(bytes.iter().map(|at| at + by));
        let (layout, bytes) = match if depth == 0 { 0 } else { rng.u8(0..3) } {
            0 => {
                let len = rng.usize(0..5);
                (Layout::run(len), Vec::from_iter(0..len as isize))
            }
            1 => {
                let ((item, bytes), count, stride) =
                    (random(rng, depth - 1), rng.isize(0..4), rng.isize(-4..9));
                let all = (0..count).flat_map(|index| shift(&bytes, index * stride)).collect();
                (item.repeated(count as usize, stride), all)
            }
            _ => {
                let (items, bytes): (Vec<_>, Vec<_>) =
                    (0..rng.u8(0..4)).map(|_| random(rng, depth - 1)).unzip();
                (Layout::sequence(items), bytes.concat())
            }
        };
        let by = rng.isize(-1..4);
        (layout.shifted(by), shift(&bytes, by))
    }

    #[test]
    fn any_part_of_the_packed_form_is_found() {
        for seed in 0..20_000 {
            let rng = &mut Rng::with_seed(seed);
            let (layout, bytes) = random(rng, 4);
            assert_eq!(layout.len(), bytes.len());
            let start = rng.usize(0..=bytes.len());
            let (len, mut found) = (rng.usize(0..=bytes.len() - start), Vec::new());
            layout.visit(0, start, len, &mut |Runs { address, len, count, stride }| {
                let starts = (0..count as isize).map(|index| address + index * stride);
                found.extend(starts.flat_map(|start| start..start + len as isize));
            });
            assert_eq!(found, bytes[start..start + len], "seed {seed}: {layout:?}");
        }
    }
}
