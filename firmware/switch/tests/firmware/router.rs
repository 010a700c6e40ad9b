//! One router, with the test playing its neighbours.

use std::time::Duration;

use pioneer_firmware::router::{Action, Config, PortLane, Router, Slot};
use pioneer_protocol::token::{ChannelId, Reason, Request, Role};
use pioneer_protocol::{Epoch, Generation, Hop, Instant, LaneClass, LaneId, PortId, Route, Token};

/// Ports 0 to 2 lead to NICs, 3 and 4 to switches, and 5 is down.
const UPSTREAM: u8 = 3;
const DOWNSTREAM: u8 = 4;
const UNPLUGGED: u8 = 5;

struct Bench {
    router: Router<Vec<Slot>>,
    now: Instant,
}

/// The first channel on a lane.
fn first(lane: u8) -> ChannelId {
    ChannelId {
        lane: LaneId(lane),
        generation: Generation(1),
    }
}

fn second(lane: u8) -> ChannelId {
    ChannelId {
        generation: Generation(2),
        ..first(lane)
    }
}

fn at(port: u8, lane: u8) -> PortLane {
    PortLane {
        port: PortId(port),
        lane: LaneId(lane),
    }
}

fn send(port: u8, token: Token) -> Action {
    Action::Send(PortId(port), token)
}

fn request(hops: &[(u8, u8)], classes: u8) -> Request {
    let hops = hops.iter().map(|&(port, class)| Hop {
        port: PortId(port),
        class: LaneClass(class),
    });
    Request {
        route: Route::from_hops(hops).unwrap(),
        classes,
        ..Request::default()
    }
}

/// A request that goes on to the next switch, and what is left of it there.
fn onward() -> Request {
    request(&[(DOWNSTREAM, 0), (0, 0)], 1)
}

fn rest() -> Request {
    request(&[(0, 0)], 1)
}

fn closed(reason: Reason, frames: u32) -> Token {
    Token::Closed {
        channel: first(0),
        reason,
        frames,
    }
}

impl Bench {
    fn new(lanes: u8) -> Self {
        let mut router = Router::new(Config::new(6, lanes));
        for port in 0..UNPLUGGED {
            let peer = if port < UPSTREAM {
                Role::Nic
            } else {
                Role::Switch
            };
            router.link_up(PortId(port), peer, 64, &mut |action| panic!("{action:?}"));
        }
        Self {
            router,
            now: Instant::ZERO,
        }
    }

    fn run(
        &mut self,
        input: impl FnOnce(&mut Router<Vec<Slot>>, &mut dyn FnMut(Action)),
    ) -> Vec<Action> {
        let mut actions = Vec::new();
        input(&mut self.router, &mut |action| actions.push(action));
        actions
    }

    fn token(&mut self, port: u8, token: Token) -> Vec<Action> {
        let now = self.now;
        self.run(|router, out| router.handle_token(now, PortId(port), token, out))
    }

    fn ask(&mut self, port: u8, lane: u8, request: Request) -> Vec<Action> {
        self.token(port, Token::Pioneer(first(lane), request))
    }

    fn wait(&mut self, span: Duration) -> Vec<Action> {
        self.now += span;
        let now = self.now;
        self.run(|router, out| router.handle_timeout(now, out))
    }

    /// A router of one lane, with a channel open from `port` to the next switch.
    fn with_channel_from(port: u8) -> Self {
        let mut bench = Self::new(1);
        bench.ask(port, 0, onward());
        bench.token(DOWNSTREAM, Token::Grant(first(0)));
        bench
    }
}

#[test]
fn the_last_switch_grants_without_asking_the_receiver() {
    let mut bench = Bench::new(4);
    let expected = [
        send(1, Token::Pioneer(first(0), request(&[], 1))),
        Action::SetCrosspoint {
            from: at(0, 2),
            to: at(1, 0),
        },
        Action::OpenGate(at(0, 2), Generation(1)),
        send(0, Token::Grant(first(2))),
    ];
    assert_eq!(bench.ask(0, 2, request(&[(1, 0)], 1)), expected);
    assert_eq!(bench.router.counters().granted, 1);
}

#[test]
fn no_frame_passes_before_the_grant() {
    let mut bench = Bench::new(1);
    assert_eq!(
        bench.ask(0, 0, onward()),
        [send(DOWNSTREAM, Token::Pioneer(first(0), rest()))]
    );
    assert!(!bench.router.admit_frame(at(0, 0)));
    bench.token(DOWNSTREAM, Token::Grant(first(0)));
    assert!(bench.router.admit_frame(at(0, 0)));
}

#[test]
fn each_kind_of_bad_route_is_refused_with_its_reason() {
    for (hops, classes, reason) in [
        (&[][..], 1, Reason::BadRoute),
        (&[(6, 0)], 1, Reason::BadRoute),
        (&[(DOWNSTREAM, 0)], 1, Reason::BadRoute),
        (&[(1, 0), (1, 0)], 1, Reason::BadRoute),
        (&[(DOWNSTREAM, 0), (0, 0)], 0, Reason::BadRoute),
        (&[(DOWNSTREAM, 1), (0, 0)], 1, Reason::BadRoute),
        (&[(DOWNSTREAM, 2), (0, 0)], 3, Reason::BadRoute),
        (&[(UNPLUGGED, 0)], 1, Reason::DeadPort),
    ] {
        let mut bench = Bench::new(2);
        let refusal = [send(0, Token::Refuse(first(0), reason))];
        assert_eq!(bench.ask(0, 0, request(hops, classes)), refusal, "{hops:?}");
        assert_eq!(
            bench.token(0, Token::Cancel(first(0))),
            [send(0, Token::Released(first(0)))]
        );
    }
}

#[test]
fn a_token_takes_only_lanes_of_its_class_but_any_lane_to_a_nic() {
    let mut bench = Bench::new(4);
    let mut lanes_taken = |port: u8, hops: &[(u8, u8)]| -> Vec<u8> {
        let actions = (0..4).flat_map(|lane| bench.ask(port, lane, request(hops, 2)));
        let lanes = actions.filter_map(|action| match action {
            Action::Send(_, Token::Pioneer(channel, _)) => Some(channel.lane.0),
            _ => None,
        });
        lanes.collect()
    };
    assert_eq!(lanes_taken(0, &[(DOWNSTREAM, 1), (0, 0)]), [1, 3]);
    assert_eq!(lanes_taken(1, &[(2, 1)]), [0, 1, 2, 3]);
}

#[test]
fn a_link_has_only_the_lanes_that_were_agreed() {
    let mut bench = Bench::new(4);
    bench.run(|router, out| router.link_up(PortId(DOWNSTREAM), Role::Switch, 1, out));
    assert_eq!(bench.ask(0, 0, onward()).len(), 1);
    assert_eq!(bench.ask(0, 1, onward()), []);
    assert_eq!(bench.ask(DOWNSTREAM, 1, rest()), []);
    assert_eq!(bench.router.counters().stale, 1);
}

#[test]
fn waiters_get_the_lane_in_order_and_only_after_its_release() {
    let mut bench = Bench::with_channel_from(UPSTREAM);
    assert_eq!(
        bench.ask(2, 0, onward()),
        [send(UPSTREAM, Token::Revoke(first(0)))]
    );
    assert_eq!(bench.ask(0, 0, onward()), []);
    let expected = [
        Action::ClearCrosspoint(at(UPSTREAM, 0)),
        send(DOWNSTREAM, Token::Cancel(first(0))),
        send(UPSTREAM, Token::Released(first(0))),
    ];
    assert_eq!(bench.token(UPSTREAM, Token::Cancel(first(0))), expected);

    let next = [send(DOWNSTREAM, Token::Pioneer(second(0), rest()))];
    assert_eq!(bench.token(DOWNSTREAM, Token::Released(first(0))), next);
    let granted = bench.token(DOWNSTREAM, Token::Grant(second(0)));
    assert_eq!(
        granted[2..],
        [
            send(2, Token::Grant(first(0))),
            Action::AwaitFirstFrame(at(2, 0))
        ]
    );
}

#[test]
fn each_waiter_revokes_one_channel_and_no_more() {
    let mut bench = Bench::new(4);
    for lane in 0..4 {
        bench.ask(UPSTREAM, lane, request(&[(0, 0)], 1));
    }
    for lane in 0..4 {
        assert_eq!(
            bench.ask(1, lane, rest()),
            [send(UPSTREAM, Token::Revoke(first(lane)))]
        );
    }
    assert_eq!(bench.ask(2, 0, rest()), []);
}

#[test]
fn a_revocation_waits_for_the_first_frame_and_then_asks_nobody() {
    let mut bench = Bench::with_channel_from(0);
    assert_eq!(
        bench.token(DOWNSTREAM, Token::Revoke(first(0))),
        [Action::AwaitFirstFrame(at(0, 0))]
    );
    let expected = [
        Action::CloseGate(at(0, 0)),
        send(0, closed(Reason::Revoked, 0)),
        Action::ClearCrosspoint(at(0, 0)),
        send(DOWNSTREAM, Token::Cancel(first(0))),
    ];
    assert_eq!(
        bench.run(|router, out| router.first_frame_passed(at(0, 0), out)),
        expected
    );
    assert_eq!(bench.router.next_timeout(), None);
}

#[test]
fn a_grant_that_is_never_used_is_revoked_after_the_hold_time() {
    let mut bench = Bench::with_channel_from(0);
    bench.ask(1, 0, onward());
    let (hold, tick) = (bench.router.config().hold, Duration::from_nanos(1));
    assert_eq!(bench.router.next_timeout(), Some(bench.now + hold));
    assert_eq!(bench.wait(hold - tick), []);
    assert!(
        bench
            .wait(tick)
            .contains(&send(DOWNSTREAM, Token::Cancel(first(0))))
    );
    assert_eq!(bench.router.counters().holds_expired, 1);
}

#[test]
fn a_revoked_channel_delivers_its_last_frame_before_closing() {
    let mut bench = Bench::with_channel_from(0);
    let forward =
        |bench: &mut Bench| bench.run(|router, out| router.frame_forwarded(at(0, 0), out));
    assert!(bench.router.admit_frame(at(0, 0)) && bench.router.admit_frame(at(0, 0)));
    assert_eq!(forward(&mut bench), []);

    let told = [
        Action::CloseGate(at(0, 0)),
        send(0, closed(Reason::Revoked, 2)),
    ];
    assert_eq!(bench.token(DOWNSTREAM, Token::Revoke(first(0))), told);
    assert!(!bench.router.admit_frame(at(0, 0)));
    let cancelled = [
        Action::ClearCrosspoint(at(0, 0)),
        send(DOWNSTREAM, Token::Cancel(first(0))),
    ];
    assert_eq!(forward(&mut bench), cancelled);
}

#[test]
fn tokens_of_an_earlier_generation_are_counted_and_ignored() {
    let mut bench = Bench::with_channel_from(0);
    let before = bench.router.clone();
    let old = ChannelId::default();
    for token in [
        Token::Grant(old),
        Token::Revoke(old),
        Token::Released(old),
        Token::Refuse(old, Reason::BadRoute),
    ] {
        assert_eq!(bench.token(DOWNSTREAM, token), []);
    }
    assert_eq!(bench.token(0, Token::Cancel(old)), []);
    assert_eq!(bench.router.counters().stale, 5);
    assert_eq!(bench.router, before);
}

#[test]
fn a_newer_epoch_flushes_waiters_and_spares_open_channels() {
    let newer = |request| Request {
        epoch: Epoch(1),
        ..request
    };
    let flushed = send(1, Token::Refuse(first(0), Reason::StaleEpoch));
    for is_from_manager in [true, false] {
        let mut bench = Bench::with_channel_from(UPSTREAM);
        bench.ask(1, 0, onward());
        let actions = if is_from_manager {
            bench.run(|router, out| router.set_epoch(Epoch(1), out))
        } else {
            bench.ask(2, 0, newer(onward()))
        };
        assert_eq!(actions, std::slice::from_ref(&flushed));
        assert_eq!(
            bench.router.crosspoint(at(UPSTREAM, 0)),
            Some(at(DOWNSTREAM, 0))
        );
        assert_eq!(
            bench.ask(0, 0, onward()),
            [send(0, Token::Refuse(first(0), Reason::StaleEpoch))]
        );
    }
}

#[test]
fn link_down_ends_channels_in_both_directions() {
    let mut bench = Bench::with_channel_from(0);
    bench.ask(DOWNSTREAM, 0, request(&[(2, 0)], 1));
    bench.ask(1, 0, onward());
    let expected = [
        Action::ClearCrosspoint(at(DOWNSTREAM, 0)),
        send(2, Token::Cancel(first(0))),
        send(1, Token::Refuse(first(0), Reason::DeadPort)),
        Action::CloseGate(at(0, 0)),
        send(0, closed(Reason::DeadPort, 0)),
        Action::ClearCrosspoint(at(0, 0)),
    ];
    assert_eq!(
        bench.run(|router, out| router.link_down(PortId(DOWNSTREAM), out)),
        expected
    );
    assert_eq!(
        bench.router.port_status(PortId(DOWNSTREAM)),
        Default::default()
    );
    assert_eq!(bench.router.next_timeout(), None);
}

#[test]
fn the_set_up_time_out_refuses_and_is_counted() {
    let mut bench = Bench::new(1);
    bench.ask(0, 0, onward());
    let expected = [
        send(0, Token::Refuse(first(0), Reason::TimedOut)),
        send(DOWNSTREAM, Token::Cancel(first(0))),
    ];
    assert_eq!(
        bench.wait(bench.router.config().setup_timeout.unwrap()),
        expected
    );
    assert_eq!(bench.router.counters().setup_timeouts, 1);
}

#[test]
fn the_largest_router_serves_a_token_from_every_lane_at_one_port() {
    let mut bench = Bench {
        router: Router::new(Config::new(255, 255)),
        now: Instant::ZERO,
    };
    for port in 0..255 {
        bench.run(|router, out| router.link_up(PortId(port), Role::Nic, 255, out));
    }
    for (port, lane) in (0..255).flat_map(|port| (0..255).map(move |lane| (port, lane))) {
        bench.ask(port, lane, rest());
    }
    assert_eq!(bench.router.port_status(PortId(0)).waiting, 254 * 255);
    bench.run(|router, out| router.link_down(PortId(0), out));
    assert_eq!(bench.router.counters().refused, 254 * 254 + 254);
    assert_eq!(bench.router.next_timeout(), None);
}

#[test]
fn any_inputs_leave_nothing_behind_once_the_links_are_down() {
    let mut granted = 0;
    for seed in 0..200 {
        let (mut random, mut bench) = (fastrand::Rng::with_seed(seed), Bench::new(2));
        for step in 0..500 {
            let (port, lane) = (random.u8(..7), random.u8(..3));
            let channel = ChannelId {
                lane: LaneId(lane),
                generation: Generation(random.u16(1..3)),
            };
            let hops = [(random.u8(..7), random.u8(..2)), (0, 0)];
            let request = request(&hops[..random.usize(1..=2)], random.u8(1..3));
            let request = Request {
                epoch: Epoch(step / 100),
                ..request
            };
            let peer = if random.bool() {
                Role::Nic
            } else {
                Role::Switch
            };
            match random.u8(..24) {
                0..6 => bench.token(port, Token::Pioneer(channel, request)),
                6..9 => bench.token(port, Token::Grant(channel)),
                9..12 => bench.token(port, Token::Cancel(channel)),
                12..15 => bench.token(port, Token::Released(channel)),
                15 => bench.token(port, Token::Revoke(channel)),
                16 => bench.token(port, Token::Refuse(channel, Reason::DeadPort)),
                17 => bench.run(|router, out| router.link_up(PortId(port), peer, lane, out)),
                18 => bench.run(|router, out| router.first_frame_passed(at(port, lane), out)),
                19 | 20 => bench.run(|router, _| _ = router.admit_frame(at(port, lane))),
                21 | 22 => bench.run(|router, out| router.frame_forwarded(at(port, lane), out)),
                _ => bench.wait(Duration::from_secs(random.u64(..6))),
            };
        }
        granted += bench.router.counters().granted;
        for port in (0..6).map(PortId) {
            bench.run(|router, out| router.link_down(port, out));
        }
        for port in (0..6).map(PortId) {
            assert_eq!(
                bench.router.port_status(port),
                Default::default(),
                "seed {seed}"
            );
        }
        assert_eq!(bench.router.next_timeout(), None, "seed {seed}");
    }
    assert!(
        granted > 500,
        "the inputs reached too little: {granted} grants"
    );
}
