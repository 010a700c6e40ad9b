//! Frames, routes and paths at their edges.

use pioneer_protocol::datagram::{Message, Path};
use pioneer_protocol::frame::Header;
use pioneer_protocol::management::{Name, PortSet, Reply};
use pioneer_protocol::token::{ChannelId, Request};
use pioneer_protocol::{
    Datagram, Epoch, Frame, Generation, Hop, HostId, LaneId, PortId, Route, RouteTooLong, Token,
    WireError,
};

use crate::golden::golden;

#[test]
fn a_frame_with_any_one_bit_flipped_is_rejected() {
    let good = golden("frame.padded");
    // The one exception is the same end-of-frame delimiter at the other running disparity.
    let disparity = 8 * (good.len() - 3) + 5;
    for bit in 0..8 * good.len() {
        let mut bytes = good.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Frame::parse(&bytes).is_ok(), bit == disparity, "bit {bit}");
    }
}

#[test]
fn a_frame_that_cannot_be_written_says_why() {
    let mut buffer = [0; 2 * Frame::MAX_LEN];
    let header = Header::default();
    assert_eq!(
        Frame::write(&mut buffer, header, &[0; 2113]),
        Err(WireError::Length)
    );
    assert_eq!(
        Frame::write(&mut buffer[..39], header, &[0]),
        Err(WireError::NoRoom)
    );
    let beyond_24_bits = Header {
        source: HostId(1 << 24),
        ..header
    };
    assert_eq!(
        Frame::write(&mut buffer, beyond_24_bits, &[]),
        Err(WireError::Malformed)
    );
}

#[test]
fn captured_frame_reads_as_the_frame_on_the_wire() {
    for is_first in [true, false] {
        let header = Header {
            is_first,
            ..Header::default()
        };
        let mut wire = [0; Frame::len_for(5)];
        Frame::write(&mut wire, header, b"hello").unwrap();
        let mut captured = wire;
        Frame::relabel_for_capture(&mut captured);
        assert!(captured[..4] != wire[..4] && captured[4..] == wire[4..]);
        let frame = Frame::parse(&captured).unwrap();
        assert_eq!((frame.header(), frame.payload()), (header, &b"hello"[..]));
    }
}

#[test]
fn padding_longer_than_the_payload_is_rejected() {
    let mut bytes = [0; Frame::MIN_LEN];
    Frame::write(&mut bytes, Header::default(), &[]).unwrap();
    bytes[15] |= 3;
    let crc = crc32fast::hash(&bytes[4..28]);
    bytes[28..32].copy_from_slice(&crc.to_le_bytes());
    assert_eq!(Frame::parse(&bytes), Err(WireError::Malformed));
}

#[test]
fn the_longest_token_is_exactly_the_stated_length() {
    let request = Request {
        source: HostId(u32::MAX),
        destination: HostId(u32::MAX),
        epoch: Epoch(u32::MAX),
        classes: u8::MAX,
        route: Route::from_hops([Hop::default(); Route::MAX_HOPS]).unwrap(),
    };
    let channel = ChannelId {
        lane: LaneId(u8::MAX),
        generation: Generation(u16::MAX),
    };
    assert_eq!(
        Token::Pioneer(channel, request).encode(&mut [0; 999]),
        Ok(Token::MAX_LEN)
    );
}

#[test]
fn the_longest_replies_fit_in_a_datagram() {
    let largest_u64 = [0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x01];
    let counters = [&[0, 0, 3, 0, 4][..], &largest_u64.repeat(14)].concat();
    let port = [
        &[
            0, 0, 3, 0, 3, 0, 1, 0, 0, 0xFF, 0xFF, 3, 0, 0, 0xFF, 0xFF, 3,
        ][..],
        &largest_u64.repeat(10),
    ]
    .concat();
    let Message::Reply(_, Reply::Identity(mut identity)) =
        Datagram::decode(&golden("datagram.reply.identity"))
            .unwrap()
            .message
    else {
        panic!("the golden identity is something else");
    };
    identity.name = Name::new(&"n".repeat(Name::MAX_LEN));
    identity.up = (0..=u8::MAX).map(PortId).collect();
    (identity.epoch, identity.mark) = (Epoch(u32::MAX), u32::MAX);

    let decoded = [counters, port].map(|bytes| match Datagram::decode(&bytes).unwrap().message {
        Message::Reply(_, reply) => reply,
        other => panic!("{other:?} is no reply"),
    });
    for reply in decoded.into_iter().chain([Reply::Identity(identity)]) {
        let path = Path::new([PortId(0); Route::MAX_HOPS]).unwrap();
        let datagram = Datagram {
            path,
            message: Message::Reply(u32::MAX, reply),
        };
        assert!(
            datagram.encode(&mut [0; Datagram::MAX_LEN]).is_ok(),
            "{datagram:?}"
        );
    }
}

#[test]
fn a_route_that_is_too_long_is_an_error() {
    assert_eq!(Route::from_hops([Hop::default(); 65]), Err(RouteTooLong));
    assert_eq!(Path::new([PortId(0); 65]), Err(RouteTooLong));
    let on_the_wire = [&[0, 0, 0, 0, 0, 0, 1, 65][..], &[0; 130]].concat();
    assert_eq!(Token::decode(&on_the_wire), Err(WireError::Malformed));
}

#[test]
fn bytes_after_a_message_are_an_error() {
    let bytes = [golden("token.grant"), vec![0]].concat();
    assert_eq!(Token::decode(&bytes), Err(WireError::Length));
}

#[test]
fn a_long_name_is_cut_between_characters() {
    let fitting = "n".repeat(Name::MAX_LEN - 1);
    assert_eq!(Name::new(&format!("{fitting}é")).as_str(), fitting);
}

#[test]
fn a_path_records_the_way_back() {
    let mut path = Path::new([1, 2, 3].map(PortId)).unwrap();
    let left_by = [7, 8, 9, 10].map(|arrival| path.advance(PortId(arrival)).map(|port| port.0));
    assert_eq!(left_by, [Some(1), Some(2), Some(3), None]);
    assert!(path.has_arrived());
    assert_eq!(Ok(path.reversed()), Path::new([9, 8, 7].map(PortId)));
}

#[test]
fn a_port_set_lists_its_ports_in_order() {
    let set: PortSet = [255, 0, 32, 31].map(PortId).into_iter().collect();
    assert_eq!(set.iter().collect::<Vec<_>>(), [0, 31, 32, 255].map(PortId));
    assert!(set.contains(PortId(31)) && !set.contains(PortId(30)));
}
