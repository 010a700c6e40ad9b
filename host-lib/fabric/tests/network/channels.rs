//! Channels on crosspoint boards.

use std::time::Duration;

use pioneer_fabric::managed::{Boards, Config, ManagedNetwork};
use pioneer_fabric::{Engine, RouteOptions, Routes};
use pioneer_protocol::HostId;

use super::{Job, config, milliseconds};

#[test]
fn a_channel_stays_open_and_an_idle_fabric_never_wakes() {
    let mut job = Job::new(config("ring:2", Boards::Crosspoint, 64));
    for _ in 0..3 {
        job.send(0, 1, 10_000);
        job.finish();
        job.run_for(Duration::from_secs(60));
    }
    assert_eq!(job.network.next_deadline(), None);
    let stats = job.network.stats();
    assert_eq!(
        (
            stats.channels_opened,
            stats.channels_revoked,
            stats.reroutes
        ),
        (1, 0, 0)
    );
    let carried: Vec<_> = stats
        .links
        .iter()
        .map(|link| link.bytes)
        .filter(|&bytes| bytes > 0)
        .collect();
    assert_eq!(carried, [30_000; 3]);
}

#[test]
fn channels_that_share_one_lane_take_turns() {
    let mut job = Job::new(config("switch:4", Boards::Crosspoint, 1));
    (1..4).for_each(|source| job.send(source, 0, 1 << 20));
    assert!(job.run_until(milliseconds(100), |job| job.received(1, 0) >= 1 << 19));
    assert!(job.received(2, 0) > 1 << 18 && job.received(3, 0) > 1 << 18);
    job.finish();
    assert!(job.network.stats().channels_revoked > 100);
    job.assert_nothing_leaks();
}

#[test]
fn a_host_with_more_peers_than_lanes_serves_them_all_in_turn() {
    let mut job = Job::new(config("switch:6", Boards::Crosspoint, 2));
    (1..6).for_each(|destination| job.send(0, destination, 1 << 18));
    assert!(job.run_until(milliseconds(100), |job| job.received(0, 1) >= 1 << 17));
    assert!((2..6).all(|destination| job.received(0, destination) > 1 << 16));
    job.finish();
    job.assert_nothing_leaks();
}

#[test]
fn a_sender_that_stops_after_its_grant_delays_others_by_the_hold_time() {
    let hold = milliseconds(5);
    let mut job = Job::new(Config {
        hold,
        ..config("switch:3", Boards::Crosspoint, 1)
    });
    job.send(1, 0, 1);
    job.step();
    job.stopped.insert(HostId(1));
    job.send(2, 0, 1);
    assert!(!job.run_until(hold - milliseconds(1), |job| job.received(2, 0) == 1));
    assert!(job.run_until(milliseconds(2), |job| job.received(2, 0) == 1));
    job.stopped.clear();
    job.finish();
}

#[test]
fn paused_firmware_keeps_open_channels_and_opens_no_new_one() {
    let mut job = Job::new(config("ring:3", Boards::Crosspoint, 4));
    job.send(0, 1, 1);
    job.finish();
    job.network.set_paused(true);
    job.send(0, 1, 9_999);
    job.send(0, 2, 1);
    job.run_for(Duration::from_secs(60));
    assert_eq!((job.received(0, 1), job.received(0, 2)), (10_000, 0));
    job.network.set_paused(false);
    job.finish();
}

/// Each host of a ring of five sends two switches onward, by shortest paths with one lane.
fn chase_round_a_ring(setup_timeout: Option<Duration>) -> Job {
    let mut config = config("ring:5", Boards::Crosspoint, 1);
    let options = RouteOptions::new(Engine::MinHop, 1);
    config.unchecked_routes = Some(Routes::compute(&config.topology, &options).unwrap());
    config.setup_timeout = setup_timeout;
    let mut job = Job::new(config);
    (0..5).for_each(|source| job.send(source, (source + 2) % 5, 1));
    job
}

#[test]
fn routes_with_a_cycle_deadlock_without_the_checker_and_the_time_out() {
    let mut job = chase_round_a_ring(None);
    job.run_for(Duration::from_secs(3600));
    assert_eq!(job.network.next_deadline(), None);
    let stats = job.network.stats();
    assert_eq!(stats.channels_opened, 0);
    assert!(stats.switches.iter().all(|switch| switch.waiting == 1));
}

#[test]
fn the_set_up_time_out_breaks_that_deadlock() {
    let mut job = chase_round_a_ring(Some(Duration::from_secs(1)));
    job.finish();
    assert!(job.network.stats().setup_timeouts > 0);
}

#[test]
fn routes_with_a_cycle_are_refused() {
    let config = Config {
        engine: Engine::MinHop,
        ..config("ring:5", Boards::Crosspoint, 1)
    };
    assert!(
        ManagedNetwork::new(config)
            .err()
            .unwrap()
            .to_string()
            .contains("credit loop")
    );
}

#[test]
fn settings_that_do_not_fit_are_refused_in_one_line() {
    let ring = || config("ring:3", Boards::Crosspoint, 1);
    for (config, expected) in [
        (
            Config { hosts: 4, ..ring() },
            "4 hosts are needed and the topology has 3",
        ),
        (
            Config {
                lanes: Some(0),
                ..ring()
            },
            "1 to 64 lanes, not 0",
        ),
        (config("ring:3", Boards::Qemu, 5), "1 to 4 lanes, not 5"),
        (
            config("switch:7", Boards::Qemu, 4),
            "\"s0\" uses port 6, but these boards have ports 0 to 5",
        ),
        (
            super::with_faults(ring(), &["reboot=s9@1s"]),
            "no switch \"s9\"; the fabric has s0, s1, s2",
        ),
        (
            super::with_faults(ring(), &["cut=s0-s9@1s"]),
            "does not name two nodes",
        ),
        (
            super::with_faults(ring(), &["cut=s0-s0@1s"]),
            "no cable joins \"s0\" to \"s0\"",
        ),
        (
            super::with_faults(Config { hosts: 2, ..ring() }, &["cut=s2-h2@1s"]),
            "a host that the job does not use",
        ),
    ] {
        let message = ManagedNetwork::new(config).err().unwrap().to_string();
        assert!(
            message.contains(expected) && !message.contains('\n'),
            "{message}"
        );
    }
    assert!(
        "rely"
            .parse::<Boards>()
            .unwrap_err()
            .to_string()
            .contains("use crosspoint, relay")
    );
}
