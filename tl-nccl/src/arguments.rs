//! What a collective's arguments mean for NCCL.

#![forbid(unsafe_code)]

use plenum_components::{
    Datatype, Kind, Op,
    device::{CallInfo, GpuCall, Pair},
};
use plenum_cuda_sys::nccl::*;

/// NCCL's names for a reduction, if it has it.
pub(crate) fn reduction(what: &CallInfo) -> Option<(ncclDataType_t, ncclRedOp_t)> {
    let datatype = match what.datatype {
        Datatype::Int8 => ncclInt8,
        Datatype::Uint8 => ncclUint8,
        Datatype::Int32 => ncclInt32,
        Datatype::Uint32 => ncclUint32,
        Datatype::Int64 => ncclInt64,
        Datatype::Uint64 => ncclUint64,
        Datatype::Float16 => ncclFloat16,
        Datatype::Bfloat16 => ncclBfloat16,
        Datatype::Float32 => ncclFloat32,
        Datatype::Float64 => ncclFloat64,
        _ => return None,
    };
    let op = match what.op {
        Op::Sum => ncclSum,
        Op::Prod => ncclProd,
        Op::Max => ncclMax,
        Op::Min => ncclMin,
        Op::Avg => ncclAvg,
        _ => return None,
    };
    Some((datatype, op))
}

/// The bytes that an alltoall replaces in place, and so must send from copies.
pub(crate) fn bytes_replaced(call: &GpuCall<'_>, rank: usize) -> usize {
    let is_alltoall = matches!(call.what.kind, Kind::Alltoall | Kind::Alltoallv);
    let others = call.pairs.iter().enumerate().filter(|&(peer, _)| is_alltoall && peer != rank);
    others.filter(|(_, pair)| is_in_place(pair)).map(|(_, pair)| pair.send.len()).sum()
}

pub(crate) fn is_in_place(pair: &Pair) -> bool {
    pair.send.address() == pair.recv.address()
}
