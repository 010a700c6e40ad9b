//! Random topologies, traffic and faults, each made from one seed.
//!
//! `PIONEER_SEEDS=0..100000` runs a range of seeds, and `PIONEER_SEEDS=4711` replays one.

use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pioneer_fabric::managed::{Boards, Config, Impairment, Stats};
use pioneer_fabric::{Builtin, CableId, End, Engine, Topology, TopologyBuilder};
use pioneer_protocol::{HostId, PortId};

use super::Job;

const DEFAULT_SEEDS: Range<u64> = 0..400;
/// A seed takes milliseconds of real time, unless it livelocks with the virtual clock standing still.
const LIVELOCK_AFTER: Duration = Duration::from_secs(120);
/// Virtual time from the last repair to the last ack. A NIC that forgets lost frames still delivers
/// them, by the resend that follows 8 s of fruitless probes, so only the time shows its mistake.
const RECOVERY_LIMIT: Duration = Duration::from_secs(7);

/// Each cable's delay while resends are timed. Round trips then stay far below the shortest
/// retransmission time-out, so a sender probes after 2, 6, 14 and 30 ms without progress.
const TIMED_LATENCY: Duration = Duration::from_micros(10);
/// A sender that saw its channel fail resends on a new one, and waits for no probe.
const RESEND_LIMIT: Duration = Duration::from_millis(2);
/// One that had closed its channel learns of the loss from the answer to its third probe.
const PROBED_RESEND_LIMIT: Duration = Duration::from_millis(20);

#[test]
fn random_fabrics_deliver_everything_once_and_in_order() {
    for seed in seeds() {
        let (passed, outcome) = mpsc::channel();
        thread::spawn(move || passed.send(simulate(seed)).is_ok());
        if let Err(cause) = outcome.recv_timeout(LIVELOCK_AFTER) {
            let how = match cause {
                mpsc::RecvTimeoutError::Timeout => "livelocked",
                mpsc::RecvTimeoutError::Disconnected => "failed",
            };
            panic!("a seed {how}: replay it with PIONEER_SEEDS={seed}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..8 {
        assert_eq!(simulate(seed), simulate(seed));
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("PIONEER_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("PIONEER_SEEDS is N or FIRST..END")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn simulate(seed: u64) -> Stats {
    let rng = &mut Rng::with_seed(seed);
    let mut config = Config::new(random_topology(rng));
    (config.seed, config.nonce_seed) = (seed, seed);
    config.hosts = rng.usize(2..=config.hosts.min(10));
    config.lanes = rng.choice([1, 1, 2, 3, 4, 8]);
    config.engine = [Engine::Auto, Engine::Auto, Engine::UpDown, Engine::Layered][rng.usize(..4)];
    config.boards = if rng.bool() {
        Boards::Relay
    } else {
        Boards::Crosspoint
    };
    let (hosts, has_faults) = (config.hosts as u32, rng.u8(..4) > 0);

    assert_resends_are_prompt(config.clone(), &mut Rng::with_seed(seed));

    let is_relay = config.boards == Boards::Relay;
    let mut job = Job::new(config);
    let cables = job.network.cables().collect::<Vec<_>>();
    if is_relay && rng.u8(..4) > 0 {
        for &cable in &cables {
            job.network
                .impair(cable, random_impairment(rng, has_faults))
                .unwrap();
        }
    }
    for _ in 0..rng.u8(1..12) {
        for _ in 0..rng.u8(1..12) {
            let most = if rng.u8(..40) == 0 {
                400_000
            } else {
                1 << rng.u8(1..15)
            };
            job.send(rng.u32(..hosts), rng.u32(..hosts), rng.usize(1..most));
        }
        job.stopped = (0..hosts)
            .filter(|_| rng.u8(..8) == 0)
            .map(HostId)
            .collect();
        job.run_for(Duration::from_micros(1 << rng.u8(3..12)));
        if has_faults {
            strike(&mut job, &cables, rng);
        }
        if rng.u8(..6) == 0 {
            job.run_for(Duration::from_millis(rng.u64(..400)));
        }
    }
    job.stopped.clear();
    for &cable in &cables {
        job.network.set_plugged(cable, true).unwrap();
    }
    let repaired = job.now;
    job.finish();
    let recovery = job.now - repaired;
    assert!(recovery < RECOVERY_LIMIT, "recovery took {recovery:?}");
    job.assert_nothing_leaks();

    let stats = job.network.stats();
    assert_eq!((stats.rejected_frames, &job.alerts[..]), (0, &[][..]));
    if !has_faults {
        let refusals: u64 = stats.hosts.iter().map(|host| host.refusals).sum();
        assert_eq!((stats.setup_timeouts, stats.reroutes, refusals), (0, 0, 0));
    }
    stats
}

/// Unplugs one end of a stream while its last frames travel, and times the recovery. Amid the
/// other faults, a late resend would hide behind reboots, slow cables and later traffic.
fn assert_resends_are_prompt(mut config: Config, rng: &mut Rng) {
    let (source, destination) = (HostId(0), HostId(rng.u32(1..config.hosts as u32)));
    config.boards = Boards::Relay;
    let mut job = Job::new(config);
    let mut delayed = Impairment::default();
    delayed.latency = TIMED_LATENCY;
    for cable in job.network.cables().collect::<Vec<_>>() {
        job.network.impair(cable, delayed).unwrap();
    }
    // The sender measures its round trip.
    job.send(source.0, destination.0, 1);
    job.finish();

    for _ in 0..6 {
        job.send(source.0, destination.0, rng.usize(1..4000));
        job.run_for(Duration::from_micros(rng.u64(1..60)));
        let mut limit = RESEND_LIMIT;
        if rng.u8(..4) == 0 {
            job.network.close_channel(source, destination);
            job.step();
            limit = PROBED_RESEND_LIMIT;
        }
        let end = if rng.bool() { source } else { destination };
        let cable = job.network.topology().host(end).cable;
        job.network.set_plugged(cable, false).unwrap();
        job.run_for(Duration::from_micros(rng.u64(1..60)));
        job.network.set_plugged(cable, true).unwrap();
        let repaired = job.now;
        job.finish();
        let delay = job.now - repaired;
        assert!(delay < limit, "a resend took {delay:?}, over {limit:?}");
    }
}

fn strike(job: &mut Job, cables: &[CableId], rng: &mut Rng) {
    let switches = job.network.topology().switches();
    let switch = switches[rng.usize(..switches.len())].name().to_owned();
    let cable = cables[rng.usize(..cables.len())];
    match rng.u8(..6) {
        0 => job.network.reboot(&switch).unwrap(),
        1 | 2 => job.network.set_plugged(cable, false).unwrap(),
        3 => cables
            .iter()
            .for_each(|&cable| job.network.set_plugged(cable, true).unwrap()),
        _ => {}
    }
}

fn random_impairment(rng: &mut Rng, has_faults: bool) -> Impairment {
    let mut probability = || {
        if has_faults && rng.bool() {
            rng.f64() * 0.08
        } else {
            0.0
        }
    };
    let mut cable = Impairment::default();
    (cable.loss, cable.corrupt, cable.overrun) = (probability(), probability(), probability());
    cable.bytes_per_second = rng.bool().then(|| 1 << rng.u8(21..30));
    cable.latency = Duration::from_micros(rng.u64(..200));
    cable
}

/// A built-in shape, or a random tree with more cables added, some of them parallel.
fn random_topology(rng: &mut Rng) -> Topology {
    let shapes = [
        "switch:6",
        "ring:2",
        "ring:5",
        "ring:6",
        "torus:3x3",
        "torus:4x2",
        "fattree:4x2",
    ];
    if let Some(shape) = shapes.get(rng.usize(..2 * shapes.len())) {
        return shape.parse::<Builtin>().unwrap().build(None).unwrap();
    }
    let mut builder = TopologyBuilder::new();
    let count = rng.usize(2..9);
    let mut free: Vec<End> = (0..count)
        .map(|n| End::new(builder.add_switch(format!("s{n}")), PortId(0)))
        .collect();
    let mut take_port = |switch: usize| {
        let end = free[switch];
        free[switch].port.0 += 1;
        end
    };
    for cable in 1..count + rng.usize(..count) {
        let a = if cable < count {
            cable
        } else {
            rng.usize(1..count)
        };
        builder
            .connect(take_port(a), take_port(rng.usize(..a)), None)
            .unwrap();
    }
    for host in 0..rng.usize(2..11) {
        let adapter = End::new(builder.add_adapter(format!("h{host}")), PortId(1));
        builder
            .connect(take_port(rng.usize(..count)), adapter, None)
            .unwrap();
    }
    builder.build()
}
