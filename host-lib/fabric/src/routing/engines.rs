//! The engines: each is a choice of stages and limits for the same search and balancing.

use std::cell::OnceCell;

use super::balance::{balanced_table, least_possible_peak, peak, work_of_a_pass};
use super::classes::{ClassRule, MAX_CLASSES};
use super::fat_tree::FatTree;
use super::graph::Graph;
use super::paths::{Goal, Paths, Policy};
use super::survey::Survey;
use super::table::Table;
use super::torus::{self, Torus};
use super::{Engine, RouteError, RouteOptions, Routes, updown};
use crate::Topology;
use crate::progress::OnProgress;

/// Plans are compared if a pass is less work than this. Otherwise the first that fits is taken.
const COMPARISON_LIMIT: usize = 30_000_000;
const SAMPLED_DESTINATIONS: usize = 16;
/// A later plan has to lower the busiest link's load to this share to be preferred.
const WORTHWHILE_GAIN: f64 = 0.97;

/// Routes what is in `graph`, which is `topology` less the cables that are down.
pub(crate) fn route(
    topology: &Topology,
    graph: &Graph,
    options: &RouteOptions,
    progress: OnProgress,
) -> Result<Routes, RouteError> {
    validate(topology, options).map_err(RouteError::Invalid)?;
    let machine = |switch: u32| options.machines.get(switch as usize);
    let island = graph.parts(|link| machine(link.from) == machine(link.to));
    let planner = Planner {
        topology,
        graph,
        options,
        island,
        up_down: OnceCell::new(),
    };
    let mut attempt = |engine| planner.best(planner.plans(engine)?, progress);
    let (mut routes, note) = match options.engine {
        // A torus configuration asks for the torus engine, so that one is tried first.
        Engine::Auto if options.torus_config.is_some() => match attempt(Engine::Torus) {
            Err(RouteError::Refused { cause, .. }) => {
                let routes = attempt(Engine::Auto)?;
                (
                    routes,
                    Some(format!("the torus configuration was not used: {cause}")),
                )
            }
            routed => return routed,
        },
        Engine::Layered => {
            let routes = attempt(Engine::Layered)?;
            let note = "with one lane, layered cannot change class, so it routes as updown does";
            let note = (routes.engine == Some(Engine::UpDown)).then(|| note.to_owned());
            (routes, note)
        }
        engine => return attempt(engine),
    };
    routes.notes.extend(note);
    Ok(routes)
}

fn validate(topology: &Topology, options: &RouteOptions) -> Result<(), String> {
    let switches = topology.switches().len();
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
    } else {
        Table::check_size(topology)
    }
}

struct Planner<'a> {
    topology: &'a Topology,
    graph: &'a Graph,
    options: &'a RouteOptions,
    /// The connected part of one machine that each switch is in.
    island: Vec<u32>,
    /// The stages that make the most central switches, or the given roots, the top.
    up_down: OnceCell<Vec<u8>>,
}

/// One way to route the fabric.
struct Plan<'a> {
    engine: Engine,
    policy: Policy,
    /// The switches with hosts, in the order in which they get their routes.
    destinations: Vec<usize>,
    torus: Option<Torus<'a>>,
}

impl<'a> Planner<'a> {
    /// The ways in which `engine` could route the fabric, the likeliest first.
    fn plans(&self, engine: Engine) -> Result<Vec<Plan<'a>>, RouteError> {
        let Self {
            topology,
            graph,
            options,
            ..
        } = *self;
        let refuse = |cause| RouteError::Refused { engine, cause };
        let plan = |engine, policy| Plan {
            engine,
            policy,
            destinations: graph.edge_switches().collect(),
            torus: None,
        };
        Ok(match engine {
            Engine::Auto => self.plans_for_auto(),
            Engine::MinHop => vec![plan(
                engine,
                Policy::shortest(vec![0; graph.links.len()], 0),
            )],
            Engine::UpDown => vec![plan(engine, self.up_and_down(1))],
            // Unbounded shortest paths may turn out to have no cycle, and then need only one class.
            Engine::Layered if options.lanes == 1 => vec![
                plan(Engine::UpDown, self.up_and_down(1)),
                plan(engine, self.up_and_down(MAX_CLASSES)),
            ],
            Engine::Layered => vec![plan(
                engine,
                self.up_and_down(options.lanes.min(MAX_CLASSES)),
            )],
            Engine::FatTree => {
                let tree = FatTree::new(topology, graph, &options.roots).map_err(refuse)?;
                let by_level = updown::stages(graph, &tree.depths(), &self.island);
                let destinations = tree.destinations(graph);
                let policies = [self.up_and_down(1), Policy::shortest(by_level, 0)];
                policies
                    .map(|policy| Plan {
                        destinations: destinations.clone(),
                        ..plan(engine, policy)
                    })
                    .into()
            }
            Engine::Torus => {
                let torus =
                    torus::find(topology, graph, options.torus_config.as_ref()).map_err(refuse)?;
                let policy = Policy {
                    stage: torus.stages(),
                    max_back_turns: MAX_CLASSES as u8 / 2 - 1,
                    goal: Goal::BackTurns,
                };
                vec![Plan {
                    torus: Some(torus),
                    ..plan(engine, policy)
                }]
            }
        })
    }

    /// The plans of the engines that suit the fabric, and last of one that routes anything.
    fn plans_for_auto(&self) -> Vec<Plan<'a>> {
        let plans = |engine| self.plans(engine).unwrap_or_default();
        let mut suitable = Vec::new();
        if self.options.machines.is_empty() {
            suitable = plans(Engine::FatTree);
            suitable.retain(|plan| self.is_nearly_shortest(&plan.policy));
            suitable.extend(plans(Engine::Torus));
        }
        suitable.extend(plans(Engine::Layered));
        suitable
    }

    /// Whether `policy` makes paths barely longer than they need be, judging by a few destinations.
    /// A Clos network of chassis has levels like a tree's, yet its short paths go up more than once.
    fn is_nearly_shortest(&self, policy: &Policy) -> bool {
        let graph = self.graph;
        let mut paths = Paths::new(graph, policy, &self.island);
        let (mut least, mut taken) = (0, 0);
        let stride = graph
            .compute_switches()
            .count()
            .div_ceil(SAMPLED_DESTINATIONS)
            .max(1);
        for destination in graph.compute_switches().step_by(stride) {
            paths.aim_at(destination);
            let distance = graph.distances([destination]);
            for source in paths.order.iter().map(|&switch| switch as usize) {
                let hosts = graph.compute_hosts[source];
                least += hosts * u64::from(distance[source]);
                taken += hosts * paths.length(source);
            }
        }
        taken as f64 * WORTHWHILE_GAIN <= least as f64
    }

    /// Runs the first plan that works, and keeps a later one instead if it is clearly better.
    fn best(&self, plans: Vec<Plan>, progress: OnProgress) -> Result<Routes, RouteError> {
        let graph = self.graph;
        let load = |routes: &Routes| peak(graph, &routes.survey(&mut |_| {}).load);
        let mut plans = plans.into_iter();
        let mut best = self.run(plans.next().expect("every engine has a plan"), progress);
        for plan in plans {
            let to_beat = best.as_ref().map_or(f64::INFINITY, load) * WORTHWHILE_GAIN;
            let is_large = work_of_a_pass(graph) > COMPARISON_LIMIT;
            if best.is_ok() && (is_large || to_beat <= least_possible_peak(graph)) {
                break;
            }
            if let Some(better) = self
                .run(plan, progress)
                .ok()
                .filter(|next| load(next) < to_beat)
            {
                best = Ok(better);
            }
        }
        best
    }

    fn run(&self, plan: Plan, progress: OnProgress) -> Result<Routes, RouteError> {
        let Plan {
            engine,
            policy,
            destinations,
            torus,
        } = plan;
        let (graph, lanes) = (self.graph, self.options.lanes);
        let refuse = |cause| Err(RouteError::Refused { engine, cause });

        let mut paths = Paths::new(graph, &policy, &self.island);
        let ties = torus.as_ref().map(Torus::tie_break);
        let table = balanced_table(graph, &mut paths, &destinations, ties.as_ref(), progress);
        let datelines = torus.as_ref().map(Torus::datelines).unwrap_or_default();
        let mut rule = ClassRule::new(policy.stage.clone(), datelines);
        let mut survey = Survey::new(graph, &table, &rule, progress);
        if survey.classes > 1 {
            let (merged, single) = (
                survey.dependencies.in_one_class(),
                ClassRule::single(graph.links.len()),
            );
            if merged.cycle(graph, &single).is_none() {
                (rule, survey.dependencies, survey.classes) = (single, merged, 1);
            }
        }
        let classes = survey.classes;
        if classes > lanes {
            return refuse(format!(
                "it needs {classes} lanes here, and links have {lanes}"
            ));
        }
        if survey.all_pairs.routed < graph.connected_pairs() {
            return refuse("it is too damaged for routes to go around what is missing".to_owned());
        }

        let mut routes = Routes::new(graph.clone(), table, rule, policy);
        (routes.engine, routes.classes, routes.survey) = (Some(engine), classes, survey.into());
        if let Some(torus) = torus {
            routes.qos_levels = (lanes / classes).min(2);
            routes.notes = torus.notes();
            if routes.qos_levels < 2 {
                routes
                    .notes
                    .push(format!("a second QoS level needs {} lanes", 2 * classes));
            }
            routes.torus_config = Some(torus.config());
        }
        Ok(routes)
    }

    /// Shortest paths that go up and down at most `times` times.
    fn up_and_down(&self, times: usize) -> Policy {
        let stages = self.up_down.get_or_init(|| {
            let depths = updown::depths(self.graph, &self.options.roots);
            updown::stages(self.graph, &depths, &self.island)
        });
        Policy::shortest(stages.clone(), times as u8 - 1)
    }
}
