//! Counts the instructions that the ARM image spends on a token and on a relayed byte.
//!
//! ```sh
//! PIONEER_QEMU_ARGS="-icount shift=0" cargo run -p pioneer-hil --example instructions
//! ```

use std::error::Error;
use std::time::{Duration, Instant};

use pioneer_hil::{Rig, topology};
use pioneer_rig::Monitor;

const ROUNDS: usize = 5;
const CHANNELS: usize = 40;
const BYTES: usize = 40 * 512;

struct Meter {
    rig: Rig,
    monitor: Monitor,
}

struct Cost {
    instructions: f64,
    seconds: f64,
    tokens: f64,
}

impl Meter {
    fn measure(&mut self, work: impl FnOnce(&mut Rig)) -> Result<Cost, Box<dyn Error>> {
        let tokens = |rig: &mut Rig| rig.discover().switches()[0].router.tokens;
        let tokens_before = tokens(&mut self.rig);
        let (start, before) = (Instant::now(), self.monitor.instructions()?);
        work(&mut self.rig);
        Ok(Cost {
            instructions: (self.monitor.instructions()? - before) as f64,
            seconds: start.elapsed().as_secs_f64(),
            tokens: (tokens(&mut self.rig) - tokens_before) as f64,
        })
    }
}

fn idle(rig: &mut Rig) {
    let start = Instant::now();
    rig.wait_until("two seconds have passed", |_| {
        start.elapsed() > Duration::from_secs(2)
    });
}

fn single_bytes(rig: &mut Rig, on_new_channels: bool) {
    for _ in 0..CHANNELS {
        if on_new_channels {
            rig.cancel(0, 1);
        }
        rig.send(0, 1, b"x");
        rig.deliver();
    }
}

fn bulk(rig: &mut Rig) {
    let mut message = vec![0; BYTES];
    fastrand::Rng::with_seed(1).fill(&mut message);
    rig.send(0, 1, &message);
    rig.deliver();
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut meter = Meter {
        rig: Rig::start(topology("switch:2")),
        monitor: Monitor::find("s0")?,
    };
    if meter.measure(|rig| single_bytes(rig, false))?.instructions == 0.0 {
        return Err("QEMU counts only with PIONEER_QEMU_ARGS=\"-icount shift=0\"".into());
    }
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let idle = meter.measure(idle)?;
        let per_second = idle.instructions / idle.seconds;
        let net = |cost: &Cost| cost.instructions - per_second * cost.seconds;
        let kept = meter.measure(|rig| single_bytes(rig, false))?;
        let reopened = meter.measure(|rig| single_bytes(rig, true))?;
        let per_channel = (net(&reopened) - net(&kept)) / CHANNELS as f64;
        let per_token = (net(&reopened) - net(&kept)) / reopened.tokens;
        let per_byte = net(&meter.measure(bulk)?) / BYTES as f64;
        rounds.push([per_second, per_channel, per_token, per_byte]);
    }
    let titles = [
        "idle second",
        "channel opened and cancelled",
        "token",
        "relayed byte",
    ];
    for (column, title) in titles.into_iter().enumerate() {
        rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
        let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|row| rounds[row][column]);
        println!("{median:8.0} instructions per {title} ({least:.0} to {most:.0})");
    }
    Ok(())
}
