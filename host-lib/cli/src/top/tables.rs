//! The tables of `pioneer top`, made from two readings of the counters.

use std::collections::{HashMap, HashSet};
use std::fmt;

use indicatif::HumanBytes;
use pioneer_fabric::managed::{LinkStats, Stats};
use pioneer_topology::printable;

pub(super) struct Table {
    pub(super) title: &'static str,
    pub(super) header: &'static [&'static str],
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) cells: Vec<String>,
    pub(super) health: Health,
    /// What "busiest first" sorts by.
    pub(super) load: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Down,
    /// It had errors between the two readings.
    Troubled,
    Fine,
}

impl Health {
    fn of(up: bool, errors_before: u64, errors: u64) -> Self {
        match (up, errors > errors_before) {
            (false, _) => Self::Down,
            (true, true) => Self::Troubled,
            (true, false) => Self::Fine,
        }
    }
}

/// Two readings, the earlier one first.
pub(super) struct Interval<'a>(pub(super) &'a Stats, pub(super) &'a Stats);

impl Interval<'_> {
    pub(super) fn per_second(&self, before: u64, now: u64) -> u64 {
        let seconds = (self.1.seconds - self.0.seconds).max(1e-3);
        (now.saturating_sub(before) as f64 / seconds) as u64
    }

    pub(super) fn tables(&self) -> [Table; 3] {
        [self.links(), self.switches(), self.hosts()]
    }

    fn links(&self) -> Table {
        let key = |link: &LinkStats| (link.from.clone(), link.from_port);
        let earlier: HashMap<_, _> = self.0.links.iter().map(|link| (key(link), link)).collect();
        let unused = LinkStats::default();
        // The links between switches come first: they are the ones that hosts compete for.
        let hosts: HashSet<_> = self.1.hosts.iter().map(|host| &host.name).collect();
        let mut links: Vec<_> = self.1.links.iter().collect();
        links.sort_by_key(|link| hosts.contains(&link.from) || hosts.contains(&link.to));
        let rows = links.into_iter().map(|link| {
            let before = earlier.get(&key(link)).copied().unwrap_or(&unused);
            let load = self.per_second(before.bytes, link.bytes);
            let name = format!(
                "{}:{} > {}:{}",
                link.from, link.from_port, link.to, link.to_port
            );
            let texts = [
                name,
                state(link.up),
                rate(load),
                HumanBytes(link.bytes).to_string(),
            ];
            let counts = [
                link.channels,
                link.waiting,
                link.errors,
                link.retransmits,
                link.downs,
            ];
            let errors = |link: &LinkStats| link.errors + link.retransmits;
            row(
                texts,
                counts,
                Health::of(link.up, errors(before), errors(link)),
                load,
            )
        });
        Table {
            title: "Links",
            header: &[
                "LINK", "STATE", "RATE", "CARRIED", "CHANS", "WAIT", "ERRORS", "RESENT", "DOWNS",
            ],
            rows: rows.collect(),
        }
    }

    fn switches(&self) -> Table {
        let rows = self
            .0
            .switches
            .iter()
            .zip(&self.1.switches)
            .map(|(before, switch)| {
                let load = self.per_second(before.tokens, switch.tokens);
                let counts = [
                    load,
                    switch.channels,
                    switch.waiting,
                    switch.waits,
                    switch.revocations,
                    switch.refusals,
                    switch.setup_timeouts,
                    switch.reboots,
                ];
                let health = Health::of(switch.up, before.setup_timeouts, switch.setup_timeouts);
                row(
                    [switch.name.clone(), state(switch.up)],
                    counts,
                    health,
                    load,
                )
            });
        Table {
            title: "Switches",
            header: &[
                "SWITCH", "STATE", "TOKENS/S", "CHANS", "WAIT", "WAITED", "REVOKED", "REFUSED",
                "TIMEOUTS", "REBOOTS",
            ],
            rows: rows.collect(),
        }
    }

    fn hosts(&self) -> Table {
        let rows = self
            .0
            .hosts
            .iter()
            .zip(&self.1.hosts)
            .map(|(before, host)| {
                let load = self.per_second(before.payload_bytes, host.payload_bytes);
                let texts = [
                    host.name.clone(),
                    rate(load),
                    HumanBytes(host.payload_bytes).to_string(),
                ];
                let counts = [
                    host.channels,
                    host.waiting,
                    host.channels_opened,
                    host.channels_revoked,
                    host.retransmits,
                    host.rejected_frames,
                ];
                row(
                    texts,
                    counts,
                    Health::of(true, before.retransmits, host.retransmits),
                    load,
                )
            });
        Table {
            title: "Hosts",
            header: &[
                "HOST", "RATE IN", "RECEIVED", "CHANS", "WAIT", "OPENED", "REVOKED", "RESENT",
                "REJECTED",
            ],
            rows: rows.collect(),
        }
    }
}

fn row<const T: usize, const C: usize>(
    texts: [String; T],
    counts: [u64; C],
    health: Health,
    load: u64,
) -> Row {
    let cells = texts
        .into_iter()
        .map(|text| printable(&text).to_string())
        .chain(counts.map(|count| count.to_string()))
        .collect();
    Row {
        cells,
        health,
        load,
    }
}

fn state(up: bool) -> String {
    if up { "up" } else { "DOWN" }.into()
}

pub(super) fn rate(bytes_per_second: u64) -> String {
    // Padded, so that the column stays still as the figure changes.
    format!("{:>10}/s", HumanBytes(bytes_per_second).to_string())
}

impl Table {
    /// The header and then each row, as lines whose columns are aligned.
    pub(super) fn lines(&self) -> Vec<String> {
        let header = self.header.iter().map(|&title| title.to_owned()).collect();
        let rows = self.rows.iter().map(|row| &row.cells);
        let rows: Vec<&Vec<String>> = [&header].into_iter().chain(rows).collect();
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.header.len()).filter_map(widest).collect();
        let line = |cells: &Vec<String>| {
            let numbers = cells.iter().zip(&widths).skip(1);
            numbers.fold(
                format!("{:1$}", cells[0], widths[0]),
                |line, (cell, width)| format!("{line} {cell:>width$}"),
            )
        };
        rows.iter().copied().map(line).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines()
            .iter()
            .try_for_each(|line| writeln!(f, "{line}"))
    }
}
