//! Emulated boards that pass for real ones: pseudo-terminals, and a rig file that names them.

use std::error::Error;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use pioneer_fabric::{End, Topology};
use pioneer_rig::{Board, BoardPort, BoardSource};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, OptionalActions};
use tempfile::TempDir;

const RIG_FILE: &str = "rig.toml";
/// How often the bench looks for a request to reset or to stop.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// How the cables between the boards of a [`SerialBench`] run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trunks {
    /// From board to board, out of sight of whoever uses the rig file.
    Direct,
    /// Both ends to serial ports, for whoever uses the rig file to join, cut and impair.
    ThroughThisMachine,
}

/// Emulated boards behind pseudo-terminals, to try the path to real boards without any.
///
/// Each host of the topology is a serial port. The boards run until this is dropped.
#[derive(Debug)]
pub struct SerialBench {
    stop: Arc<AtomicBool>,
    wiring: Option<JoinHandle<()>>,
    folder: TempDir,
}

impl SerialBench {
    /// Boots a board for each switch, and writes the rig file.
    ///
    /// # Panics
    ///
    /// If QEMU, the image or a pseudo-terminal is not to be had.
    #[track_caller]
    pub fn start(topology: &Topology, trunks: Trunks) -> Self {
        match Self::try_start(topology, trunks) {
            Ok(bench) => bench,
            Err(error) => panic!("the serial bench does not start: {error}"),
        }
    }

    fn try_start(topology: &Topology, trunks: Trunks) -> Outcome<Self> {
        let folder = tempfile::Builder::new()
            .prefix("pioneer-bench-")
            .tempdir()?;
        let (wiring, text) = Wiring::new(topology, trunks, folder.path())?;
        fs::write(folder.path().join(RIG_FILE), text)?;
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let wiring = Some(thread::spawn(move || wiring.run(&stopped)));
        Ok(Self {
            stop,
            wiring,
            folder,
        })
    }

    /// The rig file, whose boards each have a `reset` command.
    pub fn rig_file(&self) -> PathBuf {
        self.folder.path().join(RIG_FILE)
    }
}

impl Drop for SerialBench {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let failed = self.wiring.take().is_some_and(|w| w.join().is_err());
        assert!(!failed || thread::panicking(), "the serial bench failed");
    }
}

trait Stream: Read + Write + AsFd + Send {}
impl<T: Read + Write + AsFd + Send> Stream for T {}

#[derive(Default)]
struct Wiring {
    /// Each with the file that its `reset` command makes.
    boards: Vec<(Board, PathBuf)>,
    wires: Vec<[Box<dyn Stream>; 2]>,
    unplugged: Vec<BoardPort>,
    /// Held open, since a pseudo-terminal without a user reports a hang-up.
    terminals: Vec<File>,
}

impl Wiring {
    /// Also gives the text of the rig file.
    fn new(topology: &Topology, trunks: Trunks, folder: &Path) -> Outcome<(Self, String)> {
        let source = BoardSource::qemu()?;
        let mut wiring = Self::default();
        let mut loose_ends: Vec<(End, BoardPort)> = Vec::new();
        let mut text = String::from("version = 1\n");
        for switch in topology.switch_ids() {
            let (name, request) = (topology.node(switch).name(), format!("reset-{}", switch.0));
            writeln!(text, "\n[[board]]\nname = {name:?}")?;
            writeln!(
                text,
                "reset = \"touch {request}; while [ -e {request} ]; do sleep 0.02; done\""
            )?;
            let mut board = source.start(name)?;
            for (port, stream) in board.take_ports() {
                let end = End::new(switch, port);
                let Some(peer) = topology.peer(end) else {
                    wiring.unplugged.push(stream);
                    continue;
                };
                if peer.switch().is_none() || trunks == Trunks::ThroughThisMachine {
                    let device = wiring.lead_to_terminal(stream)?;
                    writeln!(text, "ports.{port} = \"{device}\"")?;
                } else if let Some(index) = loose_ends.iter().position(|(e, _)| *e == peer) {
                    let (_, far) = loose_ends.swap_remove(index);
                    wiring.wires.push([Box::new(stream), Box::new(far)]);
                } else {
                    loose_ends.push((end, stream));
                }
            }
            wiring.boards.push((board, folder.join(request)));
        }
        Ok((wiring, text))
    }

    /// Gives the name of the device. It is left cooked, as a serial port starts, but for the echo.
    fn lead_to_terminal(&mut self, stream: BoardPort) -> Outcome<String> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = File::from(pty::openpt(flags)?);
        rustix::fs::fcntl_setfl(&controller, OFlags::NONBLOCK)?;
        pty::unlockpt(&controller)?;
        let device = pty::ptsname(&controller, Vec::new())?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = File::from(rustix::fs::open(&*device, flags, 0.into())?);
        let mut settings = termios::tcgetattr(&terminal)?;
        settings.local_modes -= LocalModes::ECHO;
        termios::tcsetattr(&terminal, OptionalActions::Now, &settings)?;
        self.terminals.push(terminal);
        self.wires.push([Box::new(stream), Box::new(controller)]);
        Ok(device.into_string()?)
    }

    fn run(mut self, stop: &AtomicBool) {
        while !stop.load(Ordering::Relaxed) {
            let ends = self.wires.iter().flatten();
            let mut ends: Vec<_> = ends.map(|end| PollFd::new(end, PollFlags::IN)).collect();
            // Waking early does no harm.
            let _ = poll(&mut ends, Some(&TICK));
            for [near, far] in &mut self.wires {
                carry(near, far);
                carry(far, near);
            }
            for port in &mut self.unplugged {
                carry(port, &mut io::sink());
            }
            for (board, request) in &mut self.boards {
                if request.exists() {
                    let reset = board.reset();
                    fs::remove_file(request).expect("the request is in the bench's own folder");
                    reset.expect("QEMU has started before");
                }
            }
        }
    }
}

/// As on a wire, bytes for which the far end has no room are lost.
fn carry(from: &mut impl Read, to: &mut impl Write) {
    let mut bytes = [0; 4096];
    if let Ok(count) = from.read(&mut bytes) {
        let _ = to.write_all(&bytes[..count]);
    }
}
