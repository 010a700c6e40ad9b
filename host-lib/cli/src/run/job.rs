//! The life of a job, as the fabric's process sees it.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indicatif::HumanBytes;
use nix::sys::signal::Signal;
use pioneer_fabric::Rates;
use pioneer_fabric::managed::{Config, Error, ManagedNetwork, Stats};
use pioneer_runtime::{Fabric, Machines};
use pioneer_topology::printable;
use tracing::{debug, info};

use super::capture_pipe::CapturePipe;
use super::launch::Launch;
use super::machines::LocalRanks;
use super::supervisor::{Setting, Supervisor};
use super::{limits, reaper, recording, signals, stats_file, user_signals};
use crate::control::{self, PendingRequest, Request, Status};
use crate::folder::Folder;
use crate::{mpi, outlet};

/// How often the fabric is asked whether it has failed.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// How long the ranks of one machine wait for each other to start.
pub(super) const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
const FABRIC_FAILED: u8 = 1;

pub(super) struct Job<'a> {
    pub(super) launch: Launch,
    /// These two are what the user asked for, to show in `pioneer top`.
    pub(super) command: &'a [OsString],
    pub(super) topology: String,
    pub(super) stats: Option<PathBuf>,
    pub(super) trace: Option<recording::Plan>,
    pub(super) link_rate: Option<Rates>,
    pub(super) quiet: bool,
    /// Set when this is one machine of several.
    pub(super) local_ranks: Option<LocalRanks>,
}

/// What the main thread of the fabric's process waits for.
enum Input {
    Signal(Signal),
    Request(PendingRequest),
    Started(Result<Fabric, Error>),
}

impl Job<'_> {
    pub(super) fn run(self, config: Config, machines: Option<Machines>) -> Result<ExitCode> {
        signals::keep_status(self.run_to_its_end(config, machines))
    }

    fn run_to_its_end(
        mut self,
        mut config: Config,
        machines: Option<Machines>,
    ) -> Result<ExitCode> {
        limits::raise_descriptors();
        limits::check_kernel()?;
        if let Some(path) = &self.stats {
            stats_file::check_writable(path)?;
        }
        let (sender, inputs) = mpsc::channel();
        signals::forward(sender.clone(), Input::Signal)?;
        let folder = Folder::create()?;
        // Until there is a supervisor. Routing a large fabric may run out of memory, which aborts.
        let guard = folder.guard()?;
        signals::bound_the_ending(folder.path())?;
        let pipe = config
            .capture
            .as_deref()
            .filter(|path| outlet::is_pipe(path));
        let pipe = pipe.map(CapturePipe::open).transpose()?;
        config.capture = pipe.as_ref().map(CapturePipe::path).or(config.capture);
        control::listen(folder.path(), sender.clone(), Input::Request)?;
        if let Some(local_ranks) = &self.local_ranks {
            local_ranks.publish(folder.path())?;
        }
        let (path, has_boards) = (folder.path().to_owned(), config.boards.are_external());
        // The first routes of a large fabric take seconds.
        let start = move || {
            let _ = sender.send(Input::Started(Fabric::start_part(config, machines, &path)));
        };
        (thread::Builder::new().spawn(start)).context("cannot start a thread")?;
        let fabric = match await_fabric(&inputs, has_boards)? {
            ControlFlow::Continue(fabric) => fabric,
            ControlFlow::Break(signal) => {
                signals::announce(signal);
                let written = (self.stats).map(|path| stats_file::write(&path, &Stats::default()));
                return written
                    .transpose()
                    .map(|_| reaper::killed_by(signal).into());
            }
        };
        info!(socket = %fabric.socket().display(), "the fabric is up");
        (self.link_rate.into_iter()).try_for_each(|rates| fabric.slow_down(rates))?;
        let recording = (self.trace.take()).map(|plan| plan.start(folder.path(), &fabric));
        let recording = recording.transpose()?;

        let mut running = Running {
            job: &mut self,
            folder: &folder,
            fabric,
            inputs,
            checkpoint_due: Instant::now(),
            forced_status: None,
        };
        let mut supervisor = running.start()?;
        drop(guard);
        let status = running.supervise(&mut supervisor);
        let capture = running.fabric.flush_capture();
        let stats = running.fabric.stop();
        let piped = pipe.map_or(Ok(()), CapturePipe::finish);
        let written = self
            .stats
            .as_ref()
            .map(|path| stats_file::write(path, &stats));
        if let (Some(recording), Ok(status)) = (recording, &status) {
            recording.finish(&stats, *status);
        }
        supervisor.shut_down(folder);
        written.transpose()?;
        let status = status?;
        info!(
            status,
            stats.frames, stats.payload_bytes, "the job has ended"
        );
        self.summarise(&stats, status);
        if let Err(error) = piped.and(capture.map_err(Into::into)) {
            note!("warning: {error:#}");
        }
        Ok(status.into())
    }

    fn summarise(&self, stats: &Stats, status: u8) {
        if stats.frames > 0 || stats.payload_bytes > 0 {
            if !self.quiet {
                let machine = self
                    .local_ranks
                    .as_ref()
                    .map(|local_ranks| format!("{}: ", local_ranks.machine));
                note!("{}{}", machine.unwrap_or_default(), summary(stats));
            }
        } else if status == 0 {
            let hint = match stats.hosts.len() {
                1 if self.local_ranks.is_none() => "it has only one rank",
                _ => self.launch.no_traffic_hint(),
            };
            note!("warning: the job sent nothing through the fabric; {hint}");
        }
    }
}

/// Answers requests until the fabric is up, or until a signal ends the job. Boards that are being
/// started have to be stopped, so with them a signal takes effect afterwards.
fn await_fabric(inputs: &Receiver<Input>, has_boards: bool) -> Result<ControlFlow<Signal, Fabric>> {
    let mut ended_by = None;
    loop {
        match inputs.recv()? {
            Input::Signal(Signal::SIGCHLD) => {}
            Input::Signal(signal) if signals::is_for_ranks(signal) => {
                user_signals::note_too_early(signal)
            }
            Input::Signal(signal) if has_boards => ended_by = Some(signal),
            Input::Signal(signal) => return Ok(ControlFlow::Break(signal)),
            Input::Request(pending) => {
                pending.reply(Err::<(), _>(anyhow!("the fabric is still starting")));
            }
            Input::Started(fabric) => {
                return Ok(ended_by.map_or(ControlFlow::Continue(fabric?), ControlFlow::Break));
            }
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
    inputs: Receiver<Input>,
    checkpoint_due: Instant,
    /// Set once a signal or a failure of the fabric ends the job. It overrides the job's own status.
    forced_status: Option<u8>,
}

impl Running<'_, '_> {
    fn start(&mut self) -> Result<Supervisor> {
        self.checkpoint();
        let Job { launch, stats, .. } = &*self.job;
        let environment = mpi::environment(
            launch.mpi.as_ref(),
            self.folder.path(),
            self.fabric.socket(),
        );
        Supervisor::spawn(
            self.folder,
            &launch.local_processes(self.folder.path())?,
            environment,
            stats.as_deref(),
            match (&self.job.local_ranks, launch.guest) {
                (Some(_), _) => Setting::UnderLauncher,
                (_, Some(_)) => Setting::AroundGuest,
                _ => Setting::Plain,
            },
        )
    }

    fn supervise(&mut self, supervisor: &mut Supervisor) -> Result<u8> {
        let status = loop {
            if let Some(signal) = self.poll(POLL_INTERVAL) {
                supervisor.signal(signal);
            }
            if let Some(status) = supervisor.status()? {
                break status;
            }
        };
        if status != 0 {
            // The ranks may have noticed a failure before we did, and it is the real cause.
            self.check_fabric();
        } else if self.job.local_ranks.is_some() {
            self.wait_for_other_ranks()?;
        }
        Ok(self.forced_status.unwrap_or(status))
    }

    /// Keeps the fabric up until every rank of the job has ended, because this machine's switches
    /// also carry the traffic of its other ranks, and that between other machines.
    fn wait_for_other_ranks(&mut self) -> Result<()> {
        info!("this rank has ended; waiting for the others");
        while let Some(local_ranks) = &self.job.local_ranks
            && !local_ranks.have_all_ended()
            && self.forced_status.is_none()
        {
            self.poll(POLL_INTERVAL / 10);
        }
        if self.forced_status.is_none() {
            self.fabric
                .with_network(|network| network.control_mut().finish())?;
        }
        while self.forced_status.is_none()
            && !self
                .fabric
                .with_network(|network| network.control().all_finished())?
        {
            self.poll(POLL_INTERVAL / 10);
        }
        Ok(())
    }

    /// Handles the next input, if one comes within `timeout`. Returns a signal to send to the job.
    fn poll(&mut self, timeout: Duration) -> Option<Signal> {
        match self.inputs.recv_timeout(timeout) {
            Ok(Input::Signal(Signal::SIGCHLD) | Input::Started(_)) | Err(_) => {}
            Ok(Input::Signal(signal)) if signals::is_for_ranks(signal) => return Some(signal),
            Ok(Input::Signal(signal)) => {
                // Otherwise the launcher has sent it, to every machine.
                if self.forced_status.is_none() && self.job.local_ranks.is_none() {
                    signals::announce(signal);
                }
                self.forced_status.get_or_insert(reaper::killed_by(signal));
                return Some(signal);
            }
            Ok(Input::Request(pending)) => self.answer(&pending),
        }
        self.checkpoint();
        self.check_fabric()
    }

    fn check_fabric(&mut self) -> Option<Signal> {
        for warning in self.fabric.warnings() {
            note!("warning: {warning}");
        }
        if self.forced_status.is_some() {
            return None;
        }
        let late_ranks = || Some(self.job.local_ranks.as_mut()?.watch().err()?.to_string());
        let failure = self.fabric.failure().or_else(late_ranks)?;
        note!("{failure}");
        self.forced_status = Some(FABRIC_FAILED);
        Some(Signal::SIGTERM)
    }

    fn checkpoint(&mut self) {
        if self.job.stats.is_some() && Instant::now() >= self.checkpoint_due {
            self.checkpoint_due = Instant::now() + CHECKPOINT_INTERVAL;
            // A full disk is no reason to end a job that may yet finish well.
            let _ = stats_file::checkpoint(self.folder, &self.fabric.stats());
        }
    }

    fn inject(
        &self,
        act: fn(&mut ManagedNetwork, &str) -> Result<(), Error>,
        name: &str,
    ) -> Result<()> {
        let name = name.to_owned();
        Ok(self
            .fabric
            .with_network(move |network| act(network, &name))??)
    }

    fn answer(&mut self, pending: &PendingRequest) {
        debug!(request = ?pending.request, "control request");
        match &pending.request {
            Request::Status => {
                let words: Vec<_> = self
                    .job
                    .command
                    .iter()
                    .map(|w| w.to_string_lossy())
                    .collect();
                pending.reply(Ok(Status {
                    command: printable(&words.join(" ")).to_string(),
                    topology: printable(&self.job.topology).to_string(),
                    stats: self.fabric.stats(),
                }));
            }
            Request::Cut(cable) => pending.reply(self.inject(ManagedNetwork::cut, cable)),
            Request::Repair(cable) => pending.reply(self.inject(ManagedNetwork::repair, cable)),
            Request::Reboot(switch) => pending.reply(self.inject(ManagedNetwork::reboot, switch)),
            Request::Gateway(call) => pending.reply(call.answer(&self.fabric)),
            Request::Join {
                rank,
                process,
                proof,
            } => {
                let local_ranks = self
                    .job
                    .local_ranks
                    .as_mut()
                    .context("this job runs on one machine");
                let registered = local_ranks
                    .and_then(|local_ranks| local_ranks.register(*rank, *process, proof));
                pending.reply(registered.map(|()| (self.folder.path(), self.fabric.socket())));
            }
        }
    }
}
