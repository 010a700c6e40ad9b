//! Reading the memory of an emulated board, through QEMU's monitor or Renode's control socket.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::emulator::{self, CONTROL_SOCKET, FOLDER_PREFIX, IMAGE_FILE, MONITOR_SOCKET, NAME_FILE};
use super::{BoardError, Control, Image, LogReader, Memory};

/// Long enough for an emulator to start on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The memory of a running emulated board, of this process or another.
#[derive(Debug)]
pub struct Monitor {
    name: String,
    folder: PathBuf,
}

impl Monitor {
    /// Finds the one emulated board with this name among those that the user is running.
    ///
    /// # Errors
    ///
    /// If no running board has the name, or several have.
    pub fn find(name: &str) -> Result<Self, BoardError> {
        let (mut wanted, others): (Vec<_>, Vec<_>) =
            running().into_iter().partition(|board| board.name == name);
        let mut others: Vec<_> = others.into_iter().map(|board| board.name).collect();
        others.sort();
        let cause = match wanted.len() {
            1 => return Ok(wanted.remove(0)),
            0 if others.is_empty() => {
                "no emulated board is running; `pioneer run --boards qemu` starts some".to_owned()
            }
            0 => format!("not running; the emulated boards are {}", others.join(", ")),
            count => {
                format!("{count} emulated boards have this name; give each job a TMPDIR of its own")
            }
        };
        Err(BoardError::board(name, cause))
    }

    pub(super) fn at(name: &str, folder: &Path) -> Self {
        Self {
            name: name.to_owned(),
            folder: folder.to_owned(),
        }
    }

    pub(super) fn log(&mut self) -> Result<Vec<String>, BoardError> {
        LogReader::new(&self.image()?)?.read(self)
    }

    /// The image that the board started with.
    ///
    /// # Errors
    ///
    /// If it started blank, or has ended.
    pub fn image(&self) -> Result<Image, BoardError> {
        if self.exists() && !self.folder.join(IMAGE_FILE).exists() {
            let cause = "it started blank; read its log with --boards or --probe";
            return Err(BoardError::board(&self.name, cause));
        }
        Image::open(&self.folder.join(IMAGE_FILE))
    }

    /// Whether the board still exists, with its power on or off.
    pub fn exists(&self) -> bool {
        self.folder.join(NAME_FILE).exists()
    }

    /// QEMU serves one client at a time, so a connection lasts for one request.
    fn connect(&self) -> io::Result<BufReader<UnixStream>> {
        let stream = emulator::connect(&self.folder, MONITOR_SOCKET)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut stream = BufReader::new(stream);
        execute(&mut stream, "qmp_capabilities", "")?;
        Ok(stream)
    }

    fn try_read(&self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
        if self.folder.join(CONTROL_SOCKET).exists() {
            return Control::connect(&self.folder)?.read(address, bytes);
        }
        let mut stream = self.connect()?;
        let size = bytes.len();
        let arguments = format!(r#""val": {address}, "size": {size}, "filename": "memory""#);
        execute(&mut stream, "memsave", &arguments)?;
        File::open(self.folder.join("memory"))?.read_exact(bytes)
    }
}

impl Memory for Monitor {
    /// Waits for a board that is starting or restarting.
    fn read(&mut self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
        let start = Instant::now();
        loop {
            match self.try_read(address, bytes) {
                Err(_) if self.exists() && start.elapsed() < TIMEOUT => {
                    thread::sleep(RETRY_INTERVAL)
                }
                outcome => return outcome,
            }
        }
    }
}

fn execute(
    stream: &mut BufReader<UnixStream>,
    command: &str,
    arguments: &str,
) -> io::Result<String> {
    let request = format!(r#"{{"execute": "{command}", "arguments": {{{arguments}}}}}"#);
    stream.get_mut().write_all(request.as_bytes())?;
    // The greeting and events come in between.
    for line in stream.lines() {
        let line = line?;
        if line.starts_with(r#"{"return""#) {
            return Ok(line);
        } else if line.starts_with(r#"{"error""#) {
            return Err(io::Error::other(line));
        }
    }
    Err(ErrorKind::UnexpectedEof.into())
}

fn running() -> Vec<Monitor> {
    let user = rustix::process::geteuid().as_raw();
    let entries = fs::read_dir(env::temp_dir())
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with(FOLDER_PREFIX)
        })
        .filter(|entry| {
            entry
                .metadata()
                .is_ok_and(|m| m.is_dir() && m.uid() == user)
        })
        .filter_map(|entry| {
            let name = fs::read_to_string(entry.path().join(NAME_FILE)).ok()?;
            Some(Monitor::at(&name, &entry.path()))
        })
        .collect()
}
