//! Measures what the network alone costs: a cold channel, and a relayed stream of several payloads,
//! with and without faults. Run it with
//! `cargo run --release -p pioneer-fabric --example network_costs`, and add `-- WORD` for only the
//! rows that have that word.

use std::error::Error;
use std::time::Duration;

use pioneer_fabric::Builtin;
use pioneer_fabric::managed::{Boards, Config, ManagedNetwork, Output};
use pioneer_protocol::{HostId, Instant};

const ROUNDS: usize = 5;
const CHANNELS: u32 = 100_000;
const BLOCK_BYTES: usize = 256 << 10;
const STREAM_BYTES: usize = 64 << 20;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let word = std::env::args().nth(1).unwrap_or_default();
    for topology in ["ring:2", "torus:8x8x8"] {
        let row = format!("open and close a channel across two switches of {topology}");
        if row.contains(&word) {
            let time = median(|| open_and_close(topology))? / CHANNELS;
            println!("{row}: {time:.2?}");
        }
    }
    // Stuffing costs more or less according to where the zeros are.
    let random: Vec<_> = (0..BLOCK_BYTES).map(|_| fastrand::u8(..)).collect();
    let integers = (0..BLOCK_BYTES / 4).flat_map(|_| fastrand::u32(..1000).to_le_bytes());
    let faults = ["loss=0.03", "corrupt=0.02"];
    for (payload, block, faults) in [
        ("random bytes", &random, &[][..]),
        ("text", &vec![b'x'; BLOCK_BYTES], &[]),
        ("zeros", &vec![0; BLOCK_BYTES], &[]),
        ("small integers", &integers.collect(), &[]),
        ("random bytes", &random, &faults),
    ] {
        let row = format!("relay {payload} across two switches with faults {faults:?}");
        if row.contains(&word) {
            let time = median(|| relay(block, faults))?;
            let rate = STREAM_BYTES as f64 / time.as_secs_f64() / 1e6;
            println!("{row}: {rate:.0} MB/s");
        }
    }
    Ok(())
}

fn median(measure: impl Fn() -> Outcome<Duration>) -> Outcome<Duration> {
    let mut times = (0..ROUNDS)
        .map(|_| measure())
        .collect::<Outcome<Vec<_>>>()?;
    times.sort();
    Ok(times[ROUNDS / 2])
}

fn config(topology: &str) -> Outcome<Config> {
    Ok(Config::new(topology.parse::<Builtin>()?.build(None)?))
}

fn open_and_close(topology: &str) -> Outcome<Duration> {
    let mut network = ManagedNetwork::new(config(topology)?)?;
    network.advance(Instant::ZERO);
    let (started, mut grants) = (std::time::Instant::now(), 0);
    for _ in 0..CHANNELS {
        for act in [
            ManagedNetwork::request_channel,
            ManagedNetwork::close_channel,
        ] {
            act(&mut network, HostId(0), HostId(1));
            network.advance(Instant::ZERO);
            while let Some(output) = network.next_output() {
                grants += u32::from(matches!(output, Output::Granted { .. }));
            }
        }
    }
    assert_eq!(grants, CHANNELS);
    Ok(started.elapsed())
}

/// Runs on the real clock, so that waiting for time-outs counts.
fn relay(block: &[u8], faults: &[&str]) -> Outcome<Duration> {
    let mut config = config("ring:2")?;
    config.boards = Boards::Relay;
    config.faults = faults
        .iter()
        .map(|fault| fault.parse())
        .collect::<Result<_, _>>()?;
    let mut network = ManagedNetwork::new(config)?;
    let (started, mut received) = (std::time::Instant::now(), 0);
    while received < STREAM_BYTES {
        network.stream_write(HostId(0), HostId(1), block);
        network.advance(Instant::ZERO + started.elapsed());
        while network.next_output().is_some() {}
        let count = network.stream_peek(HostId(1), HostId(0)).len();
        network.stream_consume(HostId(1), HostId(0), count);
        received += count;
    }
    Ok(started.elapsed())
}
