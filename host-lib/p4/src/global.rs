//! Global operations.

use std::ffi::{c_int, c_void};

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};
use pioneer::communicator::{Communicator, Equivalence, Operation};

use crate::error::{Result, natural};
use crate::memory;
use crate::session::in_job;

/// Combines the elements at its second argument into those at its first.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Combiner(unsafe extern "C" fn(*mut c_void, *const c_void, c_int));

impl<T> Operation<T> for Combiner {
    fn combine(&self, left: &mut [T], right: &[T]) {
        let count = left.len() as c_int;
        // SAFETY: both have `count` elements of the size that the caller named with the function.
        unsafe { self.0(left.as_mut_ptr().cast(), right.as_ptr().cast(), count) }
    }
}

/// Reduces elements that have the size of `T`.
fn reduce<T: Equivalence>(
    world: &Communicator,
    bytes: &mut [u8],
    combiner: Combiner,
) -> Result<()> {
    let own: Vec<T> = pod_collect_to_vec(bytes);
    let mut result = own.clone();
    world.all_reduce_into(&own, &mut result, combiner)?;
    bytes.copy_from_slice(cast_slice(&result));
    Ok(())
}

/// Reduces `count` elements of any size: every process gathers them all, and folds them in order.
fn fold(world: &Communicator, bytes: &mut [u8], count: c_int, combiner: Combiner) -> Result<()> {
    // Whole words of the largest kind, so that each process's part is aligned for any C type.
    let own: Vec<u128> = pod_collect_to_vec(bytes);
    let mut all = vec![0; own.len() * world.size()];
    world.all_gather_into(&own, &mut all)?;
    let (total, rest) = all.split_at_mut(own.len());
    for part in rest.chunks(own.len().max(1)) {
        // SAFETY: both hold `count` of the caller's elements.
        unsafe { combiner.0(total.as_mut_ptr().cast(), part.as_ptr().cast(), count) };
    }
    bytes.copy_from_slice(&cast_slice_mut(total)[..bytes.len()]);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn p4_global_op(
    _kind: c_int,
    data: *mut c_void,
    count: c_int,
    size: c_int,
    combiner: Option<Combiner>,
    _data_type: c_int,
) -> c_int {
    in_job("p4_global_op", |world| {
        let combiner = combiner.ok_or("the operation is null")?;
        let length = natural("nelem", count)? * natural("size", size)?;
        // SAFETY: the caller's data has that many elements of that size.
        let bytes = unsafe { &mut *memory::checked(data, length)? };
        match size {
            4 => reduce::<u32>(world, bytes, combiner),
            8 => reduce::<u64>(world, bytes, combiner),
            16 => reduce::<u128>(world, bytes, combiner),
            _ => fold(world, bytes, count, combiner),
        }
        .map(|()| 0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn p4_global_barrier(_kind: c_int) {
    in_job("p4_global_barrier", |world| {
        Ok(world.barrier().map(|()| 0)?)
    });
}

macro_rules! operations {
    ($number:ty; $($name:ident = $combine:expr,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(left: *mut $number, right: *const $number, count: c_int) {
            let combine: fn($number, $number) -> $number = $combine;
            for at in 0..usize::try_from(count).unwrap_or(0) {
                // SAFETY: the caller gives `count` elements at both.
                unsafe { *left.add(at) = combine(*left.add(at), *right.add(at)) };
            }
        }
    )*};
}

operations! { c_int;
    p4_int_sum_op = c_int::wrapping_add,
    p4_int_mult_op = c_int::wrapping_mul,
    p4_int_max_op = c_int::max,
    p4_int_min_op = c_int::min,
    p4_int_absmax_op = |a, b| a.saturating_abs().max(b.saturating_abs()),
    p4_int_absmin_op = |a, b| a.saturating_abs().min(b.saturating_abs()),
}

operations! { f32;
    p4_flt_sum_op = |a, b| a + b,
    p4_flt_mult_op = |a, b| a * b,
    p4_flt_max_op = f32::max,
    p4_flt_min_op = f32::min,
    p4_flt_absmax_op = |a, b| a.abs().max(b.abs()),
    p4_flt_absmin_op = |a, b| a.abs().min(b.abs()),
}

operations! { f64;
    p4_dbl_sum_op = |a, b| a + b,
    p4_dbl_mult_op = |a, b| a * b,
    p4_dbl_max_op = f64::max,
    p4_dbl_min_op = f64::min,
    p4_dbl_absmax_op = |a, b| a.abs().max(b.abs()),
    p4_dbl_absmin_op = |a, b| a.abs().min(b.abs()),
}
