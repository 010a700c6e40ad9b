//! A board in Renode, on the models in this crate's folder `renode`.
//!
//! Renode's own servers listen on every interface, so none is started: its monitor is on a pipe,
//! and the models bring a socket of their own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use pioneer_protocol::PortId;
use tracing::{debug, info};

use super::cache::Cache;
use super::{Control, Emulation, Home, OUTPUT_FILE, cannot_set_up, end};
use crate::board::Backend;
use crate::{BoardError, BoardPort, Image};

const PATH_VARIABLE: &str = "PIONEER_RENODE";
/// Where `cargo xtask renode` puts it, from a program or a test in Cargo's `target`.
const PLACES: [&str; 2] = [
    "../tools/renode/bin/renode",
    "../../tools/renode/bin/renode",
];

const PLATFORM: &str = include_str!("../../renode/stm32f405.repl");
/// Renode compiles one file at a time, and these use each other.
const MODELS: &str = concat!(
    include_str!("../../renode/BasicTimer.cs"),
    include_str!("../../renode/Board.cs"),
    include_str!("../../renode/Cable.cs"),
    include_str!("../../renode/Control.cs"),
    include_str!("../../renode/DebugUnit.cs"),
    include_str!("../../renode/Dma.cs"),
    include_str!("../../renode/Flash.cs"),
    include_str!("../../renode/Pauses.cs"),
    include_str!("../../renode/Probe.cs"),
    include_str!("../../renode/Rcc.cs"),
    include_str!("../../renode/Registers.cs"),
    include_str!("../../renode/Rng.cs"),
    include_str!("../../renode/Usart.cs"),
    include_str!("../../renode/Watchdog.cs"),
);

/// .NET opens no socket for debuggers, and recompiles only the code that runs often.
const DOTNET_SETTINGS: [(&str, &str); 3] = [
    ("DOTNET_EnableDiagnostics", "0"),
    ("DOTNET_TieredPGO", "0"),
    ("DOTNET_TC_CallCountThreshold", "1000"),
];

const FLASH_START: u32 = 0x0800_0000;
const FLASH_BYTES: usize = 1 << 20;
/// A start takes seconds of a core, and many boards may share one.
const STARTS_WITHIN: Duration = Duration::from_secs(600);
const SCRIPT_FAILURES: [&str; 4] = [
    "There was an error",
    "Errors during",
    "Error E",
    "No such command",
];
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The program that `PIONEER_RENODE` names, or the one that `cargo xtask renode` installed, or the
/// one on PATH.
///
/// # Errors
///
/// If there is none.
pub fn find_renode() -> Result<PathBuf, BoardError> {
    if let Some(path) = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
        let cause = format!("{PATH_VARIABLE} names no program");
        return which::which(&path).map_err(|_| BoardError::new(path.display(), cause));
    }
    let program = env::current_exe().unwrap_or_default();
    let home = program.parent().unwrap_or(Path::new("/"));
    let installed = PLACES
        .iter()
        .find_map(|place| home.join(place).canonicalize().ok());
    installed.or_else(|| which::which("renode").ok()).ok_or_else(|| {
        let cause = format!(
            "not found; run `cargo xtask renode`, or install conda-forge's renode-cli=1.16.1 and \
             set {PATH_VARIABLE} to its bin/renode"
        );
        BoardError::new("Renode", cause)
    })
}

#[derive(Debug)]
pub(crate) struct Renode {
    process: Child,
    /// Set once the board runs.
    control: Option<Control>,
    cache: Option<Cache>,
    home: Home,
}

impl Renode {
    pub(crate) fn start(
        name: &str,
        emulation: &Emulation,
    ) -> Result<(Self, Vec<(PortId, BoardPort)>), BoardError> {
        let (program, flash) = (find_renode()?, flash(name, emulation)?);
        let (home, ports) = Home::create(name, emulation.image.as_ref())?;
        let command = command(&program, &home, emulation, &flash);
        let mut command = command.map_err(|error| cannot_set_up(name, &error))?;
        let cache = Cache::of(&program, MODELS).inspect(|cache| cache.lend(home.path()));
        debug!(board = name, ?command);
        let process = command.spawn().map_err(|error| {
            BoardError::board(name, format!("cannot start {}: {error}", program.display()))
        })?;
        info!(board = name, pid = process.id(), "starting Renode");
        let control = None;
        Ok((
            Self {
                process,
                control,
                cache,
                home,
            },
            ports,
        ))
    }

    fn running(&mut self) -> Result<&mut Control, BoardError> {
        let start = Instant::now();
        loop {
            match self.control {
                Some(ref mut control) => return Ok(control),
                None => self.control = Control::connect(self.home.path()).ok(),
            }
            if self.control.is_some() {
                self.cache
                    .take()
                    .inspect(|cache| cache.fill(self.home.path()));
            } else {
                self.check()?;
                // After a script that fails, Renode stays at its prompt.
                let output = self.home.output();
                if SCRIPT_FAILURES.iter().any(|text| output.contains(text))
                    || start.elapsed() > STARTS_WITHIN
                {
                    return Err(self.failure("does not start"));
                }
                thread::sleep(RETRY_INTERVAL);
            }
        }
    }

    fn ask(&mut self, request: &str) -> Result<(), BoardError> {
        let answer = self.running()?.ask(request).map(drop);
        answer.map_err(|error| self.failure(&format!("does not answer ({error})")))
    }

    fn failure(&self, what: &str) -> BoardError {
        let output = self.home.output();
        let mut lines = output.lines().rev();
        let is_cause = |line: &&str| line.contains("error") || line.contains("Error");
        let cause = lines.find(is_cause).unwrap_or("it gave no reason");
        let cause = format!("Renode {what}: {}; is it version 1.16?", cause.trim());
        BoardError::board(&self.home.name, cause)
    }
}

impl Backend for Renode {
    fn reset(&mut self) -> Result<(), BoardError> {
        self.ask("reset")
    }

    fn power_off(&mut self) -> Result<(), BoardError> {
        self.ask("power_off")
    }

    fn power_on(&mut self) -> Result<(), BoardError> {
        self.ask("power_on")
    }

    fn check(&mut self) -> Result<(), BoardError> {
        match self.process.try_wait() {
            Ok(Some(status)) => Err(self.failure(&format!("has ended ({status})"))),
            _ => Ok(()),
        }
    }

    fn wait(&mut self) -> Result<(), BoardError> {
        self.running().map(drop)
    }

    fn control(&mut self) -> Result<Option<&mut Control>, BoardError> {
        self.running().map(Some)
    }

    #[cfg(feature = "logs")]
    fn log(&mut self) -> Result<Option<Vec<String>>, BoardError> {
        self.check()?;
        match self.running()?.is_powered() {
            Ok(false) => Ok(Some(Vec::new())),
            _ => crate::Monitor::at(&self.home.name, self.home.path())
                .log()
                .map(Some),
        }
    }
}

impl Drop for Renode {
    fn drop(&mut self) {
        end(&mut self.process);
    }
}

/// What the board's flash holds at first.
fn flash(name: &str, emulation: &Emulation) -> Result<Vec<u8>, BoardError> {
    let mut flash = vec![0xFF; FLASH_BYTES];
    let mut write = |address: u32, bytes: &[u8]| {
        flash[(address - FLASH_START) as usize..][..bytes.len()].copy_from_slice(bytes);
    };
    if let Some(image) = &emulation.image {
        for segment in image.segments() {
            write(segment.address, &segment.bytes);
        }
        // A run in steps is the same every time.
        let seed = if emulation.runs_in_steps {
            1
        } else {
            fastrand::u64(..)
        };
        let config = emulation.config(name)?.with_seed(seed);
        write(
            Image::CONFIG_ADDRESS,
            &emulation.config_block.unwrap_or(config.encode()),
        );
        write(
            Image::KEY_ADDRESS,
            emulation.key_block.as_ref().map_or(&[], |block| block),
        );
    }
    Ok(flash)
}

/// Writes Renode's files. Their paths are relative, since its monitor splits words at spaces.
fn command(
    program: &Path,
    home: &Home,
    emulation: &Emulation,
    flash: &[u8],
) -> io::Result<Command> {
    let script = format!(
        "logLevel 3
         include @models.cs
         mach create
         machine LoadPlatformDescription @board.repl
         emulation SetGlobalQuantum \"0.01\"
         emulation SetGlobalAdvanceImmediately true
         machine StartBoard {} {}\n",
        emulation.has_probe, emulation.runs_in_steps
    );
    for (file, contents) in [
        ("models.cs", MODELS.as_bytes()),
        ("board.repl", PLATFORM.as_bytes()),
        ("board.resc", script.as_bytes()),
        ("flash.bin", flash),
    ] {
        fs::write(home.path().join(file), contents)?;
    }

    let mut renode = Command::new(program);
    renode.args(["--console", "--disable-gui", "--plain", "board.resc"]);
    // Conda's launcher expects its environment to be active.
    let prefix = program.ancestors().nth(2).unwrap_or(program);
    if prefix.join("libexec/renode-cli").is_dir() {
        renode.env("CONDA_PREFIX", prefix);
        renode.env("DOTNET_ROOT", prefix.join("lib/dotnet"));
    }
    let output = File::create(home.path().join(OUTPUT_FILE))?;
    renode
        .envs([("XDG_CONFIG_HOME", home.path()), ("TMPDIR", home.path())])
        .envs(DOTNET_SETTINGS)
        .stdin(Stdio::piped())
        .stdout(output.try_clone()?)
        .stderr(output);
    home.folder.adopt(&mut renode);
    Ok(renode)
}
