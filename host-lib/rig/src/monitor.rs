//! Reading the memory of an emulated board, through QEMU's monitor protocol.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::emulator::{FOLDER_PREFIX, IMAGE_FILE, MONITOR_SOCKET, NAME_FILE};
use super::{BoardError, Image, Memory};

/// Long enough for QEMU to start on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(20);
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

    /// The image that the board runs.
    ///
    /// # Errors
    ///
    /// If the board has ended, and its folder is gone.
    pub fn image(&self) -> Result<Image, BoardError> {
        Image::open(&self.folder.join(IMAGE_FILE))
    }

    /// Whether the board still exists, with its power on or off.
    pub fn exists(&self) -> bool {
        self.folder.join(NAME_FILE).exists()
    }

    /// How many instructions the chip has run. QEMU counts only with `-icount`, which the variable
    /// `PIONEER_QEMU_ARGS` can give it; otherwise this is 0.
    ///
    /// # Errors
    ///
    /// If QEMU is not running, refuses the request or does not answer within 20 s.
    pub fn instructions(&self) -> io::Result<u64> {
        let reply = execute(&mut self.connect()?, "query-replay", "")?;
        let (_, rest) = reply.split_once(r#""icount": "#).unwrap_or_default();
        let digits = rest.split([',', '}']).next().unwrap_or_default();
        digits.parse().map_err(|_| io::Error::other(reply))
    }

    /// QEMU serves one client at a time, so a connection lasts for one request.
    fn connect(&self) -> io::Result<BufReader<UnixStream>> {
        // The address of a socket has room for 107 bytes, which the folder's path may exceed.
        let folder = File::open(&self.folder)?;
        let socket = format!("/proc/self/fd/{}/{MONITOR_SOCKET}", folder.as_raw_fd());
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut stream = BufReader::new(stream);
        execute(&mut stream, "qmp_capabilities", "")?;
        Ok(stream)
    }

    fn try_read(&self, address: u32, bytes: &mut [u8]) -> io::Result<()> {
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
