//! Large tables that are read at random. With small pages, finding a page costs as much as reading it.

const HUGE_PAGE: usize = 2 << 20;

/// `vec![value; length]`, in huge pages where Linux has some to give.
pub(crate) fn filled<T: Clone>(value: T, length: usize) -> Vec<T> {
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
