//! Traffic shaped like an application's, each shape against its own best peer.

use super::plan::{self, Program, Transport, Trial};
use super::report::{Results, median, three_digits, verdict};

/// Some tests, each at some sizes.
struct Shapes {
    ranks: usize,
    tests: &'static [&'static str],
    sizes: &'static [usize],
}

const PAIR: Shapes = Shapes {
    ranks: 2,
    tests: &["ping-pong", "stream", "halo"],
    // Apart from the first, none is a power of two, which transports are tuned for.
    sizes: &[8, 100, 900, 5_000, 24_000, 90_000, 300_000, 1_500_000],
};

const CROWD: Shapes = Shapes {
    ranks: 8,
    tests: &["barrier", "allreduce", "broadcast", "alltoall", "ring"],
    sizes: &[8, 64 << 10],
};

/// A test at the `usize`th size.
type Shape = (&'static str, usize);

/// Every shape, for one way of running Pioneer.
pub(super) struct Suite {
    /// The name that `--rows` takes.
    pub(super) key: &'static str,
    title: &'static str,
    shapes: &'static Shapes,
    subject: &'static Transport,
    pub(super) peers: Vec<&'static Transport>,
    /// The most that the geometric mean of the ratios may be, the worst of them, and one shape's.
    targets: (f64, Option<f64>, Option<(Shape, f64)>),
}

pub(super) fn suites() -> Vec<Suite> {
    let across = |title, subject| Suite {
        key: "machines",
        title,
        shapes: &PAIR,
        subject,
        peers: vec![&plan::TCP, &plan::BTL_TCP],
        targets: (0.8, Some(1.2), Some((("stream", 0), 0.2))),
    };
    let within = |title, subject| Suite {
        key: "shapes",
        title,
        shapes: &PAIR,
        subject,
        peers: plan::ONE_MACHINE.to_vec(),
        targets: (0.8, Some(1.1), Some((("stream", 7), 0.7))),
    };
    let crowded = |title, subject, target| Suite {
        key: "crowded",
        title,
        shapes: &CROWD,
        subject,
        peers: plan::OPEN_MPI_OWN.to_vec(),
        targets: (target, None, None),
    };
    let (mpich, open_mpi) = (&plan::PIONEER, &plan::PIONEER_OPEN_MPI);
    vec![
        across("Two machines, under MPICH", &plan::MACHINES),
        across("Two machines, under Open MPI", &plan::MACHINES_OPEN_MPI),
        within("Two ranks, under MPICH", mpich),
        within("Two ranks, under Open MPI", open_mpi),
        crowded("Eight ranks on two cores, under MPICH", mpich, 1.3),
        crowded("Eight ranks on two cores, under Open MPI", open_mpi, 1.0),
    ]
}

impl Suite {
    fn trial(&self, transport: &'static Transport, test: &'static str) -> Trial {
        let Shapes { ranks, sizes, .. } = *self.shapes;
        // A barrier has no length.
        let sizes = if test == "barrier" {
            &sizes[..1]
        } else {
            sizes
        };
        Trial {
            transport,
            program: Program::Bench(test, sizes),
            ranks,
        }
    }

    pub(super) fn trials(&self) -> impl Iterator<Item = Trial> {
        self.shapes.tests.iter().flat_map(move |test| {
            let transports = [&self.subject].into_iter().chain(&self.peers);
            transports.map(move |transport| self.trial(transport, test))
        })
    }

    /// The median over the rounds of Pioneer's time over the best peer's, and that peer.
    fn ratio(&self, results: &Results, (test, size): Shape) -> Option<(f64, &'static Transport)> {
        let trial = |transport: &'static Transport| self.trial(transport, test);
        let time = |peer: &'static Transport| results.median(&trial(peer), size);
        let best = (self.peers.iter()).min_by(|a, b| time(a).total_cmp(&time(b)))?;
        let ratios = results.ratios(&trial(self.subject), &trial(best), size);
        Some((median(ratios), best))
    }

    /// A table of every shape, and one of the targets.
    pub(super) fn report(&self, results: &Results) -> String {
        let Shapes { tests, sizes, .. } = *self.shapes;
        let mut text = format!(
            "{}: µs, and the ratio to the best peer.\n\n| Bytes | {} |\n|--:|{}\n",
            self.title,
            tests.join(" | "),
            "--:|".repeat(tests.len())
        );
        let mut ratios = Vec::new();
        for (size, bytes) in sizes.iter().enumerate() {
            let cell = |&test: &&'static str| {
                let trial = self.trial(self.subject, test);
                if matches!(trial.program, Program::Bench(_, sizes) if sizes.len() <= size) {
                    return String::new();
                }
                let time = three_digits(results.median(&trial, size));
                let Some((ratio, peer)) = self.ratio(results, (test, size)) else {
                    return time;
                };
                ratios.push((ratio, (test, size)));
                format!("{time}, {ratio:.2}x `{}`", peer.key)
            };
            let cells: Vec<_> = tests.iter().map(cell).collect();
            text += &format!("| {bytes} | {} |\n", cells.join(" | "));
        }
        let Some(&(worst, worst_shape)) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return text;
        };
        let name = |(test, size): Shape| format!("{test} of {} B", sizes[size]);
        let (mean_target, worst_target, named) = self.targets;
        let logarithms = ratios.iter().map(|(ratio, _)| ratio.ln());
        let mean = (logarithms.sum::<f64>() / ratios.len() as f64).exp();
        let named = named.and_then(|(shape, target)| {
            let (ratio, _) = self.ratio(results, shape)?;
            Some((format!("The {}", name(shape)), ratio, Some(target)))
        });
        let lines = [
            (
                "Geometric mean of all shapes".into(),
                mean,
                Some(mean_target),
            ),
            (
                format!("The worst shape: {}", name(worst_shape)),
                worst,
                worst_target,
            ),
        ];
        text += "\n| Time against the best peer | Ratio | Target |\n|---|--:|---|\n";
        for (title, ratio, target) in lines.into_iter().chain(named) {
            let verdict = target.map_or(String::new(), |target| verdict(ratio, target, false));
            text += &format!("| {title} | {ratio:.2} | {verdict} |\n");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_is_held_against_its_own_best_peer() {
        let (suite, mut results) = (suites().remove(0), Results::default());
        for trial in suite.trials() {
            let mut times = vec![2.0; PAIR.sizes.len()];
            match (trial.transport.key, trial.program) {
                ("btl-tcp", Program::Bench("halo", _)) => times[4] = 0.5,
                ("machines", _) => times.fill(1.0),
                _ => {}
            }
            results.record(trial, times);
        }
        let report = suite.report(&results);
        for line in [
            "| 24000 | 1.00, 0.50x `ofi-tcp` | 1.00, 0.50x `ofi-tcp` | 1.00, 2.00x `btl-tcp` |",
            "| Geometric mean of all shapes | 0.53 | at most 0.8: met |",
            "| The worst shape: halo of 24000 B | 2.00 | at most 1.2: **missed** |",
        ] {
            assert!(report.contains(line), "{report}");
        }
    }
}
