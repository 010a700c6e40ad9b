//! `--trace`: records this machine's ranks, and joins the parts of several machines.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use pioneer_fabric::managed::{Config, Stats};
use pioneer_fabric::{End, Topology, files};
use pioneer_protocol::HostId;
use pioneer_protocol::nic::MAX_HOSTS;
use pioneer_runtime::Fabric;
use pioneer_trace::{Collector, Ending, Header};

use super::machines::part;
use super::options::FabricOptions;
use crate::outlet::{Outlet, is_stream};

/// A trace that is yet to be written.
pub(super) struct Plan {
    path: PathBuf,
    header: Header,
    topology: Topology,
}

impl Plan {
    /// For a job on one machine, if `options` ask for a trace.
    ///
    /// Fails if `config` does not fit together.
    pub(super) fn new(
        options: &FabricOptions,
        config: &mut Config,
        (command, topology_name): (&[OsString], &str),
    ) -> Result<Option<Self>> {
        let Some(path) = options.trace.clone() else {
            return Ok(None);
        };
        let header = Header {
            command: command.iter().map(|it| it.display().to_string()).collect(),
            job: String::new(),
            machine: 0,
            machines: 1,
            cores: std::thread::available_parallelism().map_or(0, |cores| cores.get() as u32),
            hosts: config.hosts as u32,
            topology_name: topology_name.to_owned(),
            topology: files::to_toml(&config.topology),
            engine: config.engine.to_string(),
            roots: config.roots.iter().map(|root| root.0).collect(),
            torus_config: config.torus_config.as_ref().map(ToString::to_string),
            lanes: config.settle()?,
            link_rate: options.link_rate.map(|rates| rates.to_string()),
        };
        let topology = config.topology.clone();
        Ok(Some(Self {
            path,
            header,
            topology,
        }))
    }

    /// The same for machine number `this` of so many, in the job of that `name`.
    pub(super) fn on_machine(mut self, this: usize, machines: usize, name: Option<&str>) -> Self {
        if this == 0 {
            // An earlier job's trace would be read in place of these parts, or among them.
            let further = (machines..MAX_HOSTS).map(|machine| part(&self.path, machine));
            remove_plain(further.chain([self.path.clone()]));
        }
        self.path = part(&self.path, this);
        (self.header.machine, self.header.machines) = (this as u32, machines as u32);
        self.header.job = name.unwrap_or_default().to_owned();
        self
    }

    /// Must come before any rank starts. `folder` is where the fabric's socket is.
    pub(super) fn start(self, folder: &Path, fabric: &Fabric) -> Result<Recording> {
        let hosts = 0..self.header.hosts as u16;
        let ranks: Vec<_> = fabric.with_network(move |network| {
            let is_local = |&rank: &u16| network.control().is_local(HostId(rank.into()));
            hosts.filter(is_local).collect()
        })?;
        let collector = create(&self.path)
            .and_then(|out| Collector::start(folder, &ranks, &self.header, out))
            .map_err(|error| cannot_write(&self.path, error))?;
        Ok(Recording {
            plan: self,
            collector,
        })
    }
}

pub(super) struct Recording {
    plan: Plan,
    collector: Collector,
}

impl Recording {
    /// A trace that stops early is no reason to fail a job, so this only warns.
    pub(super) fn finish(self, stats: &Stats, status: u8) {
        let link_bytes = link_bytes(&self.plan.topology, stats);
        let path = self.plan.path.display();
        match self.collector.finish(Ending { status, link_bytes }) {
            Err(error) => note!("warning: the job's end is not in the trace {path}: {error}"),
            Ok(0) if status == 0 => note!("warning: the trace {path} is empty: no rank was seen"),
            Ok(_) => {}
        }
    }
}

/// The counters list this machine's links in the topology's order, but by name.
fn link_bytes(topology: &Topology, stats: &Stats) -> Vec<(u32, u64)> {
    let links = topology.cables().iter().flat_map(|cable| {
        let [a, b] = cable.ends();
        [[a, b], [b, a]]
    });
    let mut counted = stats.links.iter().peekable();
    let named = |end: End| (topology.node(end.node).name(), end.port.0);
    let found = (0..).zip(links).filter_map(|(number, ends)| {
        let link = counted.next_if(|link| {
            ends.map(named) == [(&*link.from, link.from_port), (&*link.to, link.to_port)]
        })?;
        Some((number, link.bytes))
    });
    found.filter(|&(_, bytes)| bytes > 0).collect()
}

/// Fails before the job starts if `path` cannot be written. No earlier job's trace is left there.
pub(super) fn clear(path: &Path, parts: &[PathBuf]) -> Result<()> {
    if !is_stream(path) {
        File::create(path).map_err(|error| cannot_write(path, error))?;
    }
    // If this process is killed, the parts are then read in its place.
    remove_plain(parts.iter().cloned().chain([path.to_owned()]));
    Ok(())
}

fn remove_plain(paths: impl Iterator<Item = PathBuf>) {
    let is_plain = |path: &PathBuf| path.symlink_metadata().is_ok_and(|file| file.is_file());
    paths
        .filter(is_plain)
        .for_each(|old| _ = fs::remove_file(old));
}

/// A pipe is waited for until a signal ends the job.
fn create(path: &Path) -> io::Result<Box<dyn Write + Send>> {
    Ok(match is_stream(path) {
        true => Box::new(Outlet::open(path)?),
        false => Box::new(File::create(path)?),
    })
}

/// Makes one file of the `parts` of those machines that share this one's files. If that fails
/// the parts stay, and are read in its place.
pub(super) fn merge(parts: &[PathBuf], path: &Path) {
    let found: Vec<_> = parts.iter().filter(|part| part.exists()).collect();
    if found.len() < parts.len() {
        note!(
            "warning: {} of {} machines wrote their part of the trace here; copy the others, such \
             as {}, beside them",
            found.len(),
            parts.len(),
            (parts.iter().find(|part| !part.exists()))
                .map_or(path, |it| it)
                .display()
        );
        return;
    }
    let join = || -> io::Result<()> {
        let mut out = BufWriter::new(create(path)?);
        for part in parts {
            pioneer_trace::copy_whole_chunks(File::open(part)?, &mut out)?;
        }
        out.flush()
    };
    match join() {
        Ok(()) => remove_plain(parts.iter().cloned()),
        Err(error) => {
            remove_plain([path.to_owned()].into_iter());
            note!(
                "warning: {:#}; its parts are kept",
                cannot_write(path, error)
            );
        }
    }
}

/// With no `io::Error` inside, a reader that has gone is not taken for a `head` that is content.
fn cannot_write(path: &Path, error: io::Error) -> anyhow::Error {
    let cannot = format!("cannot write the trace to {}", path.display());
    match error.kind() {
        io::ErrorKind::BrokenPipe => anyhow!("{cannot}: its reader has gone"),
        _ => anyhow::Error::from(error).context(cannot),
    }
}
