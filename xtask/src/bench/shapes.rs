//! Traffic shaped like an application's, each shape against its own best peer.

use super::plan::{self, Path, Program, Transport, Trial};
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
    /// What shows the least that a provider could take over a short message.
    floor: Option<&'static Transport>,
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
        floor: None,
        peers: vec![&plan::TCP, &plan::BTL_TCP],
        targets: (0.8, Some(1.2), Some((("stream", 0), 0.2))),
    };
    let within = |title, (subject, floor)| Suite {
        key: "shapes",
        title,
        shapes: &PAIR,
        subject,
        floor: Some(floor),
        peers: plan::ONE_MACHINE.to_vec(),
        targets: (0.8, Some(1.1), Some((("stream", 7), 0.7))),
    };
    let crowded = |title, (subject, floor), target| Suite {
        key: "crowded",
        title,
        shapes: &CROWD,
        subject,
        floor: Some(floor),
        peers: plan::OPEN_MPI_OWN.to_vec(),
        targets: (target, None, None),
    };
    let mpich = (&plan::PIONEER, &plan::BARE);
    let open_mpi = (&plan::PIONEER_OPEN_MPI, &plan::BARE_OPEN_MPI);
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
        let count = match transport.path {
            // A barrier has no length.
            _ if test == "barrier" => 1,
            Path::Bare => sizes.partition_point(|&size| size <= plan::BARE_BYTES),
            _ => sizes.len(),
        };
        Trial {
            transport,
            program: Program::Bench(test, &sizes[..count]),
            ranks,
        }
    }

    pub(super) fn trials(&self) -> impl Iterator<Item = Trial> {
        self.shapes.tests.iter().flat_map(move |test| {
            let transports = [&self.subject]
                .into_iter()
                .chain(&self.floor)
                .chain(&self.peers);
            transports.map(move |transport| self.trial(transport, test))
        })
    }

    fn takes(&self, transport: &'static Transport, (test, size): Shape) -> bool {
        matches!(self.trial(transport, test).program, Program::Bench(_, sizes) if size < sizes.len())
    }

    /// The median over the rounds of the time of `subject` over the best peer's, and that peer.
    fn ratio(
        &self,
        results: &Results,
        subject: &'static Transport,
        (test, size): Shape,
    ) -> Option<(f64, &'static Transport)> {
        self.takes(subject, (test, size)).then_some(())?;
        let trial = |transport: &'static Transport| self.trial(transport, test);
        let time = |peer: &'static Transport| results.median(&trial(peer), size);
        let best = (self.peers.iter()).min_by(|a, b| time(a).total_cmp(&time(b)))?;
        let ratios = results.ratios(&trial(subject), &trial(best), size);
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
        let (mut ratios, mut floors) = (Vec::new(), Vec::new());
        for (size, bytes) in sizes.iter().enumerate() {
            let cell = |&test: &&'static str| {
                let trial = self.trial(self.subject, test);
                if !self.takes(self.subject, (test, size)) {
                    return String::new();
                }
                let time = three_digits(results.median(&trial, size));
                let Some((ratio, peer)) = self.ratio(results, self.subject, (test, size)) else {
                    return time;
                };
                ratios.push((ratio, (test, size)));
                let floor = (self.floor).and_then(|it| self.ratio(results, it, (test, size)));
                floors.push(floor.map_or(ratio, |(floor, _)| floor));
                let floor = floor.map_or(String::new(), |(floor, _)| format!(" ({floor:.2}x)"));
                format!("{time}, {ratio:.2}x{floor} `{}`", peer.key)
            };
            let cells: Vec<_> = tests.iter().map(cell).collect();
            text += &format!("| {bytes} | {} |\n", cells.join(" | "));
        }
        let Some(&(worst, worst_shape)) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return text;
        };
        let name = |(test, size): Shape| format!("{test} of {} B", sizes[size]);
        let (mean_target, worst_target, named) = self.targets;
        let mean = geometric_mean(ratios.iter().map(|&(ratio, _)| ratio));
        let named = named.and_then(|(shape, target)| {
            let (ratio, _) = self.ratio(results, self.subject, shape)?;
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
        let floors = self.floor.map(|_| {
            let (mean, worst) = (
                geometric_mean(floors.iter().copied()),
                floors.iter().copied(),
            );
            [("The mean", mean), ("The worst", worst.fold(0.0, f64::max))].map(|(what, ratio)| {
                (
                    format!("{what}, with short messages on a bare ring (in brackets)"),
                    ratio,
                    None,
                )
            })
        });
        for (title, ratio, target) in lines
            .into_iter()
            .chain(named)
            .chain(floors.into_iter().flatten())
        {
            let verdict = target.map_or(String::new(), |target| verdict(ratio, target, false));
            text += &format!("| {title} | {ratio:.2} | {verdict} |\n");
        }
        text
    }
}

fn geometric_mean(ratios: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = ratios.len() as f64;
    (ratios.map(f64::ln).sum::<f64>() / count).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_replaces_only_the_shapes_that_the_bare_ring_carries() {
        let (suite, mut results) = (suites().remove(2), Results::default());
        for trial in suite.trials() {
            let times = match trial.transport.key {
                "bare" => vec![0.5; 4],
                "pioneer" => vec![2.0; 8],
                _ => vec![1.0; 8],
            };
            results.record(trial, times);
        }
        let report = suite.report(&results);
        for text in [
            "| 5000 | 2.00, 2.00x (0.50x) `",
            "| 24000 | 2.00, 2.00x `",
            "| The mean, with short messages on a bare ring (in brackets) | 1.00 |",
        ] {
            assert!(report.contains(text), "{report}");
        }
    }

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
