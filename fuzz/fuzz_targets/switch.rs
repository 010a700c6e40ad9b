//! Bytes into a whole switch: noise, well-sealed nonsense, and peers that speak out of turn.
//!
//! It must not panic, and once its cables are gone it must hold nothing.

#![no_main]

use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use pioneer_firmware::router::{PortStatus, Slot};
use pioneer_firmware::switch::{Config, Switch};
use pioneer_protocol::link::{self, Event, Link};
use pioneer_protocol::token::Role;
use pioneer_protocol::{Datagram, Instant, LaneId, PortId, Token};

const CONFIG: Config = Config::new(3, 2, link::MIN_PAYLOAD);
const PEERS: [Role; 3] = [Role::Nic, Role::Nic, Role::Switch];

#[derive(Debug, Arbitrary)]
enum Input<'a> {
    Noise(&'a [u8]),
    /// A packet with a good CRC and the right session, and anything else in it.
    Sealed {
        flags: u8,
        rest: &'a [u8],
    },
    Token(&'a [u8]),
    Datagram(&'a [u8]),
    Frame {
        lane: u8,
        len: u16,
    },
    FreeBuffer {
        lane: u8,
    },
    Wait {
        milliseconds: u16,
    },
    Restart,
}

struct Bench {
    switch: Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>,
    peers: [Link<Vec<u8>>; 3],
    sessions: [[u8; 2]; 3],
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        let peer = |role| {
            let config = link::Config::new(role, 2, link::MIN_PAYLOAD);
            Link::new(config, vec![0; config.memory()], 2)
        };
        Self {
            switch: Switch::new(CONFIG, Default::default(), 1, |len| vec![0; len]),
            peers: PEERS.map(peer),
            sessions: Default::default(),
            now: Instant::ZERO,
        }
    }

    fn apply(&mut self, port: PortId, input: Input<'_>) {
        let peer = &mut self.peers[port.index()];
        match input {
            Input::Noise(bytes) => self.switch.receive(self.now, port, bytes, &mut |_| {}),
            Input::Sealed { flags, rest } => {
                let mut packet = [&[flags][..], &self.sessions[port.index()], rest].concat();
                packet.extend(crc32fast::hash(&packet).to_le_bytes());
                let wire = [cobs::encode_vec(&packet), vec![0]].concat();
                self.switch.receive(self.now, port, &wire, &mut |_| {});
            }
            Input::Token(bytes) => _ = Token::decode(bytes).map(|token| peer.send_token(&token)),
            Input::Datagram(bytes) => {
                _ = Datagram::decode(bytes).map(|datagram| peer.send_datagram(&datagram))
            }
            Input::Frame { lane, len } => {
                _ = peer.send_frame(LaneId(lane), &vec![lane; usize::from(len % 400)])
            }
            Input::FreeBuffer { lane } => peer.free_buffer(LaneId(lane)),
            Input::Wait { milliseconds } => self.now += Duration::from_millis(milliseconds.into()),
            Input::Restart => _ = peer.restart(),
        }
    }

    /// Moves one packet each way on every cable.
    fn exchange(&mut self) {
        self.switch.handle_timeout(self.now, &mut |_| {});
        for (port, peer) in (0..).map(PortId).zip(&mut self.peers) {
            peer.handle_timeout(self.now);
            let packet = peer.output(self.now).to_vec();
            peer.consume_output(packet.len());
            let mut answer = self.switch.output(self.now, port);
            let len = answer.len();
            if let Some(session) = session_in_greeting(answer) {
                self.sessions[port.index()] = session;
            }
            while !answer.is_empty() {
                if let Some(Event::Frame(_, frame)) = peer.receive(self.now, &mut answer) {
                    assert!(frame.len() <= CONFIG.link.frame_len());
                }
            }
            self.switch.consume_output(port, len);
            self.switch.receive(self.now, port, &packet, &mut |_| {});
        }
    }
}

/// Only a greeting starts with a zero. The low half of its nonce names the session.
fn session_in_greeting(wire: &[u8]) -> Option<[u8; 2]> {
    let greeting = cobs::decode_vec(wire.strip_prefix(&[0])?).ok()?;
    greeting.get(2..)?.first_chunk().copied()
}

fuzz_target!(|inputs: Vec<(u8, Input<'_>)>| {
    let mut bench = Bench::new();
    (0..3).for_each(|_| bench.exchange());
    assert!(bench.peers.iter().all(Link::is_up));
    for (port, input) in inputs {
        bench.apply(PortId(port % 3), input);
        bench.exchange();
    }

    let ports = (0..3).map(PortId);
    ports
        .clone()
        .for_each(|port| bench.switch.carrier_lost(port, &mut |_| {}));
    let router = bench.switch.router();
    ports.for_each(|port| assert_eq!(router.port_status(port), PortStatus::default()));
    assert_eq!(router.next_timeout(), None);
});
