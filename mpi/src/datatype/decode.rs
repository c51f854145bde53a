//! Works out a datatype's layout from the arguments that it was made with.

use super::layout::Layout;
use crate::{
    abi::{Abi, Combiner, Handle},
    mpi::{Contents, Mpi},
};

/// A datatype's layout, and the distance from one element to the next.
pub(super) struct Decoded {
    pub(super) layout: Layout,
    pub(super) extent: isize,
    pub(super) combiner: Combiner,
}

impl Decoded {
    /// `count` consecutive elements, the first at `displacement` bytes.
    fn block(&self, count: i64, displacement: i64) -> Layout {
        self.layout.clone().repeated(count as usize, self.extent).shifted(displacement as isize)
    }
}

pub(super) fn decode(mpi: &Mpi, datatype: Handle) -> Decoded {
    use Combiner::*;
    let (combiner, Contents { mut integers, wide, datatypes }) = mpi.constructor(datatype);
    // Passing the call on would leave the other ranks waiting.
    let combiner = combiner.unwrap_or_else(|| mpi.end_job("a datatype has an unknown constructor"));
    let decode_and_free = |part| {
        let decoded = decode(mpi, part);
        if !matches!(decoded.combiner, Named | F90 | ValueIndex) {
            mpi.free_type(part);
        }
        decoded
    };
    let parts = Vec::from_iter(datatypes.into_iter().map(decode_and_free));
    // This puts the numbers in the order of the constructor's arguments, with large counts or without.
    let place = match combiner {
        Subarray => 1,
        Darray => 3,
        _ => integers.len(),
    };
    integers.splice(place..place, wide);
    let (numbers, size, (extent, true_extent)) =
        (integers, mpi.type_size(datatype), mpi.extents(datatype));

    let layout = match combiner {
        _ if size == 0 => Layout::run(0),
        Named | F90 | ValueIndex => {
            // Only a pair can have a gap, which is before its index.
            let index = parts.get(1).map_or(size_of::<i32>(), |index| index.layout.len()).min(size);
            let gap = true_extent - size as isize;
            let value = Layout::run(size - index);
            Layout::sequence([value, Layout::run(index).shifted((size - index) as isize + gap)])
        }
        Dup | Resized => parts[0].layout.clone(),
        Contiguous => parts[0].block(numbers[0], 0),
        Vector | Hvector => {
            let unit = if combiner == Vector { parts[0].extent } else { 1 };
            parts[0].block(numbers[1], 0).repeated(numbers[0] as usize, numbers[2] as isize * unit)
        }
        Indexed | Hindexed | IndexedBlock | HindexedBlock | Struct => {
            let unit = if matches!(combiner, Indexed | IndexedBlock) { parts[0].extent } else { 1 };
            let (lens, displacements) =
                numbers[1..].split_at(numbers.len() - 1 - numbers[0] as usize);
            // Where one length or one datatype is given, it holds for all blocks.
            let blocks = parts.iter().cycle().zip(lens.iter().cycle()).zip(displacements);
            Layout::sequence(blocks.map(|((part, &len), at)| part.block(len, at * unit as i64)))
        }
        Subarray => subarray(&mpi.abi, &parts[0], &numbers),
        Darray => darray(&mpi.abi, &parts[0], &numbers),
    };
    if layout.len() != size {
        mpi.end_job(&format!("a datatype of {size} bytes was decoded as one of {}", layout.len()));
    }
    Decoded { layout, extent, combiner }
}

/// Part of an array of `element`s with those `sizes`. Given the layout of one index of a dimension and the
/// distance to the next, `select` gives the layout of the indices that belong to the part.
fn part_of_array(
    element: &Decoded,
    sizes: &[i64],
    is_row_major: bool,
    select: impl Fn(usize, Layout, isize) -> Layout,
) -> Layout {
    let (mut layout, mut stride) = (element.layout.clone(), element.extent);
    for step in 0..sizes.len() {
        let dimension = if is_row_major { sizes.len() - 1 - step } else { step };
        layout = select(dimension, layout, stride);
        stride *= sizes[dimension] as isize;
    }
    layout
}

fn subarray(abi: &Abi, element: &Decoded, numbers: &[i64]) -> Layout {
    let [sizes, subsizes, starts, order] = lists(&numbers[1..], numbers[0]);
    part_of_array(element, sizes, order[0] == abi.order_c, |dimension, layout, stride| {
        layout
            .repeated(subsizes[dimension] as usize, stride)
            .shifted(starts[dimension] as isize * stride)
    })
}

/// In each dimension the processes of a row-major grid take blocks of indices in turn.
fn darray(abi: &Abi, element: &Decoded, numbers: &[i64]) -> Layout {
    let (rank, [sizes, distributions, blocks, grid, order]) =
        (numbers[1], lists(&numbers[3..], numbers[2]));
    part_of_array(element, sizes, order[0] == abi.order_c, |dimension, layout, stride| {
        let (size, processes, kind) = (sizes[dimension], grid[dimension], distributions[dimension]);
        let block = match blocks[dimension] {
            given
                if given != abi.distribute_dflt_darg
                    && [abi.distribute_block, abi.distribute_cyclic].contains(&kind) =>
            {
                given
            }
            _ if kind == abi.distribute_cyclic => 1,
            _ => (size + processes - 1) / processes,
        };
        let coordinate = rank / grid[dimension + 1..].iter().product::<i64>() % processes;
        let (first, period) = (coordinate * block, processes * block);
        let whole_blocks = ((size - first - block).div_euclid(period) + 1).max(0);
        let rest = first + whole_blocks * period;
        let indices = |start: i64, count: i64| {
            layout.clone().repeated(count.max(0) as usize, stride).shifted(start as isize * stride)
        };
        let whole = indices(first, block).repeated(whole_blocks as usize, period as isize * stride);
        Layout::sequence([whole, indices(rest, size - rest)])
    })
}

/// `numbers`, cut into lists with a value for each of the `dimensions`. The last holds only the order.
fn lists<const N: usize>(numbers: &[i64], dimensions: i64) -> [&[i64]; N] {
    let mut lists = numbers.chunks(dimensions as usize);
    std::array::from_fn(|_| lists.next().expect("the constructor takes these"))
}
