//! What all ranks of a call must agree on, packed to travel with every message.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::Buf;
use plenum_components::{Datatype, Kind, Op};

/// Collective, bytes, root, and for reductions the type and operation, in 96 bits.
///
/// It is exact, not a hash, so that a mismatch can be printed with both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Signature {
    /// Collective (4 bits), operation (4), bytes (56).
    call: u64,
    /// Datatype (8 bits), root (24). It is a whole word so that the two travel in registers.
    detail: u64,
}

const NO_TYPE: u8 = 0xff;
const USER_TYPE: u8 = 0xfe;

impl Signature {
    /// `reduction` is `Some(None)` for a user-defined one.
    #[inline(always)]
    pub(crate) fn new(
        kind: Kind,
        bytes: usize,
        root: usize,
        reduction: Option<Option<(Datatype, Op)>>,
    ) -> Self {
        let (datatype, op) = match reduction {
            None => (NO_TYPE, 0),
            Some(None) => (USER_TYPE, 0),
            Some(Some((datatype, op))) => (datatype as u8, op as u8),
        };
        Self {
            call: (kind as u64) << 60 | u64::from(op) << 56 | bytes as u64,
            detail: u64::from(datatype) << 24 | root as u64,
        }
    }

    pub(crate) fn from_words(call: u64, detail: u32) -> Self {
        Self { call, detail: detail.into() }
    }

    pub(crate) fn into_words(self) -> (u64, u32) {
        (self.call, self.detail as u32)
    }

    /// The collective.
    #[inline(always)]
    pub fn kind(self) -> Kind {
        Kind::from_repr((self.call >> 60) as u8).expect("four bits name one of sixteen")
    }

    /// The size that selection goes by.
    pub fn bytes(self) -> usize {
        self.call as usize & Buf::MAX_LEN
    }

    /// Whether the call moves nothing and waits for nobody, as every rank can tell.
    pub fn is_empty(self) -> bool {
        self.bytes() == 0 && !self.kind().is_pairwise() && !self.kind().is_signal()
    }

    /// Whether some rank can finish without hearing from all the others.
    pub fn is_one_way(self) -> bool {
        use Kind::*;
        matches!(
            self.kind(),
            Bcast | Reduce | Fanin | Fanout | Gather | Gatherv | Scatter | Scatterv
        )
    }

    /// The signature for a transfer of `bytes`. A call with no shared size takes the transfer's, so
    /// that the two ends still check each other's counts.
    #[inline(always)]
    pub(crate) fn of_transfer(self, bytes: usize) -> Self {
        if self.kind().is_pairwise() {
            Self { call: self.call | bytes as u64, ..self }
        } else {
            self
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut arguments = Vec::new();
        if self.bytes() > 0 {
            let scope = if self.kind().is_pairwise() { " between the two" } else { "" };
            arguments.push(format!("{} bytes{scope}", self.bytes()));
        }
        let code = (self.detail >> 24) as u8;
        match Datatype::from_repr(code).zip(Op::from_repr((self.call >> 56) as u8 & 0xf)) {
            Some((datatype, op)) => arguments.push(format!("{datatype}, {op}")),
            None if code == USER_TYPE => arguments.push("user-defined".into()),
            None => {}
        }
        if self.is_one_way() {
            arguments.push(format!("root {}", self.detail & 0xff_ffff));
        }
        write!(f, "{}({})", self.kind(), arguments.join(", "))
    }
}
