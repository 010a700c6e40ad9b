//! The engines: each is a choice of stages and limits for the same search and balancing.

use std::cell::OnceCell;

use super::balance::{balanced_table, least_possible_peak, peak};
use super::classes::{ClassRule, MAX_CLASSES};
use super::graph::Graph;
use super::paths::{Goal, Paths, Policy};
use super::survey::Survey;
use super::table::Table;
use super::{Engine, RouteError, RouteOptions, Routes, fat_tree, torus, updown};
use crate::Topology;
use crate::progress::OnProgress;

/// `auto` compares engines if hosts times links is below this, and else takes the first that fits.
const COMPARISON_LIMIT: usize = 20_000_000;
/// A more general engine has to lower the busiest link's load to this share to be preferred.
const WORTHWHILE_GAIN: f64 = 0.97;

/// Routes what is in `graph`, which is `topology` less the cables that are down.
pub(crate) fn route(
    topology: &Topology,
    graph: &Graph,
    options: &RouteOptions,
    progress: OnProgress,
) -> Result<(Routes, Survey), RouteError> {
    validate(topology, options).map_err(RouteError::Invalid)?;
    let machine = |switch: u32| options.machines.get(switch as usize);
    let island = graph.parts(|link| machine(link.from) == machine(link.to));
    let job = Job {
        topology,
        graph,
        options,
        island,
        up_down: OnceCell::new(),
    };
    match options.engine {
        Engine::Auto => job.best(progress),
        engine => job.run(engine, progress),
    }
}

fn validate(topology: &Topology, options: &RouteOptions) -> Result<(), String> {
    let (switches, hosts) = (topology.switches().len(), topology.hosts().len());
    if options.lanes == 0 {
        Err("a link needs at least one lane".to_owned())
    } else if let Some(root) = options.roots.iter().find(|root| root.index() >= switches) {
        Err(format!(
            "root {} is not among the fabric's {switches} switches",
            root.0
        ))
    } else if ![0, switches].contains(&options.machines.len()) {
        Err(format!(
            "{} switches have a machine, of {switches}",
            options.machines.len()
        ))
    } else if switches * hosts > Table::MAX_ENTRIES {
        Err(format!(
            "{switches} switches times {hosts} hosts is over the limit of {} table entries",
            Table::MAX_ENTRIES
        ))
    } else {
        Ok(())
    }
}

struct Job<'a> {
    topology: &'a Topology,
    graph: &'a Graph,
    options: &'a RouteOptions,
    /// The connected part of one machine that each switch is in.
    island: Vec<u32>,
    up_down: OnceCell<Vec<u8>>,
}

impl Job<'_> {
    /// Tries the engines from the most special to the most general, which routes anything.
    fn best(&self, progress: OnProgress) -> Result<(Routes, Survey), RouteError> {
        let general = if self.options.lanes > 1 {
            Engine::Layered
        } else {
            Engine::UpDown
        };
        let special: &[Engine] = if !self.options.machines.is_empty() {
            &[]
        } else if self.options.torus_config.is_some() {
            &[Engine::Torus]
        } else {
            &[Engine::FatTree, Engine::Torus]
        };
        let mut refusal = None;
        let mut routed = special.iter().filter_map(|&engine| {
            self.run(engine, progress)
                .map_err(|error| refusal = Some(error))
                .ok()
        });
        let Some(first) = routed.next() else {
            let (mut routes, survey) = self.run(general, progress)?;
            if let (Some(RouteError::Refused { cause, .. }), Some(_)) =
                (refusal, &self.options.torus_config)
            {
                routes
                    .notes
                    .push(format!("the torus configuration was not used: {cause}"));
            }
            return Ok((routes, survey));
        };

        let load = peak(self.graph, &first.1.load);
        let was_asked_for = self.options.torus_config.is_some();
        let is_large = self.graph.attachments.len() * self.graph.links.len() > COMPARISON_LIMIT;
        if was_asked_for || is_large || load * WORTHWHILE_GAIN <= least_possible_peak(self.graph) {
            return Ok(first);
        }
        let second = self.run(general, progress)?;
        Ok(
            if peak(self.graph, &second.1.load) < load * WORTHWHILE_GAIN {
                second
            } else {
                first
            },
        )
    }

    fn run(&self, engine: Engine, progress: OnProgress) -> Result<(Routes, Survey), RouteError> {
        let Self {
            topology,
            graph,
            options,
            ..
        } = *self;
        let refuse = |cause| RouteError::Refused { engine, cause };
        let mut destinations: Vec<usize> = graph.edge_switches().collect();
        let mut torus = None;
        let policy = match engine {
            Engine::MinHop => Policy::shortest(vec![0; graph.links.len()], 0),
            Engine::UpDown => self.up_and_down(1),
            Engine::Layered | Engine::Auto => self.up_and_down(options.lanes.min(MAX_CLASSES)),
            Engine::FatTree => {
                destinations =
                    fat_tree::destinations(topology, graph, &options.roots).map_err(refuse)?;
                self.up_and_down(1)
            }
            Engine::Torus => {
                let found = torus::find(topology, graph, options.torus_config.as_ref());
                let stage = torus.insert(found.map_err(refuse)?).stages();
                Policy {
                    stage,
                    max_back_turns: MAX_CLASSES as u8 / 2 - 1,
                    goal: Goal::BackTurns,
                }
            }
        };

        let mut paths = Paths::new(graph, &policy, &self.island);
        let table = balanced_table(graph, &mut paths, &destinations, progress);
        let datelines = torus
            .as_ref()
            .map(|torus| torus.datelines())
            .unwrap_or_default();
        let mut rule = ClassRule::new(policy.stage.clone(), datelines);
        let mut survey = Survey::new(graph, &table, &rule, progress);
        if survey.classes > 1 && survey.dependencies.fit_one_class(graph) {
            rule = ClassRule::single(graph.links.len());
            survey = Survey::new(graph, &table, &rule, progress);
        }
        if survey.classes > options.lanes {
            let (needed, lanes) = (survey.classes, options.lanes);
            return Err(refuse(format!(
                "it needs {needed} lanes here, and links have {lanes}"
            )));
        }

        let mut routes = Routes::new(graph.clone(), table, rule, policy);
        routes.engine = Some(engine);
        routes.classes = survey.classes;
        if let Some(torus) = torus {
            if survey.routed_pairs < graph.connected_pairs() {
                return Err(refuse(
                    "too many switches are missing to go around them".to_owned(),
                ));
            }
            routes.qos_levels = (options.lanes / survey.classes).min(2);
            routes.notes = torus.notes();
            if routes.qos_levels < 2 {
                routes.notes.push(format!(
                    "a second QoS level needs {} lanes",
                    2 * survey.classes
                ));
            }
            routes.torus_config = Some(torus.config());
        }
        Ok((routes, survey))
    }

    /// Shortest paths that go up and down at most `times` times.
    fn up_and_down(&self, times: usize) -> Policy {
        let stages = || updown::stages(self.graph, &self.options.roots, &self.island);
        Policy::shortest(self.up_down.get_or_init(stages).clone(), times as u8 - 1)
    }
}
