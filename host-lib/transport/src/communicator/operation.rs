//! How reductions combine elements.

use std::ops::{Add, Mul};

/// Combines elements in a reduction. It must be associative and commutative.
///
/// A [`SystemOperation`] is one, and so is any closure `|a, b| …` of two elements.
pub trait Operation<T> {
    /// Replaces each element of `left` by its combination with the same element of `right`.
    fn combine(&self, left: &mut [T], right: &[T]);
}

impl<T: Copy, F: Fn(T, T) -> T> Operation<T> for F {
    fn combine(&self, left: &mut [T], right: &[T]) {
        for (left, &right) in left.iter_mut().zip(right) {
            *left = self(*left, right);
        }
    }
}

/// The usual operations on numbers. Integers wrap, and `min` and `max` pass over a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemOperation(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Sum,
    Product,
    Min,
    Max,
}

impl SystemOperation {
    /// Adds.
    pub const fn sum() -> Self {
        Self(Kind::Sum)
    }

    /// Multiplies.
    pub const fn product() -> Self {
        Self(Kind::Product)
    }

    /// Keeps the least.
    pub const fn min() -> Self {
        Self(Kind::Min)
    }

    /// Keeps the greatest.
    pub const fn max() -> Self {
        Self(Kind::Max)
    }
}

macro_rules! system_operations {
    ($add:ident, $multiply:ident: $($number:ty)*) => {$(
        impl Operation<$number> for SystemOperation {
            #[inline]
            fn combine(&self, left: &mut [$number], right: &[$number]) {
                match self.0 {
                    Kind::Sum => (|a: $number, b| a.$add(b)).combine(left, right),
                    Kind::Product => (|a: $number, b| a.$multiply(b)).combine(left, right),
                    Kind::Min => <$number>::min.combine(left, right),
                    Kind::Max => <$number>::max.combine(left, right),
                }
            }
        }
    )*};
}
system_operations!(wrapping_add, wrapping_mul: u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
system_operations!(add, mul: f32 f64);
