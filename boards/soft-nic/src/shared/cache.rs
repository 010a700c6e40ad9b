//! Tells the processor's caches what is coming. Where it has no such instruction, nothing is lost but speed.

use pioneer_protocol::nic::{SLOT_BYTES, Slot};

use super::mapping::{payload_address, write_payload};

/// Starts to take the line of `value` from other cores.
#[inline(always)]
pub(crate) fn prepare_to_write<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no memory.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
    }
    let _ = value;
}

/// As [`write_payload`], but straight to memory, so that no line is fetched from the reader first.
///
/// # Safety
/// As for [`write_payload`].
pub(crate) unsafe fn write_payload_uncached(slots: &[Slot], bytes: &[u8]) {
    let (lines, rest) = bytes.as_chunks();
    let target = payload_address(slots, 0, bytes.len());
    // SAFETY: the range is checked, slots are aligned to lines, and the caller holds them.
    unsafe {
        write_payload(&slots[lines.len()..], rest);
        stream_lines(target, lines);
    }
}

/// # Safety
/// `target` is aligned to a line, and has room for `lines`.
#[cfg(target_arch = "x86_64")]
unsafe fn stream_lines(target: *mut u8, lines: &[[u8; SLOT_BYTES]]) {
    use std::arch::x86_64::*;

    macro_rules! stream {
        ($lines:ident to $target:ident as $vector:ty, $load:ident, $store:ident) => {{
            let (from, to) = ($lines.as_ptr().cast::<$vector>(), $target.cast::<$vector>());
            for index in 0..size_of_val($lines) / size_of::<$vector>() {
                $store(to.add(index), $load(from.add(index)));
            }
        }};
    }

    #[target_feature(enable = "avx")]
    unsafe fn wide(target: *mut u8, lines: &[[u8; SLOT_BYTES]]) {
        // SAFETY: the promise of `stream_lines`.
        unsafe { stream!(lines to target as __m256i, _mm256_loadu_si256, _mm256_stream_si256) }
    }

    // SAFETY: the caller's promise. The fence puts these stores in order with later ones.
    unsafe {
        if is_x86_feature_detected!("avx") {
            wide(target, lines);
        } else {
            stream!(lines to target as __m128i, _mm_loadu_si128, _mm_stream_si128);
        }
        _mm_sfence();
    }
}

/// # Safety
/// `target` has room for `lines`.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream_lines(target: *mut u8, lines: &[[u8; SLOT_BYTES]]) {
    // SAFETY: the caller's promise.
    unsafe { target.copy_from_nonoverlapping(lines.as_ptr().cast(), size_of_val(lines)) };
}
