//! How much of six busy lines the image fills with payload, in Renode's virtual time.
//!
//! ```sh
//! cargo run -p pioneer-hil --example line_rate
//! ```

#[path = "../tests/scenarios/load.rs"]
mod load;

use load::{Load, measure};

const BYTES: usize = 60_000;

fn main() {
    let mut random = vec![0; BYTES];
    fastrand::Rng::with_seed(1).fill(&mut random);
    println!("     baud  payload  slowest port  overruns  instructions a byte");
    for (baud, name, payload) in [
        (460_800, "random", &random),
        (2_000_000, "random", &random),
        (2_000_000, "zeros", &vec![0; BYTES]),
    ] {
        let Load {
            share_of_line,
            overruns,
            instructions_per_byte,
        } = measure(baud, payload);
        let percent = 100.0 * share_of_line;
        println!("{baud:9}  {name:7}  {percent:11.1}%  {overruns:8}  {instructions_per_byte:19.0}");
    }
}
