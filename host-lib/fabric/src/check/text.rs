//! A report as people read it. It fits on a screen, unless `{:#}` asks for every line.

use std::fmt::{self, Display, Formatter};

use super::{CreditLoop, LinkLoad, Report, UnreachablePair};
use crate::FindingKind;
use crate::words::{counted, listed, section};

/// How many lines of warnings the text shows, shared among their kinds. The serialised report has
/// them all.
const WARNING_LINES: usize = 16;
const EXAMPLE_LINES: usize = 5;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_summary(f)?;
        if let Some(cycle) = &self.cycle {
            write!(f, "\n{cycle}")?;
        }
        let heading = "error: unreachable pairs, one for each cause";
        section(f, heading, &self.unreachable_examples, EXAMPLE_LINES)?;
        if let Some(cycle) = &self.switch_cycle {
            let heading = "warning: routes to and from switches and aggregation nodes, which carry little, close a credit loop";
            let links = cycle.hops.iter().map(|hop| hop.from.to_string());
            section(f, heading, &[format!("out of {}", listed(links))], 1)?;
        }

        let kinds: Vec<_> = self.health.chunk_by(|a, b| a.kind == b.kind).collect();
        for findings in &kinds {
            let (kind, total) = (
                findings[0].kind,
                findings.iter().map(|finding| finding.count).sum(),
            );
            let total = match kind {
                FindingKind::ForeignGuids => counted(total, "node", "nodes"),
                FindingKind::MissingSwitch => counted(total, "switch", "switches"),
                FindingKind::NoLid | FindingKind::DuplicateLid => counted(total, "port", "ports"),
                _ => counted(total, "cable", "cables"),
            };
            section(
                f,
                format!("warning: {kind} ({total})"),
                findings,
                WARNING_LINES / kinds.len().max(2),
            )?;
        }
        // Around a gap, routes leave healthy links idle, and naming those would mislead.
        let lacks_uplinks = self
            .health
            .iter()
            .any(|finding| finding.kind == FindingKind::MissingUplink);
        if !lacks_uplinks && !self.has_findings() || f.alternate() {
            let heading = format!(
                "warning: links that no route covers ({})",
                self.unused_links
            );
            section(f, heading, &self.unused_by_switch(), EXAMPLE_LINES)?;
        }
        Ok(())
    }
}

impl Report {
    fn write_summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.engine {
            Some(engine) => write!(f, "routes       {engine}")?,
            None => write!(f, "routes       given tables, taken to be")?,
        }
        write!(
            f,
            " in {}",
            counted(self.lane_classes, "lane class", "lane classes")
        )?;
        if self.qos_levels > 1 {
            write!(f, " for each of {} QoS levels", self.qos_levels)?;
        }
        let verdict = match (self.credit_loop, &self.switch_cycle) {
            (true, _) => "FOUND",
            (false, Some(_)) => "none between hosts, but one with the routes to switches",
            (false, None) => "none",
        };
        writeln!(f, "\ncredit loop  {verdict}")?;
        writeln!(
            f,
            "unreachable  {} of {} host pairs",
            self.unreachable_pairs, self.pairs
        )?;
        if self.hosts_cut_off > 0 {
            let hosts = listed(self.cut_off.iter().map(|port| port.node()));
            writeln!(
                f,
                "cut off      {}: {hosts}",
                counted(self.hosts_cut_off, "host", "hosts")
            )?;
        }
        for (number, plane) in (1..).zip(&self.planes).filter(|_| self.planes.len() > 1) {
            writeln!(
                f,
                "plane {number:<6} {}, {}, {} of {} pairs unreachable, {} credit loop",
                counted(plane.switches, "switch", "switches"),
                counted(plane.hosts as usize, "host", "hosts"),
                plane.unreachable_pairs,
                plane.pairs,
                if plane.credit_loop { "a" } else { "no" }
            )?;
        }
        writeln!(
            f,
            "hops         at most {}, mean {:.2}",
            self.max_hops, self.mean_hops
        )?;
        if self.links > 0 {
            write!(
                f,
                "balance      {} to {} paths on each of {} links, mean {:.1}",
                self.min_paths_per_link,
                self.max_paths_per_link,
                self.links,
                self.mean_paths_per_link
            )?;
            match self.unused_links {
                0 => writeln!(f)?,
                unused => writeln!(f, "; {unused} unused")?,
            }
        }
        if let Some(link) = self.busiest.first() {
            writeln!(f, "busiest      {link}")?;
        }
        match self.health.len() {
            0 => writeln!(f, "health       no findings")?,
            count => writeln!(f, "health       {}", counted(count, "finding", "findings"))?,
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "note         {note}"))
    }

    /// A line for each link or, if there are many, for each switch, those with the most first.
    fn unused_by_switch(&self) -> Vec<String> {
        let mut groups: Vec<_> = self
            .unused
            .chunk_by(|a, b| a.from.end.node == b.from.end.node)
            .collect();
        groups.sort_by_key(|links| std::cmp::Reverse(links.len()));
        let lines = |links: &[LinkLoad]| match links {
            [first, _, ..] if self.unused.len() > EXAMPLE_LINES + 1 => {
                let ports = listed(links.iter().map(|link| link.from.port));
                vec![format!(
                    "{} links out of {}: ports {ports}",
                    links.len(),
                    first.from.node()
                )]
            }
            _ => links.iter().map(LinkLoad::to_string).collect(),
        };
        groups.into_iter().flat_map(lines).collect()
    }
}

impl Display for CreditLoop {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "error: a credit loop; on each link a route may wait for the next:"
        )?;
        for hop in &self.hops {
            let (source, destination) = (&hop.source, &hop.destination);
            write!(
                f,
                "  {} -> {}, held by {source} sending to {destination}",
                hop.from, hop.to
            )?;
            match hop.lid_offset {
                0 => writeln!(f)?,
                offset => writeln!(f, " at its base LID + {offset}")?,
            }
        }
        writeln!(
            f,
            "  The engine {} avoids it, as auto does.",
            self.avoided_by
        )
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
