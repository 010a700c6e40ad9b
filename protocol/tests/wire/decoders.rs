//! Any bytes give a value or an error, never a panic; and a value survives the round trip.

use pioneer_protocol::frame::Header;
use pioneer_protocol::link::Event;
use pioneer_protocol::{Datagram, Frame, HostId, Instant, Token};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::golden;
use crate::peer::Peer;

/// Plain noise rarely gets past a first check, so most inputs are good messages with a few changes.
fn bytes_like(kind: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
    let samples = golden::lines().filter(|(name, _)| name.starts_with(kind));
    let samples: Vec<_> = samples.map(|(_, bytes)| bytes).collect();
    let changes = vec((any::<Index>(), any::<u8>(), 0..4), 0..4);
    let changed = (select(samples), changes).prop_map(|(mut bytes, changes)| {
        for (place, byte, how) in changes {
            let at = place.index(bytes.len());
            match how {
                0 => bytes.insert(at, byte),
                1 => bytes.truncate(at + 1),
                _ => bytes[at] = byte,
            }
        }
        bytes
    });
    prop_oneof![3 => changed, 1 => vec(any::<u8>(), 0..80)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn token(bytes in bytes_like("token")) {
        if let Ok(token) = Token::decode(&bytes) {
            let mut again = [0; Token::MAX_LEN];
            let len = token.encode(&mut again)?;
            prop_assert_eq!(Token::decode(&again[..len]), Ok(token));
        }
    }

    #[test]
    fn datagram(bytes in bytes_like("datagram")) {
        if let Ok(datagram) = Datagram::decode(&bytes) {
            let mut again = [0; Datagram::MAX_LEN];
            let len = datagram.encode(&mut again)?;
            prop_assert_eq!(Datagram::decode(&again[..len]), Ok(datagram));
        }
    }

    #[test]
    fn frame(mut bytes in bytes_like("frame"), mend_crc: bool) {
        if let (true, Some(end @ 4..)) = (mend_crc, bytes.len().checked_sub(8)) {
            let crc = crc32fast::hash(&bytes[4..end]);
            bytes[end..end + 4].copy_from_slice(&crc.to_le_bytes());
        }
        if let Ok(frame) = Frame::parse(&bytes) {
            let mut buffer = [0; Frame::MAX_LEN];
            let again = Frame::write(&mut buffer, frame.header(), frame.payload())?;
            prop_assert_eq!((again.header(), again.payload()), (frame.header(), frame.payload()));
        }
    }

    #[test]
    fn written_frame(
        hosts in [0..1_u32 << 24, 0..1 << 24],
        offset: u64,
        is_first: bool,
        len in 0..=Frame::MAX_PAYLOAD,
    ) {
        let [source, destination] = hosts.map(HostId);
        let (header, payload) = (Header { source, destination, offset, is_first }, vec![7; len]);
        let mut buffer = [0; Frame::MAX_LEN];
        let frame = Frame::parse(Frame::write(&mut buffer, header, &payload)?.as_bytes())?;
        prop_assert_eq!((frame.header(), frame.payload()), (header, &payload[..]));
    }

    #[test]
    fn noise_on_a_link_delivers_nothing(noise in vec(any::<u8>(), 0..700)) {
        let mut peer = Peer::connected();
        let mut rest = &noise[..];
        while !rest.is_empty() {
            prop_assert_eq!(peer.link.receive(Instant::ZERO, &mut rest), None);
        }
        prop_assert!(peer.link.is_up());
    }

    #[test]
    fn well_sealed_nonsense_on_a_link(
        packets in vec((any::<u8>(), 0..3_u16, 0..3_u16, bytes_like("")), 1..4),
    ) {
        let mut peer = Peer::connected();
        peer.link.send_token(&Token::Grant(Default::default()));
        let mut is_up = true;
        for (flags, sequence, ack, body) in packets {
            peer.send(flags & 0xF7, sequence, ack, &body, |event| is_up &= event != Event::Down);
            prop_assert_eq!(peer.link.is_up(), is_up);
        }
    }
}
