//! Turns the rounds' figures into medians, ratios and Markdown.

use std::collections::HashMap;

use super::plan::{Row, Trial};

/// For each trial, each round's figures, one for each message size.
#[derive(Default)]
pub(super) struct Results(HashMap<Trial, Vec<Vec<f64>>>);

impl Results {
    pub(super) fn record(&mut self, trial: Trial, figures: Vec<f64>) {
        self.0.entry(trial).or_default().push(figures);
    }

    /// The median over the rounds at the trial's `index`th size.
    pub(super) fn median(&self, trial: &Trial, index: usize) -> f64 {
        median(self.0[trial].iter().map(|round| round[index]).collect())
    }

    /// The peer with the best median.
    fn best<'a>(&self, peers: &'a [Trial]) -> Option<&'a Trial> {
        let cost = |trial: &Trial| match trial.more_is_better() {
            true => -self.median(trial, 0),
            false => self.median(trial, 0),
        };
        peers.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// Each round's ratio, in ascending order. Only figures of one round are compared.
    pub(super) fn ratios(&self, subject: &Trial, peer: &Trial, index: usize) -> Vec<f64> {
        let rounds = self.0[subject].iter().zip(&self.0[peer]);
        let mut ratios: Vec<_> = rounds
            .map(|(ours, theirs)| ours[index] / theirs[index])
            .collect();
        ratios.sort_by(f64::total_cmp);
        ratios
    }

    fn figure(&self, trial: &Trial) -> String {
        format!("{} {}", three_digits(self.median(trial, 0)), trial.unit())
    }

    /// Pioneer against the best peer of each row.
    pub(super) fn ratio_table(&self, rows: &[Row]) -> String {
        let header = "| Figure | Pioneer | Best peer | Ratio | Range | Target |\n\
                      |---|--:|---|--:|--:|---|\n";
        let lines = rows.iter().map(|row| {
            let comparison = match self.best(&row.peers) {
                Some(peer) => self.comparison(row, peer),
                None => "| | |".into(),
            };
            format!(
                "| {} | {} | {comparison} |\n",
                row.title,
                self.figure(&row.subject)
            )
        });
        lines.fold(header.into(), |table, line| table + &line)
    }

    fn comparison(&self, row: &Row, peer: &Trial) -> String {
        let ratios = self.ratios(&row.subject, peer, 0);
        let range = format!("{:.2} to {:.2}", ratios[0], ratios[ratios.len() - 1]);
        let ratio = median(ratios);
        let target = row.target.map_or(String::new(), |target| {
            verdict(ratio, target, row.subject.more_is_better())
        });
        let (figure, name) = (self.figure(peer), peer.transport.title);
        format!("{figure} ({name}) | {ratio:.2} | {range} | {target}")
    }

    /// Every transport's medians, with a column for each job that several of them ran.
    pub(super) fn peer_table(&self, rows: &[Row]) -> String {
        let trials = rows
            .iter()
            .flat_map(|row| [&row.subject].into_iter().chain(&row.peers));
        let job = |trial: &Trial| (trial.program, trial.ranks);
        let mut columns: Vec<&Row> = Vec::new();
        for row in rows.iter().filter(|row| row.peers.len() > 1) {
            let is_new = columns
                .iter()
                .all(|column| job(&column.subject) != job(&row.subject));
            if is_new && job(&row.peers[0]) == job(&row.subject) {
                columns.push(row);
            }
        }
        let mut table = String::from("| Transport |");
        table.extend(columns.iter().map(|column| format!(" {} |", column.key)));
        table += &format!("\n|---|{}\n", "--:|".repeat(columns.len()));
        let mut listed = Vec::new();
        for transport in trials.map(|trial| trial.transport) {
            let cells = columns.iter().map(|column| {
                let trial = Trial {
                    transport,
                    ..column.subject
                };
                self.0.contains_key(&trial).then(|| self.figure(&trial))
            });
            let cells: Vec<_> = cells.collect();
            if !listed.contains(&transport) && cells.iter().any(Option::is_some) {
                listed.push(transport);
                let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
                table += &format!("| {} | {} |\n", transport.title, cells.join(" | "));
            }
        }
        if listed.is_empty() {
            String::new()
        } else {
            table
        }
    }
}

pub(super) fn verdict(ratio: f64, target: f64, more_is_better: bool) -> String {
    let (bound, met) = match more_is_better {
        true => ("at least", ratio >= target),
        false => ("at most", ratio <= target),
    };
    format!(
        "{bound} {target}: {}",
        if met { "met" } else { "**missed**" }
    )
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

pub(super) fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::plan;

    /// The table of one row whose first two peers gave these figures, round by round.
    fn table(key: &str, ours: [f64; 3], peers: [[f64; 3]; 2]) -> String {
        let mut row = plan::rows().into_iter().find(|row| row.key == key).unwrap();
        row.peers.truncate(2);
        let mut results = Results::default();
        let series = [
            (row.subject, ours),
            (row.peers[0], peers[0]),
            (row.peers[1], peers[1]),
        ];
        for (trial, rounds) in series {
            for figure in rounds {
                results.record(trial, vec![figure]);
            }
        }
        results.ratio_table(&[row])
    }

    #[test]
    fn time_is_held_against_the_quickest_peer_round_by_round() {
        let table = table("latency", [3.0, 4.0, 30.0], [[9.0; 3], [2.0, 4.0, 10.0]]);
        assert!(
            table.contains("| 1.50 | 1.00 to 3.00 | at most 1.25: **missed** |"),
            "{table}"
        );
    }

    #[test]
    fn bandwidth_is_held_against_the_fastest_peer() {
        let table = table("bandwidth", [16.0; 3], [[8.0; 3], [4.0; 3]]);
        assert!(
            table.contains("| 2.00 | 2.00 to 2.00 | at least 1.6: met |"),
            "{table}"
        );
    }
}
