//! Streams over byte links.

use std::time::Duration;

use pioneer_fabric::managed::{Boards, Output};
use pioneer_protocol::HostId;
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::token::Role;

use super::{Job, config, with_faults};

#[test]
fn a_fault_free_relay_sends_nothing_twice() {
    let mut job = Job::new(config("ring:4", Boards::Relay, 64));
    job.send_all_to_all(300_000);
    job.finish();
    let stats = job.network.stats();
    assert_eq!(
        (stats.channels_opened, stats.retransmits, stats.reroutes),
        (12, 0, 0)
    );
    job.assert_nothing_leaks();
}

#[test]
fn streams_survive_loss_and_corruption() {
    for lanes in [1, 64] {
        let mut job = Job::new(with_faults(
            config("ring:5", Boards::Crosspoint, lanes),
            &["loss=0.03", "corrupt=0.02"],
        ));
        job.send_all_to_all(300_000);
        job.finish();
        let stats = job.network.stats();
        assert!(stats.retransmits > 100 && stats.links.iter().any(|link| link.errors > 10));
        assert_eq!(
            (stats.reroutes, stats.setup_timeouts, stats.rejected_frames),
            (0, 0, 0)
        );
        job.assert_nothing_leaks();
    }
}

#[test]
fn a_receiver_that_stops_reading_for_a_minute_holds_up_nobody_and_loses_nothing() {
    let mut job = Job::new(config("ring:2", Boards::Relay, 1));
    job.stopped.insert(HostId(1));
    job.send(0, 1, 1 << 20);
    job.send(0, 0, 1 << 20);
    job.run_for(Duration::from_secs(60));
    assert_eq!((job.received(0, 0), job.received(0, 1)), (1 << 20, 0));
    job.stopped.clear();
    job.finish();
    assert_eq!(job.alerts, []);
}

#[test]
fn a_slow_link_is_not_mistaken_for_a_lossy_one() {
    let mut job = Job::new(config("ring:2", Boards::Relay, 4));
    job.pace(2_000);
    job.send_all_to_all(60_000);
    job.finish();
    let stats = job.network.stats();
    assert_eq!(stats.retransmits, 0);
    assert!(stats.seconds < 50.0, "{}", stats.seconds);
}

#[test]
fn a_nic_answers_management_frames() {
    let mut job = Job::new(config("switch:2", Boards::Relay, 4));
    let path = Path::new([job.network.topology().host(HostId(1)).port]).unwrap();
    let asked = job.network.query(HostId(0), path, Query::Identify);
    job.step();
    let [Output::Reply { number, reply, .. }] = &job.outputs[..] else {
        panic!("{:?}", job.outputs)
    };
    assert_eq!(*number, asked);
    assert!(
        matches!(&**reply, Reply::Identity(nic) if nic.role == Role::Nic && nic.name.as_str() == "h1")
    );
}
