//! Copies and hints that steer the processor's caches. Where it has no such instructions, only speed is lost.

/// How a copy stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    /// Straight to memory, so that no line is fetched from its last reader first.
    Uncached,
}

/// Starts to take the line of `value` from other cores.
#[inline]
pub(crate) fn prefetch_for_write<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
    }
    let _ = value;
}

/// Starts to fetch the line of `value`.
#[inline]
pub(crate) fn prefetch_for_read<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
    }
    let _ = value;
}

/// Copies `bytes` to `target`. For lines that another core or main memory holds, this is much
/// faster than the C library's string instruction.
///
/// # Safety
/// `target` has room for `bytes`, and nothing else uses that room.
pub(crate) unsafe fn copy(bytes: &[u8], target: *mut u8, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: the caller's promise, and the processor has the instructions.
        return unsafe { x86::copy(bytes, target, stores) };
    }
    let _ = stores;
    // SAFETY: the caller's promise.
    unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Stores;

    const LINE: usize = 64;

    /// # Safety
    /// As for [`super::copy`].
    #[target_feature(enable = "avx")]
    pub(super) unsafe fn copy(bytes: &[u8], target: *mut u8, stores: Stores) {
        let (head, rest) = bytes.split_at(target.align_offset(LINE).min(bytes.len()));
        let (lines, tail) = rest.as_chunks::<LINE>();
        // SAFETY: the three parts add up to `bytes`, and the lines' target is aligned.
        unsafe {
            target.copy_from_nonoverlapping(head.as_ptr(), head.len());
            let mut to = target.add(head.len()).cast::<__m256i>();
            for line in lines {
                let from = line.as_ptr().cast::<__m256i>();
                let (low, high) = (_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1)));
                if stores == Stores::Cached {
                    _mm256_store_si256(to, low);
                    _mm256_store_si256(to.add(1), high);
                } else {
                    _mm256_stream_si256(to, low);
                    _mm256_stream_si256(to.add(1), high);
                }
                to = to.add(2);
            }
            (to.cast::<u8>()).copy_from_nonoverlapping(tail.as_ptr(), tail.len());
        }
        // Uncached stores are not ordered with later ones.
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_moves_every_length_at_every_alignment_and_no_more() {
        let source: Vec<u8> = (1..=255).cycle().take(300).collect();
        for stores in [Stores::Cached, Stores::Uncached] {
            for (start, length) in (0..64).flat_map(|start| (0..200).map(move |n| (start, n))) {
                let bytes = &source[start % 3..][..length];
                let (mut target, mut expected) = ([0; 300], [0; 300]);
                // SAFETY: the room is this test's own.
                unsafe { copy(bytes, target[start..].as_mut_ptr(), stores) };
                expected[start..][..length].copy_from_slice(bytes);
                assert_eq!(target, expected);
            }
        }
    }
}
