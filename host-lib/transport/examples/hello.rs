//! Computes π on every rank at once: `pioneer run -n 4 -- target/release/examples/hello`

use std::process::ExitCode;

use pioneer::communicator::{Error, SystemOperation};

const STRIPS: usize = 1_000_000;

fn run() -> Result<(), Error> {
    let world = pioneer::initialize()?;

    // This rank's strips of the area under 4 / (1 + x²).
    let strips = (world.rank()..STRIPS).step_by(world.size());
    let middles = strips.map(|strip| (strip as f64 + 0.5) / STRIPS as f64);
    let area: f64 = middles.map(|x| 4.0 / (1.0 + x * x) / STRIPS as f64).sum();

    let mut pi = 0.0;
    world.all_reduce_into(&area, &mut pi, SystemOperation::sum())?;
    if world.rank() == 0 {
        println!("pi is {pi:.10}, say {} ranks", world.size());
    }
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hello: {error}");
            ExitCode::FAILURE
        }
    }
}
