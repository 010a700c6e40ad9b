//! The life of a job, as the fabric's process sees it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::HumanBytes;
use nix::sys::signal::Signal;
use pioneer_runtime::Fabric;
use pioneer_runtime::network::{Config, Error, Network, Stats};

use super::keeper::Keeper;
use super::launch::Launch;
use super::machines::Roll;
use super::{reaper, signals, stats_file};
use crate::control::{self, Call, Request, Status};
use crate::folder::Folder;
use crate::mpi;

/// How often the fabric is asked whether it has failed.
const PULSE: Duration = Duration::from_millis(250);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the ranks of one machine wait for each other to start.
pub(super) const JOIN_PATIENCE: Duration = Duration::from_secs(60);
const FABRIC_FAILED: u8 = 1;

pub(super) struct Job<'a> {
    pub(super) launch: Launch,
    /// These two are what the user asked for, to show in `pioneer top`.
    pub(super) command: &'a [OsString],
    pub(super) topology: String,
    pub(super) stats: Option<PathBuf>,
    pub(super) quiet: bool,
    /// Set when this is one machine of several.
    pub(super) roll: Option<Roll>,
}

enum Event {
    Signal(Signal),
    Call(Call),
}

impl Job<'_> {
    pub(super) fn run(mut self, config: Config) -> Result<ExitCode> {
        if let Some(path) = &self.stats {
            stats_file::check_writable(path)?;
        }
        let (sender, events) = mpsc::channel();
        signals::forward(sender.clone(), Event::Signal)?;
        let folder = Folder::create()?;
        let fabric = Fabric::start(config, folder.path())?;
        control::listen(folder.path(), sender, Event::Call)?;

        let mut running = Running {
            job: &mut self,
            folder: &folder,
            fabric,
            events,
            checkpoint_due: Instant::now(),
            verdict: None,
        };
        let mut keeper = running.start()?;
        let status = running.supervise(&mut keeper);
        let capture = running.fabric.with_network(Network::flush_capture);
        let stats = running.fabric.stop();
        let written = self
            .stats
            .as_ref()
            .map(|path| stats_file::write(path, &stats));
        keeper.dismiss(folder);
        written.transpose()?;
        let status = status?;
        self.summarise(&stats, status);
        if let Ok(Err(error)) = capture {
            note!("warning: {error}");
        }
        Ok(status.into())
    }

    fn summarise(&self, stats: &Stats, status: u8) {
        if stats.frames > 0 || stats.payload_bytes > 0 {
            if !self.quiet {
                let machine = self.roll.as_ref().map(|roll| format!("{}: ", roll.machine));
                note!("{}{}", machine.unwrap_or_default(), summary(stats));
            }
        } else if status == 0 {
            let hint = match stats.hosts.len() {
                1 if self.roll.is_none() => "it has only one rank",
                _ => self.launch.silence_hint(),
            };
            note!("warning: the job sent nothing through the fabric; {hint}");
        }
    }
}

fn summary(stats: &Stats) -> String {
    format!(
        "{} in {} frames; {} channels opened, {} revoked; {} retransmits, {} reroutes",
        HumanBytes(stats.payload_bytes),
        stats.frames,
        stats.channels_opened,
        stats.channels_revoked,
        stats.retransmits,
        stats.reroutes
    )
}

struct Running<'a, 'b> {
    job: &'a mut Job<'b>,
    folder: &'a Folder,
    fabric: Fabric,
    events: Receiver<Event>,
    checkpoint_due: Instant,
    /// The exit status, once a signal or the fabric has ended the job.
    verdict: Option<u8>,
}

impl Running<'_, '_> {
    fn start(&mut self) -> Result<Keeper> {
        self.checkpoint();
        let Job { launch, stats, .. } = &*self.job;
        let environment = mpi::environment(
            launch.mpi.as_ref(),
            self.folder.path(),
            self.fabric.socket(),
        );
        Keeper::spawn(
            self.folder,
            &launch.processes,
            environment,
            stats.as_deref(),
        )
    }

    fn supervise(&mut self, keeper: &mut Keeper) -> Result<u8> {
        let status = loop {
            if let Some(signal) = self.attend(PULSE) {
                keeper.signal(signal);
            }
            if let Some(status) = keeper.status()? {
                break status;
            }
        };
        if status != 0 {
            // The ranks may have noticed a failure before we did, and it is the real cause.
            self.check_fabric();
        } else if self.job.roll.is_some() {
            self.outlast_the_other_ranks()?;
        }
        Ok(self.verdict.unwrap_or(status))
    }

    /// This machine's switches serve its other ranks, and traffic between other machines.
    fn outlast_the_other_ranks(&mut self) -> Result<()> {
        let deadline = Instant::now() + JOIN_PATIENCE;
        while let Some(roll) = &self.job.roll
            && !roll.have_all_ended()
            && self.verdict.is_none()
        {
            if let Some(rank) = roll.absentee().filter(|_| Instant::now() > deadline) {
                bail!("rank {rank} never started on {}", roll.machine);
            }
            self.attend(PULSE / 10);
        }
        if self.verdict.is_none() {
            self.fabric.with_network(Network::finish)?;
        }
        while self.verdict.is_none()
            && !self.fabric.with_network(|network| network.all_finished())?
        {
            self.attend(PULSE / 10);
        }
        Ok(())
    }

    /// Waits a moment and handles what happens. Returns a signal that the job is to be sent.
    fn attend(&mut self, moment: Duration) -> Option<Signal> {
        match self.events.recv_timeout(moment) {
            Ok(Event::Signal(Signal::SIGCHLD)) | Err(_) => {}
            Ok(Event::Signal(signal)) => {
                self.verdict.get_or_insert(reaper::killed_by(signal));
                return Some(signal);
            }
            Ok(Event::Call(call)) => self.answer(&call),
        }
        self.checkpoint();
        self.check_fabric()
    }

    fn check_fabric(&mut self) -> Option<Signal> {
        for warning in self.fabric.warnings() {
            note!("warning: {warning}");
        }
        let failure = self.fabric.failure().filter(|_| self.verdict.is_none())?;
        note!("{failure}");
        self.verdict = Some(FABRIC_FAILED);
        Some(Signal::SIGTERM)
    }

    fn checkpoint(&mut self) {
        if self.job.stats.is_some() && Instant::now() >= self.checkpoint_due {
            self.checkpoint_due = Instant::now() + CHECKPOINT_INTERVAL;
            // A full disk is no reason to end a job that may yet finish well.
            let _ = stats_file::checkpoint(self.folder, &self.fabric.stats());
        }
    }

    fn disturb(&self, act: fn(&mut Network, &str) -> Result<(), Error>, name: &str) -> Result<()> {
        let name = name.to_owned();
        Ok(self
            .fabric
            .with_network(move |network| act(network, &name))??)
    }

    fn answer(&mut self, call: &Call) {
        match &call.request {
            Request::Status => {
                let words: Vec<_> = self
                    .job
                    .command
                    .iter()
                    .map(|w| w.to_string_lossy())
                    .collect();
                call.reply(Ok(Status {
                    command: words.join(" "),
                    topology: self.job.topology.clone(),
                    stats: self.fabric.stats(),
                }));
            }
            Request::Cut(cable) => call.reply(self.disturb(Network::cut, cable)),
            Request::Repair(cable) => call.reply(self.disturb(Network::repair, cable)),
            Request::Reboot(switch) => call.reply(self.disturb(Network::reboot, switch)),
            Request::Join {
                machine,
                rank,
                process,
            } => {
                let roll = self
                    .job
                    .roll
                    .as_mut()
                    .context("this job runs on one machine");
                let admitted = roll.and_then(|roll| roll.admit(machine, *rank, *process));
                call.reply(admitted.map(|()| (self.folder.path(), self.fabric.socket())));
            }
        }
    }
}
