//! The copy and reduction kernels beside `memcpy`, on one core. Throughput counts output bytes.

use criterion::{Criterion, Throughput};
use plenum_components::{
    Datatype::{self, *},
    Op,
};
use plenum_kernels::Reduction;
use plenum_kernels::{Store, copy, vector_level};
use std::{hint::black_box, time::Duration};

const SIZES: [(&str, usize); 4] =
    [("8B", 8), ("4KiB", 4 << 10), ("128KiB", 128 << 10), ("64MiB", 64 << 20)];

/// Datatype, operation and number of inputs.
const REDUCTIONS: [(Datatype, Op, usize); 17] = [
    (Float32, Op::Sum, 2),
    (Float32, Op::Sum, 4),
    (Float32, Op::Avg, 2),
    (Float32, Op::Max, 2),
    (Float64, Op::Sum, 2),
    (Float64, Op::Min, 2),
    (Float16, Op::Sum, 2),
    (Float16, Op::Sum, 4),
    (Bfloat16, Op::Sum, 2),
    (Bfloat16, Op::Sum, 4),
    (Int8, Op::Max, 2),
    (Int32, Op::Sum, 2),
    (Int32, Op::Land, 2),
    (Int64, Op::Min, 2),
    (Uint64, Op::Bor, 2),
    (Float32Complex, Op::Prod, 2),
    (Float128, Op::Sum, 2),
];

/// An output and four inputs of `bytes` bytes, each starting on a cache line.
fn buffers(memory: &mut Vec<u8>, bytes: usize) -> (*mut u8, [*const u8; 4]) {
    // The extra lines keep the buffers out of each other's cache sets.
    let stride = bytes.next_multiple_of(64) + 5 * 64;
    // As any type of float this is a normal number: subnormal ones would be slow.
    *memory = vec![0xbf; 5 * stride + 64];
    let start = memory.as_ptr().align_offset(64);
    let dst = memory[start..].as_mut_ptr();
    (dst, [1, 2, 3, 4].map(|index| dst.wrapping_add(index * stride).cast_const()))
}

fn measure(criterion: &mut Criterion, label: &str, bytes: usize) {
    let mut memory = Vec::new();
    let (dst, inputs) = buffers(&mut memory, bytes);
    let mut group = criterion.benchmark_group(label);
    group.throughput(Throughput::Bytes(bytes as u64));

    group.bench_function("memcpy", |bencher| {
        // SAFETY: the buffers are distinct and hold `bytes` bytes.
        bencher.iter(|| unsafe { dst.copy_from_nonoverlapping(inputs[0], black_box(bytes)) })
    });
    for (name, store) in [("cached", Store::Cached), ("streaming", Store::Streaming)] {
        if store == Store::Streaming && bytes < 128 << 10 {
            continue;
        }
        group.bench_function(format!("{name}/copy"), |bencher| {
            // SAFETY: as above.
            bencher.iter(|| unsafe { copy(dst, inputs[0], black_box(bytes), store) })
        });
        for (datatype, op, count) in REDUCTIONS {
            let reduction = match Reduction::builtin(datatype, op) {
                Ok(reduction) if datatype.size() <= bytes => reduction.over(count),
                _ => continue,
            };
            group.bench_function(format!("{name}/{op} of {count} {datatype}"), |bencher| {
                // SAFETY: as above.
                bencher.iter(|| unsafe {
                    black_box(&reduction).reduce(dst, &inputs[..count], bytes, store).unwrap()
                })
            });
        }
    }
}

fn main() {
    println!("vector level: {}", vector_level());
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
        .configure_from_args();
    criterion.bench_function("look up a reduction", |bencher| {
        bencher.iter(|| Reduction::builtin(black_box(Float32), black_box(Op::Sum)).is_ok())
    });
    for (label, bytes) in SIZES {
        measure(&mut criterion, label, bytes);
    }
    criterion.final_summary();
}
