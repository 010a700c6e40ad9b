//! The shapes that need no file: `switch:16`, `ring:5`, `torus:4x4x2` and `fattree:8x3`.

use std::fmt;
use std::str::FromStr;

use pioneer_protocol::PortId;

use super::{End, NodeId, SwitchId, Topology, TopologyBuilder};

const MAX_PORTS: usize = 256;
const MAX_SWITCHES: usize = 16_384;
const MAX_HOSTS: usize = 65_536;

/// Why a built-in topology cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("topology \"{spec}\": {cause}")]
pub struct BuiltinError {
    spec: String,
    cause: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Shape {
    Switch { ports: usize },
    Ring { switches: usize },
    Torus { radices: Vec<usize> },
    FatTree { radix: usize, levels: usize },
}

/// A built-in shape, parsed from its name.
///
/// Switches are called `s0`, `s1` and so on, and hosts `h0`, `h1` and so on. Each switch's ports
/// count from 0 with no gaps: first its hosts, then its cables to other switches.
///
/// ```
/// use pioneer_topology::Builtin;
///
/// let ring = "ring:5".parse::<Builtin>()?.build(Some(2))?;
/// assert_eq!((ring.switches().len(), ring.hosts().len()), (5, 10));
/// # Ok::<(), pioneer_topology::BuiltinError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Builtin(Shape);

impl Builtin {
    /// Whether `spec` is meant as a built-in, well formed or not, rather than as a file's name.
    #[doc(hidden)] // For the `pioneer` program.
    pub fn is_spec(spec: &str) -> bool {
        let is_word =
            |shape: &str| shape.len() > 1 && shape.bytes().all(|b| b.is_ascii_alphabetic());
        spec.split_once(':')
            .is_some_and(|(shape, sizes)| is_word(shape) && !sizes.contains('/'))
    }

    /// Builds the shape with `hosts_per_switch` hosts on each switch, or each leaf of a fat tree.
    ///
    /// With `None`, `switch:N` has N hosts, a fat tree's leaves are full, and the switches of a
    /// ring or torus have one host each.
    ///
    /// # Errors
    ///
    /// If that is no hosts, more than a switch has ports for, or more than a fabric may have.
    pub fn build(&self, hosts_per_switch: Option<usize>) -> Result<Topology, BuiltinError> {
        let room = self.room_per_switch();
        let per_switch = hosts_per_switch.unwrap_or(match self.0 {
            Shape::Switch { .. } | Shape::FatTree { .. } => room,
            Shape::Ring { .. } | Shape::Torus { .. } => 1,
        });
        if !(1..=room).contains(&per_switch) {
            return Err(self.error(format!(
                "a switch holds 1 to {room} hosts, not {per_switch}"
            )));
        }
        let hosts = per_switch * self.leaves();
        if hosts > MAX_HOSTS {
            return Err(self.error(format!("{hosts} hosts are over the limit of {MAX_HOSTS}")));
        }

        let mut cabler = Cabler::new(self.switches());
        for host in 0..hosts {
            cabler.add_host(host, host / per_switch);
        }
        match self.0 {
            Shape::Switch { .. } => {}
            Shape::Ring { switches } => cabler.torus(&[switches]),
            Shape::Torus { ref radices } => cabler.torus(radices),
            Shape::FatTree { radix, levels } => cabler.fat_tree(radix / 2, levels),
        }
        Ok(cabler.builder.build())
    }

    /// The fewest hosts on each switch that give at least `hosts` in all.
    pub(crate) fn hosts_per_switch_for(&self, hosts: usize) -> Result<usize, BuiltinError> {
        let room = self.room_per_switch() * self.leaves();
        if hosts > room {
            return Err(self.error(format!("it has room for {room} hosts, not {hosts}")));
        }
        Ok(hosts.div_ceil(self.leaves()).max(1))
    }

    /// Saturates, so that an absurd size is simply too large.
    fn switches(&self) -> usize {
        match self.0 {
            Shape::Switch { .. } => 1,
            Shape::Ring { switches } => switches,
            Shape::Torus { ref radices } => radices.iter().fold(1, |n, &r| n.saturating_mul(r)),
            Shape::FatTree { radix, levels } => (radix / 2)
                .saturating_pow(levels as u32 - 1)
                .saturating_mul(2 * levels - 1),
        }
    }

    /// How many switches, from `s0` on, have hosts.
    fn leaves(&self) -> usize {
        match self.0 {
            Shape::FatTree { radix, levels } => 2 * (radix / 2).pow(levels as u32 - 1),
            _ => self.switches(),
        }
    }

    fn room_per_switch(&self) -> usize {
        let ring_ports = |radix: &usize| (radix - 1).min(2);
        match self.0 {
            Shape::Switch { ports } => ports,
            Shape::Ring { switches } => MAX_PORTS - ring_ports(&switches),
            Shape::Torus { ref radices } => {
                MAX_PORTS - radices.iter().map(ring_ports).sum::<usize>()
            }
            Shape::FatTree { radix, .. } => radix / 2,
        }
    }

    fn error(&self, cause: String) -> BuiltinError {
        BuiltinError {
            spec: self.to_string(),
            cause,
        }
    }
}

impl FromStr for Builtin {
    type Err = BuiltinError;

    fn from_str(spec: &str) -> Result<Self, BuiltinError> {
        let error = |cause: String| BuiltinError {
            spec: spec.to_owned(),
            cause,
        };
        let builtin = Self(parse_shape(spec).map_err(|cause| error(cause.to_owned()))?);
        if builtin.switches() > MAX_SWITCHES {
            return Err(error(format!(
                "it is over the limit of {MAX_SWITCHES} switches"
            )));
        }
        Ok(builtin)
    }
}

fn parse_shape(spec: &str) -> Result<Shape, &'static str> {
    let (name, sizes) = spec.split_once(':').unwrap_or((spec, ""));
    let size = |text: &str| {
        let digits = !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        digits
            .then(|| text.parse().unwrap_or(usize::MAX))
            .filter(|&size| size > 0)
    };
    let sizes: Vec<usize> = sizes
        .split('x')
        .map(size)
        .collect::<Option<_>>()
        .unwrap_or_default();
    match (name, &sizes[..]) {
        ("switch", &[ports @ 1..=MAX_PORTS]) => Ok(Shape::Switch { ports }),
        ("switch", _) => Err("a switch has 1 to 256 ports, as in switch:16"),
        ("ring", &[switches]) => Ok(Shape::Ring { switches }),
        ("ring", _) => Err("a ring takes its number of switches, at least 1, as in ring:5"),
        ("torus", [_] | [_, _] | [_, _, _]) => Ok(Shape::Torus { radices: sizes }),
        ("torus", _) => Err("a torus takes one to three sizes of at least 1, as in torus:4x4x2"),
        ("fattree", &[radix @ 2..=MAX_PORTS, levels @ 2..=8]) if radix % 2 == 0 => {
            Ok(Shape::FatTree { radix, levels })
        }
        ("fattree", _) => {
            Err("a fat tree takes an even radix up to 256 and 2 to 8 levels, as in fattree:8x3")
        }
        _ => Err(
            "no such shape; the built-in ones are written switch:16, ring:5, torus:4x4x2 \
                  and fattree:8x3",
        ),
    }
}

impl fmt::Display for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Shape::Switch { ports } => write!(f, "switch:{ports}"),
            Shape::Ring { switches } => write!(f, "ring:{switches}"),
            Shape::Torus { radices } => {
                let radices: Vec<String> = radices.iter().map(usize::to_string).collect();
                write!(f, "torus:{}", radices.join("x"))
            }
            Shape::FatTree { radix, levels } => write!(f, "fattree:{radix}x{levels}"),
        }
    }
}

/// Cables switches together on their lowest free ports.
struct Cabler {
    builder: TopologyBuilder,
    ports_used: Vec<usize>,
}

impl Cabler {
    fn new(switches: usize) -> Self {
        let mut builder = TopologyBuilder::new();
        for switch in 0..switches {
            builder.add_switch(format!("s{switch}"));
        }
        Self {
            builder,
            ports_used: vec![0; switches],
        }
    }

    fn free_port(&mut self, switch: usize) -> End {
        let port = u8::try_from(self.ports_used[switch]).expect("the shape's size was checked");
        self.ports_used[switch] += 1;
        End::new(SwitchId(switch as u32), PortId(port))
    }

    fn connect(&mut self, switch: usize, far: End) {
        let near = self.free_port(switch);
        self.builder
            .connect(near, far, None)
            .expect("both ports are free");
    }

    fn add_host(&mut self, host: usize, switch: usize) {
        let adapter = NodeId::from(self.builder.add_adapter(format!("h{host}")));
        self.connect(switch, End::new(adapter, PortId(0)));
    }

    fn join(&mut self, a: usize, b: usize) {
        let far = self.free_port(b);
        self.connect(a, far);
    }

    /// The first dimension varies fastest. A ring of two is one cable.
    fn torus(&mut self, radices: &[usize]) {
        let mut stride = 1;
        for &radix in radices {
            for switch in 0..self.ports_used.len() {
                let place = switch / stride % radix;
                if place + 1 < radix {
                    self.join(switch, switch + stride);
                } else if radix > 2 {
                    self.join(switch, switch - place * stride);
                }
            }
            stride *= radix;
        }
    }

    /// A folded Clos. Every level is twice as wide as the top one, whose ports all face down.
    fn fat_tree(&mut self, half: usize, levels: usize) {
        let width = 2 * half.pow(levels as u32 - 1);
        for level in 0..levels - 1 {
            // A subtree has `peers` switches on this level, and `siblings` subtrees make the next.
            let peers = half.pow(level as u32);
            let siblings = if level + 2 == levels { 2 * half } else { half };
            for index in 0..width {
                let (subtree, peer) = (index / peers, index % peers);
                let first_parent = (subtree / siblings * peers + peer) * half;
                for parent in first_parent..first_parent + half {
                    self.join(level * width + index, (level + 1) * width + parent);
                }
            }
        }
    }
}
