//! The numbers of a prediction. Their names are the keys of `pioneer predict --json`.

use std::fmt;

use pioneer_fabric::predict::{Prediction, Replayed};
use pioneer_fabric::words::{counted, percent, seconds};
use pioneer_trace::Trace;
use serde::Serialize;

use crate::facts::{OUTSIDE, is_worth_telling, share, volume};
use crate::run::{Link, Network, length};

const BUSIEST_LINKS: usize = 5;

/// What a trace would take on one network.
#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    pub(crate) seconds: f64,
    ideal_seconds: f64,
    outside_seconds: f64,
    /// The share of `seconds` that an ideal network would save.
    network_share: f64,
    /// The share that the mean rank waits for messages, be it for the network or for other ranks.
    waiting_share: f64,
    topology: String,
    pub(crate) link_rate: String,
    ranks: usize,
    messages: u64,
    bytes: u64,
    finished: bool,
    deadlocked: bool,
    pub(crate) busiest_links: Vec<Link>,
    channels_opened: u64,
    channels_revoked: u64,
    retransmits: u64,
    reroutes: u32,
    pub(crate) warnings: Vec<String>,
    #[serde(skip)]
    network: String,
}

impl Forecast {
    /// `ideal` is the same trace on an ideal network.
    pub fn new(trace: &Trace, network: Network<'_>, on: &Prediction, ideal: &Replayed) -> Self {
        let (replayed, fabric) = (&on.replayed, on.fabric.as_ref());
        let (seconds, ideal_seconds) = (length(replayed.span), length(ideal.span));
        let waited = replayed.waited.iter().sum::<u64>() as f64 / 1e9;
        let link_bytes: Vec<_> = on.links.iter().map(|&(bytes, _)| bytes).collect();
        let link_rate = (network.rates).map_or(String::new(), |rates| rates.to_string());
        Self {
            seconds,
            ideal_seconds,
            outside_seconds: ideal.outside as f64 / 1e9,
            network_share: share(seconds - ideal_seconds, seconds),
            waiting_share: share(waited, seconds * trace.ranks.len() as f64),
            topology: network.name.to_owned(),
            ranks: trace.ranks.len(),
            messages: trace.messages.len() as u64,
            bytes: trace.messages.iter().map(|message| message.bytes).sum(),
            finished: replayed.stuck.is_empty(),
            deadlocked: fabric.is_some_and(|fabric| fabric.deadlocked),
            busiest_links: network.busiest(&link_bytes, seconds, BUSIEST_LINKS),
            channels_opened: fabric.map_or(0, |fabric| fabric.channels_opened),
            channels_revoked: fabric.map_or(0, |fabric| fabric.channels_revoked),
            retransmits: fabric.map_or(0, |fabric| fabric.retransmits),
            reroutes: fabric.map_or(0, |fabric| fabric.reroutes),
            warnings: trace
                .gaps
                .iter()
                .cloned()
                .chain(warnings(on, &link_rate))
                .collect(),
            network: network.describe(),
            link_rate,
        }
    }

    /// The predicted time, unless the job never gets to its end.
    pub(crate) fn time(&self) -> String {
        match self.finished {
            true => seconds(self.seconds),
            false => "never".to_owned(),
        }
    }

    /// The network's share of that time.
    pub(crate) fn network_cost(&self) -> String {
        match self.finished {
            true => percent(self.network_share),
            false => "-".to_owned(),
        }
    }
}

fn warnings(prediction: &Prediction, rate: &str) -> Vec<String> {
    let (replayed, fabric) = (&prediction.replayed, prediction.fabric.as_ref());
    let faults = fabric.iter().flat_map(|fabric| &fabric.faults_not_reached);
    let too_late = |fault| format!("at {rate}, the run ends before {fault}: give an earlier time");
    let mut warnings: Vec<_> = faults.map(too_late).collect();
    if replayed.released > 0 {
        warnings.push(format!(
            "{} would wait for ever for a receive, and went on as if buffered; raise --eager-limit",
            counted(replayed.released as usize, "send", "sends")
        ));
    }
    if let Some(first) = replayed.stuck.first() {
        let cause = match fabric {
            Some(fabric) if fabric.deadlocked => "pioneer tokens wait for each other's lanes",
            Some(fabric) if fabric.messages_planned > 0 => "some messages have no route",
            _ => "the trace has them wait for each other",
        };
        warnings.push(format!(
            "at {rate}, the job never finishes: {cause}; it stops after {} with {} waiting, rank \
             {first} among them",
            seconds(length(replayed.span)),
            counted(replayed.stuck.len(), "rank", "ranks"),
        ));
    }
    warnings
}

/// The forecasts for one or more rates. The first one's keys are also the comparison's own.
#[derive(Debug, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub(crate) first: Forecast,
    /// All of them, if there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) rates: Vec<Forecast>,
}

impl Comparison {
    /// Compares `first` with `others`, if there are any.
    pub fn new(first: Forecast, mut others: Vec<Forecast>) -> Self {
        if !others.is_empty() {
            others.insert(0, first.clone());
        }
        let rates = others;
        Self { first, rates }
    }

    /// Whether the job gets to its end at every rate.
    pub fn finishes(&self) -> bool {
        self.first.finished && self.rates.iter().all(|forecast| forecast.finished)
    }

    /// What the user should hear of, each once.
    pub fn warnings(&self) -> Vec<&str> {
        let mut all = Vec::new();
        for warning in (std::iter::once(&self.first).chain(&self.rates)).flat_map(|it| &it.warnings)
        {
            all.extend(Some(warning.as_str()).filter(|new| !all.contains(new)));
        }
        all
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = &self.first;
        writeln!(
            f,
            "job          {}, {}",
            counted(first.ranks, "rank", "ranks"),
            volume(first.bytes, first.messages)
        )?;
        let ideal = seconds(first.ideal_seconds);
        writeln!(f, "ideal        {ideal} on a network that takes no time")?;
        let shortest = (self.rates.iter()).fold(first.seconds, |least, it| it.seconds.min(least));
        if is_worth_telling(first.outside_seconds, shortest) {
            let outside = seconds(first.outside_seconds);
            writeln!(f, "left out     {outside} of {OUTSIDE}")?;
        }
        if self.rates.is_empty() {
            return first.fmt(f);
        }
        let topology = pioneer_topology::printable(&first.topology);
        writeln!(f, "predicted    on {topology}:\n")?;
        writeln!(f, "      rate       time  network  busiest link")?;
        self.rates.iter().try_for_each(|it| {
            let (time, network) = (it.time(), it.network_cost());
            let link = it.busiest_links.first().map(load).unwrap_or_default();
            writeln!(f, "{:>10} {time:>10} {network:>8}  {link}", it.link_rate)
        })
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "predicted    {} on {}", self.time(), self.network)?;
        if self.finished {
            writeln!(
                f,
                "network      {} of that is waiting for it; with waits for other ranks, {}",
                percent(self.network_share),
                percent(self.waiting_share)
            )?;
        }
        let (opened, revoked) = (self.channels_opened, self.channels_revoked);
        writeln!(f, "channels     {opened} opened, {revoked} revoked")?;
        if let (retransmits @ 1.., reroutes) | (retransmits, reroutes @ 1..) =
            (self.retransmits, self.reroutes)
        {
            writeln!(
                f,
                "recovery     {retransmits} retransmits, {reroutes} reroutes"
            )?;
        }
        for (place, link) in self.busiest_links.iter().enumerate() {
            let heading = if place == 0 { "busiest" } else { "" };
            writeln!(f, "{heading:12} {}", load(link))?;
        }
        Ok(())
    }
}

fn load(link: &Link) -> String {
    let busy = percent(link.utilisation.unwrap_or(0.0));
    format!("{busy:>5} {}", link.name())
}
