//! Help for large tables that are read at random.

use aligned_vec::{AVec, RuntimeAlign};

const LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// A vector that starts on a cache line.
pub type Table<T> = AVec<T, RuntimeAlign>;

/// A table of `length` items, in huge pages where it is large and Linux has some to give. With small
/// pages, finding a page costs as much as reading it.
pub fn table<T>(length: usize, mut item: impl FnMut() -> T) -> Table<T> {
    let bytes = length * size_of::<T>();
    let page = if bytes < HUGE_PAGE / 4 {
        LINE
    } else {
        HUGE_PAGE
    };
    let bytes = bytes.next_multiple_of(page);
    let mut table = Table::<T>::with_capacity(page, bytes.div_ceil(size_of::<T>()));
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code)]
    if page == HUGE_PAGE {
        use rustix::mm::{Advice, madvise};
        // SAFETY: the range lies in the table, and this advice changes no byte of it.
        _ = unsafe { madvise(table.as_mut_ptr().cast(), bytes, Advice::LinuxHugepage) };
    }
    (0..length).for_each(|_| table.push(item()));
    table
}

/// Starts to bring `value` into the cache.
#[inline(always)]
pub fn fetch<T: ?Sized>(value: &T) {
    let (start, length) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value));
    (0..length.div_ceil(LINE)).for_each(|line| fetch_line(start.wrapping_add(line * LINE)));
    if length > align_of_val(value) && align_of_val(value) < LINE {
        fetch_line(start.wrapping_add(length - 1));
    }
}

/// The same for the first line of an item, which need not exist.
#[inline(always)]
pub fn fetch_at<T>(items: &[T], index: usize) {
    fetch_line(items.as_ptr().wrapping_add(index).cast());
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
