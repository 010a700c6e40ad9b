//! Two ends of a link on a cable with a speed, a delay and faults, in virtual time.

use std::collections::VecDeque;
use std::time::Duration;

use pioneer_protocol::link::{Config, Event, Link};
use pioneer_protocol::{Datagram, Instant, LaneId, Token};

/// An [`Event`] that owns its frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OwnedEvent {
    Up,
    Down,
    Token(Token),
    Frame(LaneId, Vec<u8>),
    Datagram(Datagram),
}

impl From<Event<'_>> for OwnedEvent {
    fn from(event: Event<'_>) -> Self {
        match event {
            Event::Up(_) => Self::Up,
            Event::Down => Self::Down,
            Event::Token(token) => Self::Token(token),
            Event::Frame(lane, frame) => Self::Frame(lane, frame.to_vec()),
            Event::Datagram(datagram) => Self::Datagram(datagram),
        }
    }
}

pub(crate) struct End {
    pub(crate) link: Link<Vec<u8>>,
    pub(crate) heard: Vec<OwnedEvent>,
    /// The packets on their way from this end, and when each arrives.
    sent: VecDeque<(Instant, Vec<u8>)>,
    busy_until: Instant,
}

impl End {
    pub(crate) fn new(config: Config, seed: u32) -> Self {
        Self {
            link: Link::new(config, vec![0xEE; config.memory()], seed),
            heard: Vec::new(),
            sent: VecDeque::new(),
            busy_until: Instant::ZERO,
        }
    }
}

pub(crate) struct Cable {
    pub(crate) ends: [End; 2],
    pub(crate) now: Instant,
    pub(crate) loss: f64,
    pub(crate) corruption: f64,
    bytes_per_second: f64,
    delay: Duration,
    random: fastrand::Rng,
}

impl Cable {
    /// A cable whose link has come up.
    pub(crate) fn new(configs: [Config; 2], bytes_per_second: f64, delay: Duration) -> Self {
        let mut cable = Self {
            ends: [End::new(configs[0], 1), End::new(configs[1], 2)],
            now: Instant::ZERO,
            loss: 0.0,
            corruption: 0.0,
            bytes_per_second,
            delay,
            random: fastrand::Rng::with_seed(1),
        };
        cable.run_until(|ends| ends.iter().all(|end| end.link.is_up()));
        cable.ends.iter_mut().for_each(|end| end.heard.clear());
        cable
    }

    /// Runs until `is_done`, which may also act on the ends, and gives the time taken.
    pub(crate) fn run_until(&mut self, mut is_done: impl FnMut(&mut [End; 2]) -> bool) -> Duration {
        let start = self.now;
        while !is_done(&mut self.ends) {
            assert!(
                self.now - start < Duration::from_secs(3600),
                "the link is stuck"
            );
            self.step();
        }
        self.now - start
    }

    pub(crate) fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.step();
        }
    }

    fn step(&mut self) {
        (0..2).for_each(|side| self.transmit(side));
        let times = self.ends.iter().flat_map(|end| {
            let idle = Some(end.busy_until).filter(|&at| at > self.now);
            [
                idle,
                end.sent.front().map(|(at, _)| *at),
                end.link.next_timeout(),
            ]
        });
        self.now = times
            .flatten()
            .min()
            .expect("a link always has a timer")
            .max(self.now);

        for side in 0..2 {
            let arrived = self.ends[1 - side]
                .sent
                .pop_front_if(|(at, _)| *at <= self.now);
            let end = &mut self.ends[side];
            let mut bytes = arrived.as_ref().map_or(&[][..], |(_, bytes)| bytes);
            while !bytes.is_empty() {
                end.heard
                    .extend(end.link.receive(self.now, &mut bytes).map(OwnedEvent::from));
            }
            end.heard
                .extend(end.link.handle_timeout(self.now).map(OwnedEvent::from));
        }
    }

    fn transmit(&mut self, side: usize) {
        let end = &mut self.ends[side];
        if end.busy_until > self.now {
            return;
        }
        let mut packet = end.link.output(self.now).to_vec();
        if packet.is_empty() {
            return;
        }
        end.link.consume_output(packet.len());
        end.busy_until =
            self.now + Duration::from_secs_f64(packet.len() as f64 / self.bytes_per_second);
        if self.random.f64() < self.corruption {
            let at = self.random.usize(..packet.len());
            packet[at] ^= self.random.u8(1..);
        }
        if self.random.f64() >= self.loss {
            end.sent.push_back((end.busy_until + self.delay, packet));
        }
    }
}
