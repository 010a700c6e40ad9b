//! The numbers of a run. Their names are the keys of `pioneer report --json`.

use std::cmp::Ordering;
use std::fmt;

use pioneer_fabric::predict::Replayed;
use serde::Serialize;

use crate::facts::facts;
use crate::run::{Link, Run, length};

/// A run in numbers. It prints as its three facts.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub(crate) facts: Vec<String>,
    pub(crate) command: Vec<String>,
    pub(crate) topology: String,
    pub(crate) link_rate: Option<String>,
    pub(crate) ranks: usize,
    pub(crate) seconds: f64,
    pub(crate) ideal_seconds: f64,
    pub(crate) outside_seconds: f64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) complete: bool,
    pub(crate) warnings: Vec<String>,
    pub(crate) per_rank: Vec<Rank>,
    pub(crate) sizes: Vec<Size>,
    pub(crate) links: Vec<Link>,
    /// Only those that talked, most bytes first.
    pub(crate) pairs: Vec<Pair>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Rank {
    pub(crate) rank: usize,
    pub(crate) computing_seconds: f64,
    pub(crate) waiting_seconds: f64,
    pub(crate) paused_seconds: f64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
}

/// The messages that are longer than half of `up_to` bytes, and no longer than that.
#[derive(Debug, Serialize)]
pub(crate) struct Size {
    pub(crate) up_to: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct Pair {
    pub(crate) source: usize,
    pub(crate) destination: usize,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl Summary {
    /// `ideal` is the same trace on an ideal network.
    pub fn new(run: &Run<'_>, ideal: &Replayed) -> Self {
        let (trace, seconds) = (run.trace, length(run.span));
        let (pairs, sizes) = count_messages(run);
        let rank = |rank: usize| {
            let [computing, waiting, paused] = run.times(rank..rank + 1, run.span, 1)[0];
            Rank {
                rank,
                computing_seconds: computing / 1e9,
                waiting_seconds: waiting / 1e9,
                paused_seconds: paused / 1e9,
                ..Rank::default()
            }
        };
        let mut per_rank: Vec<_> = (0..trace.ranks.len()).map(rank).collect();
        for pair in &pairs {
            per_rank[pair.source].bytes_sent += pair.bytes;
            per_rank[pair.destination].bytes_received += pair.bytes;
        }
        let mut summary = Self {
            facts: Vec::new(),
            command: trace.header.command.clone(),
            topology: run.network.name.to_owned(),
            link_rate: run.network.rates.map(|rates| rates.to_string()),
            ranks: trace.ranks.len(),
            seconds,
            ideal_seconds: length(ideal.span),
            outside_seconds: ideal.outside as f64 / 1e9,
            messages: trace.messages.len() as u64,
            bytes: pairs.iter().map(|pair| pair.bytes).sum(),
            complete: trace.gaps.is_empty(),
            warnings: trace.gaps.clone(),
            per_rank,
            sizes,
            links: run.network.busiest(&run.link_bytes, seconds, usize::MAX),
            pairs,
        };
        let facts = facts(&summary, run).map(|fact| format!("{}. {}", fact.headline, fact.detail));
        summary.facts = facts.into();
        summary
    }

    /// The rank that computes most.
    pub(crate) fn busiest_rank(&self) -> Option<&Rank> {
        self.per_rank.iter().max_by(by_computing)
    }
}

pub(crate) fn by_computing(a: &&Rank, b: &&Rank) -> Ordering {
    a.computing_seconds.total_cmp(&b.computing_seconds)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.facts.iter().try_for_each(|fact| writeln!(f, "{fact}"))
    }
}

fn count_messages(run: &Run<'_>) -> (Vec<Pair>, Vec<Size>) {
    let ranks = run.trace.ranks.len();
    let (mut pairs, mut sizes) = (vec![[0; 2]; ranks * ranks], [[0; 2]; u64::BITS as usize]);
    for message in &run.trace.messages {
        let pair = usize::from(message.source) * ranks + usize::from(message.destination);
        let size = message.bytes.next_power_of_two().ilog2() as usize;
        for [messages, bytes] in [&mut pairs[pair], &mut sizes[size]] {
            *messages += 1;
            *bytes += message.bytes;
        }
    }
    let is_used = |(_, [messages, _]): &(usize, [u64; 2])| *messages > 0;
    let pairs = pairs.into_iter().enumerate().filter(is_used);
    let pairs = pairs.map(|(pair, [messages, bytes])| Pair {
        source: pair / ranks,
        destination: pair % ranks,
        messages,
        bytes,
    });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.bytes));
    let sizes = sizes.into_iter().enumerate().filter(is_used);
    let sizes = sizes.map(|(power, [messages, bytes])| Size {
        up_to: 1 << power,
        messages,
        bytes,
    });
    (pairs, sizes.collect())
}
