//! Several machines in one process, joined by TCP on loopback. These run in real time.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use pioneer_fabric::managed::{Alert, Boards, Config, UNREACHABLE_AFTER};
use pioneer_fabric::{Builtin, SwitchId};
use pioneer_protocol::Instant;

use super::handshake::CHALLENGE;
use super::{Key, Machine, Machines, TcpCables};

#[path = "../../../fabric/tests/network/job.rs"]
#[allow(dead_code, reason = "these tests need only a part of it")]
mod job;
use job::Job;

const KEY: &str = "the key of this test's job";

struct Cluster {
    jobs: Vec<Job>,
    cables: Vec<TcpCables>,
    started: std::time::Instant,
    /// Time that is skipped rather than waited for.
    skipped: Duration,
}

/// Addresses that were free a moment ago, on a loopback address that is this call's own.
fn free_addresses(count: usize) -> Vec<SocketAddr> {
    let host = Ipv4Addr::new(
        127,
        fastrand::u8(1..),
        fastrand::u8(..),
        fastrand::u8(1..255),
    );
    let listeners: Vec<_> = (0..count)
        .map(|_| TcpListener::bind((host, 0)).unwrap())
        .collect();
    listeners
        .iter()
        .map(|listener| listener.local_addr().unwrap())
        .collect()
}

/// Machine `this` of a ring in which each machine runs `each` switches in a row.
fn machine(
    addresses: &[SocketAddr],
    each: u32,
    this: usize,
    key: &str,
    lanes: u8,
) -> (Job, TcpCables) {
    let switches = |number: u32| (number * each..(number + 1) * each).map(SwitchId).collect();
    let all = addresses
        .iter()
        .zip(0..)
        .map(|(&address, number)| Machine::new(address, switches(number)));
    let machines = Machines::new(all.collect(), this, Key::new(key).unwrap()).unwrap();
    let ring = format!("ring:{}", addresses.len() * each as usize);
    let mut config = Config::new(ring.parse::<Builtin>().unwrap().build(None).unwrap());
    // On crosspoints the data would take its pairs' own connections, which need ranks.
    config.boards = Boards::Relay;
    (config.lanes, config.nonce_seed) = (Some(lanes), fastrand::u64(..));
    let mut cables = TcpCables::new(machines, &mut config).unwrap();
    cables.listen().unwrap();
    (Job::new(config), cables)
}

impl Cluster {
    fn start(addresses: &[SocketAddr], each: u32) -> Self {
        let machines = (0..addresses.len()).map(|this| machine(addresses, each, this, KEY, 4));
        let (jobs, cables) = machines.unzip();
        Self {
            jobs,
            cables,
            started: std::time::Instant::now(),
            skipped: Duration::ZERO,
        }
    }

    fn push(&mut self, (job, cables): (Job, TcpCables)) {
        self.jobs.push(job);
        self.cables.push(cables);
    }

    fn pop(&mut self) {
        self.jobs.pop();
        self.cables.pop();
    }

    fn send_all_to_all(&mut self, bytes: usize) {
        self.jobs
            .iter_mut()
            .for_each(|job| job.send_all_to_all(bytes));
    }

    #[track_caller]
    fn run_until(&mut self, condition: impl Fn(&[Job]) -> bool) {
        while !condition(&self.jobs) {
            assert!(
                self.started.elapsed() < Duration::from_secs(120),
                "{:#?}",
                self.jobs[0].network.stats()
            );
            let now = Instant::ZERO + self.started.elapsed() + self.skipped;
            let mut is_busy = false;
            for (job, cables) in self.jobs.iter_mut().zip(&mut self.cables) {
                job.now = now;
                cables.receive(&mut job.network, now);
                is_busy |= job.step();
                cables.transmit(&mut job.network);
            }
            if !is_busy {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    #[track_caller]
    fn finish(&mut self) {
        self.run_until(|jobs| jobs.iter().all(Job::is_done));
    }

    /// Skips in steps that are too short for a live connection to seem silent.
    fn skip(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / 250 {
            self.skipped += Duration::from_millis(250);
            let goal =
                Instant::ZERO + self.started.elapsed() + self.skipped + Duration::from_millis(2);
            self.run_until(|jobs| jobs[0].now >= goal);
        }
    }
}

fn warnings(job: &Job) -> String {
    let lines = job.alerts.iter().map(|alert| match alert {
        Alert::Warning(line) => format!("{line}\n"),
        _ => panic!("{alert:?}"),
    });
    lines.collect()
}

fn failure(job: &Job) -> Option<&str> {
    job.alerts.iter().find_map(|alert| match alert {
        Alert::Failed(line) => Some(line.as_str()),
        _ => None,
    })
}

#[test]
fn framed_pairs_on_two_machines_cross_the_tcp_cables() {
    let mut cluster = Cluster::start(&free_addresses(2), 2);
    cluster.send_all_to_all(300_000);
    cluster.finish();
    for job in &cluster.jobs {
        let stats = job.network.stats();
        let tcp = stats.links.iter().filter(|link| link.medium == "tcp");
        assert!(tcp.map(|link| link.bytes).sum::<u64>() > 4 * 300_000);
        assert_eq!(job.alerts, []);
    }
}

#[test]
fn traffic_between_two_machines_does_not_cross_a_third_and_the_last_does_not_listen() {
    let addresses = free_addresses(3);
    let mut cluster = Cluster::start(&addresses, 1);
    cluster
        .jobs
        .iter_mut()
        .for_each(|job| job.send(0, 2, 300_000));
    cluster.finish();
    assert!(
        cluster.jobs[1]
            .network
            .stats()
            .links
            .iter()
            .all(|link| link.frames == 0)
    );
    TcpListener::bind(addresses[2]).unwrap();
}

#[test]
fn a_broken_connection_is_routed_round_and_redialled_and_loses_nothing() {
    let mut cluster = Cluster::start(&free_addresses(3), 1);
    cluster.run_until(|jobs| jobs.iter().all(|job| job.network.control().all_up()));
    cluster.send_all_to_all(2_000_000);
    cluster.run_until(|jobs| jobs[1].received(0, 1) > 200_000);
    cluster.jobs[0].network.cut("s0-s1").unwrap();
    cluster.finish();
    assert!(cluster.jobs[2].network.stats().reroutes > 0);

    cluster.jobs[0].network.repair("s0-s1").unwrap();
    cluster.jobs[2].network.reboot("s2").unwrap();
    cluster.send_all_to_all(200_000);
    cluster.finish();
    let epoch = |job: &Job| job.network.stats().epoch;
    cluster.run_until(|jobs| {
        jobs.iter()
            .all(|job| job.network.control().all_up() && epoch(job) == epoch(&jobs[0]))
    });
}

#[test]
fn a_wrong_key_garbage_and_silence_are_turned_away_while_the_job_goes_on() {
    let addresses = free_addresses(2);
    let mut cluster = Cluster::start(&addresses, 1);
    cluster.send_all_to_all(300_000);
    let mut silent = TcpStream::connect(addresses[0]).unwrap();
    let mut garbage = TcpStream::connect(addresses[0]).unwrap();
    garbage.write_all(&[0x5A; 200]).unwrap();
    cluster.run_until(|jobs| !jobs[0].alerts.is_empty());
    assert_eq!(cluster.cables[0].turned_away(), 1);
    cluster.skip(Duration::from_secs(5));
    assert!(warnings(&cluster.jobs[0]).ends_with("it stayed silent\n"));
    assert_eq!(
        silent.read_to_end(&mut Vec::new()).unwrap(),
        CHALLENGE,
        "it saw only the challenge"
    );

    cluster.push(machine(&addresses, 1, 1, "the key of some other job", 4));
    cluster.run_until(|jobs| failure(&jobs[2]).is_some());
    assert!(
        failure(&cluster.jobs[2])
            .unwrap()
            .ends_with("it has another key")
    );
    assert!(warnings(&cluster.jobs[0]).ends_with("it did not prove the job's key\n"));
    cluster.finish();
}

#[test]
fn noise_of_any_length_is_turned_away_with_its_address() {
    let addresses = free_addresses(2);
    let mut cluster = Cluster::start(&addresses, 1);
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut noise = vec![0; rng.usize(..150)];
        rng.fill(&mut noise);
        let mut stranger = TcpStream::connect(addresses[0]).unwrap();
        stranger.write_all(&noise).unwrap();
        stranger.shutdown(Shutdown::Write).unwrap();
        let place = format!("a connection from {}: it ", stranger.local_addr().unwrap());
        cluster.run_until(|jobs| warnings(&jobs[0]).contains(&place));
    }
}

#[test]
fn a_machine_with_other_settings_or_a_restarted_one_cannot_join() {
    let addresses = free_addresses(2);
    let mut cluster = Cluster::start(&addresses, 1);
    cluster.run_until(|jobs| jobs[0].network.control().all_up());
    cluster.pop();
    cluster.push(machine(&addresses, 1, 1, KEY, 2));
    let difference = "its number of lanes (--lanes) differs from ours";
    cluster.run_until(|jobs| {
        warnings(&jobs[0]).contains(difference)
            && failure(&jobs[1]).is_some_and(|line| line.contains(difference))
    });
    cluster.pop();
    cluster.push(machine(&addresses, 1, 1, KEY, 4));
    cluster.run_until(|jobs| warnings(&jobs[0]).contains("has restarted"));
}

#[test]
fn a_missing_machine_is_named_on_either_side() {
    for (this, other) in [(0, 1), (1, 0)] {
        let addresses = free_addresses(2);
        let mut cluster = Cluster::start(&[], 1);
        cluster.push(machine(&addresses, 1, this, KEY, 4));
        cluster.skip(Duration::from_secs(6));
        let expected = format!("waiting for machine {other} ({})", addresses[other]);
        assert!(warnings(&cluster.jobs[0]).starts_with(&expected));
    }
}

#[test]
fn a_machine_that_dies_is_unreachable_but_one_that_has_finished_is_not_missed() {
    for has_finished in [false, true] {
        let mut cluster = Cluster::start(&free_addresses(2), 1);
        cluster.run_until(|jobs| jobs[0].network.control().all_up());
        if has_finished {
            cluster.jobs[1].network.control_mut().finish();
            cluster.skip(Duration::from_secs(1));
        }
        cluster.pop();
        cluster.skip(UNREACHABLE_AFTER + Duration::from_secs(1));
        assert_eq!(cluster.jobs[0].alerts.is_empty(), has_finished);
        cluster.jobs[0].network.control_mut().finish();
        assert_eq!(
            cluster.jobs[0].network.control().all_finished(),
            has_finished
        );
    }
}

#[test]
fn a_machine_that_leaves_at_the_end_of_the_job_causes_no_reroute() {
    let mut cluster = Cluster::start(&free_addresses(2), 1);
    cluster.run_until(|jobs| jobs.iter().all(|job| job.network.control().all_up()));
    let reroutes = cluster.jobs[0].network.stats().reroutes;
    cluster
        .jobs
        .iter_mut()
        .for_each(|job| job.network.control_mut().finish());
    cluster.run_until(|jobs| jobs[1].network.control().all_finished());
    cluster.pop();
    cluster.skip(Duration::from_secs(1));
    assert!(cluster.jobs[0].network.control().all_finished());
    assert_eq!(cluster.jobs[0].network.stats().reroutes, reroutes);
}
