//! One run of a trace, as it was recorded or as it is predicted, and how its ranks spent the time.

use std::ops::Range;

use pioneer_fabric::predict::Prediction;
use pioneer_fabric::{CableId, End, Rates, Routes, Topology};
use pioneer_topology::printable;
use pioneer_trace::{Operation, Span, Trace};
use serde::Serialize;

use crate::load::link_bytes;

/// The fabric that a run is on.
#[derive(Clone, Copy)]
pub struct Network<'a> {
    /// As the user named it.
    pub name: &'a str,
    /// Its cabling.
    pub topology: &'a Topology,
    /// How fast its links were, if they had a limit.
    pub rates: Option<Rates>,
}

impl Network<'_> {
    /// `ring:4 at 1GFC`
    pub(crate) fn describe(&self) -> String {
        let name = printable(self.name);
        match self.rates {
            Some(Rates::Cables) => format!("{name} at its cables' rates"),
            Some(rate) => format!("{name} at {rate}"),
            None => name.to_string(),
        }
    }

    /// The ports that a link leads from and to.
    pub(crate) fn ends(&self, link: usize) -> [End; 2] {
        let mut ends = self.topology.cable(CableId(link as u32 / 2)).ends();
        ends.rotate_left(link % 2);
        ends
    }

    /// The `most` links that took longest over their `bytes`, in a run of so many `seconds`.
    pub(crate) fn busiest(&self, bytes: &[u64], seconds: f64, most: usize) -> Vec<Link> {
        let busy = |link: usize| {
            let rate = (self.rates?).bits_per_second(self.topology, CableId(link as u32 / 2));
            Some(8.0 * bytes[link] as f64 / rate as f64)
        };
        let load = |link: usize| busy(link).unwrap_or(bytes[link] as f64);
        let mut used: Vec<_> = (0..bytes.len()).filter(|&link| bytes[link] > 0).collect();
        used.sort_by(|&a, &b| load(b).total_cmp(&load(a)));
        let name = |end: End| self.topology.node(end.node).name().to_owned();
        let describe = |link: usize| {
            let [from, to] = self.ends(link);
            Link {
                from: name(from),
                port: from.port.0,
                to: name(to),
                bytes: bytes[link],
                utilisation: busy(link).map(|busy| busy / seconds.max(busy)),
            }
        };
        used.into_iter().take(most).map(describe).collect()
    }
}

/// One direction of a cable, and what it carried.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Link {
    pub(crate) from: String,
    pub(crate) port: u8,
    pub(crate) to: String,
    pub(crate) bytes: u64,
    /// The share of the run that it spent sending, if it had a rate.
    pub(crate) utilisation: Option<f64>,
}

impl Link {
    pub(crate) fn name(&self) -> String {
        let [from, to] = [&self.from, &self.to].map(|name| printable(name));
        format!("{from} port {} to {to}", self.port)
    }
}

/// Nanoseconds of computing, waiting for messages, and being off a processor.
pub(crate) type Times = [f64; 3];

/// A trace's steps at their times, on a network.
pub struct Run<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) network: Network<'a>,
    pub(crate) is_predicted: bool,
    /// For each rank, the call of each step that it got to.
    pub(crate) calls: Vec<&'a [Span]>,
    /// How many ranks wait for ever.
    pub(crate) stuck: usize,
    /// From the first message to the last, or to the last event of a job that broke off.
    pub(crate) span: Span,
    pub(crate) link_bytes: Vec<u64>,
}

impl<'a> Run<'a> {
    /// The run as it was recorded. If the fabric's own count of each link's bytes does not
    /// suffice, the messages are followed along `routes`.
    ///
    /// # Errors
    ///
    /// If it needs the routes, and those fail.
    pub fn recorded<E>(
        trace: &'a Trace,
        network: Network<'a>,
        routes: impl FnOnce() -> Result<Routes, E>,
    ) -> Result<Self, E> {
        let link_bytes = link_bytes(trace, network, routes)?;
        let calls = || (trace.ranks.iter()).flat_map(|rank| rank.steps.iter().zip(&rank.calls));
        let is_send = |operation| matches!(operation, Operation::Send(_));
        let sends = calls().filter(|(step, _)| is_send(step.operation));
        let start = sends.map(|(_, call)| call.start).min().unwrap_or(0);
        // A job that was killed may have hung, and then has only polled since its last message.
        let counts = |it: Operation| !trace.gaps.is_empty() || is_send(it) || it.waits();
        let ends = calls().filter(|(step, _)| counts(step.operation));
        Ok(Self {
            trace,
            network,
            is_predicted: false,
            stuck: 0,
            calls: trace.ranks.iter().map(|rank| &rank.calls[..]).collect(),
            span: Span {
                start,
                end: ends.map(|(_, call)| call.end).max().unwrap_or(start),
            },
            link_bytes,
        })
    }

    /// The run of a `prediction` that has kept its calls.
    pub fn predicted(trace: &'a Trace, network: Network<'a>, prediction: &'a Prediction) -> Self {
        Self {
            trace,
            network,
            is_predicted: true,
            stuck: prediction.replayed.stuck.len(),
            calls: (prediction.replayed.calls.iter().map(Vec::as_slice)).collect(),
            span: prediction.replayed.span,
            link_bytes: prediction.links.iter().map(|&(bytes, _)| bytes).collect(),
        }
    }

    /// What `ranks` did in each of so many equal `bins` of `window`, added up.
    pub(crate) fn times(&self, ranks: Range<usize>, window: Span, bins: usize) -> Vec<Times> {
        let mut totals = vec![Times::default(); bins];
        let width = (window.end - window.start).max(1) as f64 / bins as f64;
        let mut add = |start: u64, end: u64, shares: Times| {
            let [start, end] = [start, end]
                .map(|time| (time.clamp(window.start, window.end) - window.start) as f64);
            let bins = totals.iter_mut().enumerate().skip((start / width) as usize);
            for (bin, total) in bins.take_while(|&(bin, _)| bin as f64 * width < end) {
                let overlap = end.min((bin + 1) as f64 * width) - start.max(bin as f64 * width);
                (0..3).for_each(|kind| total[kind] += overlap.max(0.0) * shares[kind]);
            }
        };
        for rank in ranks {
            let (steps, calls) = (&self.trace.ranks[rank].steps, self.calls[rank]);
            let first = calls.partition_point(|call| call.end < window.start);
            for at in first..calls.len() {
                let (call, computed) = (calls[at], steps[at].computed);
                let since = self.previous_end(rank, at);
                if since > window.end {
                    break;
                }
                let share = computed as f64 / (call.start - since).max(1) as f64;
                add(since, call.start, [share, 0.0, 1.0 - share]);
                add(call.start, call.end, [0.0, 1.0, 0.0]);
            }
        }
        totals
    }

    /// When `rank` began to compute for a step.
    pub(crate) fn previous_end(&self, rank: usize, step: usize) -> u64 {
        let calls = self.calls[rank];
        let first = || calls[0].start - self.trace.ranks[rank].steps[0].computed;
        step.checked_sub(1).map_or_else(first, |at| calls[at].end)
    }
}

/// In seconds.
pub(crate) fn length(span: Span) -> f64 {
    (span.end - span.start) as f64 / 1e9
}
