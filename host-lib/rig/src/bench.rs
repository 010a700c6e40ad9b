//! Emulated boards that pass for real ones: pseudo-terminals, and a rig file that names them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use pioneer_fabric::{End, SwitchId, Topology};
use pioneer_protocol::management::Name;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::folder::Folder;
use crate::{Board, BoardError, BoardPort, BoardSource, Emulation, PORTS};

/// How often the bench looks for a request to reset or to stop.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

type Action = fn(&mut Board) -> Result<(), BoardError>;

/// The rig file's commands. Each makes a file, which the bench removes when it has acted.
const COMMANDS: [(&str, Action); 3] = [
    ("reset", Board::reset),
    ("power_off", Board::power_off),
    ("power_on", Board::power_on),
];

/// How the cables between emulated boards run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trunks {
    /// From board to board, out of sight of whoever uses the rig file.
    Direct,
    /// Both ends to serial ports, for whoever uses the rig file to join, cut and impair.
    ThroughThisMachine,
}

/// Emulated boards behind pseudo-terminals. Each host of the topology is a serial port. The boards
/// run until this is dropped.
#[derive(Debug)]
pub struct Bench {
    rig_file: String,
    boards: Arc<Mutex<Vec<Board>>>,
    stop: Arc<AtomicBool>,
    wiring: Option<JoinHandle<Result<(), BoardError>>>,
    folder: Folder,
}

impl Bench {
    /// Boots a board for each switch, as `emulation` describes the one of that name.
    ///
    /// # Errors
    ///
    /// If the topology does not fit the boards, or an emulator or a pseudo-terminal is not to be had.
    pub fn start(
        topology: &Topology,
        trunks: Trunks,
        emulation: impl Fn(&str) -> Emulation,
    ) -> Result<Self, BoardError> {
        check_fit(topology)?;
        let folder = Folder::create("pioneer-bench-").map_err(cannot_set_up)?;
        let (mut boards, mut baud) = (Vec::new(), 0);
        for switch in topology.switches() {
            let emulation = emulation(switch.name());
            baud = emulation.baud;
            boards.push(BoardSource::Emulated(emulation).start(switch.name())?);
        }
        let mut wiring = Wiring {
            folder: folder.path().to_owned(),
            ..Wiring::default()
        };
        let mut rig_file = format!("version = 1\nbaud = {baud}\n");
        for (switch, board) in topology.switch_ids().zip(&mut boards) {
            board.wait()?;
            let mut keys = vec![(
                "name".to_owned(),
                Name::new(topology.node(switch).name()).to_string(),
            )];
            keys.extend(
                wiring
                    .lay(topology, switch, board, trunks)
                    .map_err(cannot_set_up)?,
            );
            if let Some(control) = board.control()? {
                let probe = control.probe().map_err(cannot_set_up)?;
                keys.extend(probe.map(|probe| ("probe".to_owned(), probe)));
            }
            keys.extend(COMMANDS.map(|(key, _)| (key.to_owned(), wiring.command(key, switch))));
            rig_file += "\n[[board]]\n";
            for (key, value) in keys {
                rig_file += &format!("{key} = {}\n", toml::Value::String(value));
            }
        }

        let (boards, stop) = (Arc::new(Mutex::new(boards)), Arc::<AtomicBool>::default());
        let shared = (Arc::clone(&boards), Arc::clone(&stop));
        let wiring = Some(thread::spawn(move || wiring.run(&shared.0, &shared.1)));
        Ok(Self {
            rig_file,
            boards,
            stop,
            wiring,
            folder,
        })
    }

    /// The text of the rig file, which works from any folder.
    pub fn rig_file(&self) -> &str {
        &self.rig_file
    }

    /// A private folder that goes with the bench.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Lends the board of `switch`. No byte moves meanwhile.
    ///
    /// # Panics
    ///
    /// If the topology has no such switch.
    pub fn with_board<T>(&self, switch: SwitchId, act: impl FnOnce(&mut Board) -> T) -> T {
        let mut boards = self.boards.lock().unwrap_or_else(PoisonError::into_inner);
        act(&mut boards[switch.index()])
    }

    /// Looks after the boards, without waiting.
    ///
    /// # Errors
    ///
    /// Once, if an emulator has died. The bench has then stopped.
    pub fn check(&mut self) -> Result<(), BoardError> {
        match self.wiring.take_if(|wiring| wiring.is_finished()) {
            Some(wiring) => wiring
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => Ok(()),
        }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.wiring.take().map(JoinHandle::join);
    }
}

fn check_fit(topology: &Topology) -> Result<(), BoardError> {
    let switches = topology.switches();
    for (index, switch) in switches.iter().enumerate() {
        let name = Name::new(switch.name());
        let cause = if switch.port_span() > PORTS.into() {
            let last = switch.port_span() - 1;
            format!(
                "it uses port {last}, but these boards have ports 0 to {}",
                PORTS - 1
            )
        } else if switches[..index]
            .iter()
            .any(|other| Name::new(other.name()) == name)
        {
            format!(
                "another switch's name starts with the same {} bytes",
                Name::MAX_LEN
            )
        } else {
            continue;
        };
        return Err(BoardError::board(switch.name(), cause));
    }
    Ok(())
}

fn cannot_set_up(cause: impl Display) -> BoardError {
    BoardError::new("cannot set up the boards' serial ports", cause)
}

trait Stream: Read + Write + AsFd + Send {}
impl<T: Read + Write + AsFd + Send> Stream for T {}

#[derive(Default)]
struct Wiring {
    folder: PathBuf,
    wires: Vec<[Box<dyn Stream>; 2]>,
    unplugged: Vec<BoardPort>,
    /// Cables whose other board has not been laid yet.
    loose_ends: Vec<(End, BoardPort)>,
    /// Held open, since a pseudo-terminal without a user reports a hang-up.
    terminals: Vec<File>,
}

impl Wiring {
    /// Lays the cables of one board, and gives the rig file's keys for its ports.
    fn lay(
        &mut self,
        topology: &Topology,
        switch: SwitchId,
        board: &mut Board,
        trunks: Trunks,
    ) -> io::Result<Vec<(String, String)>> {
        let mut keys = Vec::new();
        for (port, stream) in board.take_ports() {
            let end = End::new(switch, port);
            let Some(peer) = topology.peer(end) else {
                self.unplugged.push(stream);
                continue;
            };
            if peer.switch().is_none() || trunks == Trunks::ThroughThisMachine {
                // The link goes with the bench. The device's number passes to some other terminal.
                let link = self.folder.join(format!("board{}-port{port}", switch.0));
                symlink(self.lead_to_terminal(stream)?, &link)?;
                keys.push((format!("ports.{port}"), link.display().to_string()));
            } else if let Some(index) = self.loose_ends.iter().position(|(e, _)| *e == peer) {
                let (_, far) = self.loose_ends.swap_remove(index);
                self.wires.push([Box::new(stream), Box::new(far)]);
            } else {
                self.loose_ends.push((end, stream));
            }
        }
        Ok(keys)
    }

    /// Gives the name of the device. It is left cooked, as a serial port starts, but for the echo.
    fn lead_to_terminal(&mut self, stream: BoardPort) -> io::Result<String> {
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
        device.into_string().map_err(io::Error::other)
    }

    fn request(&self, key: &str, switch: SwitchId) -> PathBuf {
        self.folder.join(format!("{key}-{}", switch.0))
    }

    fn command(&self, key: &str, switch: SwitchId) -> String {
        let request = self.request(key, switch).display().to_string();
        let request = request.replace('\'', r"'\''");
        format!("f='{request}'; touch \"$f\" && while [ -e \"$f\" ]; do sleep 0.02; done")
    }

    fn run(mut self, boards: &Mutex<Vec<Board>>, stop: &AtomicBool) -> Result<(), BoardError> {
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
            let mut boards = boards.lock().unwrap_or_else(PoisonError::into_inner);
            for (switch, board) in (0..).map(SwitchId).zip(boards.iter_mut()) {
                board.check()?;
                for (key, action) in COMMANDS {
                    let request = self.request(key, switch);
                    if request.exists() {
                        let outcome = action(board);
                        fs::remove_file(request).map_err(cannot_set_up)?;
                        outcome?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// As on a wire, bytes for which the far end has no room are lost.
fn carry(from: &mut impl Read, to: &mut impl Write) {
    let mut bytes = [0; 4096];
    if let Ok(count) = from.read(&mut bytes) {
        let _ = to.write_all(&bytes[..count]);
    }
}
