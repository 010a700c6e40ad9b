//! Pictures of a fabric, with its load, its faults and its credit loop marked: SVG, or Graphviz input.

mod arrange;
mod graphviz;
mod labels;
mod layout;
mod sketch;
mod svg;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use self::sketch::Sketch;
use crate::{CableId, End, Finding, Topology};

/// A picture of a fabric's switches and the cables between them.
///
/// ```
/// use pioneer_fabric::{Builtin, Drawing};
///
/// let ring = "ring:5".parse::<Builtin>()?.build(None)?;
/// assert!(Drawing::new(&ring).svg().to_string().contains(">s4<"));
/// # Ok::<(), pioneer_fabric::BuiltinError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Drawing<'a> {
    topology: &'a Topology,
    title: String,
    /// `None` until there are routes to mark.
    loads: Option<HashMap<End, u64>>,
    /// The loads are a run's bytes, and not paths.
    shows_traffic: bool,
    /// The pixels that the picture is expected to be scaled down to.
    seen_width: f64,
    on_loop: HashSet<End>,
    findings: Vec<Finding>,
    removed: HashSet<CableId>,
    shows_every_switch: bool,
}

impl<'a> Drawing<'a> {
    /// The cabling alone.
    pub fn new(topology: &'a Topology) -> Self {
        Self {
            topology,
            title: String::new(),
            loads: None,
            shows_traffic: false,
            seen_width: 1400.0,
            on_loop: HashSet::new(),
            findings: Vec::new(),
            removed: HashSet::new(),
            shows_every_switch: false,
        }
    }

    /// Adds a heading.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            ..self
        }
    }

    /// Colours cables by load: the paths that leave by each port. A port left out has none.
    pub fn loads(self, loads: impl IntoIterator<Item = (End, u64)>) -> Self {
        Self {
            loads: Some(loads.into_iter().collect()),
            ..self
        }
    }

    /// Colours cables by the bytes that left each port, for a page that has a heading of its own
    /// and shows the picture so many pixels wide.
    #[doc(hidden)]
    pub fn traffic(self, bytes: impl IntoIterator<Item = (End, u64)>, seen_width: f64) -> Self {
        Self {
            shows_traffic: true,
            seen_width,
            ..self.loads(bytes)
        }
    }

    /// Marks a credit loop, given as the ports that it leaves by.
    pub fn credit_loop(self, ports: impl IntoIterator<Item = End>) -> Self {
        Self {
            on_loop: ports.into_iter().collect(),
            ..self
        }
    }

    /// Marks the switches and cables of a report's [`health`](crate::Report::health), and lists it.
    pub fn findings(self, findings: &[Finding]) -> Self {
        Self {
            findings: findings.to_vec(),
            ..self
        }
    }

    /// Marks cables that are taken to be gone.
    #[doc(hidden)]
    pub fn without(self, cables: impl IntoIterator<Item = CableId>) -> Self {
        Self {
            removed: cables.into_iter().collect(),
            ..self
        }
    }

    /// Gives each switch a box. A large fabric otherwise has one for each chassis, or for each
    /// level of each pod of a tree.
    pub fn every_switch(self, shows_every_switch: bool) -> Self {
        Self {
            shows_every_switch,
            ..self
        }
    }

    /// The picture as an SVG document. Every box and line has a tooltip with its details.
    pub fn svg(&self) -> impl Display + use<> {
        let sketch = Sketch::new(self);
        let seen_width = self.seen_width;
        std::fmt::from_fn(move |out| svg::write(&sketch, seen_width, out))
    }

    /// The picture in Graphviz's DOT language.
    pub fn graphviz(&self) -> impl Display + use<> {
        let sketch = Sketch::new(self);
        std::fmt::from_fn(move |out| graphviz::write(&sketch, out))
    }
}
