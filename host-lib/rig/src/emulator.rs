//! A board in QEMU.
//!
//! Each UART is a pair of named pipes in a private folder. QEMU writes one byte at a time and
//! stalls the chip when a write would block: a socket is full after 278 such writes, a pipe after
//! 65,536. Pipes also outlast QEMU, so a power cycle is simply a new process.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use pioneer_protocol::management::Name;
use pioneer_protocol::{BoardConfig, PortId};
use rustix::fs::{CWD, Mode, OFlags};
use tempfile::TempDir;
use tracing::{debug, info};

use super::{BoardError, BoardPort, Image, PORTS};

const QEMU: &str = "qemu-system-arm";
/// More arguments for QEMU, with spaces between them.
const ARGUMENTS_VARIABLE: &str = "PIONEER_QEMU_ARGS";

pub(super) const FOLDER_PREFIX: &str = "pioneer-board-";
pub(super) const IMAGE_FILE: &str = "image.elf";
pub(super) const NAME_FILE: &str = "name";
pub(super) const MONITOR_SOCKET: &str = "monitor";
const CONFIG_FILE: &str = "config.bin";
const STDERR_FILE: &str = "stderr";

/// A shell script that waits for its input to close, as it does however this process ends. It removes
/// the folder and ends its process group, of which QEMU is the other member.
const WATCHDOG: &str = r#"read -r _; rm -rf -- "$0"; kill -s KILL 0"#;

#[derive(Debug)]
pub(super) struct Emulator {
    name: String,
    config: BoardConfig,
    qemu: Option<Child>,
    watchdog: Child,
    /// The board's ends of the pipes that lead to it.
    inputs: Vec<File>,
    folder: TempDir,
}

impl Emulator {
    pub(super) fn start(
        name: &str,
        lanes: u8,
        image: &Image,
    ) -> Result<(Self, Vec<(PortId, BoardPort)>), BoardError> {
        let config = BoardConfig::new(&Name::new(name)).and_then(|config| config.with_lanes(lanes));
        let config = config.map_err(|error| BoardError::board(name, error))?;
        let (mut emulator, ports) = Self::prepare(name, config, image).map_err(|error| {
            let place = std::env::temp_dir();
            let cause = format!("cannot set up its files in {}: {error}", place.display());
            BoardError::board(name, cause)
        })?;
        emulator.power_on()?;
        Ok((emulator, ports))
    }

    fn prepare(
        name: &str,
        config: BoardConfig,
        image: &Image,
    ) -> io::Result<(Self, Vec<(PortId, BoardPort)>)> {
        let folder = tempfile::Builder::new()
            .prefix(FOLDER_PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        // A copy keeps the log readable when the image is rebuilt meanwhile.
        fs::write(folder.path().join(IMAGE_FILE), image.elf())?;
        fs::write(folder.path().join(NAME_FILE), name)?;

        let (mut ports, mut inputs) = (Vec::new(), Vec::new());
        for uart in 0..PORTS {
            let to_board = named_pipe(&folder.path().join(format!("uart{uart}.in")))?;
            let from_board = named_pipe(&folder.path().join(format!("uart{uart}.out")))?;
            inputs.push(to_board.try_clone()?);
            let port = BoardPort {
                from_board,
                to_board,
            };
            ports.push((PortId(uart), port));
        }

        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let emulator = Self {
            name: name.to_owned(),
            config,
            qemu: None,
            watchdog,
            inputs,
            folder,
        };
        Ok((emulator, ports))
    }

    pub(super) fn power_on(&mut self) -> Result<(), BoardError> {
        if self.qemu.is_none() {
            self.discard_input();
            let qemu = self.command().and_then(|mut command| command.spawn());
            let pid = qemu.as_ref().ok().map(Child::id);
            info!(board = self.name, pid, "starting QEMU");
            self.qemu = Some(qemu.map_err(|error| {
                let cause = format!("cannot start {QEMU}: {error}; is QEMU for ARM installed?");
                BoardError::board(&self.name, cause)
            })?);
        }
        Ok(())
    }

    pub(super) fn power_off(&mut self) {
        if let Some(mut qemu) = self.qemu.take() {
            info!(board = self.name, pid = qemu.id(), "stopping QEMU");
            // Either fails only if QEMU has already gone.
            let _ = qemu.kill();
            let _ = qemu.wait();
        }
    }

    pub(super) fn check(&mut self) -> Result<(), BoardError> {
        let Some(Ok(Some(status))) = self.qemu.as_mut().map(Child::try_wait) else {
            return Ok(());
        };
        let stderr = fs::read_to_string(self.folder.path().join(STDERR_FILE));
        let stderr = stderr.unwrap_or_default();
        let first = stderr.lines().next().unwrap_or("it gave no reason");
        let cause = format!("QEMU has ended ({status}): {first}");
        Err(BoardError::board(&self.name, cause))
    }

    #[cfg(feature = "logs")]
    pub(super) fn log(&mut self) -> Result<Vec<String>, BoardError> {
        self.check()?;
        if self.qemu.is_none() {
            return Ok(Vec::new());
        }
        let mut monitor = super::Monitor::at(&self.name, self.folder.path());
        super::LogReader::new(&monitor.image()?)?.read(&mut monitor)
    }

    /// Drops what was sent while the power was off, which a real board would never have received.
    fn discard_input(&mut self) {
        for input in &mut self.inputs {
            // The end of what is there shows as `WouldBlock`.
            let _ = input.read_to_end(&mut Vec::new());
        }
    }

    /// Paths are relative to the folder, so that commas and length in its name do no harm.
    fn command(&self) -> io::Result<Command> {
        let folder = self.folder.path();
        // QEMU lacks the chip's random number generator, so each boot gets a seed of its own.
        let seed = RandomState::new().hash_one(());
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
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(folder.join(STDERR_FILE))?)
            .process_group(self.watchdog.id().cast_signed());
        debug!(board = self.name, command = ?qemu);
        Ok(qemu)
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.power_off();
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
    }
}

/// Open for reading and writing, a pipe never reports its end or a missing reader.
fn named_pipe(path: &Path) -> io::Result<File> {
    rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}
