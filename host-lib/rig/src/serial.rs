//! A real board: serial ports, and the rig file's commands for what they cannot do.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use pioneer_protocol::PortId;
use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::termios::{self, ControlModes, InputModes, OptionalActions, QueueSelector};
use tracing::{info, warn};

use super::board::Backend;
use super::rig_file::{RigBoard, RigFile};
use super::{BoardError, BoardPort};

#[derive(Debug)]
pub(super) struct SerialBoard {
    entry: RigBoard,
    /// The last command, while its outcome is unknown.
    running: Option<(String, Child)>,
}

impl SerialBoard {
    pub(super) fn open(
        file: &RigFile,
        name: &str,
    ) -> Result<(Self, Vec<(PortId, BoardPort)>), BoardError> {
        let entry = file.board(name)?.clone();
        let mut ports = Vec::new();
        for (id, device) in &entry.ports {
            let port = open_device(device, entry.baud).map_err(|error| {
                let cause = format!("cannot open {}: {}", device.display(), explain(&error));
                BoardError::new(format_args!("port {id} of board {name}"), cause)
            })?;
            info!(board = name, port = id.0, ?device, entry.baud, "opened");
            ports.push((*id, port));
        }
        let running = None;
        Ok((Self { entry, running }, ports))
    }

    /// Starts a command without waiting for it, since the other boards' links must be served.
    fn launch(&mut self, key: &str, script: Option<String>) -> Result<(), BoardError> {
        let script = script.ok_or_else(|| self.missing_command(key))?;
        self.finish()?;
        match self.shell(&script).stdout(io::stderr()).spawn() {
            Ok(child) => self.running = Some((script, child)),
            Err(error) => self.check_status(&script, Err(error))?,
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), BoardError> {
        match self.running.take() {
            Some((script, mut child)) => self.check_status(&script, child.wait()),
            None => Ok(()),
        }
    }

    fn shell(&self, script: &str) -> Command {
        info!(board = self.entry.name, script, "running");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).stdin(Stdio::null());
        shell.current_dir(&self.entry.folder);
        shell
    }

    fn check_status(&self, script: &str, status: io::Result<ExitStatus>) -> Result<(), BoardError> {
        let cause = match status {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => format!("{script:?} failed ({status})"),
            Err(error) => format!("cannot run {script:?}: {error}"),
        };
        Err(BoardError::board(&self.entry.name, cause))
    }

    fn missing_command(&self, key: &str) -> BoardError {
        let cause = format!("the rig file gives it no `{key}` command");
        BoardError::board(&self.entry.name, cause)
    }
}

impl Backend for SerialBoard {
    fn reset(&mut self) -> Result<(), BoardError> {
        let RigBoard {
            reset,
            power_off,
            power_on,
            ..
        } = &self.entry;
        let cycle = power_off.as_ref().zip(power_on.as_ref());
        let cycle = cycle.map(|(off, on)| format!("({off}\n) && sleep 0.2 && ({on}\n)"));
        self.launch("reset", reset.clone().or(cycle))
    }

    fn power_off(&mut self) -> Result<(), BoardError> {
        self.launch("power_off", self.entry.power_off.clone())
    }

    fn power_on(&mut self) -> Result<(), BoardError> {
        self.launch("power_on", self.entry.power_on.clone())
    }

    fn check(&mut self) -> Result<(), BoardError> {
        match self.running.as_mut().map(|(_, child)| child.try_wait()) {
            None | Some(Ok(None)) => Ok(()),
            Some(_) => self.finish(),
        }
    }

    #[cfg(feature = "logs")]
    fn log(&mut self) -> Result<Option<Vec<String>>, BoardError> {
        // A reset command that is still running may be using the probe that the log needs.
        self.finish()?;
        let Some(script) = &self.entry.log else {
            return Ok(None);
        };
        let output = self.shell(script).stderr(Stdio::inherit()).output();
        let (status, text) = match output {
            Ok(output) => (Ok(output.status), output.stdout),
            Err(error) => (Err(error), Vec::new()),
        };
        self.check_status(script, status)?;
        let text = String::from_utf8_lossy(&text);
        Ok(Some(text.lines().map(str::to_owned).collect()))
    }

    fn devices(&self) -> Vec<PathBuf> {
        self.entry.devices()
    }

    fn wait(&mut self) -> Result<(), BoardError> {
        self.finish()
    }
}

impl Drop for SerialBoard {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            warn!("{error}");
        }
    }
}

/// Eight data bits, no parity, one stop bit, no flow control, and no byte changed.
fn open_device(device: &Path, baud: u32) -> io::Result<BoardPort> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(device, flags, Mode::empty())?);
    let mut settings = termios::tcgetattr(&file)?;
    rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
    settings.make_raw();
    settings.set_speed(baud)?;
    settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    settings.control_modes -= ControlModes::CSTOPB | ControlModes::CRTSCTS;
    settings.input_modes -= InputModes::IXOFF | InputModes::IXANY;
    termios::tcsetattr(&file, OptionalActions::Now, &settings)?;
    termios::tcflush(&file, QueueSelector::IOFlush)?;
    Ok(BoardPort {
        from_board: file.try_clone()?,
        to_board: file,
    })
}

fn explain(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::NOENT) => "there is no such device; is its adapter plugged in?".into(),
        Some(Errno::ACCESS) => "permission denied; join the group that owns it".into(),
        Some(Errno::NOTTY | Errno::ISDIR) => "it is not a serial port".into(),
        Some(Errno::WOULDBLOCK | Errno::BUSY) => "it is already in use".into(),
        _ => error.to_string(),
    }
}
