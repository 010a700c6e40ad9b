//! Traces: recording them, reading them, predicting from them and showing them.

mod files;
mod pacing;
mod page;
mod predict;
mod recording;
mod report;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use pioneer_fabric::Builtin;
use pioneer_fabric::files::to_toml;
use pioneer_trace::{Action, Ending, Envelope, Event, Header, Writer};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::pioneer;

const MILLISECOND: u64 = 1_000_000;

/// A job that never ran: what each of its ranks does.
struct Script {
    header: Header,
    ranks: Vec<RankScript>,
}

#[derive(Clone, Default)]
struct RankScript {
    events: Vec<Event>,
    computed: u64,
    waited: u64,
}

impl RankScript {
    fn act(&mut self, action: Action) -> &mut Self {
        self.events.push(Event {
            computed: std::mem::take(&mut self.computed),
            paused: 0,
            waited: std::mem::take(&mut self.waited),
            action,
        });
        self
    }

    fn compute(&mut self, nanos: u64) -> &mut Self {
        self.computed += nanos;
        self
    }

    /// The next call took so long when it was recorded.
    fn wait(&mut self, nanos: u64) -> &mut Self {
        self.waited += nanos;
        self
    }

    fn start_send(&mut self, to: usize, bytes: u64) -> &mut Self {
        let envelope = tagged(to, 0);
        self.act(Action::Send { envelope, bytes })
    }

    fn send(&mut self, to: usize, bytes: u64) -> &mut Self {
        self.start_send(to, bytes).act(Action::Sent { back: 0 })
    }

    fn received(&mut self, back: u64, from: usize) -> &mut Self {
        let envelope = tagged(from, 0);
        self.act(Action::Received { back, envelope })
    }

    fn receive(&mut self, from: usize) -> &mut Self {
        self.act(Action::Post).received(0, from)
    }
}

fn tagged(peer: usize, tag: u64) -> Envelope {
    let (peer, space) = (peer as u32, 0);
    Envelope { peer, space, tag }
}

impl Script {
    /// A rank on each host of a built-in topology.
    fn on(topology: &str, hosts_per_switch: Option<usize>) -> Self {
        let built = topology.parse::<Builtin>().unwrap().build(hosts_per_switch);
        let built = built.unwrap();
        let header = Header {
            command: vec!["./app".into()],
            machines: 1,
            hosts: built.hosts().len() as u32,
            topology_name: topology.into(),
            topology: to_toml(&built),
            engine: "auto".into(),
            lanes: 64,
            ..Header::default()
        };
        let ranks = vec![RankScript::default(); built.hosts().len()];
        Self { header, ranks }
    }

    /// The part of a machine with those ranks for which `is_here`, and with `ending` if given.
    fn part(&self, is_here: fn(u16) -> bool, ending: Option<Ending>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, &self.header).unwrap();
        for (number, rank) in (0..).zip(&self.ranks).filter(|&(it, _)| is_here(it)) {
            writer.events(number, &rank.events).unwrap();
        }
        if let Some(ending) = ending {
            writer.finish(&ending).unwrap();
        }
        bytes
    }

    fn save(&self) -> Saved {
        Saved::new(&self.part(|_| true, Some(Ending::default())))
    }
}

/// A file `run.trace` in a folder of its own.
struct Saved(TempDir);

impl Saved {
    fn new(bytes: &[u8]) -> Self {
        let saved = Self(TempDir::new().unwrap());
        fs::write(saved.path("run.trace"), bytes).unwrap();
        saved
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, words: &str) -> Output {
        run_in(self.0.path(), words)
    }

    fn json(&self, words: &str) -> Value {
        json_in(self.0.path(), words)
    }
}

/// Runs a subcommand and its options on the `run.trace` in `folder`.
fn run_in(folder: &Path, words: &str) -> Output {
    let mut command = pioneer();
    command.current_dir(folder).args(words.split_whitespace());
    command.arg("run.trace").output().unwrap()
}

fn json_in(folder: &Path, words: &str) -> Value {
    let output = run_in(folder, &format!("{words} --json"));
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value}"))
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    let error = (number(value) - expected).abs();
    assert!(error <= tolerance * expected, "{value}, not {expected}");
}
