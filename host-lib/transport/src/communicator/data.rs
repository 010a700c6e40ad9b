//! What can be sent.

use std::slice;

/// A type whose values travel as their bytes: the numbers, and your own plain structs.
///
/// ```
/// use pioneer::communicator::Equivalence;
///
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
///
/// impl Equivalence for Particle {}
/// ```
pub trait Equivalence: bytemuck::Pod {}

macro_rules! equivalences {
    ($($number:ty)*) => { $(impl Equivalence for $number {})* };
}
equivalences!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

/// One value, or a slice, an array or a vector of them.
pub trait Buffer {
    /// The type of its elements.
    type Item: Equivalence;

    /// Its elements.
    fn items(&self) -> &[Self::Item];

    /// Its elements, to be overwritten.
    fn items_mut(&mut self) -> &mut [Self::Item];
}

impl<T: Equivalence> Buffer for T {
    type Item = T;

    fn items(&self) -> &[T] {
        slice::from_ref(self)
    }

    fn items_mut(&mut self) -> &mut [T] {
        slice::from_mut(self)
    }
}

macro_rules! sequence {
    ($sequence:ty $(, $length:ident)?) => {
        impl<T: Equivalence $(, const $length: usize)?> Buffer for $sequence {
            type Item = T;

            fn items(&self) -> &[T] {
                self
            }

            fn items_mut(&mut self) -> &mut [T] {
                self
            }
        }
    };
}
sequence!([T]);
sequence!([T; N], N);
sequence!(Vec<T>);

/// The size of an element. A type of no size does not compile: its messages would have no count.
pub(super) const fn element_size<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "a type of no size cannot be sent") };
    size_of::<T>()
}

#[inline]
pub(super) fn bytes_of<B: Buffer + ?Sized>(buffer: &B) -> &[u8] {
    bytemuck::cast_slice(buffer.items())
}

#[inline]
pub(super) fn bytes_of_mut<B: Buffer + ?Sized>(buffer: &mut B) -> &mut [u8] {
    bytemuck::cast_slice_mut(buffer.items_mut())
}
