//! The NIC on fixed storage: it decides as on the heap, and loses nothing when it is full.

use std::time::Duration;

use pioneer_firmware::router::Slot;
use pioneer_firmware::switch::{self, Switch};
use pioneer_nic::heap::Heap;
use pioneer_nic::{Channels, Fixed, Full, Notice, Port, Routing, Step, Storage};
use pioneer_protocol::link::{self, Link};
use pioneer_protocol::management::Name;
use pioneer_protocol::token::{ChannelId, Reason, Request, Role};
use pioneer_protocol::{Epoch, Generation, Hop, HostId, Instant, LaneId, PortId, Route, Token};

const HOLD: Duration = Duration::from_millis(1);
const START: Instant = Instant::ZERO;

/// The least that the compiler allows for two lanes.
type Smallest = Fixed<2, 3, 7, 600>;

/// Host `n` is on port `n` of one switch, which has eight.
struct OneSwitch;

impl Routing for OneSwitch {
    fn request(&self, source: HostId, destination: HostId) -> Option<Request> {
        let port = PortId(destination.0 as u8);
        let route = Route::from_hops([Hop {
            port,
            ..Hop::default()
        }])
        .unwrap();
        (port.0 < 8).then(|| Request {
            source,
            destination,
            classes: 1,
            route,
            ..Request::default()
        })
    }
}

fn steps<S: Storage>(channels: &mut Channels<S>) -> Vec<Step> {
    std::iter::from_fn(|| channels.next_step()).collect()
}

/// Makes random calls, with tokens that keep to no rules, and seldom takes the steps. Gives every
/// step, and how many calls were refused.
fn random_calls<S: Storage>(seed: u64) -> (Vec<Step>, usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut channels = Channels::<S>::new(HostId(0), HOLD);
    let (mut now, mut taken, mut refused) = (START, Vec::new(), 0);
    let mut generations = [Generation(0); 3];
    channels.reset(2);
    for _ in 0..2000 {
        now += Duration::from_micros(random.u64(..100));
        let (peer, lane) = (HostId(random.u32(..9)), LaneId(random.u8(..3)));
        let generation = Generation(generations[lane.index()].0 + u16::from(random.u8(..4) == 0));
        let channel = ChannelId { lane, generation };
        let (reason, frames) = (Reason::Revoked, 0);
        let tokens = [
            Token::Pioneer(channel, Request::default()),
            Token::Grant(channel),
            Token::Refuse(channel, Reason::DeadPort),
            Token::Closed {
                channel,
                reason,
                frames,
            },
            Token::Cancel(channel),
            Token::Released(channel),
        ];
        match random.usize(..40) {
            0..20 => {
                let token = &tokens[random.usize(..tokens.len())];
                refused += usize::from(channels.try_handle_token(now, token).is_err());
            }
            20..24 => refused += usize::from(channels.try_want(peer).is_err()),
            24..32 => channels.serve(now, &OneSwitch),
            32 => channels.used(now, lane),
            33 => channels.close(peer),
            34 => channels.set_epoch(Epoch(random.u32(..2))),
            35 if random.u8(..4) == 0 => channels.reset(random.u8(..=2)),
            _ => {
                for step in std::iter::from_fn(|| channels.next_step()).take(random.usize(..8)) {
                    if let Step::Send(Token::Pioneer(channel, _)) = step {
                        generations[channel.lane.index()] = channel.generation;
                    }
                    taken.push(step);
                }
            }
        }
    }
    (taken, refused)
}

#[test]
fn channels_with_room_decide_as_on_the_heap() {
    for seed in 0..50 {
        assert_eq!(
            random_calls::<Fixed<2, 9, 256, 1>>(seed),
            random_calls::<Heap>(seed),
            "seed {seed}"
        );
    }
}

/// In a debug build the storage itself asserts that it is never overrun.
#[test]
fn the_smallest_channels_refuse_calls_and_drop_no_step() {
    let mut grants = 0;
    for seed in 0..200 {
        let (taken, refused) = random_calls::<Smallest>(seed);
        assert!(refused > 0, "seed {seed}");
        // Every channel that was granted must have ended before its peer is granted another.
        let mut open = Vec::new();
        for step in taken {
            match step {
                Step::Granted(peer, _) if open.contains(&peer) => panic!("seed {seed}: {peer}"),
                Step::Granted(peer, _) => open.push(peer),
                Step::Ended { peer, .. } => open.retain(|&other| other != peer),
                _ => {}
            }
            grants += open.len();
        }
    }
    assert!(grants > 0);
}

#[test]
fn a_refused_peer_is_taken_once_a_channel_has_ended() {
    let mut channels = Channels::<Smallest>::new(HostId(0), HOLD);
    channels.reset(200);
    let wanted = [1, 2, 3, 4].map(|peer| channels.try_want(HostId(peer)));
    assert_eq!(wanted, [Ok(()), Ok(()), Ok(()), Err(Full)]);
    channels.serve(START, &OneSwitch);
    assert_eq!(channels.lanes_held(), (2, 0));

    let channel = ChannelId {
        lane: LaneId(0),
        generation: Generation(1),
    };
    let grant = Token::Grant(channel);
    assert_eq!(channels.try_handle_token(START, &grant), Err(Full));
    assert_eq!(steps(&mut channels).len(), 2);
    assert_eq!(channels.try_handle_token(START, &grant), Ok(()));
    assert_eq!(steps(&mut channels), [Step::Granted(HostId(1), channel)]);

    channels.serve(START + HOLD, &OneSwitch);
    assert_eq!(channels.try_want(HostId(4)), Ok(()));
    assert_eq!(channels.waiting(), 3);
}

type TestSwitch = Switch<Vec<Slot>, Vec<Link<Vec<u8>>>, Vec<u8>>;

/// A port, and an application that writes `unsent` and reads into `read`, each by peer.
struct Host<S: Storage> {
    id: PortId,
    port: Port<S, Vec<u8>>,
    cable: Vec<u8>,
    push_backs: usize,
    unsent: [Vec<u8>; 8],
    read: [Vec<u8>; 8],
}

impl<S: Storage> Host<S> {
    fn new(id: u8) -> Self {
        let link = link::Config::new(Role::Nic, 4, 256);
        let (host, memory) = (HostId(id.into()), vec![0; link.memory()]);
        Self {
            id: PortId(id),
            port: Port::with_memory(host, Name::default(), link, host.0 + 1, HOLD, memory),
            cable: Vec::new(),
            push_backs: 0,
            unsent: Default::default(),
            read: Default::default(),
        }
    }

    /// The application learns what to read from notices alone, and only `if looks`.
    fn turn(&mut self, switch: &mut TestSwitch, now: Instant, looks: bool) {
        while let bytes @ [_, ..] = switch.output(now, self.id) {
            self.cable.extend_from_slice(bytes);
            switch.consume_output(self.id, usize::MAX);
        }
        let mut rest = &self.cable[..];
        self.push_backs += usize::from(self.port.try_receive(now, &mut rest, &mut |_| {}).is_err());
        self.cable = rest.to_vec();
        while looks && let Some(notice) = self.port.next_notice() {
            if let Notice::Readable(peer) = notice {
                self.read[peer.index()].extend_from_slice(self.port.peek(peer));
                self.port.consume(peer, usize::MAX);
            }
        }
        for (peer, unsent) in (0..).map(HostId).zip(&mut self.unsent) {
            if !unsent.is_empty() {
                let room = self.port.room(peer);
                let written = self.port.write(now, peer, unsent);
                assert_eq!(written, room.min(unsent.len()));
                unsent.drain(..written);
            }
        }
        self.port.transmit(now, &OneSwitch, &mut |bytes| {
            switch.receive(now, self.id, bytes, &mut |_| {})
        });
    }
}

/// Runs for half a minute of virtual time. The applications look at every twentieth turn.
fn run<A: Storage, B: Storage>(first: &mut Host<A>, others: &mut [Host<B>]) {
    let config = switch::Config::new(8, 4, 256);
    let mut switch = TestSwitch::new(config, Name::default(), 99, |len| vec![0; len]);
    for turn in 0..6000 {
        let (now, looks) = (START + Duration::from_millis(5 * turn), turn % 20 == 0);
        switch.handle_timeout(now, &mut |_| {});
        first.turn(&mut switch, now, looks);
        others
            .iter_mut()
            .for_each(|host| host.turn(&mut switch, now, looks));
    }
}

fn message(from: usize, to: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed((8 * from + to) as u64);
    (0..5000).map(|_| random.u8(..)).collect()
}

#[test]
fn ports_that_push_back_deliver_everything_once_and_in_order() {
    let mut hosts = [0, 1, 2, 3].map(Host::<Smallest>::new);
    let pairs = (0..4).flat_map(|from| (0..4).map(move |to| (from, to)));
    let pairs = pairs.filter(|(from, to)| from != to);
    for (from, to) in pairs.clone() {
        hosts[from].unsent[to] = message(from, to);
    }
    let [first, others @ ..] = &mut hosts;
    run(first, others);
    for (from, to) in pairs {
        assert!(hosts[to].read[from] == message(from, to), "{from} to {to}");
        assert!(hosts[from].port.is_idle(HostId(to as u32)));
        assert!(hosts[to].push_backs > 0);
    }
}

#[test]
fn a_peer_too_many_is_refused_and_its_sender_keeps_the_bytes() {
    let mut small = Host::<Smallest>::new(0);
    let mut peers = [1, 2, 3, 4].map(Host::<Smallest>::new);
    for peer in 1..=4 {
        small.unsent[peer] = message(0, peer);
        peers[peer - 1].unsent[0] = message(peer, 0);
    }
    run(&mut small, &mut peers);

    assert!((1..=3).all(|peer| peers[peer - 1].read[0] == message(0, peer)));
    assert!(small.unsent[4] == message(0, 4));
    let (served, refused): (Vec<_>, Vec<_>) =
        (1..=4).partition(|&peer| small.read[peer] == message(peer, 0));
    assert_eq!(served.len(), 3);
    assert!(small.read[refused[0]].is_empty());
    assert_eq!(peers[refused[0] - 1].port.room(HostId(0)), 0);
    assert!(small.port.channels().counters().rejected_frames > 0);
}

#[test]
fn a_small_window_loses_nothing_of_a_hosts_larger_one() {
    let (mut chip, mut host) = (Host::<Smallest>::new(0), [Host::<Heap>::new(1)]);
    host[0].unsent[0] = message(1, 0)[..1000].to_vec();
    chip.unsent[1] = message(0, 1);
    run(&mut chip, &mut host);
    assert!(chip.read[1] == message(1, 0)[..1000]);
    assert!(host[0].read[0] == message(0, 1));
    assert!(host[0].port.channels().counters().retransmits > 0);
}
