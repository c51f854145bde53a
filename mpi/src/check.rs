//! The checking mode's view of a call: which bytes it changes, and whether two results agree.

use bytemuck::pod_read_unaligned;
use plenum::{
    Datatype::{self, *},
    Op,
    raw::{Blocks, Buf, Collective},
};

use crate::{buffers::Buffers, datatype::LongDouble, describe::Call};

/// The buffers of one rank's call.
pub(crate) struct Footprint<'a> {
    buffers: &'a Buffers,
    /// The inputs of a reduction. In place they may change, beyond what is an output.
    operands: Vec<Buf<'static>>,
    outputs: Vec<Buf<'static>>,
    /// How many bytes of the operands come before those that this rank's result is made from.
    skipped: usize,
    reduction: Option<(Datatype, Op)>,
    element_size: usize,
}

impl<'a> Footprint<'a> {
    pub(crate) fn of(
        collective: &Collective<'static>,
        call: &'a Call,
        rank: usize,
        size: usize,
    ) -> Self {
        let all = |blocks: &Blocks<'static>| Vec::from_iter((0..size).map(|rank| blocks.get(rank)));
        let (operands, outputs) = match collective {
            Collective::Bcast(args) => (vec![], vec![args.buf]),
            Collective::Scatter(args) => (vec![], vec![args.dst]),
            Collective::Gather(args) if args.root == rank => (vec![], all(&args.dst)),
            Collective::Allgather(args) => (vec![], all(&args.dst)),
            Collective::Alltoall(args) => (vec![], all(&args.dst)),
            Collective::Allreduce(args) => (vec![args.src], vec![args.dst]),
            Collective::Reduce(args) => (vec![args.src], vec![args.dst]),
            Collective::Scan(args) => (vec![args.src], vec![args.dst]),
            Collective::ReduceScatter(args) => {
                (all(&args.src), vec![call.final_move.map_or(args.dst, |[_, output]| output)])
            }
            _ => Default::default(),
        };
        let before = if operands.len() > 1 { &operands[..rank] } else { &[] };
        Self {
            buffers: &call.buffers,
            skipped: before.iter().map(|block| block.len()).sum(),
            reduction: collective.reduction().and_then(|reduction| reduction.predefined()),
            element_size: collective.reduction().map_or(1, |reduction| reduction.element_size()),
            operands,
            outputs,
        }
    }

    /// What the outputs hold, and after them the operands.
    pub(crate) fn save(&self) -> Vec<Vec<u8>> {
        self.outputs.iter().chain(&self.operands).map(|&buf| self.buffers.read(buf)).collect()
    }

    /// Writes only what has changed, since an input may be in read-only memory.
    pub(crate) fn restore(&self, saved: &[Vec<u8>]) {
        for (&buf, bytes) in self.outputs.iter().chain(&self.operands).zip(saved) {
            if self.buffers.read(buf) != *bytes {
                self.buffers.write(buf, bytes);
            }
        }
    }

    /// For a sum of floats, the magnitudes of the operands that were `saved`. Rounding errors grow with their
    /// sum over all ranks, which may be far above the result.
    pub(crate) fn magnitudes(&self, saved: &[Vec<u8>]) -> Option<Vec<f64>> {
        let (format, _) = self.float_reduction().filter(|&(_, op)| op == Op::Sum)?;
        Some(format.read(&saved[self.outputs.len()..].concat()).map(f64::abs).collect())
    }

    fn float_reduction(&self) -> Option<(Format, Op)> {
        self.reduction.and_then(|(datatype, op)| Some((Format::of(datatype)?, op)))
    }

    /// Describes the first difference between the outputs of two runs on `ranks` ranks. `magnitudes` are the
    /// sums of [`Self::magnitudes`].
    pub(crate) fn difference(
        &self,
        ours: &[Vec<u8>],
        theirs: &[Vec<u8>],
        magnitudes: &[f64],
        ranks: usize,
    ) -> Option<String> {
        let [ours, theirs] = [ours, theirs].map(|saved| saved[..self.outputs.len()].concat());
        let Some((format, op)) = self.float_reduction() else {
            // The pairs of a `long double` and an `int` have six bytes of padding in the first.
            let is_padding = |at: usize| self.element_size == 20 && (10..16).contains(&(at % 20));
            let at = (0..ours.len()).find(|&at| ours[at] != theirs[at] && !is_padding(at))?;
            return Some(format!(
                "byte {at} of the output is {:#04x} from Plenum and {:#04x} from the MPI",
                ours[at], theirs[at]
            ));
        };
        let [ours, theirs] = [ours, theirs].map(|bytes| Vec::from_iter(format.read(&bytes)));
        let agrees = |at: usize| {
            let (a, b) = (ours[at], theirs[at]);
            let scale = match op {
                Op::Sum => magnitudes[self.skipped / format.size + at],
                Op::Prod if format.is_complex => 2.0 * (ours[at & !1].abs() + ours[at | 1].abs()),
                Op::Prod => a.abs(),
                // MPI does not say what the least or the greatest of a number and a NaN is.
                _ => return a == b || a.is_nan() || b.is_nan(),
            };
            let bound = 2.0 * ranks as f64 * (format.epsilon * scale + format.tiny);
            // Where a partial result may overflow, the order decides between infinities and NaN.
            a == b || (a - b).abs() <= bound || scale.is_nan() || scale > format.huge
        };
        let at = (0..ours.len()).find(|&at| !agrees(at))?;
        Some(format!(
            "number {at} of the output is {:e} from Plenum and {:e} from the MPI",
            ours[at], theirs[at]
        ))
    }
}

/// The format of a floating-point number, or of each half of a complex one.
#[derive(Clone, Copy)]
struct Format {
    size: usize,
    is_complex: bool,
    epsilon: f64,
    tiny: f64,
    huge: f64,
}

impl Format {
    /// A `long double` is compared as a `double`.
    fn of(datatype: Datatype) -> Option<Self> {
        let is_complex = matches!(datatype, Float32Complex | Float64Complex | Float128Complex);
        let [epsilon, tiny, huge] = match datatype {
            Float32 | Float32Complex => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
            Float64 | Float64Complex | Float128 | Float128Complex => {
                [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX]
            }
            _ => return None,
        };
        Some(Self {
            size: datatype.size() >> usize::from(is_complex),
            is_complex,
            epsilon,
            tiny,
            huge,
        })
    }

    fn read(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes.chunks_exact(self.size).map(|number| match number.len() {
            4 => pod_read_unaligned::<f32>(number).into(),
            8 => pod_read_unaligned(number),
            _ => pod_read_unaligned::<LongDouble>(number).to_f64(),
        })
    }
}
