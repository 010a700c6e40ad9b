//! Flattening a system's boards within boards into chips, wires and a front panel.

use std::collections::{BTreeMap, HashMap};

use super::arrow::StatedRate;
use super::ibnl::{Board, Design, Part};
use crate::files::error::Error;
use crate::files::netlist::{Kind, MAX_NAME_BYTES};
use crate::files::text::Line;

/// Boards that each hold several of the next grow exponentially, so the work is bounded. The
/// largest real chassis takes about 4,000 steps.
const MAX_STEPS: usize = 200_000;
const MAX_DEPTH: usize = 32;

/// A `CFG:` list: the variant of each board, by its path.
pub(super) type Modifiers<'a> = BTreeMap<&'a str, &'a str>;

/// A port of one of a chassis's nodes.
#[derive(Clone, Copy)]
pub(super) struct Pin<'a> {
    pub(super) node: usize,
    pub(super) port: u8,
    pub(super) rate: StatedRate<'a>,
}

type Connectors<'a> = HashMap<&'a str, Pin<'a>>;

#[derive(Default)]
pub(super) struct Chassis<'a> {
    /// Each chip, with its path: `leaf1/U1`.
    pub(super) nodes: Vec<(Kind, String)>,
    pub(super) cables: Vec<[Pin<'a>; 2]>,
    pub(super) panel: Connectors<'a>,
    /// The parts and wires that it took.
    pub(super) steps: usize,
}

impl<'a> Chassis<'a> {
    /// Assembles the system that `line` of a topology asks for.
    pub(super) fn assemble(
        boards: &[Board<'a>],
        model: &str,
        modifiers: &Modifiers<'_>,
        line: Line<'_>,
    ) -> Result<Self, Error> {
        let named = boards
            .iter()
            .flat_map(|board| board.names.iter().map(move |name| (*name, board)));
        let mut assembly = Assembly {
            boards: named.collect(),
            unused_modifiers: modifiers.clone(),
            asked_on: line,
            enclosing: Vec::new(),
            chassis: Chassis::default(),
        };
        assembly.chassis.panel = assembly.board(assembly.boards[model], "")?;
        match assembly.unused_modifiers.keys().next() {
            Some(board) => Err(line.error(format!("{model} has no board {board} to configure"))),
            None => Ok(assembly.chassis),
        }
    }
}

struct Assembly<'a, 'b> {
    boards: HashMap<&'a str, &'b Board<'a>>,
    unused_modifiers: Modifiers<'b>,
    asked_on: Line<'b>,
    /// The boards that are being assembled, outermost first.
    enclosing: Vec<&'b Board<'a>>,
    chassis: Chassis<'a>,
}

/// A chip or a board that has been added to the chassis.
enum Instance<'a> {
    Chip {
        node: usize,
        ports: u8,
    },
    /// A removed board has no connectors.
    Board(Connectors<'a>),
}

impl<'a, 'b> Assembly<'a, 'b> {
    /// Adds a board's contents to the chassis, and returns its connectors.
    fn board(&mut self, board: &'b Board<'a>, prefix: &str) -> Result<Connectors<'a>, Error> {
        self.enclosing.push(board);
        let mut parts = HashMap::new();
        for part in &board.parts {
            let instance = self.part(part, format!("{prefix}{}", part.name))?;
            if parts.insert(part.name, instance).is_some() {
                return Err(part
                    .line
                    .error(format!("the board has two parts called {}", part.name)));
            }
        }
        self.enclosing.pop();

        let mut connectors = Connectors::new();
        for part in &board.parts {
            for (line, wire) in &part.wires {
                let pin = |name: &str, port: &str| {
                    let part = parts.get(name).ok_or_else(|| {
                        line.error(format!(
                            "the board has no part {name}; is the file cut off?"
                        ))
                    })?;
                    let pin = part
                        .pin(port)
                        .map_err(|cause| line.error(format!("{name} {cause}")))?;
                    // A rate on the inner board's port overrides the rate on the wire to it.
                    Ok::<_, Error>(pin.map(|pin| Pin {
                        rate: pin.rate.or(wire.rate),
                        ..pin
                    }))
                };
                match (pin(part.name, wire.from)?, &wire.to[..]) {
                    (Some(near), &[connector]) => _ = connectors.insert(connector, near),
                    (Some(near), &[name, port]) => {
                        self.chassis
                            .cables
                            .extend(pin(name, port)?.map(|far| [near, far]));
                    }
                    _ => {}
                }
            }
        }
        Ok(connectors)
    }

    fn part(&mut self, part: &Part<'a>, path: String) -> Result<Instance<'a>, Error> {
        self.chassis.steps += 1 + part.wires.len();
        if self.chassis.steps > MAX_STEPS || self.enclosing.len() > MAX_DEPTH {
            return Err(part.line.error(format!(
                "the chassis is over the limit of {MAX_STEPS} parts and wires, {MAX_DEPTH} boards deep"
            )));
        }
        if path.len() > MAX_NAME_BYTES {
            return Err(part.line.error(format!(
                "a name is over the limit of {MAX_NAME_BYTES} bytes"
            )));
        }
        let design = match part.design {
            Design::Chip { kind, ports } => {
                self.chassis.nodes.push((kind, path));
                return Ok(Instance::Chip {
                    node: self.chassis.nodes.len() - 1,
                    ports,
                });
            }
            Design::Board(design) => design,
        };
        let board = match self.unused_modifiers.remove(path.as_str()) {
            Some("R" | "X" | "Removed") => return Ok(Instance::Board(Connectors::new())),
            Some(variant) => self
                .boards
                .get(format!("{design}:{variant}").as_str())
                .ok_or_else(|| {
                    self.asked_on.error(format!(
                        "board {path} has no variant {variant}; R removes it"
                    ))
                }),
            None => self.boards.get(design).ok_or_else(|| {
                part.line
                    .error(format!("this file describes no SYSTEM {design}"))
            }),
        };
        let board = *board?;
        if self
            .enclosing
            .iter()
            .any(|outer| std::ptr::eq(*outer, board))
        {
            return Err(part
                .line
                .error(format!("{design} contains itself, as {path}")));
        }
        self.board(board, &format!("{path}/")).map(Instance::Board)
    }
}

impl<'a> Instance<'a> {
    /// A board's variants have different connectors, so a wire to a missing one is left loose.
    fn pin(&self, port: &str) -> Result<Option<Pin<'a>>, String> {
        match *self {
            Self::Board(ref connectors) => Ok(connectors.get(port).copied()),
            Self::Chip { node, ports } => match port.parse() {
                Ok(port) if (1..=ports).contains(&port) => Ok(Some(Pin {
                    node,
                    port,
                    rate: StatedRate::default(),
                })),
                _ => Err(format!("has ports 1 to {ports}, and no port {port}")),
            },
        }
    }
}
