//! `pioneer report` and `pioneer predict`, which read what `pioneer run --trace` has recorded.

pub(crate) mod predict;
pub(crate) mod report;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pioneer_fabric::{Progress, RouteOptions, SwitchId, Topology};
use pioneer_report::{Comparison, Run, Summary};
use pioneer_trace::Trace;

use crate::fabric::output::{self, with_progress};
use crate::outputs::{self, Named};
use crate::run::machines::part;

/// What both commands read and write.
#[derive(clap::Args)]
struct Files {
    /// What `pioneer run --trace` wrote, or the parts that a job's machines wrote
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Write a page about the run, which needs no network
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// Write the timeline, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    perfetto: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Files {
    /// Fails before any long work if an output would replace the trace, or one of `inputs`.
    fn read(&self, inputs: &[Named<'_>]) -> Result<Trace> {
        let paths: Vec<_> = self.traces.iter().flat_map(|it| or_parts(it)).collect();
        let traces = (paths.iter()).map(|path| ("the trace itself", Some(path.as_path())));
        let outputs = [
            ("--output", self.output.as_deref()),
            ("--perfetto", self.perfetto.as_deref()),
        ];
        outputs::check_distinct(&outputs, &Vec::from_iter(traces.chain(inputs.to_vec())))?;
        let trace = with_progress(|progress| {
            Trace::read(&paths, &mut |done, total| {
                progress(Progress::new("reading", done, total));
            })
        })?;
        let why = (trace.gaps.first()).map_or("the job sent nothing through Pioneer", |gap| gap);
        ensure!(
            !trace.messages.is_empty(),
            "{} holds no message: {why}",
            self.name()
        );
        Ok(trace)
    }

    fn name(&self) -> std::path::Display<'_> {
        self.traces[0].display()
    }

    /// The fabric that the job ran on.
    fn recorded_topology(&self, trace: &Trace) -> Result<Topology> {
        let read = pioneer_topology::files::from_toml("topology".as_ref(), &trace.header.topology);
        let topology = read.with_context(|| format!("{}: the trace is damaged", self.name()))?;
        ensure!(
            topology.hosts().len() >= trace.ranks.len(),
            "{}: the trace is damaged: its topology has fewer hosts than it has ranks",
            self.name()
        );
        Ok(topology)
    }

    fn needs_timeline(&self) -> bool {
        self.output.is_some() || self.perfetto.is_some()
    }

    fn write(&self, run: &Run<'_>, summary: &Summary, rates: Option<&Comparison>) -> Result<()> {
        if let Some(path) = &self.output {
            output::save_or_print(Some(path), pioneer_report::page(run, summary, rates))?;
        }
        if let Some(path) = &self.perfetto {
            output::save(path, |out| {
                Ok(with_progress(|it| {
                    pioneer_report::write_perfetto(run, out, it)
                })?)
            })?;
        }
        Ok(())
    }
}

/// `path`, or if it does not exist the parts that machines have written in its place.
fn or_parts(path: &Path) -> Vec<PathBuf> {
    let machines = 0..pioneer_protocol::nic::MAX_HOSTS;
    let parts = (machines.take_while(|_| !path.exists())).map(|machine| part(path, machine));
    match parts.filter(|part| part.exists()).collect::<Vec<_>>() {
        parts if parts.is_empty() => vec![path.to_owned()],
        parts => parts,
    }
}

/// How the job was routed.
fn recorded_routing(trace: &Trace, topology: &Topology) -> Result<RouteOptions> {
    let header = &trace.header;
    // An engine of a later release leaves the choice to `auto`.
    let engine = header.engine.parse().unwrap_or_default();
    let mut options = RouteOptions::new(engine, header.lanes.max(1).into());
    let roots = header.roots.iter().map(|&root| SwitchId(root));
    options.roots = (roots.filter(|root| root.index() < topology.switches().len())).collect();
    let read = |text| pioneer_fabric::files::torus_config_from_text("torus_config".as_ref(), text);
    let torus_config = header.torus_config.as_deref().map(read).transpose();
    options.torus_config = torus_config.context("the trace is damaged")?;
    Ok(options)
}
