//! Consistent overhead byte stuffing (COBS), which frees the zero byte to delimit packets.
//!
//! Stuffed bytes are the plain ones, with each zero replaced by the distance to the next, and one more
//! such code in front and after each 254 bytes that have no zero. So both directions copy in bulk and
//! touch only the codes. The `cobs` crate goes byte by byte, which took nine tenths of a relay's time;
//! it checks this code in the tests.

/// The code of a full run, after which no zero follows.
const FULL: usize = 0xFF;

/// The most that `len` bytes take when stuffed.
pub(super) const fn max_stuffed_len(len: usize) -> usize {
    1 + len + len / (FULL - 1)
}

/// Stuffs `parts` as one run of bytes, and gives the length; `None` if `wire` is too short.
pub(super) fn stuff(parts: &[&[u8]], wire: &mut [u8]) -> Option<usize> {
    let (mut code_at, mut end) = (0, 1);
    for mut rest in parts.iter().copied() {
        while !rest.is_empty() {
            if end - code_at == FULL {
                wire[code_at] = FULL as u8;
                (code_at, end) = (end, end + 1);
            }
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(FULL - (end - code_at)));
            wire.get_mut(end..end + piece.len())?.copy_from_slice(piece);
            for_each_zero(piece, |at| {
                wire[code_at] = (end + at - code_at) as u8;
                code_at = end + at;
            });
            end += piece.len();
        }
    }
    *wire.get_mut(code_at)? = (end - code_at) as u8;
    Some(end)
}

/// Looks at a word at a time. `memchr` would start afresh at each zero, and numbers have many.
fn for_each_zero(bytes: &[u8], mut found: impl FnMut(usize)) {
    const LOW_BITS: usize = usize::from_ne_bytes([0x7F; _]);
    let (words, tail) = bytes.as_chunks();
    for (number, &word) in words.iter().enumerate() {
        let word = usize::from_le_bytes(word);
        // The top bit of each byte that is zero, and no other bit.
        let mut zeros = !(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS);
        while zeros != 0 {
            found(number * size_of::<usize>() + zeros.trailing_zeros() as usize / 8);
            zeros &= zeros - 1;
        }
    }
    let in_tail = bytes.len() - tail.len()..bytes.len();
    in_tail.filter(|&at| bytes[at] == 0).for_each(found);
}

/// Restores stuffed bytes in place, and gives their length; `None` if a code points past the end.
pub(super) fn unstuff(wire: &mut [u8]) -> Option<usize> {
    // The first `len` bytes are done, and those from `start` to `code_at` have yet to move down.
    let (mut len, mut start, mut code_at) = (0, 1, 0);
    loop {
        let code = usize::from(core::mem::take(wire.get_mut(code_at)?));
        code_at += code;
        if code == 0 || code_at > wire.len() {
            return None;
        }
        if code == FULL || code_at == wire.len() {
            wire.copy_within(start..code_at, len);
            len += code_at - start;
            start = code_at + 1;
            if code_at == wire.len() {
                return Some(len);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;
    use std::vec::Vec;

    use super::*;

    #[test]
    fn both_directions_agree_with_the_cobs_crate_at_every_length_and_density() {
        let mut random = fastrand::Rng::with_seed(1);
        for (len, zeros) in
            (1..800).flat_map(|len| [0.0, 0.004, 0.3, 1.0].map(|zeros| (len, zeros)))
        {
            let byte = |_| {
                if random.f64() < zeros {
                    0
                } else {
                    random.u8(1..)
                }
            };
            let plain: Vec<u8> = (0..len).map(byte).collect();
            let (front, back) = plain.split_at(random.usize(..=len));

            let mut ours = vec![0; max_stuffed_len(len)];
            let end = stuff(&[front, back], &mut ours).unwrap();
            assert!(!ours[..end].contains(&0));
            assert_eq!(stuff(&[&plain], &mut ours.clone()[..end - 1]), None);
            let mut theirs = vec![0; max_stuffed_len(len)];
            let their_end = cobs::encode(&plain, &mut theirs);

            assert_eq!(unstuff(&mut ours.clone()[..end]), Some(len));
            assert_eq!(cobs::decode_in_place(&mut ours[..end]).ok(), Some(len));
            assert_eq!(unstuff(&mut theirs[..their_end]), Some(len));
            assert_eq!((&ours[..len], &theirs[..len]), (&plain[..], &plain[..]));
        }
    }

    #[test]
    fn a_code_that_is_zero_or_points_past_the_end_is_an_error() {
        for mut wire in [vec![], vec![2], vec![2, 7, 0], vec![1, 3, 7]] {
            assert_eq!(unstuff(&mut wire), None);
        }
    }
}
