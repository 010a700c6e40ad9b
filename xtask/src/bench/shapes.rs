//! Two ranks under traffic shaped like an application's, each shape against its own best peer.

use super::plan::{self, Program, Transport, Trial};
use super::report::{Results, median, three_digits, verdict};

/// Apart from the first, none is a power of two, which transports are tuned for.
const SIZES: &[usize] = &[8, 100, 900, 5_000, 24_000, 90_000, 300_000, 1_500_000];
const TESTS: [&str; 3] = ["ping-pong", "stream", "halo"];

/// A test at the `usize`th size.
type Shape = (&'static str, usize);

/// Every shape, for one way of running Pioneer.
pub(super) struct Suite {
    /// The name that `--rows` takes.
    pub(super) key: &'static str,
    title: &'static str,
    subject: &'static Transport,
    pub(super) peers: Vec<&'static Transport>,
    /// The most that the geometric mean of the ratios may be, the worst of them, and one shape's.
    targets: (f64, f64, (Shape, f64)),
}

pub(super) fn suites() -> Vec<Suite> {
    let across = |title, subject| Suite {
        key: "machines",
        title,
        subject,
        peers: vec![&plan::TCP, &plan::BTL_TCP],
        targets: (0.8, 1.2, (("stream", 0), 0.2)),
    };
    vec![
        across("Two machines, under MPICH", &plan::MACHINES),
        across("Two machines, under Open MPI", &plan::MACHINES_OPEN_MPI),
    ]
}

fn trial(transport: &'static Transport, test: &'static str) -> Trial {
    Trial {
        transport,
        program: Program::Bench(test, SIZES),
        ranks: 2,
    }
}

impl Suite {
    pub(super) fn trials(&self) -> impl Iterator<Item = Trial> {
        TESTS.into_iter().flat_map(|test| {
            let transports = [&self.subject].into_iter().chain(&self.peers);
            transports.map(move |transport| trial(transport, test))
        })
    }

    /// The median over the rounds of Pioneer's time over the best peer's, and that peer.
    fn ratio(&self, results: &Results, (test, size): Shape) -> Option<(f64, &'static Transport)> {
        let time = |peer: &'static Transport| results.median(&trial(peer, test), size);
        let best = *self
            .peers
            .iter()
            .min_by(|a, b| time(a).total_cmp(&time(b)))?;
        let ratios = results.ratios(&trial(self.subject, test), &trial(best, test), size);
        Some((median(ratios), best))
    }

    /// A table of every shape, and one of the targets.
    pub(super) fn report(&self, results: &Results) -> String {
        let mut text = format!(
            "{}: µs a message, and the ratio to the best peer.\n\n",
            self.title
        );
        text += &format!("| Bytes | {} |\n|--:|--:|--:|--:|\n", TESTS.join(" | "));
        let mut ratios = Vec::new();
        for (size, bytes) in SIZES.iter().enumerate() {
            let cells = TESTS.map(|test| {
                let time = three_digits(results.median(&trial(self.subject, test), size));
                let Some((ratio, peer)) = self.ratio(results, (test, size)) else {
                    return time;
                };
                ratios.push((ratio, (test, size)));
                format!("{time}, {ratio:.2}x `{}`", peer.key)
            });
            text += &format!("| {bytes} | {} |\n", cells.join(" | "));
        }
        let name = |(test, size): Shape| format!("{test} of {} B", SIZES[size]);
        let (mean_target, worst_target, (shape, shape_target)) = self.targets;
        if let Some(&(worst, worst_shape)) = ratios.iter().max_by(|a, b| a.0.total_cmp(&b.0))
            && let Some((ratio, _)) = self.ratio(results, shape)
        {
            let logarithms = ratios.iter().map(|(ratio, _)| ratio.ln());
            let mean = (logarithms.sum::<f64>() / ratios.len() as f64).exp();
            text += "\n| Time against the best peer | Ratio | Target |\n|---|--:|---|\n";
            for (title, ratio, target) in [
                ("Geometric mean of all shapes".to_owned(), mean, mean_target),
                (
                    format!("The worst shape, a {}", name(worst_shape)),
                    worst,
                    worst_target,
                ),
                (format!("A {}", name(shape)), ratio, shape_target),
            ] {
                text += &format!(
                    "| {title} | {ratio:.2} | {} |\n",
                    verdict(ratio, target, false)
                );
            }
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
            let mut times = vec![2.0; SIZES.len()];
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
            "| The worst shape, a halo of 24000 B | 2.00 | at most 1.2: **missed** |",
        ] {
            assert!(report.contains(line), "{report}");
        }
    }
}
