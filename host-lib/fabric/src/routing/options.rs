//! What to ask of routing, and how it can refuse.

use std::fmt;
use std::str::FromStr;

use super::TorusConfig;
use crate::SwitchId;

/// A way to compute routes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// The best loop-free engine for the shape and the lanes.
    #[default]
    Auto,
    /// Balanced shortest paths in one lane class. They may have credit loops.
    MinHop,
    /// Paths that go up toward a root and then down. Loop-free on any fabric, with one lane.
    UpDown,
    /// Up and down a fat tree, whole or not, with neighbouring destinations on different spines.
    FatTree,
    /// Dimension order on a torus or mesh, with datelines and two QoS levels.
    Torus,
    /// Balanced shortest paths on any fabric, kept loop-free by changing lane class on the way.
    Layered,
}

/// Each engine's own name comes before OpenSM's.
const NAMES: [(&str, Engine); 8] = [
    ("auto", Engine::Auto),
    ("minhop", Engine::MinHop),
    ("updown", Engine::UpDown),
    ("ftree", Engine::FatTree),
    ("torus", Engine::Torus),
    ("layered", Engine::Layered),
    ("updn", Engine::UpDown),
    ("torus-2QoS", Engine::Torus),
];

impl FromStr for Engine {
    type Err = UnknownEngine;

    fn from_str(text: &str) -> Result<Self, UnknownEngine> {
        let known = NAMES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        known
            .map(|&(_, engine)| engine)
            .ok_or_else(|| UnknownEngine(text.to_owned()))
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            NAMES
                .iter()
                .find(|(_, engine)| engine == self)
                .ok_or(fmt::Error)?
                .0,
        )
    }
}

impl serde::Serialize for Engine {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A name that no [`Engine`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown engine \"{0}\": use auto, minhop, updown, ftree, torus or layered")]
pub struct UnknownEngine(String);

/// How to route a fabric.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteOptions {
    /// The engine.
    pub engine: Engine,
    /// The lanes of a link in each direction. Routes use no more classes than this.
    pub lanes: usize,
    /// The top switches for `updown`, `ftree` and `layered`, which otherwise find their own.
    pub roots: Vec<SwitchId>,
    /// The shape for `torus`, which otherwise finds it from the cabling.
    pub torus_config: Option<TorusConfig>,
    /// The machine that each switch runs on, or nothing. Routes then cross between machines as
    /// seldom as the cabling and the lanes allow.
    pub machines: Vec<u32>,
}

impl RouteOptions {
    /// Routing by `engine` for links of `lanes` lanes.
    pub fn new(engine: Engine, lanes: usize) -> Self {
        Self {
            engine,
            lanes,
            roots: Vec::new(),
            torus_config: None,
            machines: Vec::new(),
        }
    }
}

/// `auto`, with 8 lanes.
impl Default for RouteOptions {
    fn default() -> Self {
        Self::new(Engine::Auto, 8)
    }
}

/// Why routes cannot be computed or installed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// The options or the routes do not fit the fabric, or it is too large for any engine.
    #[error("{0}")]
    Invalid(String),
    /// The engine does not suit the fabric.
    #[error("{engine} cannot route this fabric: {cause}. The engine auto routes any fabric")]
    Refused {
        /// The engine.
        engine: Engine,
        /// What it found.
        cause: String,
    },
    /// The routes can deadlock.
    #[error(
        "the routes have a credit loop, {cycle}, and could deadlock. The engine auto avoids it"
    )]
    CreditLoop {
        /// The switches and ports on the loop.
        cycle: String,
    },
}

/// Why a pair of hosts has no route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoRoute {
    /// The tables do not lead from the one to the other, or the fabric has no such host.
    #[error("the host is unreachable")]
    Unreachable,
    /// The way is longer than a pioneer token can carry.
    #[error(transparent)]
    TooLong(#[from] pioneer_protocol::RouteTooLong),
    /// The routes have no such QoS level.
    #[error("the routes have no such QoS level")]
    NoSuchLevel,
}
