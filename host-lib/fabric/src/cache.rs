//! Help for large tables that are read at random.

const LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// `vec![value; length]`, in huge pages where Linux has some to give. With small pages, finding a
/// page costs as much as reading it.
pub(crate) fn in_huge_pages<T: Clone>(value: T, length: usize) -> Vec<T> {
    let mut table = Vec::<T>::with_capacity(length);
    let start = table.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let bytes = (length * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code)]
    if bytes > 0 {
        use rustix::mm::{Advice, madvise};
        // SAFETY: the range lies in the table, and this advice changes no byte of it.
        _ = unsafe { madvise(start.add(skipped).cast(), bytes, Advice::LinuxHugepage) };
    }
    table.resize(length, value);
    table
}

/// Starts to bring `value` into the cache.
#[inline(always)]
pub(crate) fn fetch<T: ?Sized>(value: &T) {
    let (start, length) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    (0..length.div_ceil(LINE)).for_each(|line| fetch_line(start.wrapping_add(line * LINE)));
    if length > align_of_val(value) && align_of_val(value) < LINE {
        fetch_line(start.wrapping_add(length - 1));
    }
}

/// The same for its first line alone.
#[inline(always)]
pub(crate) fn fetch_start<T: ?Sized>(value: &T) {
    fetch_line(std::ptr::from_ref(value).cast());
}

#[inline(always)]
fn fetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code)]
    // SAFETY: a prefetch reads and changes nothing, wherever it points.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    let _ = address;
}
