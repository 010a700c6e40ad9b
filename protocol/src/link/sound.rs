//! A packet's CRC over a sound frame, found without reading the frame.
//!
//! A frame ends with the CRC of what lies behind its start delimiter, and bytes that are followed by
//! their own CRC always leave the same remainder. So the packet's CRC depends only on what comes
//! before them, and on the length. A sender need not read a frame that it has just made or checked,
//! and a receiver that finds this CRC has checked the frame's too. That halves a relay's passes.

use crate::Frame;

/// The frames that this works for: the longest, of which streams consist.
pub(super) const FRAME_LEN: usize = Frame::MAX_LEN;
/// What a frame's own CRC leaves out of its packet's front: the header, the lane and a delimiter.
pub(super) const FRONT_LEN: usize = 12;
const DELIMITER_LEN: usize = 4;

const POLYNOMIAL: u32 = 0xEDB8_8320;
/// The CRC of a packet whose front is all zeros, and whose frame is sound and ends as ours do.
const WITH_NO_FRONT: u32 = 0xBB63_FFD9;

/// What each value of each half byte of the front changes in that.
static CHANGES: [[u32; 16]; 2 * FRONT_LEN] = {
    let mut changes = [[0; 16]; 2 * FRONT_LEN];
    let bits = 8 * (FRONT_LEN + FRAME_LEN - DELIMITER_LEN);
    let (mut change, mut bit) = (POLYNOMIAL, bits);
    while bit > 0 {
        bit -= 1;
        let mut value = 0;
        while bit < 8 * FRONT_LEN && value < 16 {
            changes[bit / 4][value] ^= change * (value as u32 >> (bit % 4) & 1);
            value += 1;
        }
        change = (change >> 1) ^ (POLYNOMIAL * (change & 1));
    }
    changes
};

/// The CRC of a packet that starts with `front`, which ends with a sound frame's start delimiter.
#[inline]
pub(super) fn crc(front: &[u8; FRONT_LEN]) -> u32 {
    let changes = front.iter().zip(CHANGES.as_chunks().0);
    changes.fold(WITH_NO_FRONT, |crc, (&byte, [low, high])| {
        crc ^ low[usize::from(byte & 0xF)] ^ high[usize::from(byte >> 4)]
    })
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;

    use super::*;
    use crate::codec::crc32;
    use crate::frame::Header;
    use crate::link::{Config, Event, Link};
    use crate::token::Role;
    use crate::{Instant, LaneId};

    #[test]
    fn a_link_vouches_for_a_frame_only_if_its_own_crc_is_right() {
        let (now, config) = (
            Instant::ZERO,
            Config::new(Role::Nic, 1, Frame::MAX_PAYLOAD as u16),
        );
        let mut links = [1, 2].map(|seed| Link::new(config, vec![0; config.memory()], seed));
        let mut arrived = vec![];
        let mut exchange = |links: &mut [Link<_>; 2]| {
            for _ in 0..6 {
                let ([near, far], mut sound) = (&mut *links, None);
                let event = far.receive_checked(now, &mut near.output(now), &mut sound);
                if let Some(Event::Frame(lane, bytes)) = event {
                    arrived.push((bytes.to_vec(), sound.is_some()));
                    far.free_buffer(lane);
                }
                near.consume_output(usize::MAX);
                links.swap(0, 1);
            }
        };
        let mut good = [0; FRAME_LEN];
        Frame::write(&mut good, Header::default(), &[7; Frame::MAX_PAYLOAD]).unwrap();
        let (mut damaged, mut other_end) = (good, good);
        damaged[100] ^= 1;
        other_end[FRAME_LEN - 3] = 0xB5;

        while !(links[0].is_up() && links[1].is_up()) {
            let [near, far] = &mut links;
            let mut bytes = near.output(now);
            while !bytes.is_empty() {
                far.receive(now, &mut bytes);
            }
            near.consume_output(usize::MAX);
            links.swap(0, 1);
        }
        for frame in [&good, &damaged, &other_end] {
            match Frame::parse(frame) {
                Ok(frame) => links[0].send_checked(LaneId(0), frame).unwrap(),
                Err(_) => links[0].send_frame(LaneId(0), frame).unwrap(),
            }
            exchange(&mut links);
        }
        let expected = [(good, true), (damaged, false), (other_end, false)];
        assert_eq!(
            arrived,
            expected.map(|(frame, is_sound)| (frame.to_vec(), is_sound))
        );
        assert_eq!(links[0].counters().retransmits, 0);
    }

    #[test]
    fn it_is_the_crc_of_the_whole_packet_unless_the_frame_is_damaged() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let (mut packet, mut payload) = ([0; 8 + FRAME_LEN], [0; Frame::MAX_PAYLOAD]);
            random.fill(&mut packet);
            random.fill(&mut payload);
            let header = Header {
                offset: random.u64(..),
                is_first: random.bool(),
                ..Header::default()
            };
            let payload = &payload[random.usize(..4)..];
            Frame::write(&mut packet[8..], header, payload).unwrap();
            let shortcut = crc(packet.first_chunk().unwrap());
            assert_eq!(shortcut, crc32(&[&packet]));

            packet[random.usize(FRONT_LEN..8 + FRAME_LEN)] ^= 1 << random.u8(..8);
            assert_ne!(shortcut, crc32(&[&packet]));
        }
    }
}
