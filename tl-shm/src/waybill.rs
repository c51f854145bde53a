//! What a cell holds in place of a long payload.

use crate::{chunks::Loan, shuttles::Shuttle};

/// Where a payload lies, in its receiver's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waybill {
    Loan(Loan),
    Shuttle(Shuttle),
}

impl Waybill {
    /// A loan has a bit that returns it, and a shuttle has none.
    #[inline]
    pub(crate) fn pack(self) -> [u8; 6] {
        let (index, page, bit, flag) = match self {
            Self::Loan(Loan { chunk, page, bit, may_hold }) => (chunk, page, bit, may_hold),
            Self::Shuttle(Shuttle { index, is_foreign }) => (index, 0, 0, is_foreign),
        };
        bytemuck::cast([index, page, u16::from_ne_bytes([bit, flag.into()])])
    }

    /// The waybill at the start of `bytes`.
    #[inline]
    pub(crate) fn unpack(bytes: &[u8]) -> Self {
        let [index, page, terms] = bytemuck::pod_read_unaligned::<[u16; 3]>(&bytes[..6]);
        match terms.to_ne_bytes() {
            [0, flag] => Self::Shuttle(Shuttle { index, is_foreign: flag != 0 }),
            [bit, flag] => Self::Loan(Loan { chunk: index, page, bit, may_hold: flag != 0 }),
        }
    }
}
