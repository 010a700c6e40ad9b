//! Made-up InfiniBand fabrics, as `ibnetdiscover` prints them, and a folder to run commands in.

use std::fmt::{self, Display};
use std::fs;
use std::ops::Range;
use std::process::Output;

use serde_json::Value;
use tempfile::TempDir;

pub(super) const AGGREGATION_NODE: &str = "Mellanox Technologies Aggregation Node";

#[derive(Clone)]
pub(super) struct Node {
    kind: &'static str,
    pub(super) name: String,
    pub(super) guid: u64,
    pub(super) lid: u16,
    ports: u8,
}

#[derive(Clone)]
pub(super) struct Cable {
    /// Each a node's place and its port.
    pub(super) ends: [(usize, u8); 2],
    /// As each end reports it.
    pub(super) rates: [&'static str; 2],
}

/// The Nth node has the GUID 0xaa0000 + 0x100 N and the LID 4 N, counting from 1.
#[derive(Clone, Default)]
pub(super) struct Dump {
    pub(super) nodes: Vec<Node>,
    cables: Vec<Cable>,
    pub(super) lmc: u8,
}

impl Dump {
    /// `leaf1`... under `spine1`..., with `n1 mlx5_0`... A leaf's uplinks are its first ports.
    pub(super) fn tree(leaves: usize, spines: usize, hosts_per_leaf: usize) -> Self {
        let mut dump = Self::default();
        (1..=leaves).for_each(|leaf| dump.add("Switch", &format!("leaf{leaf}")));
        for spine in (1..=spines).map(|spine| format!("spine{spine}")) {
            dump.add("Switch", &spine);
            (1..=leaves).for_each(|leaf| dump.join(&format!("leaf{leaf}"), &spine));
        }
        for host in 0..leaves * hosts_per_leaf {
            let leaf = format!("leaf{}", host / hosts_per_leaf + 1);
            dump.attach("Ca", &format!("n{} mlx5_0", host + 1), &leaf);
        }
        dump
    }

    /// `s0`... in a torus, or with one row in a ring, each with a host.
    pub(super) fn torus(columns: usize, rows: usize) -> Self {
        let (mut dump, name) = (Self::default(), |x, y| {
            format!("s{}", y % rows * columns + x % columns)
        });
        let places = || (0..rows).flat_map(|y| (0..columns).map(move |x| (x, y)));
        places().for_each(|(x, y)| dump.add("Switch", &name(x, y)));
        for (x, y) in places() {
            dump.join(&name(x, y), &name(x + 1, y));
            if rows > 1 {
                dump.join(&name(x, y), &name(x, y + 1));
            }
            dump.attach("Ca", &format!("n{x}-{y} mlx5_0"), &name(x, y));
        }
        dump
    }

    pub(super) fn add(&mut self, kind: &'static str, name: &str) {
        let number = self.nodes.len() as u16 + 1;
        self.nodes.push(Node {
            kind,
            name: name.to_owned(),
            guid: 0xaa_0000 + 0x100 * u64::from(number),
            lid: 4 * number,
            ports: 0,
        });
    }

    pub(super) fn attach(&mut self, kind: &'static str, name: &str, switch: &str) {
        self.add(kind, name);
        self.join(switch, name);
    }

    pub(super) fn join(&mut self, a: &str, b: &str) {
        let ends = [a, b].map(|name| {
            self.node(name).ports += 1;
            (self.place(name), self.node(name).ports)
        });
        self.cables.push(Cable {
            ends,
            rates: ["4xHDR"; 2],
        });
    }

    pub(super) fn cut(&mut self, a: &str, b: &str) {
        self.cables.remove(self.cable_place(a, b));
    }

    /// Takes out a node with its cables.
    pub(super) fn kill(&mut self, name: &str) {
        let place = self.place(name);
        self.cables
            .retain(|cable| cable.ends.iter().all(|end| end.0 != place));
    }

    /// Only the nodes at these places.
    pub(super) fn part(&self, places: Range<usize>) -> Self {
        let mut part = self.clone();
        (part.cables).retain(|cable| cable.ends.iter().all(|end| places.contains(&end.0)));
        part
    }

    pub(super) fn node(&mut self, name: &str) -> &mut Node {
        let place = self.place(name);
        &mut self.nodes[place]
    }

    pub(super) fn cable(&mut self, a: &str, b: &str) -> &mut Cable {
        let place = self.cable_place(a, b);
        &mut self.cables[place]
    }

    /// The last node that has this name, or this first word.
    fn place(&self, name: &str) -> usize {
        let is_it = |node: &Node| node.name == name || node.name.split(' ').next() == Some(name);
        self.nodes.iter().rposition(is_it).unwrap()
    }

    fn cable_place(&self, a: &str, b: &str) -> usize {
        let wanted = [self.place(a), self.place(b)];
        self.cables
            .iter()
            .position(|cable| cable.ends.map(|end| end.0) == wanted)
            .unwrap()
    }
}

impl Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_switch = |node: &Node| node.kind == "Switch";
        let id = |node: &Node| format!("{}-{:016x}", node.kind[..1].replace('C', "H"), node.guid);
        let port = |node: &Node, port: u8| match is_switch(node) {
            true => format!("[{port}]"),
            false => format!("[{port}]({:x})", node.guid + u64::from(port)),
        };
        for (place, node) in self.nodes.iter().enumerate() {
            let sides = self
                .cables
                .iter()
                .flat_map(|cable| [(cable, 0), (cable, 1)]);
            let sides: Vec<_> = sides
                .filter(|(cable, side)| cable.ends[*side].0 == place)
                .collect();
            if sides.is_empty() {
                continue;
            }
            let Node {
                kind,
                name,
                guid,
                lid,
                ports,
            } = node;
            let (ports, own) = match is_switch(node) {
                true => ((*ports).max(16), format!(" base port 0 lid {lid} lmc 0")),
                false => (*ports, String::new()),
            };
            writeln!(
                f,
                "\n{}guid={guid:#x}\n{kind}\t{ports} \"{}\"\t# \"{name}\"{own}",
                kind.to_lowercase(),
                id(node)
            )?;
            for (cable, side) in sides {
                let ((_, near_port), (far, far_port)) = (cable.ends[side], cable.ends[1 - side]);
                let far = &self.nodes[far];
                write!(
                    f,
                    "{}\t\"{}\"{}\t# ",
                    port(node, near_port),
                    id(far),
                    port(far, far_port)
                )?;
                if !is_switch(node) {
                    write!(f, "lid {lid} lmc {} ", self.lmc)?;
                }
                writeln!(f, "\"{}\" lid {} {}", far.name, far.lid, cable.rates[side])?;
            }
        }
        Ok(())
    }
}

/// Where commands run. The file `f` is the fabric.
pub(super) struct Folder(pub(super) TempDir);

impl Folder {
    pub(super) fn with(fabric: impl Display) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("f", fabric);
        folder
    }

    pub(super) fn write(&self, name: &str, text: impl Display) {
        fs::write(self.0.path().join(name), text.to_string()).unwrap();
    }

    pub(super) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub(super) fn run(&self, line: &str) -> Output {
        super::run_in(self.0.path(), line)
    }

    pub(super) fn text(&self, line: &str) -> String {
        super::text_in(self.0.path(), line).1
    }

    pub(super) fn json(&self, line: &str) -> (i32, Value) {
        super::json_in(self.0.path(), line)
    }

    /// The exit status of a check, and each finding as `kind: name, name`.
    pub(super) fn findings(&self, line: &str) -> (i32, Vec<String>) {
        let (status, report) = self.json(line);
        let finding = |finding: &Value| {
            format!(
                "{}: {}",
                finding["kind"].as_str().unwrap(),
                joined(&finding["names"])
            )
        };
        (
            status,
            report["health"]
                .as_array()
                .unwrap()
                .iter()
                .map(finding)
                .collect(),
        )
    }
}

pub(super) fn joined(names: &Value) -> String {
    let names = names
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap());
    names.collect::<Vec<_>>().join(", ")
}
