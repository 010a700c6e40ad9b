//! IBDM's `.topo` files, which cable whole systems together by the names on their panels.
//!
//! ```text
//! MTS14400 core CFG: leaf12=R
//!     L1/P1 -4x-5G-> MT23108 node1 P1
//! ```
//!
//! What is inside each type of system comes from an `.ibnl` file.

mod arrow;
mod chassis;
mod ibnl;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::rc::Rc;

use pioneer_protocol::PortId;

pub(super) use self::arrow::speed_name;
use self::arrow::{Arrow, StatedRate};
use self::chassis::{Chassis, Modifiers, Pin};
use self::ibnl::Library;
use super::error::Error;
use super::netlist::{Netlist, limit_nodes, limit_ports};
use super::text::{Line, Text, uncommented};
use crate::{End, NodeId, Topology};

/// Each different `CFG:` list makes a chassis of its own, which is kept.
const MAX_DESIGN_STEPS: usize = 5_000_000;

/// A system, and the line that declares it or else first mentions it.
struct System<'a> {
    line: Line<'a>,
    model: &'a str,
    name: &'a str,
    modifiers: Modifiers<'a>,
}

struct Cable<'a> {
    line: Line<'a>,
    /// A system's name and a port on its panel.
    ends: [(&'a str, &'a str); 2],
    rate: StatedRate<'a>,
}

#[derive(Default)]
struct Plan<'a> {
    systems: Vec<System<'a>>,
    by_name: HashMap<&'a str, usize>,
    cables: Vec<Cable<'a>>,
}

pub(super) fn recognises(line: &str) -> bool {
    Arrow::parse(uncommented(line)).is_some_and(|arrow| arrow.to.len() == 3)
}

pub(super) fn read(text: &Text, ibnl_dirs: &[PathBuf]) -> Result<Topology, Error> {
    let library = Library::open(text.path(), ibnl_dirs);
    let plan = parse(text, &library)?;

    let mut netlist = Netlist::new(text);
    let mut designs = HashMap::new();
    let (mut installed, mut steps) = (Vec::new(), 0);
    for system in &plan.systems {
        let chassis = match designs.entry((system.model, &system.modifiers)) {
            Entry::Occupied(known) => Rc::clone(known.get()),
            Entry::Vacant(new) => {
                let boards = library.boards(system.model, system.line)?;
                let chassis =
                    Chassis::assemble(&boards, system.model, &system.modifiers, system.line)?;
                steps += chassis.steps;
                if steps > MAX_DESIGN_STEPS {
                    return Err(system.line.error(format!(
                        "the different chassis are over the limit of {MAX_DESIGN_STEPS} parts and wires in all"
                    )));
                }
                Rc::clone(new.insert(Rc::new(chassis)))
            }
        };
        let nodes = install(&chassis, system, &mut netlist)?;
        installed.push((chassis, nodes));
    }

    for cable in &plan.cables {
        let [near, far] = cable.ends.map(|(name, port)| {
            let index = plan.by_name[name];
            let (chassis, nodes) = &installed[index];
            let pin = chassis.panel.get(port).ok_or_else(|| {
                let system = &plan.systems[index];
                let hint = if system.modifiers.is_empty() {
                    ""
                } else {
                    " as its CFG leaves it"
                };
                cable.line.error(format!(
                    "{} \"{name}\" has no port {port}{hint}",
                    system.model
                ))
            })?;
            Ok::<_, Error>((end(nodes, pin), pin.rate))
        });
        let ((near, near_rate), (far, far_rate)) = (near?, far?);
        let rate = cable.rate.or(near_rate.slower(far_rate)).resolve();
        netlist.connect(cable.line.number, [near, far], rate)?;
    }
    Ok(netlist.finish())
}

/// Adds a system's nodes and inner cables to the fabric.
fn install(
    chassis: &Chassis<'_>,
    system: &System<'_>,
    netlist: &mut Netlist<'_>,
) -> Result<Vec<NodeId>, Error> {
    let line = system.line.number;
    if let [(kind, _)] = chassis.nodes[..]
        && chassis.cables.is_empty()
    {
        return Ok(vec![netlist.add(line, kind, system.name)?]);
    }
    let mut nodes = Vec::new();
    for (kind, path) in &chassis.nodes {
        let node = netlist.add(line, *kind, &format!("{}/{path}", system.name))?;
        netlist.builder.set_chassis(node, system.name);
        nodes.push(node);
    }
    for [near, far] in &chassis.cables {
        let rate = near.rate.slower(far.rate).resolve();
        netlist.connect(line, [end(&nodes, near), end(&nodes, far)], rate)?;
    }
    Ok(nodes)
}

fn end(nodes: &[NodeId], pin: &Pin<'_>) -> End {
    End::new(nodes[pin.node], PortId(pin.port))
}

fn parse<'a>(text: &'a Text, library: &Library) -> Result<Plan<'a>, Error> {
    let mut plan = Plan::default();
    let mut section = None;
    // A line of two words declares a system only if its type is known, or if cables follow it.
    let mut unknown: Option<System<'a>> = None;
    let mut bare_at_end = None;
    for line in text.lines() {
        let code = line.uncommented();
        match Arrow::parse(code) {
            Some(Arrow { from, rate, to }) if to.len() == 3 => {
                if let Some(system) = unknown.take() {
                    section = Some(system.name);
                    plan.mention(system, library)?;
                }
                let orphan = "a cable comes before any system; is the start of the file missing?";
                let near = section.ok_or_else(|| line.error(orphan))?;
                plan.mention(
                    System {
                        line,
                        model: to[0],
                        name: to[1],
                        modifiers: Modifiers::new(),
                    },
                    library,
                )?;
                plan.cables.push(Cable {
                    line,
                    ends: [(near, from), (to[1], to[2])],
                    rate,
                });
                limit_ports(plan.cables.len(), line)?;
                bare_at_end = None;
            }
            arrow if arrow.is_some() || starts_with_a_port(code) => {
                return Err(line.error(
                    "the line is cut off or damaged: expected the form PORT -> TYPE NAME PORT",
                ));
            }
            _ => match declaration(line)? {
                Some(system) if library.has(system.model) || !system.modifiers.is_empty() => {
                    (section, unknown) = (Some(system.name), None);
                    bare_at_end = (!plan.by_name.contains_key(system.name)).then_some(line);
                    plan.mention(system, library)?;
                }
                Some(system) => unknown = Some(system),
                None => {}
            },
        }
    }
    match bare_at_end {
        Some(line) => Err(line.error("the last system has no cables; is the file cut off?")),
        None => Ok(plan),
    }
}

/// Matches `P7` or `L2/P7`.
fn starts_with_a_port(code: &str) -> bool {
    let word = code.split_whitespace().next().unwrap_or_default();
    let last = word.rsplit('/').next().unwrap_or_default();
    last.strip_prefix('P')
        .is_some_and(|number| number.parse::<u16>().is_ok())
}

/// Matches `TYPE NAME [CFG: board=modifier, ...]`.
fn declaration(line: Line<'_>) -> Result<Option<System<'_>>, Error> {
    let code = line.uncommented();
    let (head, settings) = code.split_once("CFG:").unwrap_or((code, ""));
    let [model, name] = head.split_whitespace().collect::<Vec<_>>()[..] else {
        return Ok(None);
    };
    if !model
        .chars()
        .all(|c| c.is_alphanumeric() || "-_.".contains(c))
    {
        return Ok(None);
    }
    let settings = settings
        .split(',')
        .filter(|setting| !setting.trim().is_empty());
    let modifiers = settings.map(|setting| match setting.split_once('=') {
        Some((board, modifier)) => Ok((board.trim(), modifier.trim())),
        None => Err(line.error(format!(
            "expected BOARD=MODIFIER after CFG:, not {setting:?}"
        ))),
    });
    Ok(Some(System {
        line,
        model,
        name,
        modifiers: modifiers.collect::<Result<_, _>>()?,
    }))
}

impl<'a> Plan<'a> {
    /// A system may be cabled to before the line that configures it.
    fn mention(&mut self, system: System<'a>, library: &Library) -> Result<(), Error> {
        let Some(&index) = self.by_name.get(system.name) else {
            limit_nodes(self.systems.len() + 1, system.line)?;
            self.by_name.insert(system.name, self.systems.len());
            self.systems.push(system);
            return Ok(());
        };
        let known = &mut self.systems[index];
        if !library.are_aliases(system.model, known.model) {
            // A type that is missing may be the real cause.
            library.boards(known.model, known.line)?;
            library.boards(system.model, system.line)?;
            return Err(system.line.error(format!(
                "\"{}\" has type {} here, and {} on line {}",
                system.name, system.model, known.model, known.line.number
            )));
        }
        if system.modifiers.is_empty() || system.modifiers == known.modifiers {
            return Ok(());
        }
        if !known.modifiers.is_empty() {
            return Err(system.line.error(format!(
                "\"{}\" is configured twice (first on line {})",
                system.name, known.line.number
            )));
        }
        *known = system;
        Ok(())
    }
}
