//! Cut cables, rebooting switches and split fabrics.

use std::time::Duration;

use pioneer_fabric::managed::{Alert, Boards, UNREACHABLE_AFTER};
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::Query;
use pioneer_protocol::{Epoch, HostId};

use super::{Job, config, milliseconds, with_faults};

const BOTH: [Boards; 2] = [Boards::Crosspoint, Boards::Relay];

#[test]
fn traffic_survives_a_cut_and_a_reboot_with_one_lane_and_with_many() {
    for (boards, lanes) in BOTH
        .into_iter()
        .flat_map(|boards| [(boards.clone(), 1), (boards, 64)])
    {
        let mut job = Job::new(with_faults(
            config("ring:5", boards.clone(), lanes),
            &["cut=s0-s1@0s", "reboot=s3@1ms"],
        ));
        if boards == Boards::Relay {
            job.pace(100_000_000);
        }
        job.send_all_to_all(400_000);
        job.finish();
        let stats = job.network.stats();
        assert!(
            stats.reroutes >= 2 && stats.switches[3].reboots == 1,
            "{stats:#?}"
        );
        assert_eq!(stats.setup_timeouts, 0);
        assert!(stats.seconds < 3.0, "recovery waited for a backstop");
        job.assert_nothing_leaks();
        assert_eq!(job.alerts, []);
    }
}

#[test]
fn a_cut_closes_the_gate_at_once_and_the_transfer_goes_the_long_way() {
    let mut job = Job::new(config("ring:5", Boards::Crosspoint, 64));
    job.send(0, 1, 1 << 20);
    job.run_until(milliseconds(100), |job| job.received(0, 1) >= 1 << 19);
    job.network.cut("s1-s0").unwrap();
    job.finish();
    let stats = job.network.stats();
    let link = |to| {
        stats
            .links
            .iter()
            .find(|link| link.from == "s0" && link.to == to)
            .unwrap()
    };
    assert_eq!(
        (link("s1").bytes, link("s1").up, link("s1").downs),
        (1 << 19, false, 1)
    );
    assert_eq!((link("s4").bytes, stats.reroutes), (1 << 19, 1));
}

#[test]
fn the_times_of_faults_run_from_the_first_data_frame() {
    for boards in BOTH {
        let mut job = Job::new(with_faults(
            config("ring:3", boards, 1),
            &["cut=s0-s1@0.5s"],
        ));
        job.run_for(Duration::from_secs(9));
        job.send(0, 2, 1);
        job.run_for(milliseconds(499));
        assert!(job.network.control().all_up());
        job.run_for(milliseconds(2));
        assert!(!job.network.control().all_up());
    }
}

#[test]
fn a_fabric_that_stays_split_names_the_unreachable_hosts() {
    for boards in BOTH {
        let mut job = Job::new(with_faults(
            config("ring:5", boards, 4),
            &["cut=s0-s1@0s", "cut=s2-s3@0s"],
        ));
        job.send_all_to_all(400_000);
        assert!(!job.run_until(UNREACHABLE_AFTER - milliseconds(1), |job| {
            !job.alerts.is_empty()
        }));
        job.run_for(Duration::from_secs(1));
        let message =
            "the fabric has been split for 10 s: hosts 1, 2 are unreachable from hosts 0, 3, 4";
        assert_eq!(
            job.alerts,
            [Alert::Unreachable {
                hosts: vec![HostId(1), HostId(2)],
                message: message.into()
            }]
        );
    }
}

#[test]
fn a_split_that_is_repaired_in_time_loses_nothing() {
    for boards in BOTH {
        let mut job = Job::new(with_faults(config("ring:2", boards, 4), &["cut=s0-s1@0s"]));
        job.send_all_to_all(400_000);
        assert!(!job.run_until(Duration::from_secs(9), Job::is_done));
        job.network.repair("s0-s1").unwrap();
        assert!(job.run_until(Duration::from_secs(2), Job::is_done));
        job.assert_nothing_leaks();
        assert_eq!(job.alerts, []);
    }
}

#[test]
fn links_that_lose_everything_end_the_job_within_fifteen_seconds() {
    let mut job = Job::new(with_faults(
        config("switch:5", Boards::Crosspoint, 4),
        &["loss=1"],
    ));
    job.send(0, 1, 1);
    job.run_for(Duration::from_secs(14));
    let [Alert::Warning(warning), Alert::Unreachable { message, .. }] = &job.alerts[..] else {
        panic!("{:?}", job.alerts);
    };
    assert!(
        warning.ends_with("has not come up in 3 s, nor have 4 more"),
        "{warning}"
    );
    assert!(
        message.ends_with("hosts 1-4 are unreachable from host 0"),
        "{message}"
    );
}

#[test]
fn switches_that_remember_a_newer_epoch_are_overtaken() {
    let mut job = Job::new(config("ring:3", Boards::Relay, 4));
    (job.network).query(HostId(1), Path::default(), Query::SetEpoch(Epoch(40)));
    job.step();
    job.send(0, 1, 1);
    assert!(!job.run_until(Duration::from_secs(1), Job::is_done));
    job.network.control_mut().rise_above(Epoch(40));
    job.finish();
    let stats = job.network.stats();
    assert_eq!((stats.epoch, stats.reroutes), (41, 0));
}

#[test]
fn network_goes_on_while_its_owner_computes_the_routes() {
    let mut job = Job::new(config("ring:5", Boards::Crosspoint, 4));
    job.network.control_mut().hand_out_routing();
    job.network.cut("s0-s1").unwrap();
    job.send(0, 1, 10_000);
    job.send(2, 3, 10_000);
    job.run_for(milliseconds(500));
    assert_eq!((job.received(0, 1), job.received(2, 3)), (0, 10_000));

    let task = job.network.control_mut().take_route_task().unwrap();
    job.network.cut("s2-s3").unwrap();
    job.run_for(milliseconds(1));
    job.network.repair("s2-s3").unwrap();
    job.run_for(milliseconds(1));
    assert!(job.network.control_mut().take_route_task().is_none());
    job.network.control_mut().install(task.run());
    job.finish();
    let stats = job.network.stats();
    assert_eq!((stats.reroutes, stats.epoch), (1, 3));
}

#[test]
fn split_is_not_reported_while_the_routes_of_its_repair_are_computed() {
    let mut job = Job::new(config("ring:2", Boards::Crosspoint, 4));
    job.network.cut("s0-s1").unwrap();
    job.run_for(UNREACHABLE_AFTER / 2);
    job.network.control_mut().hand_out_routing();
    job.network.repair("s0-s1").unwrap();
    job.run_for(UNREACHABLE_AFTER);
    let task = job.network.control_mut().take_route_task().unwrap();
    job.network.control_mut().install(task.run());
    job.send(0, 1, 10_000);
    job.finish();
    assert_eq!(job.alerts, []);
}

#[test]
fn routes_for_cables_that_have_changed_meanwhile_are_never_installed() {
    let mut job = Job::new(config("ring:5", Boards::Crosspoint, 4));
    job.network.control_mut().hand_out_routing();
    job.network.cut("s0-s1").unwrap();
    job.run_for(milliseconds(1));
    let task = job.network.control_mut().take_route_task().unwrap();
    job.network.repair("s0-s1").unwrap();
    job.run_for(milliseconds(1));
    job.network.control_mut().install(task.run());
    job.send(0, 1, 10_000);
    job.finish();
    assert_eq!(job.network.stats().reroutes, 0);
}
