//! Whole managed networks under checked traffic, in virtual time.

mod channels;
mod discovery;
mod faults;
mod job;
mod relay;
mod simulation;

use std::time::Duration;

use pioneer_fabric::Builtin;
use pioneer_fabric::managed::{Boards, Config};

use job::Job;

fn config(topology: &str, boards: Boards, lanes: u8) -> Config {
    let topology = topology.parse::<Builtin>().unwrap().build(None).unwrap();
    Config {
        boards,
        lanes: Some(lanes),
        ..Config::new(topology)
    }
}

fn with_faults(config: Config, faults: &[&str]) -> Config {
    Config {
        faults: faults.iter().map(|fault| fault.parse().unwrap()).collect(),
        ..config
    }
}

const fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}
