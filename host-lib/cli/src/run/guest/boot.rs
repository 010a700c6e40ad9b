//! The host's side of a guest: starts it, and stands for the job that runs in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use tracing::{debug, info};

use super::port::{self, FromGuest, Stream, ToGuest};
use super::qemu::{self, Qemu};
use super::{Guest, agent, this_program};
use crate::run::launch::Process;
use crate::run::{reaper, signals, user_signals};

const BOOT_TIMEOUT: Duration = Duration::from_secs(300);
/// What QEMU and the guest's kernel say, and how much of each is shown if the guest fails.
const LOGS: [&str; 2] = ["qemu.log", "console.log"];
const SHOWN_LINES: usize = 30;
const GUEST_FAILED: u8 = 1;

enum Input {
    Signal(Signal),
    Started,
    Closed(Stream),
    /// The job's status, unless the guest has ended without one.
    Ended(Option<u8>),
}

/// A process that is killed when this is dropped.
struct Part(Child);

impl Part {
    /// In a group of its own, so that Ctrl-C reaches the job while its NICs and guest still work.
    fn start(command: &mut Command) -> Result<Self> {
        debug!(?command);
        let child = command.process_group(0).spawn();
        let cannot = || format!("cannot start {}", command.get_program().display());
        child.map(Self).with_context(cannot)
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(super) fn run(guest: Guest, processes: Vec<Process>, folder: &Path) -> Result<ExitCode> {
    let (sender, inputs) = mpsc::channel();
    signals::forward(sender.clone(), Input::Signal)?;
    let addresses: Vec<_> = (0..guest.functions).map(qemu::address).collect();
    agent::leave_job(folder, processes, &addresses.join(","))?;
    let socket = |host| folder.join(format!("nic{host}"));
    let sockets: Vec<PathBuf> = (0..guest.functions).map(socket).collect();
    let functions = sockets.iter().enumerate().map(start_function);
    let mut functions = functions.collect::<Result<Vec<_>>>()?;

    let [log, console] = LOGS.map(|name| folder.join(name));
    let ((control, guests_control), (input, guests_input)) =
        (UnixStream::pair()?, UnixStream::pair()?);
    let mut command = Qemu::find()?.command(guest.mebibytes, &sockets, folder, &console)?;
    command.stdin(OwnedFd::from(guests_control));
    command.stdout(OwnedFd::from(guests_input));
    let qemu = Part::start(command.stderr(File::create(log)?))?;
    // It holds the guest's ends of the ports, which must close with QEMU.
    drop(command);
    info!(pid = qemu.0.id(), guest.functions, "booting the guest");

    // `input` stays open, since QEMU drops what it has not passed on when a socket closes.
    let (from_guest, to_guest) = (control.try_clone()?, input.try_clone()?);
    thread::spawn(move || pass_output(from_guest, &sender));
    thread::spawn(move || pass_input(&to_guest));
    let status = wait(&inputs, &control, &mut functions).unwrap_or_else(|cause| {
        note!("the guest {cause}{}", last_words(folder));
        GUEST_FAILED
    });
    // Before QEMU, whose end they would report.
    drop(functions);
    Ok(status.into())
}

fn start_function((host, socket): (usize, &PathBuf)) -> Result<(usize, Part)> {
    let listener = UnixListener::bind(socket);
    let listener = listener.with_context(|| format!("cannot listen on {}", socket.display()))?;
    let mut function = Command::new(this_program()?);
    function.args(["guest", "function", &host.to_string()]);
    function.args(env::var_os("PIONEER_FABRIC"));
    Ok((host, Part::start(function.stdin(OwnedFd::from(listener)))?))
}

/// Gives the job's status, or what the guest did instead.
fn wait(
    inputs: &Receiver<Input>,
    control: &UnixStream,
    functions: &mut Vec<(usize, Part)>,
) -> Result<u8, String> {
    let mut boot_deadline = Some(Instant::now() + BOOT_TIMEOUT);
    loop {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        let message = match inputs.recv_timeout(boot_deadline.map_or(Duration::MAX, left)) {
            Err(_) => return Err(format!("has not started within {BOOT_TIMEOUT:?}")),
            Ok(Input::Ended(status)) => return status.ok_or("has ended before its job".into()),
            Ok(Input::Started) => {
                info!("the job runs in the guest");
                boot_deadline = None;
                continue;
            }
            Ok(Input::Signal(Signal::SIGCHLD)) => {
                functions.retain_mut(|(host, function)| is_running(*host, function));
                continue;
            }
            Ok(Input::Signal(signal)) if boot_deadline.is_some() => {
                if !signals::is_for_ranks(signal) {
                    return Ok(reaper::killed_by(signal));
                }
                user_signals::note_too_early(signal);
                continue;
            }
            Ok(Input::Signal(signal)) => ToGuest::Signal(signal as i32),
            Ok(Input::Closed(stream)) => ToGuest::Closed(stream),
        };
        // If the guest has gone, that comes as the next input.
        let _ = port::send(control, &message);
    }
}

/// The job goes on without a function, and its rank finds that the NIC has vanished.
fn is_running(host: usize, function: &mut Part) -> bool {
    let Ok(Some(status)) = function.0.try_wait() else {
        return true;
    };
    if !status.success() {
        note!("the PCI function of rank {host} has ended ({status})");
    }
    false
}

fn pass_output(control: UnixStream, inputs: &Sender<Input>) {
    let mut status = None;
    for message in port::receive(control) {
        let input = match message {
            FromGuest::Started => Input::Started,
            FromGuest::Wrote(stream, bytes) => {
                let mut output = io::stdout();
                let written = match stream {
                    Stream::Output => output.write_all(&bytes).and_then(|()| output.flush()),
                    Stream::Error => io::stderr().write_all(&bytes),
                };
                match written {
                    Ok(()) => continue,
                    Err(_) => Input::Closed(stream),
                }
            }
            FromGuest::Exited(code) => {
                status = Some(code);
                break;
            }
        };
        let _ = inputs.send(input);
    }
    let _ = inputs.send(Input::Ended(status));
}

/// An empty piece ends the input.
fn pass_input(port: &UnixStream) -> io::Result<()> {
    // A job in the background then finds its terminal's input empty, and is not stopped.
    SigSet::from(Signal::SIGTTIN).thread_block()?;
    let mut pieces = port::chunks(io::stdin()).chain([Vec::new()]);
    pieces.try_for_each(|piece| port::send(port, &piece))
}

fn last_words(folder: &Path) -> String {
    let mut words = String::new();
    for log in LOGS {
        let bytes = fs::read(folder.join(log)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        // QEMU says this of every function, and it does no harm.
        let is_news = |line: &&str| !line.contains("Could not enable error recovery");
        let lines: Vec<_> = text.lines().filter(is_news).collect();
        for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
            words.push_str("\n  ");
            words.extend(line.chars().filter(|c| !c.is_control()));
        }
    }
    words
}
