//! What an atomic operation does to the target's integers.

use std::ffi::c_int;

use serde::{Deserialize, Serialize};

use crate::abi::*;
use crate::{Errno, Outcome};

/// libfabric's three atomic calls, each with its own operations.
#[derive(Clone, Copy)]
pub(crate) enum Family {
    Update,
    Fetch,
    Compare,
}

/// An operation on one type of integer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Arithmetic {
    datatype: c_int,
    operation: c_int,
}

impl Arithmetic {
    /// The most integers in one call.
    pub(crate) const MAX_COUNT: usize = 512;

    pub(crate) fn new(family: Family, datatype: c_int, operation: c_int) -> Outcome<Self> {
        let offered = match family {
            Family::Update => matches!(operation, FI_MIN..=FI_BXOR | FI_ATOMIC_WRITE),
            Family::Fetch => matches!(operation, FI_MIN..=FI_ATOMIC_WRITE),
            Family::Compare => matches!(operation, FI_CSWAP..=FI_MSWAP),
        };
        if !offered || !(FI_INT8..=FI_UINT64).contains(&datatype) {
            return Err(Errno(FI_EOPNOTSUPP));
        }
        Ok(Self {
            datatype,
            operation,
        })
    }

    /// The bytes in one integer.
    pub(crate) fn width(self) -> usize {
        1 << (self.datatype / 2)
    }

    pub(crate) fn only_reads(self) -> bool {
        self.operation == FI_ATOMIC_READ
    }

    /// Updates `target`. An operand that the operation does not use may be empty.
    pub(super) fn apply(self, target: &mut [u8], operands: &[u8], comparands: &[u8]) {
        let width = self.width();
        let (mut operands, mut comparands) = (operands.chunks(width), comparands.chunks(width));
        for target in target.chunks_exact_mut(width) {
            let operand = operands.next().map_or(0, |bytes| self.widen(bytes));
            let comparand = comparands.next().map_or(0, |bytes| self.widen(bytes));
            if let Some(result) = self.combine(self.widen(target), operand, comparand) {
                target.copy_from_slice(&result.to_le_bytes()[..width]);
            }
        }
    }

    fn widen(self, bytes: &[u8]) -> i128 {
        let signed = self.datatype % 2 == 0;
        let negative = signed && bytes.last().is_some_and(|top| top & 0x80 != 0);
        let mut wide = [if negative { 0xff } else { 0 }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        i128::from_le_bytes(wide)
    }

    /// The target's new value, unless it stays as it is.
    fn combine(self, target: i128, operand: i128, comparand: i128) -> Option<i128> {
        let (is_set, sets) = (target != 0, operand != 0);
        match self.operation {
            FI_MIN => Some(target.min(operand)),
            FI_MAX => Some(target.max(operand)),
            FI_SUM => Some(target + operand),
            FI_PROD => Some(target.wrapping_mul(operand)),
            FI_LOR => Some((is_set || sets).into()),
            FI_LAND => Some((is_set && sets).into()),
            FI_LXOR => Some((is_set != sets).into()),
            FI_BOR => Some(target | operand),
            FI_BAND => Some(target & operand),
            FI_BXOR => Some(target ^ operand),
            FI_ATOMIC_WRITE => Some(operand),
            FI_CSWAP => (comparand == target).then_some(operand),
            FI_CSWAP_NE => (comparand != target).then_some(operand),
            FI_CSWAP_LE => (comparand <= target).then_some(operand),
            FI_CSWAP_LT => (comparand < target).then_some(operand),
            FI_CSWAP_GE => (comparand >= target).then_some(operand),
            FI_CSWAP_GT => (comparand > target).then_some(operand),
            FI_MSWAP => Some((operand & comparand) | (target & !comparand)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FI_UINT8: c_int = FI_INT8 + 1;

    fn applied(family: Family, datatype: c_int, operation: c_int, bytes: [u8; 3]) -> u8 {
        let [target, operand, comparand] = bytes;
        let mut target = [target];
        let arithmetic = Arithmetic::new(family, datatype, operation).unwrap();
        arithmetic.apply(&mut target, &[operand], &[comparand]);
        target[0]
    }

    #[test]
    fn order_follows_the_sign_of_the_type() {
        assert_eq!(applied(Family::Update, FI_INT8, FI_MAX, [0xff, 1, 0]), 1);
        assert_eq!(applied(Family::Update, FI_UINT8, FI_MAX, [255, 1, 0]), 255);
    }

    #[test]
    fn each_integer_wraps_without_touching_the_next() {
        let sum = Arithmetic::new(Family::Update, FI_UINT64, FI_SUM).unwrap();
        let mut target = [u64::MAX, 5].map(u64::to_le_bytes).concat();
        sum.apply(&mut target, &[2, 1].map(u64::to_le_bytes).concat(), &[]);
        assert_eq!(target, [1, 6].map(u64::to_le_bytes).concat());
    }

    #[test]
    fn a_swap_has_the_comparand_on_the_left() {
        assert_eq!(applied(Family::Compare, FI_INT8, FI_CSWAP_LT, [5, 9, 4]), 9);
        assert_eq!(applied(Family::Compare, FI_INT8, FI_CSWAP_LT, [5, 9, 6]), 5);
    }

    #[test]
    fn an_operation_of_another_family_is_refused() {
        assert!(Arithmetic::new(Family::Update, FI_INT8, FI_ATOMIC_READ).is_err());
        assert!(Arithmetic::new(Family::Fetch, FI_INT8, FI_CSWAP).is_err());
        assert!(Arithmetic::new(Family::Fetch, FI_UINT64 + 1, FI_SUM).is_err());
    }
}
