//! Two whole switches of the chip's size and three NICs, on byte cables in virtual time.
//!
//! ```text
//! NIC 0 --0-+    +-1-- NIC 2
//!          s0 5--4 s1
//! NIC 1 --1-+
//! ```

use std::time::Duration;

use pioneer_firmware::router::Slot;
use pioneer_firmware::switch::{Config, Switch};
use pioneer_protocol::datagram::{Message, Path};
use pioneer_protocol::frame::Header;
use pioneer_protocol::link::{self, Event, Link};
use pioneer_protocol::management::{Identity, Name, Query, Release, Reply};
use pioneer_protocol::token::{ChannelId, Reason, Request, Role};
use pioneer_protocol::{
    Datagram, Epoch, Frame, Hop, HostId, Instant, LaneId, PortId, Route, Token,
};

/// The chip's own kinds of table.
type Chip = Switch<heapless::Vec<Slot, 24>, heapless::Vec<Link<Vec<u8>>, 6>, Vec<u8>>;

const CHIP: Config = Config::new(6, 4, 512);
const NIC_PORTS: [(usize, PortId); 3] = [(0, PortId(0)), (0, PortId(1)), (1, PortId(1))];
const TRUNK_PORTS: [PortId; 2] = [PortId(5), PortId(4)];
const TO_NIC_1: &[u8] = &[1];
const TO_NIC_2: &[u8] = &[5, 1];

struct FakeNic {
    link: Link<Vec<u8>>,
    tokens: Vec<Token>,
    frames: Vec<Header>,
    datagrams: Vec<Datagram>,
    is_reading: bool,
}

struct Fabric {
    switches: [Chip; 2],
    nics: [FakeNic; 3],
    now: Instant,
    is_trunk_cut: bool,
    /// The chance that a packet is lost, and again that it is damaged.
    faults: f64,
    random: fastrand::Rng,
}

fn boot(number: usize, seed: u32) -> Chip {
    Chip::new(CHIP, Name::new(&format!("s{number}")), seed, |len| {
        vec![0xEE; len]
    })
}

fn channel(lane: u8) -> ChannelId {
    ChannelId {
        lane: LaneId(lane),
        ..ChannelId::default()
    }
}

impl FakeNic {
    fn new(seed: u32) -> Self {
        let config = link::Config::new(Role::Nic, 64, 2112);
        Self {
            link: Link::new(config, vec![0; config.memory()], seed),
            tokens: Vec::new(),
            frames: Vec::new(),
            datagrams: Vec::new(),
            is_reading: true,
        }
    }

    fn receive(&mut self, now: Instant, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.link.receive(now, &mut bytes) {
                Some(Event::Token(token)) => {
                    if let Token::Cancel(channel) = token {
                        self.link.send_token(&Token::Released(channel));
                    }
                    self.tokens.push(token);
                }
                Some(Event::Frame(lane, frame)) => {
                    self.frames.push(Frame::parse(frame).unwrap().header());
                    if self.is_reading {
                        self.link.free_buffer(lane);
                    }
                }
                Some(Event::Datagram(datagram)) => self.datagrams.push(datagram),
                _ => {}
            }
        }
    }
}

impl Fabric {
    fn new() -> Self {
        let mut fabric = Self {
            switches: [boot(0, 1), boot(1, 2)],
            nics: [10, 11, 12].map(FakeNic::new),
            now: Instant::ZERO,
            is_trunk_cut: false,
            faults: 0.0,
            random: fastrand::Rng::with_seed(1),
        };
        fabric.run(10);
        fabric
    }

    /// Each cable carries one packet a millisecond each way.
    fn run(&mut self, milliseconds: u32) {
        for _ in 0..milliseconds {
            self.now += Duration::from_millis(1);
            let now = self.now;
            for (nic, (switch, port)) in NIC_PORTS.into_iter().enumerate() {
                self.nics[nic].link.handle_timeout(now);
                let packet = self.nics[nic].link.output(now).to_vec();
                self.nics[nic].link.consume_output(packet.len());
                let packet = self.spoil(packet);
                self.switches[switch].receive(now, port, &packet, &mut |_| {});
                let packet = self.take(switch, port);
                self.nics[nic].receive(now, &packet);
            }
            for (near, far) in [(0, 1), (1, 0)] {
                self.switches[near].handle_timeout(now, &mut |_| {});
                let packet = self.take(near, TRUNK_PORTS[near]);
                if !self.is_trunk_cut {
                    self.switches[far].receive(now, TRUNK_PORTS[far], &packet, &mut |_| {});
                }
            }
        }
    }

    fn take(&mut self, switch: usize, port: PortId) -> Vec<u8> {
        let packet = self.switches[switch].output(self.now, port).to_vec();
        self.switches[switch].consume_output(port, packet.len());
        self.spoil(packet)
    }

    fn spoil(&mut self, mut packet: Vec<u8>) -> Vec<u8> {
        if packet.is_empty() || self.random.f64() < self.faults {
            return Vec::new();
        }
        if self.random.f64() < self.faults {
            let at = self.random.usize(..packet.len());
            packet[at] ^= self.random.u8(1..);
        }
        packet
    }

    fn open(&mut self, nic: usize, lane: u8, ports: &[u8]) {
        let hops = ports.iter().map(|&port| Hop {
            port: PortId(port),
            ..Hop::default()
        });
        let request = Request {
            route: Route::from_hops(hops).unwrap(),
            classes: 1,
            ..Request::default()
        };
        self.nics[nic]
            .link
            .send_token(&Token::Pioneer(channel(lane), request));
        self.run(200);
        assert_eq!(
            self.nics[nic].tokens.pop(),
            Some(Token::Grant(channel(lane)))
        );
    }

    /// Sends up to `count` full frames, and says how many went before the lane stayed blocked.
    fn send_frames(&mut self, nic: usize, lane: u8, count: u64) -> u64 {
        let mut buffer = [0; Frame::MAX_LEN];
        let sent = (0..count).take_while(|&offset| {
            let header = Header {
                source: HostId(nic as u32),
                offset,
                ..Header::default()
            };
            let frame = Frame::write(&mut buffer, header, &[0x5A; 512]).unwrap();
            (0..1000).any(|_| {
                self.run(1);
                self.nics[nic]
                    .link
                    .send_frame(LaneId(lane), frame.as_bytes())
                    .is_ok()
            })
        });
        sent.count() as u64
    }

    fn has_received(&self, nic: usize, count: u64) -> bool {
        self.nics[nic]
            .frames
            .iter()
            .map(|header| header.offset)
            .eq(0..count)
    }

    fn query(&mut self, ports: &[u8], query: Query) -> Option<Reply> {
        let path = Path::new(ports.iter().copied().map(PortId)).unwrap();
        let datagram = Datagram {
            path,
            message: Message::Query(77, query),
        };
        self.nics[0].link.send_datagram(&datagram).unwrap();
        self.run(20);
        self.reply()
    }

    fn reply(&mut self) -> Option<Reply> {
        self.nics[0]
            .datagrams
            .pop()
            .map(|datagram| match datagram.message {
                Message::Reply(77, reply) if datagram.path.has_arrived() => reply,
                _ => panic!("{datagram:?} is not the reply"),
            })
    }

    fn identity(&mut self, ports: &[u8], query: Query) -> Identity {
        match self.query(ports, query) {
            Some(Reply::Identity(identity)) => identity,
            other => panic!("{other:?} is no identity"),
        }
    }
}

#[test]
fn the_chip_sized_switch_needs_under_half_of_its_ram() {
    assert!(CHIP.memory() + size_of::<Chip>() < 64 << 10);
}

#[test]
fn frames_cross_two_switches_once_and_in_order_on_bad_cables() {
    let mut fabric = Fabric::new();
    fabric.faults = 0.05;
    fabric.open(0, 3, TO_NIC_2);
    assert_eq!(fabric.send_frames(0, 3, 1000), 1000);
    fabric.nics[0].link.send_token(&Token::Cancel(channel(3)));
    fabric.run(1000);
    assert!(fabric.has_received(2, 1000));
    assert!(matches!(
        fabric.nics[2].tokens[..],
        [Token::Pioneer(..), Token::Cancel(_)]
    ));
    assert!(
        fabric.switches[0]
            .link(TRUNK_PORTS[0])
            .counters()
            .retransmits
            > 0
    );
}

#[test]
fn a_stalled_receiver_delays_no_other_channel_and_its_cancel_waits_behind_its_frames() {
    let mut fabric = Fabric::new();
    fabric.nics[2].is_reading = false;
    fabric.open(0, 0, TO_NIC_2);
    let stuck = fabric.send_frames(0, 0, 100);
    assert_eq!(stuck, 6, "two buffers in each switch and two in the NIC");
    fabric.nics[0].link.send_token(&Token::Cancel(channel(0)));

    // This one goes over the same trunk, and turns back at the far switch.
    fabric.open(0, 1, &[5, 4, 1]);
    assert_eq!(fabric.send_frames(0, 1, 100), 100);
    fabric.run(100);
    assert!(fabric.has_received(1, 100));
    assert!(matches!(fabric.nics[2].tokens[..], [Token::Pioneer(..)]));

    fabric.nics[2].is_reading = true;
    (0..2).for_each(|_| fabric.nics[2].link.free_buffer(LaneId(0)));
    fabric.run(100);
    assert!(fabric.has_received(2, stuck));
    assert!(matches!(fabric.nics[2].tokens[..], [_, Token::Cancel(_)]));
}

#[test]
fn channels_that_share_a_port_take_turns() {
    let mut fabric = Fabric::new();
    let mut buffer = [0; Frame::MAX_LEN];
    (0..2).for_each(|nic| fabric.open(nic, 0, TO_NIC_2));
    for _ in 0..400 {
        for (source, nic) in (0..2).map(HostId).zip(&mut fabric.nics) {
            let frame = Frame::write(
                &mut buffer,
                Header {
                    source,
                    ..Header::default()
                },
                &[],
            );
            _ = nic.link.send_frame(LaneId(0), frame.unwrap().as_bytes());
        }
        fabric.run(1);
    }
    let frames = &fabric.nics[2].frames;
    let from_first = frames
        .iter()
        .filter(|header| header.source == HostId(0))
        .count();
    assert!(frames.len() > 100 && (2 * from_first).abs_diff(frames.len()) <= 4);
}

#[test]
fn noise_on_one_port_disturbs_no_other() {
    let mut fabric = Fabric::new();
    fabric.open(0, 0, TO_NIC_1);
    let mut noise = [0; 100_000];
    fabric.random.fill(&mut noise);
    fabric.switches[0].receive(fabric.now, TRUNK_PORTS[0], &noise, &mut |action| {
        panic!("{action:?}")
    });
    assert_eq!(fabric.send_frames(0, 0, 10), 10);
    fabric.run(20);
    assert!(fabric.has_received(1, 10));
    assert!(fabric.switches[0].link(TRUNK_PORTS[0]).counters().damaged > 100);
}

#[test]
fn a_cut_closes_the_channel_at_both_nics_and_is_reported() {
    let mut fabric = Fabric::new();
    fabric.identity(&[], Query::Watch);
    fabric.open(1, 0, TO_NIC_2);
    for (is_cut, up) in [(true, &[0, 1][..]), (false, &[0, 1, 5])] {
        fabric.is_trunk_cut = is_cut;
        fabric.run(4000);
        let (port, up) = (TRUNK_PORTS[0], up.iter().copied().map(PortId).collect());
        assert_eq!(fabric.reply(), Some(Reply::LinkChanged { port, up }));
    }
    assert!(matches!(
        fabric.nics[1].tokens[..],
        [Token::Closed {
            reason: Reason::DeadPort,
            ..
        }]
    ));
    assert!(matches!(fabric.nics[2].tokens[..], [_, Token::Cancel(_)]));
    fabric.open(1, 1, TO_NIC_2);
}

#[test]
fn a_reboot_frees_the_buffers_of_the_channels_that_it_breaks() {
    let mut fabric = Fabric::new();
    fabric.nics[2].is_reading = false;
    fabric.open(0, 0, TO_NIC_2);
    fabric.send_frames(0, 0, 100);
    fabric.switches[1] = boot(1, 3);
    fabric.run(20);
    assert!(matches!(
        fabric.nics[0].tokens[..],
        [Token::Closed { frames: 6, .. }]
    ));
    assert_eq!(fabric.switches[0].counters().frames_dropped, 2);

    fabric.nics[0].link.send_token(&Token::Cancel(channel(0)));
    fabric.open(0, 0, TO_NIC_1);
    assert_eq!(fabric.send_frames(0, 0, 10), 10);
}

#[test]
fn a_far_switch_says_who_it_is_and_where_the_query_came_in() {
    let expected = Identity {
        role: Role::Switch,
        name: Name::new("s1"),
        firmware: Release::CURRENT,
        ports: 6,
        lanes: 4,
        arrival: TRUNK_PORTS[1],
        up: [1, 4].map(PortId).into_iter().collect(),
        epoch: Epoch(0),
        mark: 0,
    };
    assert_eq!(Fabric::new().identity(&[5], Query::Identify), expected);
}

#[test]
fn a_mark_shows_that_two_paths_end_at_one_switch() {
    let mut fabric = Fabric::new();
    fabric.identity(&[], Query::Mark(5));
    assert_eq!(fabric.identity(&[5], Query::Identify).mark, 0);
    assert_eq!(fabric.identity(&[5, 4], Query::Identify).mark, 5);
}

#[test]
fn the_manager_can_raise_the_epoch_but_not_lower_it() {
    let mut fabric = Fabric::new();
    for epoch in [7, 3] {
        assert_eq!(
            fabric.identity(&[5], Query::SetEpoch(Epoch(epoch))).epoch,
            Epoch(7)
        );
    }
}

#[test]
fn counters_are_readable_from_afar_and_show_datagrams_that_went_nowhere() {
    let mut fabric = Fabric::new();
    fabric.open(0, 0, TO_NIC_2);
    fabric.send_frames(0, 0, 3);
    assert_eq!(fabric.query(&[5, 2], Query::Identify), None);
    assert_eq!(fabric.query(&[5, 200], Query::Identify), None);
    assert_eq!(
        fabric.query(&[5], Query::Port(PortId(6))),
        Some(Reply::Unsupported)
    );

    let Some(Reply::Port(port)) = fabric.query(&[5], Query::Port(PortId(1))) else {
        panic!("no port report");
    };
    assert_eq!(
        (port.peer, port.lanes, port.payload),
        (Some(Role::Nic), 4, 512)
    );
    assert_eq!((port.outgoing, port.link.frames_sent), (1, 3));
    let Some(Reply::Counters(router, relay)) = fabric.query(&[5], Query::Counters) else {
        panic!("no counters");
    };
    assert_eq!(
        (router.granted, relay.frames, relay.datagrams_dropped),
        (1, 3, 2)
    );
}
