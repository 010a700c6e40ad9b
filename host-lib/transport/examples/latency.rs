//! Measures the one-way latency of 8 bytes: `pioneer run -n 2 -- target/release/examples/latency`
//!
//! The method is that of `benches/bench.c`: pinned ranks, and the median of nine timed batches.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use pioneer::communicator::Communicator;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const SAMPLES: usize = 9;
const SAMPLE_SECONDS: f64 = 0.01;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Pins this process to the `index`th core that it may use.
fn pin(index: usize) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let mut one = CpuSet::new();
    one.set(cores.nth(index).ok_or("two cores are needed")?);
    Ok(sched_setaffinity(None, &one)?)
}

/// The seconds that this many round trips take.
#[inline(never)]
fn ping_pong(world: &Communicator, trips: u64) -> Result<f64> {
    let (leads, peer) = (world.rank() == 0, world.process_at_rank(1 - world.rank()));
    let start = Instant::now();
    for trip in 0..trips {
        if leads {
            peer.send(&trip)?;
        }
        let (received, _) = peer.receive::<u64>()?;
        if !leads {
            peer.send(&trip)?;
        }
        if received != trip {
            return Err("wrong data arrived".into());
        }
    }
    Ok(start.elapsed().as_secs_f64())
}

fn run() -> Result<()> {
    let world = pioneer::initialize()?;
    if world.size() != 2 {
        return Err("run it with two ranks".into());
    }
    pin(world.rank())?;
    // Long enough twice in a row, so that one stall does not pass for a full batch.
    let (mut trips, mut long_enough) = (1, 0);
    while long_enough < 2 {
        let mut seconds = ping_pong(&world, trips)?;
        world.process_at_rank(0).broadcast_into(&mut seconds)?;
        (trips, long_enough) = match seconds >= SAMPLE_SECONDS {
            true => (trips, long_enough + 1),
            false => (2 * trips, 0),
        };
    }
    let samples = (0..SAMPLES).map(|_| ping_pong(&world, trips));
    let mut samples = samples.collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    if world.rank() == 0 {
        println!("{:.4} µs", samples[SAMPLES / 2] / trips as f64 / 2.0 * 1e6);
    }
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("latency: {error}");
            ExitCode::FAILURE
        }
    }
}
