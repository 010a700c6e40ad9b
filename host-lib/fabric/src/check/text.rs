//! A report as people read it.

use std::fmt::{self, Display, Formatter};

use super::{CreditLoop, LinkLoad, NamedPort, Report, SlowCable, UnreachablePair};

/// How many lines of one kind the text shows. The serialised report has them all.
const SHOWN: usize = 10;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.engine {
            Some(engine) => write!(f, "routes       {engine}")?,
            None => write!(f, "routes       given tables, taken to be")?,
        }
        let plural = if self.lane_classes == 1 { "" } else { "es" };
        write!(f, " in {} lane class{plural}", self.lane_classes)?;
        if self.qos_levels > 1 {
            write!(f, " for each of {} QoS levels", self.qos_levels)?;
        }
        writeln!(f)?;
        writeln!(
            f,
            "credit loop  {}",
            if self.credit_loop { "FOUND" } else { "none" }
        )?;
        writeln!(
            f,
            "unreachable  {} of {} host pairs",
            self.unreachable_pairs, self.pairs
        )?;
        writeln!(
            f,
            "hops         at most {}, mean {:.2}",
            self.max_hops, self.mean_hops
        )?;
        if self.links > 0 {
            writeln!(
                f,
                "balance      {} to {} paths on each of {} links, mean {:.1}",
                self.min_paths_per_link,
                self.max_paths_per_link,
                self.links,
                self.mean_paths_per_link
            )?;
        }
        if let Some(link) = self.busiest.first() {
            writeln!(f, "busiest      {link}")?;
        }
        for note in &self.notes {
            writeln!(f, "note         {note}")?;
        }

        if let Some(cycle) = &self.cycle {
            write!(f, "\n{cycle}")?;
        }
        list(
            f,
            "error: unreachable pairs, one for each cause",
            &self.unreachable_examples,
        )?;
        let unused = format!(
            "warning: links that no route covers ({})",
            self.unused_links
        );
        list(f, &unused, &self.unused)?;
        let slow = self.slow_cables.len();
        list(
            f,
            &format!("warning: cables that run below their neighbours ({slow})"),
            &self.slow_cables,
        )
    }
}

fn list(f: &mut Formatter<'_>, heading: &str, items: &[impl Display]) -> fmt::Result {
    if !items.is_empty() {
        writeln!(f, "\n{heading}:")?;
    }
    for item in items.iter().take(SHOWN) {
        writeln!(f, "  {item}")?;
    }
    if items.len() > SHOWN {
        writeln!(f, "  and {} more", items.len() - SHOWN)?;
    }
    Ok(())
}

impl Display for CreditLoop {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "error: a credit loop; on each link a route may wait for the next:"
        )?;
        for hop in &self.hops {
            let (source, destination) = (&hop.source, &hop.destination);
            writeln!(
                f,
                "  {} -> {}, held by {source} sending to {destination}",
                hop.from, hop.to
            )?;
        }
        writeln!(
            f,
            "  The engine {} avoids it, as auto does.",
            self.avoided_by
        )
    }
}

impl Display for NamedPort {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.name)?;
        if let Some(guid) = self.guid.as_ref().filter(|_| self.name_is_shared) {
            write!(f, " ({guid})")?;
        }
        write!(f, " port {}", self.port)
    }
}

impl Display for LinkLoad {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.from, self.to)
    }
}

impl Display for UnreachablePair {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}: {}", self.source, self.destination, self.cause)
    }
}

impl Display for SlowCable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            ends: [a, b],
            rate,
            usual_rate: usual,
        } = self;
        let lane_rate =
            |rate: &pioneer_protocol::LinkRate| rate.bits_per_second() / u64::from(rate.width());
        let how = match (
            lane_rate(rate) < lane_rate(usual),
            rate.width() < usual.width(),
        ) {
            (true, true) => "slower and narrower",
            (false, true) => "narrower",
            (_, false) => "slower",
        };
        write!(f, "{a} <-> {b} runs at {rate}, {how} than {usual}")
    }
}
