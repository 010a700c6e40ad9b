//! Consistent overhead byte stuffing (COBS), which frees the zero byte to delimit packets.
//!
//! Stuffed bytes are the plain ones, with each zero replaced by the distance to the next, and one more
//! such code in front and after each 254 bytes that have no zero. So both directions copy in bulk and
//! touch only the codes. The `cobs` crate goes byte by byte, which took nine tenths of a relay's time;
//! it checks this code in the tests.

/// The code of a full run, after which no zero follows.
const FULL: usize = 0xFF;
/// The code of a zero that another zero follows.
const EMPTY: u8 = 1;
/// The bytes that a host looks at together. A run this long is better copied by itself.
#[cfg(not(target_os = "none"))]
const BLOCK: usize = u64::BITS as usize;

/// The most that `len` bytes take when stuffed.
pub(super) const fn max_stuffed_len(len: usize) -> usize {
    1 + len + len / (FULL - 1)
}

/// Stuffs `parts` as one run of bytes, and gives the length; `None` if `wire` is too short.
pub(super) fn stuff(parts: &[&[u8]], wire: &mut [u8]) -> Option<usize> {
    let (mut code_at, mut end) = (0, 1);
    for rest in parts.iter().copied() {
        #[cfg(not(target_os = "none"))]
        let rest = stuff_most((&mut code_at, &mut end), rest, wire)?;
        (code_at, end) = copy_runs(code_at, end, rest, wire, |code_at, end, piece, wire| {
            for_each_zero(piece, |at| {
                wire[*code_at] = (end + at - *code_at) as u8;
                *code_at = end + at;
            });
        })?;
    }
    *wire.get_mut(code_at)? = (end - code_at) as u8;
    (end <= wire.len()).then_some(end)
}

/// Does the work of [`stuff`] faster, until `plain` or `wire` has less than a block left. It moves the
/// last code's place and the end, and gives the rest of `plain`.
#[cfg(not(target_os = "none"))]
#[inline]
fn stuff_most<'a>(
    (code_at, end): (&mut usize, &mut usize),
    mut plain: &'a [u8],
    wire: &mut [u8],
) -> Option<&'a [u8]> {
    while plain.len() >= BLOCK && *end + BLOCK <= wire.len() {
        (*code_at, *end, plain) = stuff_blocks(*code_at, *end, plain, wire);
        // Where zeros are rare it pays to search for each.
        while let count @ BLOCK.. = memchr::memchr(0, plain).unwrap_or(plain.len()) {
            (*code_at, *end) = copy_runs(*code_at, *end, &plain[..count], wire, |_, _, _, _| {})?;
            plain = &plain[count..];
            if let [_zero, after @ ..] = plain
                && *end - *code_at < FULL
            {
                *wire.get_mut(*code_at)? = (*end - *code_at) as u8;
                (*code_at, *end, plain) = (*end, *end + 1, after);
            }
        }
    }
    Some(plain)
}

/// Copies `plain` to `end`, in pieces that at most fill a run, and has `code_zeros` replace the zeros
/// of each. It takes and gives the last code's place and the end.
#[inline]
fn copy_runs(
    mut code_at: usize,
    mut end: usize,
    mut plain: &[u8],
    wire: &mut [u8],
    code_zeros: impl Fn(&mut usize, usize, &[u8], &mut [u8]),
) -> Option<(usize, usize)> {
    while !plain.is_empty() {
        if end - code_at == FULL {
            *wire.get_mut(code_at)? = FULL as u8;
            (code_at, end) = (end, end + 1);
        }
        let piece;
        (piece, plain) = plain.split_at(plain.len().min(FULL - (end - code_at)));
        wire.get_mut(end..end + piece.len())?.copy_from_slice(piece);
        code_zeros(&mut code_at, end, piece, wire);
        end += piece.len();
    }
    Some((code_at, end))
}

/// Does the work of [`stuff`] a block at a time, with vector instructions. It stops behind a block
/// with no zero, or where `plain` or `wire` has less than one left, and gives the last code's place,
/// the end and the rest of `plain`.
#[cfg(not(target_os = "none"))]
fn stuff_blocks<'a>(
    mut code_at: usize,
    mut end: usize,
    mut plain: &'a [u8],
    wire: &mut [u8],
) -> (usize, usize, &'a [u8]) {
    use wide::u8x16;

    while let Some(from) = plain.first_chunk::<BLOCK>()
        && let Some((done, ahead)) = wire.split_at_mut_checked(end)
        && let Some(to) = ahead.first_chunk_mut::<BLOCK>()
    {
        let mut zeros = 0;
        // Each zero becomes `EMPTY`, so that only the last zero of a row needs more work.
        for (number, to) in to.as_chunks_mut().0.iter_mut().enumerate() {
            let vector = u8x16::from_array(from.as_chunks().0[number]);
            zeros |= u64::from(vector.simd_eq(u8x16::ZERO).to_bitmask()) << (16 * number);
            *to = vector.max(u8x16::splat(EMPTY)).to_array();
        }

        let room = FULL - (end - code_at);
        if room < BLOCK && room <= zeros.trailing_zeros() as usize {
            done[code_at] = FULL as u8;
            (code_at, end, plain) = (end + room, end + room + 1, &plain[room..]);
            continue;
        }
        let Some(last) = zeros.checked_ilog2() else {
            return (code_at, end + BLOCK, &plain[BLOCK..]);
        };
        done[code_at] = (end + zeros.trailing_zeros() as usize - code_at) as u8;
        code_at = end + last as usize;
        let mut row_ends = zeros & !(zeros >> 1) & !(1 << last);
        while row_ends != 0 {
            let at = row_ends.trailing_zeros() as usize;
            to[at] = (zeros >> 1 >> at).trailing_zeros() as u8 + 1;
            row_ends &= row_ends - 1;
        }
        (end, plain) = (end + BLOCK, &plain[BLOCK..]);
    }
    (code_at, end, plain)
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

/// Restores one packet from its stuffed bytes, in whatever pieces they arrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Unstuffer {
    /// The stuffed bytes taken so far, and the plain bytes that they gave.
    taken: usize,
    len: usize,
    /// How many bytes come before the next code.
    run: usize,
    /// The next code stands for a zero: it is not the first, and follows no full run.
    zero_follows: bool,
}

impl Unstuffer {
    /// How far it copies ahead of the codes. What lies behind a full run must be copied again.
    const STRIDE: usize = 256;

    pub(super) fn has_begun(&self) -> bool {
        self.taken > 0
    }

    /// How many plain bytes it has written.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether the last code points just past the last byte, as it does in a whole packet.
    pub(super) fn is_whole(&self) -> bool {
        self.run == 0
    }

    /// Takes more bytes, none of them zero; `None` if all so far are more than `plain` is long.
    pub(super) fn feed(mut self, mut wire: &[u8], plain: &mut [u8]) -> Option<Self> {
        self.taken += wire.len();
        if self.taken > plain.len() {
            return None;
        }
        while !wire.is_empty() {
            #[cfg(not(target_os = "none"))]
            self.take_long_runs(&mut wire, plain);
            let most = match self.zero_follows {
                true => Self::STRIDE,
                false => self.run,
            };
            let from = &wire[..wire.len().min(most)];
            let to = &mut plain[self.len..][..from.len()];
            to.copy_from_slice(from);
            let code_at = self.restore_zeros(from, to);
            let count = code_at.min(from.len());
            (self.len, self.run, wire) = (self.len + count, code_at - count, &wire[count..]);

            if let (0, false, [code, rest @ ..]) = (self.run, self.zero_follows, wire) {
                let code = usize::from(*code);
                (self.run, self.zero_follows, wire) = (code - 1, code != FULL, rest);
            }
        }
        Some(self)
    }

    /// Takes one run after another for as long as they are long, each in a copy of a fixed length.
    #[cfg(not(target_os = "none"))]
    #[inline]
    fn take_long_runs(&mut self, wire: &mut &[u8], plain: &mut [u8]) {
        while let Some(from) = wire.first_chunk::<{ Self::STRIDE }>()
            && let Some(to) = plain[self.len..].first_chunk_mut::<{ Self::STRIDE }>()
        {
            let run = usize::from(self.run as u8);
            let code = usize::from(from[run]);
            if run + code < BLOCK / 2 {
                return;
            }
            *to = *from;
            to[run] = 0;
            self.len += run + usize::from(self.zero_follows);
            (self.run, self.zero_follows, *wire) = (code - 1, code != FULL, &wire[run + 1..]);
        }
    }

    /// Clears the codes in `copy` up to the end of a full run, and gives the next code's place.
    fn restore_zeros(&mut self, wire: &[u8], copy: &mut [u8]) -> usize {
        const WORD: usize = size_of::<usize>();
        let is_empty =
            |word: &[u8; WORD]| usize::from_ne_bytes(*word) == usize::from_ne_bytes([EMPTY; WORD]);
        let mut at = self.run;
        while let Some(&code) = wire.get(at) {
            // Each code waits for the load of the one before, so rows of zeros go by the word.
            let words = wire[at..].as_chunks().0;
            if words.first().is_some_and(is_empty) {
                let count = WORD * words.iter().take_while(|word| is_empty(word)).count();
                copy[at..][..count].fill(0);
                at += count;
                continue;
            }
            copy[at] = 0;
            at += usize::from(code);
            if usize::from(code) == FULL {
                self.zero_follows = false;
                break;
            }
        }
        at
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;
    use std::vec::Vec;

    use super::*;

    /// Feeds `wire` in pieces of at most `piece` bytes.
    fn unstuff(wire: &[u8], piece: usize) -> Option<Vec<u8>> {
        let mut plain = vec![0xAA; wire.len()];
        let feed = |state: Unstuffer, piece| state.feed(piece, &mut plain);
        let state = wire.chunks(piece).try_fold(Unstuffer::default(), feed)?;
        state.is_whole().then(|| plain[..state.len()].to_vec())
    }

    fn check_against_cobs_crate(plain: &[u8], random: &mut fastrand::Rng) {
        let (front, back) = plain.split_at(random.usize(..=plain.len()));
        let mut ours = vec![0; max_stuffed_len(plain.len()) + random.usize(..100)];
        let end = stuff(&[front, back], &mut ours).unwrap();
        assert_eq!(stuff(&[plain], &mut ours.clone()[..end - 1]), None);

        let mut theirs = vec![0; ours.len()];
        let their_end = cobs::encode(plain, &mut theirs);
        // A packet that ends with a full run may have one more code, which stands for nothing.
        assert!(matches!(theirs[end..their_end], [] | [EMPTY]));
        assert_eq!(ours[..end], theirs[..end]);
        for piece in [1, random.usize(2..300), end] {
            assert_eq!(unstuff(&ours[..end], piece).unwrap(), plain);
            assert_eq!(unstuff(&theirs[..their_end], piece).unwrap(), plain);
        }
    }

    #[test]
    fn both_directions_agree_with_the_cobs_crate_at_every_length_and_density() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 1..800 {
            // Plain ones look like the codes of a row of zeros.
            for (zeros, most) in [(0.0, 255), (0.004, 255), (0.3, 255), (0.9, 1), (1.0, 1)] {
                let byte = |_| u8::from(random.f64() >= zeros) * random.u8(1..=most);
                let plain: Vec<u8> = (0..len).map(byte).collect();
                check_against_cobs_crate(&plain, &mut random);
            }
        }
    }

    #[test]
    fn a_run_that_is_nearly_or_just_full_may_end_anywhere_in_a_block() {
        let mut random = fastrand::Rng::with_seed(2);
        for (before, run) in (0..130).flat_map(|before| (252..257).map(move |run| (before, run))) {
            let plain = [vec![0; before], vec![1; run], vec![0; 70]].concat();
            check_against_cobs_crate(&plain, &mut random);
        }
    }

    #[test]
    fn a_code_that_points_past_the_end_is_an_error() {
        for wire in [&[2][..], &[1, 3, 7], &[0xFF, 7]] {
            assert_eq!(unstuff(wire, wire.len()), None);
        }
    }

    #[test]
    fn more_stuffed_bytes_than_the_buffer_holds_are_refused() {
        let mut plain = [0; 3];
        let state = Unstuffer::default().feed(&[4, 7, 7], &mut plain).unwrap();
        assert_eq!(state.feed(&[7], &mut plain), None);
    }
}
