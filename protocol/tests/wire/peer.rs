//! A far end that the test plays by hand, from the specification, and that may break its rules.

use pioneer_protocol::link::{Config, Event, Link};
use pioneer_protocol::token::{ChannelId, Role};
use pioneer_protocol::{Instant, LaneId, Token};

use crate::golden::golden;

const TOKEN: u8 = 2;
const FRAME: u8 = 3;
const DATAGRAM: u8 = 4;
const CREDIT: u8 = 5;

pub(crate) struct Peer {
    pub(crate) link: Link<Vec<u8>>,
    nonce: [u8; 4],
}

impl Peer {
    fn new() -> Self {
        let config = Config::new(Role::Switch, 4, 512);
        let mut link = Link::new(config, vec![0; config.memory()], 1);
        let mut hello = link.output(Instant::ZERO)[1..].to_vec();
        cobs::decode_in_place(&mut hello).unwrap();
        let nonce = hello[2..6].try_into().unwrap();
        Self { link, nonce }
    }

    pub(crate) fn connected() -> Self {
        let mut peer = Self::new();
        peer.greet(1, peer.nonce, 4);
        assert!(peer.link.is_up());
        peer
    }

    fn greet(&mut self, version: u8, echo: [u8; 4], lanes: u8) {
        let hello = [
            &[0, version, 9, 9, 9, 9][..],
            &echo,
            &[0, 1, lanes, 0x80, 4, 2],
        ];
        self.seal(hello.concat(), |_| {});
    }

    pub(crate) fn send(
        &mut self,
        flags: u8,
        sequence: u16,
        ack: u16,
        body: &[u8],
        see: impl FnMut(Event),
    ) {
        let packet = [
            &[flags],
            &self.nonce[..2],
            &sequence.to_le_bytes(),
            &ack.to_le_bytes(),
            body,
        ];
        self.seal(packet.concat(), see);
    }

    /// Gives the packet to the link, and takes away whatever it says.
    fn seal(&mut self, mut packet: Vec<u8>, mut see: impl FnMut(Event)) {
        packet.extend(crc32fast::hash(&packet).to_le_bytes());
        let mut wire = vec![0; cobs::max_encoding_length(packet.len()) + 1];
        let len = cobs::encode(&packet, &mut wire);
        if let Some(event) = self.link.receive(Instant::ZERO, &mut &wire[..=len]) {
            see(event);
        }
        while let len @ 1.. = self.link.output(Instant::ZERO).len() {
            self.link.consume_output(len);
        }
    }
}

#[test]
fn another_version_is_counted_and_never_comes_up() {
    let mut peer = Peer::new();
    peer.greet(2, peer.nonce, 4);
    assert!(!peer.link.is_up());
    assert_eq!(peer.link.counters().wrong_version, 1);
}

#[test]
fn an_offer_of_no_lanes_is_declined() {
    let mut peer = Peer::new();
    peer.greet(1, peer.nonce, 0);
    assert!(!peer.link.is_up());
}

#[test]
fn a_reboot_is_seen_even_if_the_nonce_is_the_same() {
    let mut peer = Peer::connected();
    peer.greet(1, [0; 4], 4);
    assert_eq!(peer.link.counters().downs, 1);
}

#[test]
fn a_packet_of_another_session_is_ignored() {
    let mut peer = Peer::connected();
    peer.nonce[0] ^= 1;
    peer.send(TOKEN, 0, 0, &golden("token.grant"), |event| {
        panic!("{event:?}")
    });
    assert_eq!(peer.link.counters().ignored, 1);
}

#[test]
fn a_datagram_of_a_later_release_is_dropped_and_the_link_goes_on() {
    let mut peer = Peer::connected();
    peer.send(DATAGRAM, 0, 0, &[0, 0, 99], |event| panic!("{event:?}"));
    let mut tokens = 0;
    peer.send(TOKEN, 1, 0, &golden("token.grant"), |_| tokens += 1);
    assert_eq!((tokens, peer.link.is_up()), (1, true));
}

#[test]
fn each_breach_of_the_protocol_takes_the_link_down() {
    let frame_on = |lane| [vec![lane], golden("frame.first")].concat();
    for (breach, kind, bodies) in [
        ("a frame without credit", FRAME, vec![frame_on(0); 3]),
        ("a lane that does not exist", FRAME, vec![frame_on(4)]),
        ("a runt frame", FRAME, vec![vec![0; 9]]),
        ("credit for frames never sent", CREDIT, vec![vec![0, 1]]),
        ("an unknown token", TOKEN, vec![vec![99, 0, 0]]),
    ] {
        let mut peer = Peer::connected();
        for (sequence, body) in (0..).zip(&bodies) {
            assert!(peer.link.is_up(), "{breach}");
            peer.send(kind, sequence, 0, body, |_| {});
        }
        assert_eq!(
            (peer.link.is_up(), peer.link.counters().violations),
            (false, 1),
            "{breach}"
        );
    }
}

#[test]
fn a_token_without_room_takes_the_link_down_and_is_never_silently_lost() {
    let mut link = Peer::connected().link;
    for _ in 0..1000 {
        link.send_token(&Token::Released(ChannelId::default()));
    }
    assert!(!link.can_send_frame(LaneId(0)));
    assert_eq!(link.next_timeout(), Some(Instant::ZERO));
    assert_eq!(link.handle_timeout(Instant::ZERO), Some(Event::Down));
}
