//! How fast one core relays frames: `cargo bench -p pioneer-firmware`.
//!
//! Full frames go from a NIC's link through a [`Switch`] to another NIC's link. Only the time inside
//! the switch counts: decoding, checking, storing, queueing and encoding, with the acks and credits.

use std::time::{Duration, Instant as Stopwatch};

use pioneer_firmware::router::Slot;
use pioneer_firmware::switch::{Config, Switch};
use pioneer_protocol::frame::Header;
use pioneer_protocol::link::{self, Event, Link};
use pioneer_protocol::token::{ChannelId, Request, Role};
use pioneer_protocol::{Frame, Hop, Instant, LaneId, PortId, Route, Token};

const NOW: Instant = Instant::ZERO;
const FRAMES: usize = 50_000;
const ROUNDS: usize = 7;

struct Bench {
    switch: Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>,
    nics: [Link<Vec<u8>>; 2],
    wire: Vec<u8>,
    in_switch: Duration,
    delivered: usize,
}

impl Bench {
    fn new() -> Self {
        let mut config = Config::new(36, 64, Frame::MAX_PAYLOAD as u16);
        (config.link.buffers, config.link.window) = (16, 16);
        let mut nic: link::Config = config.link;
        nic.role = Role::Nic;
        let mut bench = Self {
            switch: Switch::new(config, Default::default(), 1, |len| vec![0; len]),
            nics: [2, 3].map(|seed| Link::new(nic, vec![0; nic.memory()], seed)),
            wire: Vec::new(),
            in_switch: Duration::ZERO,
            delivered: 0,
        };
        (0..3).for_each(|_| bench.exchange());
        let route = Route::from_hops([Hop {
            port: PortId(1),
            ..Hop::default()
        }])
        .unwrap();
        let request = Request {
            route,
            ..Request::default()
        };
        bench.nics[0].send_token(&Token::Pioneer(ChannelId::default(), request));
        bench.exchange();
        bench
    }

    fn exchange(&mut self) {
        for (port, nic) in (0..2).map(PortId).zip(&mut self.nics) {
            self.wire.clear();
            while let packet @ [_, ..] = nic.output(NOW) {
                self.wire.extend_from_slice(packet);
                nic.consume_output(usize::MAX);
            }

            let start = Stopwatch::now();
            self.switch.receive(NOW, port, &self.wire, &mut |_| {});
            self.wire.clear();
            while let packet @ [_, ..] = self.switch.output(NOW, port) {
                self.wire.extend_from_slice(packet);
                self.switch.consume_output(port, usize::MAX);
            }
            self.in_switch += start.elapsed();

            let mut bytes = &self.wire[..];
            while !bytes.is_empty() {
                if let Some(Event::Frame(lane, _)) = nic.receive(NOW, &mut bytes) {
                    nic.free_buffer(lane);
                    self.delivered += 1;
                }
            }
        }
    }
}

fn megabytes_per_second(payload: &[u8]) -> f64 {
    let (mut bench, mut buffer) = (Bench::new(), [0; Frame::MAX_LEN]);
    let frame = Frame::write(&mut buffer, Header::default(), payload).unwrap();
    while bench.delivered < FRAMES {
        while bench.nics[0]
            .send_frame(LaneId(0), frame.as_bytes())
            .is_ok()
        {}
        bench.exchange();
    }
    (bench.delivered * payload.len()) as f64 / bench.in_switch.as_secs_f64() / 1e6
}

fn main() {
    let mut random = [0; Frame::MAX_PAYLOAD];
    fastrand::Rng::with_seed(1).fill(&mut random);
    for (name, payload) in [("random bytes", random), ("zeros", [0; Frame::MAX_PAYLOAD])] {
        let mut speeds = [(); ROUNDS].map(|()| megabytes_per_second(&payload));
        speeds.sort_by(f64::total_cmp);
        println!("{name}: {:.0} MB/s, median of {ROUNDS}", speeds[ROUNDS / 2]);
    }
}
