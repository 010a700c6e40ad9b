//! The simulator, against calculations by hand and against the checker.

use std::time::Duration;

use pioneer_fabric::sim::{Options, Outcome, Routing, Traffic, simulate};
use pioneer_fabric::{End, Engine, Manager, RouteOptions, Topology, TopologyBuilder};
use pioneer_protocol::{Hop, HostId, LaneClass, PortId, Route};

use crate::fabrics::{builtin, report, routes};
use crate::files::clean;

fn run(topology: &Topology, routing: &mut dyn Routing, options: &Options) -> Outcome {
    simulate(topology, routing, options, &mut |_| {}).unwrap()
}

fn managed(topology: &Topology, options: &Options) -> Outcome {
    let route_options = RouteOptions::new(Engine::Auto, options.lanes.into());
    run(
        topology,
        &mut Manager::new(topology.clone(), route_options).unwrap(),
        options,
    )
}

fn with_faults(faults: &str) -> Options {
    let mut options = Options::default();
    options.faults = faults
        .split(' ')
        .map(|fault| fault.parse().unwrap())
        .collect();
    options
}

/// Switches in a row, with hosts at 4xQDR (4 bytes a nanosecond) and trunks at 1xSDR (a quarter).
fn row(hosts_on: &[u8]) -> Topology {
    let mut builder = TopologyBuilder::new();
    let mut previous = None;
    for (number, &hosts) in hosts_on.iter().enumerate() {
        let switch = builder.add_switch(format!("s{number}"));
        let port = |port| End::new(switch, PortId(port));
        for host in 0..hosts {
            let adapter = End::new(builder.add_adapter(format!("h{number}.{host}")), PortId(0));
            builder
                .connect(port(2 + host), adapter, "4xQDR".parse().ok())
                .unwrap();
        }
        if let Some(trunk) = previous.replace(port(1)) {
            builder
                .connect(trunk, port(0), "1xSDR".parse().ok())
                .unwrap();
        }
    }
    builder.build()
}

fn one_message_each(pairs: &[(u32, u32)], size: u32) -> Options {
    let mut options = Options::default();
    options.traffic = Traffic::Pairs(pairs.iter().map(|&(a, b)| (HostId(a), HostId(b))).collect());
    (options.messages, options.size) = (1, size);
    options
}

/// Every crossing of a link takes 100 ns more than its bytes do.
const DELAY: u64 = 100;
/// The 18 bytes of a pioneer token with one hop, and the 16 of a grant.
const SETUP_ON_ONE_SWITCH: u64 = (5 + DELAY) + (4 + DELAY);
/// 2,112 bytes of payload and 36 of framing, at 4xQDR.
const FULL_FRAME: u64 = 537;

#[test]
fn latency_through_one_switch_is_as_calculated() {
    let mut options = one_message_each(&[(0, 1)], 2048);
    (options.messages, options.in_flight) = (3, 1);
    let outcome = managed(&row(&[2]), &options);

    // The channel stays open, so only the first message pays for it.
    let warm = 2 * ((2048 + 36) / 4 + DELAY);
    let latency = outcome.latency_ns.unwrap();
    assert_eq!(
        (latency.min, latency.p50, latency.max),
        (warm, warm, SETUP_ON_ONE_SWITCH + warm)
    );
    assert_eq!(outcome.elapsed_ns, SETUP_ON_ONE_SWITCH + 3 * warm);
    assert_eq!(
        outcome.bytes_per_second,
        3.0 * 2048.0 * 1e9 / outcome.elapsed_ns as f64
    );
    assert_eq!((outcome.channels_opened, outcome.channels_revoked), (1, 0));
}

#[test]
fn a_slow_trunk_sets_the_pace_as_calculated() {
    let outcome = managed(&row(&[1, 1]), &one_message_each(&[(0, 1)], 100 * 2112));
    let setup = (20 / 4 + DELAY) + (18 * 4 + DELAY) + (16 * 4 + DELAY) + (16 / 4 + DELAY);
    let frames = FULL_FRAME + 100 * 16 * FULL_FRAME + FULL_FRAME + 3 * DELAY;
    assert_eq!(outcome.elapsed_ns, setup + frames);

    let hottest = &outcome.hottest_links[0];
    assert_eq!(
        (hottest.to_string(), hottest.bytes),
        ("\"s0\" port 1 -> \"s1\"".into(), 18 + 100 * 2148)
    );
    assert!(hottest.utilisation > 0.99);
}

#[test]
fn two_senders_share_the_receivers_link_fairly() {
    let outcome = managed(&row(&[3]), &one_message_each(&[(0, 2), (1, 2)], 10 * 2112));
    let last = SETUP_ON_ONE_SWITCH + (1 + 20) * FULL_FRAME + 2 * DELAY;
    let latency = outcome.latency_ns.unwrap();
    assert_eq!((latency.min, latency.max), (last - FULL_FRAME, last));
}

#[test]
fn a_ring_deadlocks_exactly_when_the_check_finds_a_loop() {
    let mut options = Options::default();
    (options.traffic, options.lanes) = (Traffic::AllToAll, 1);
    for (spec, engine, has_loop) in [
        ("ring:5", Engine::MinHop, true),
        ("ring:6", Engine::MinHop, true),
        ("ring:3", Engine::MinHop, false),
        ("ring:5", Engine::UpDown, false),
    ] {
        let ring = builtin(spec);
        let mut routes = routes(&ring, engine, 1);
        assert_eq!(
            report(&ring, &routes).credit_loop,
            has_loop,
            "{spec} {engine}"
        );
        let outcome = run(&ring, &mut routes, &options);
        assert_eq!(outcome.deadlocked, has_loop, "{spec} {engine}");
        assert_eq!(
            outcome.messages_delivered < outcome.messages_planned,
            has_loop
        );
        assert_eq!(
            outcome.blocked_links.len(),
            if has_loop { ring.switches().len() } else { 0 }
        );
    }
}

#[test]
fn loop_free_routes_deliver_everything_on_few_lanes() {
    for topology in [
        builtin("torus:4x4"),
        builtin("fattree:4x3"),
        clean("lab.txt"),
    ] {
        for traffic in [Traffic::Uniform, Traffic::Halo, Traffic::AllToAll] {
            for lanes in [1, 2] {
                let mut options = Options::default();
                (options.traffic, options.lanes) = (traffic.clone(), lanes);
                (options.messages, options.size) = (20, 5000);
                let outcome = managed(&topology, &options);
                assert_eq!(
                    outcome.messages_delivered,
                    20 * topology.hosts().len() as u64
                );
                assert!(!outcome.deadlocked);
            }
        }
    }
}

#[test]
fn faults_cost_time_and_no_messages() {
    let ring = builtin("ring:5");
    let healthy = managed(&ring, &Options::default());
    for (faults, reroutes) in [
        ("loss=0.05 corrupt=0.05", 0),
        ("cut=s0-s1@10us", 1),
        ("reboot=s1@10us", 2),
        ("reboot=s1@10us reboot=s1@500us cut=s2-s3@20us loss=0.01", 4),
    ] {
        let outcome = managed(&ring, &with_faults(faults));
        assert_eq!(
            (outcome.messages_delivered, outcome.reroutes),
            (500, reroutes),
            "{faults}"
        );
        assert!(
            outcome.retransmits > 0 && outcome.elapsed_ns > healthy.elapsed_ns,
            "{faults}"
        );
        assert_eq!(
            outcome,
            managed(&ring, &with_faults(faults)),
            "{faults} is not repeatable"
        );
    }
}

#[test]
fn a_fault_at_any_moment_leaves_no_message_unaccounted_for() {
    let torus = builtin("torus:3x3");
    for moment in (0..40).map(|step| step * 370) {
        let mut options = with_faults(&format!(
            "reboot=s4@{moment}ns cut=s0-h0@{}ns",
            15_000 - moment
        ));
        (options.messages, options.size, options.lanes) = (12, 5000, 2);
        let outcome = managed(&torus, &options);
        assert_eq!(
            outcome.messages_delivered + outcome.messages_unreachable,
            9 * 12,
            "{moment}"
        );
        assert!(
            outcome.messages_unreachable > 0 && !outcome.deadlocked,
            "{moment}"
        );
    }
}

#[test]
fn frames_that_are_turned_back_and_then_given_up_hide_no_retransmit() {
    let mut options = with_faults("reboot=s3@149us cut=s1-h3@9us");
    (options.traffic, options.link_delay) = (Traffic::Halo, Duration::from_micros(300));
    (options.messages, options.size) = (12, 100);
    (options.in_flight, options.lanes) = (18, 4);
    let outcome = managed(&builtin("fattree:6x2"), &options);
    assert_eq!((outcome.frames_turned_back, outcome.retransmits), (3, 12));
}

#[test]
fn channels_on_long_cables_are_held_until_they_have_carried_a_frame() {
    let torus = builtin("torus:3x3");
    for micros in [499, 510, 1000, 10_000] {
        let mut options = Options::default();
        (options.messages, options.lanes) = (20, 2);
        options.link_delay = Duration::from_micros(micros);
        let outcome = managed(&torus, &options);
        assert_eq!(outcome.messages_delivered, 9 * 20, "{micros}");
        assert!(outcome.channels_revoked > 0, "{micros}");
    }
}

#[test]
fn routes_that_ignore_a_cut_stall_without_deadlock() {
    let ring = builtin("ring:5");
    let outcome = run(
        &ring,
        &mut routes(&ring, Engine::Auto, 8),
        &with_faults("cut=s0-s1@10us"),
    );
    assert!(
        !outcome.deadlocked && outcome.to_string().contains("STALLED"),
        "{outcome}"
    );
}

#[test]
fn a_fault_after_the_last_message_is_pointed_out() {
    let outcome = managed(&builtin("ring:5"), &with_faults("cut=s0-s1@0.5s"));
    assert_eq!(outcome.faults_not_reached, ["cut=s0-s1@0.5s"]);
    assert!(Duration::from_nanos(outcome.elapsed_ns) < Duration::from_millis(1));
}

/// Large enough that routing takes two threads, and the simulator fetches memory ahead.
const LARGE: &str = "fattree:22x3";

#[test]
fn a_large_fabric_under_faults_gives_the_figures_of_the_first_release() {
    let mut options = with_faults("loss=0.01 reboot=s3@2us reboot=s300@3us");
    (options.messages, options.in_flight) = (6, 3);
    (options.lanes, options.size) = (2, 3000);
    let outcome = managed(&builtin(LARGE), &options);
    let (latency, hottest) = (outcome.latency_ns.unwrap(), &outcome.hottest_links[0]);
    assert_eq!(
        [outcome.messages_delivered, outcome.elapsed_ns],
        [15_972, 1_090_271]
    );
    assert_eq!(
        [outcome.channels_opened, outcome.channels_revoked],
        [30_418, 19_377]
    );
    assert_eq!(
        [latency.min, latency.p50, latency.p99, latency.max],
        [1947, 18_932, 65_864, 1_086_912]
    );
    assert_eq!((&*hottest.from, hottest.bytes), ("s297", 62_174));
}

#[test]
fn ports_and_classes_that_a_large_fabric_lacks_are_refused() {
    /// Wrong until the cables change.
    struct Astray(Manager, bool);
    impl Routing for Astray {
        fn route(&self, source: HostId, destination: HostId) -> Option<Route> {
            let mut hops = self.0.route(source, destination)?.to_vec();
            if self.1 {
                let wrong = source.index() % hops.len();
                hops[wrong] = Hop {
                    port: PortId([hops[wrong].port.0, 30, 255][source.index() % 3]),
                    class: LaneClass(255),
                };
            }
            Route::from_hops(hops).ok()
        }

        fn cables_changed(&mut self, is_up: &[bool]) {
            self.0.cables_changed(is_up);
            self.1 = false;
        }
    }
    let topology = builtin(LARGE);
    let manager = Manager::new(topology.clone(), RouteOptions::default()).unwrap();
    let mut options = with_faults("reboot=s600@10us");
    options.messages = 2;
    let outcome = run(&topology, &mut Astray(manager, true), &options);
    assert_eq!(outcome.messages_delivered, outcome.messages_planned);
    assert!(outcome.latency_ns.unwrap().p50 > 60_000, "{outcome}");
}

#[test]
fn impossible_runs_are_refused() {
    let ring = builtin("ring:5");
    let mut one_lane = Options::default();
    one_lane.lanes = 1;
    for (options, message) in [
        (
            with_faults("cut=s0-s2@1s"),
            "cut=s0-s2@1s: no cable joins \"s0\" to \"s2\"",
        ),
        (
            with_faults("reboot=s9@1s"),
            "reboot=s9@1s: there is no switch \"s9\"; the fabric has s0, s1, s2, s3, ...",
        ),
        (
            with_faults("loss=1"),
            "loss=1: a link needs at least 1 frame in 100 to arrive",
        ),
        (
            one_message_each(&[(0, 5)], 1),
            "the traffic names host 5, and the last is 4",
        ),
        (one_lane, "the routes need 2 lanes, and links have 1"),
    ] {
        let refusal = simulate(
            &ring,
            &mut routes(&ring, Engine::Auto, 8),
            &options,
            &mut |_| {},
        );
        assert_eq!(refusal.unwrap_err().to_string(), message);
    }
}
