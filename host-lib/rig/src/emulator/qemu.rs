//! A board in QEMU. A power cycle is simply a new process.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};

use pioneer_protocol::{BoardConfig, PortId};
use tracing::{debug, info};

use super::{Emulation, Home, IMAGE_FILE, OUTPUT_FILE, end};
use crate::board::Backend;
use crate::{BoardError, BoardPort, Image, PORTS};

const QEMU: &str = "qemu-system-arm";
/// More arguments for QEMU, with spaces between them.
const ARGUMENTS_VARIABLE: &str = "PIONEER_QEMU_ARGS";

pub(crate) const MONITOR_SOCKET: &str = "monitor";
const CONFIG_FILE: &str = "config.bin";

#[derive(Debug)]
pub(crate) struct Qemu {
    config: BoardConfig,
    process: Option<Child>,
    home: Home,
}

impl Qemu {
    pub(crate) fn start(
        name: &str,
        emulation: &Emulation,
    ) -> Result<(Self, Vec<(PortId, BoardPort)>), BoardError> {
        let config = emulation.config(name)?;
        let blank = || BoardError::board(name, "QEMU's boards cannot be flashed, so none is blank");
        let (home, ports) = Home::create(name, Some(emulation.image.as_ref().ok_or_else(blank)?))?;
        let mut qemu = Self {
            config,
            process: None,
            home,
        };
        qemu.power_on()?;
        Ok((qemu, ports))
    }

    /// Drops what was sent while the power was off, which a real board would never have received.
    fn discard_input(&mut self) {
        for input in &mut self.home.inputs {
            // The end of what is there shows as `WouldBlock`.
            let _ = input.read_to_end(&mut Vec::new());
        }
    }

    /// Paths are relative to the folder, so that commas and length in its name do no harm.
    fn command(&self) -> io::Result<Command> {
        let folder = self.home.path();
        // QEMU lacks the chip's random number generator, so each boot gets a seed of its own.
        let seed = fastrand::u64(..);
        let config = self.config.clone().with_seed(seed);
        fs::write(folder.join(CONFIG_FILE), config.encode())?;
        let address = Image::CONFIG_ADDRESS;
        let mut qemu = Command::new(QEMU);
        qemu.args(["-machine", "netduinoplus2", "-display", "none"])
            .args(["-nodefaults", "-no-user-config", "-kernel", IMAGE_FILE])
            .arg("-device")
            .arg(format!(
                "loader,file={CONFIG_FILE},addr={address:#x},force-raw=on"
            ))
            .arg("-qmp")
            .arg(format!("unix:{MONITOR_SOCKET},server=on,wait=off"));
        for uart in 0..PORTS {
            qemu.arg("-serial").arg(format!("pipe:uart{uart}"));
        }
        let extra = std::env::var(ARGUMENTS_VARIABLE).unwrap_or_default();
        qemu.args(extra.split_whitespace())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(folder.join(OUTPUT_FILE))?);
        self.home.folder.adopt(&mut qemu);
        debug!(board = self.home.name, command = ?qemu);
        Ok(qemu)
    }
}

impl Backend for Qemu {
    fn reset(&mut self) -> Result<(), BoardError> {
        self.power_off()?;
        self.power_on()
    }

    fn power_off(&mut self) -> Result<(), BoardError> {
        if let Some(mut qemu) = self.process.take() {
            info!(board = self.home.name, pid = qemu.id(), "stopping QEMU");
            end(&mut qemu);
        }
        Ok(())
    }

    fn power_on(&mut self) -> Result<(), BoardError> {
        if self.process.is_none() {
            self.discard_input();
            let qemu = self.command().and_then(|mut command| command.spawn());
            let pid = qemu.as_ref().ok().map(Child::id);
            info!(board = self.home.name, pid, "starting QEMU");
            self.process = Some(qemu.map_err(|error| {
                let cause = format!("cannot start {QEMU}: {error}; is QEMU for ARM installed?");
                BoardError::board(&self.home.name, cause)
            })?);
        }
        Ok(())
    }

    fn check(&mut self) -> Result<(), BoardError> {
        let Some(Ok(Some(status))) = self.process.as_mut().map(Child::try_wait) else {
            return Ok(());
        };
        let output = self.home.output();
        let first = output.lines().next().unwrap_or("it gave no reason");
        let cause = format!("QEMU has ended ({status}): {first}");
        Err(BoardError::board(&self.home.name, cause))
    }

    #[cfg(feature = "logs")]
    fn log(&mut self) -> Result<Option<Vec<String>>, BoardError> {
        self.check()?;
        match self.process {
            None => Ok(Some(Vec::new())),
            Some(_) => crate::Monitor::at(&self.home.name, self.home.path())
                .log()
                .map(Some),
        }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.power_off();
    }
}
