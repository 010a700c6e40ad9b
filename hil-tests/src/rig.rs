//! The boards, cables and hosts of one scenario.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use pioneer_fabric::discovery::{self, Map};
use pioneer_fabric::managed::{Impairment, Stats};
use pioneer_fabric::{CableId, SwitchId, Topology};
use pioneer_protocol::{HostId, PortId};
use pioneer_rig::{Board, Image, LiveNetwork, LogPosition, LogReader, RemoteBoard};

use crate::evidence::Evidence;
use crate::traffic::Traffic;
use crate::turn::Turn;
use crate::{Setup, must};

/// Only a failing scenario waits this long, so it can allow for a machine that is very busy.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Boards, with this process as their hosts and their cables.
///
/// Hosts go by number, and boards by the names of their switches. Bytes move only inside the methods
/// that wait, so never sleep in a scenario: the boards would find their links dead.
pub struct Rig {
    live: LiveNetwork,
    hosts: usize,
    traffic: Traffic,
    /// What each board logged before it was last restarted.
    old_logs: BTreeMap<SwitchId, Vec<String>>,
    evidence: Evidence,
    _turn_on_hardware: Option<Turn>,
}

/// Starting, sending and waiting.
impl Rig {
    /// Boots a board for each switch, and waits until every link is up.
    #[track_caller]
    pub fn start(topology: Topology) -> Self {
        Setup::new(topology).start()
    }

    pub(crate) fn new(live: LiveNetwork, evidence: Evidence, turn: Option<Turn>) -> Self {
        Self {
            hosts: live.network.topology().hosts().len(),
            live,
            traffic: Traffic::default(),
            old_logs: BTreeMap::new(),
            evidence,
            _turn_on_hardware: turn,
        }
    }

    /// Queues a message. From now on the rig panics unless it arrives once, whole and in its turn.
    #[track_caller]
    pub fn send(&mut self, from: u32, to: u32, message: &[u8]) {
        let (from, to) = self.pair(from, to);
        self.traffic.add(from, to, message);
    }

    /// How many bytes have arrived at `to` from `from`.
    #[track_caller]
    pub fn arrived(&self, from: u32, to: u32) -> usize {
        let (from, to) = self.pair(from, to);
        self.traffic.arrived(from, to)
    }

    /// Waits until every message has arrived and been acknowledged.
    #[track_caller]
    pub fn deliver(&mut self) {
        self.wait_until("every message has arrived", |rig| {
            rig.traffic.is_delivered(&rig.live.network)
        });
    }

    /// Sends the cancel token on the channel between two hosts. The next message opens another.
    #[track_caller]
    pub fn cancel(&mut self, from: u32, to: u32) {
        let (from, to) = self.pair(from, to);
        self.live.network.close_channel(from, to);
    }

    /// Waits until every cable's link is up.
    #[track_caller]
    pub fn wait_for_links(&mut self) {
        self.wait_until("every link is up", |rig| {
            rig.live.network.control().all_up()
        });
    }

    /// Keeps the fabric going until `holds`. After two minutes it panics, naming the `condition`.
    #[track_caller]
    pub fn wait_until(&mut self, condition: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        loop {
            must(self.traffic.exchange(&mut self.live.network));
            if holds(self) {
                return;
            }
            let is_in_time = start.elapsed() < TIMEOUT;
            assert!(is_in_time, "gave up waiting until {condition}");
            must(self.live.step());
        }
    }
}

/// Making trouble.
impl Rig {
    /// The first cable between two switches, or between a switch and a host such as `h0`.
    #[track_caller]
    pub fn cable(&mut self, one: &str, other: &str) -> CableId {
        must(self.topology().cables_named(&format!("{one}-{other}")))[0]
    }

    /// Unplugs a cable, with whatever is on it. The boards find out by its silence.
    #[track_caller]
    pub fn cut(&mut self, cable: CableId) {
        must(self.live.network.set_plugged(cable, false));
    }

    /// Plugs a cable in again.
    #[track_caller]
    pub fn repair(&mut self, cable: CableId) {
        must(self.live.network.set_plugged(cable, true));
    }

    /// Makes a cable drop, corrupt, pace or delay what it carries.
    #[track_caller]
    pub fn impair(&mut self, cable: CableId, impairment: Impairment) {
        must(self.live.network.impair(cable, impairment));
    }

    /// Sends raw bytes into a port of a board, cabled or not.
    #[track_caller]
    pub fn inject(&mut self, board: &str, port: u8, bytes: &[u8]) {
        let switch = self.switch(board);
        must(self.live.inject(switch, PortId(port), bytes));
    }

    /// Restarts a board, which forgets everything.
    #[track_caller]
    pub fn reset(&mut self, board: &str) {
        must(self.ending(board).reset());
    }

    /// Cuts a board's power.
    #[track_caller]
    pub fn power_off(&mut self, board: &str) {
        must(self.ending(board).power_off());
    }

    /// Restores a board's power.
    #[track_caller]
    pub fn power_on(&mut self, board: &str) {
        let switch = self.switch(board);
        must(self.board(switch).power_on());
    }

    /// A board that is about to lose its log.
    #[track_caller]
    fn ending(&mut self, name: &str) -> &mut Board {
        let switch = self.switch(name);
        let log = self.read_log(switch).unwrap_or_default();
        self.old_logs.entry(switch).or_default().extend(log);
        self.board(switch)
    }
}

/// Looking.
impl Rig {
    /// The topology that the rig was started with.
    pub fn topology(&mut self) -> &Topology {
        self.live.network.topology()
    }

    /// Asks the boards, by management datagrams, for their cabling and their counters.
    #[track_caller]
    pub fn discover(&mut self) -> Map {
        must(discovery::discover(&mut self.live))
    }

    /// What the hosts and cables have counted, as `pioneer run --stats` writes it.
    pub fn stats(&mut self) -> Stats {
        self.live.network.stats()
    }

    /// What a board has logged since it last started. A real board with no `log` command is asked
    /// over the fabric.
    #[track_caller]
    pub fn log(&mut self, board: &str) -> Vec<String> {
        let switch = self.switch(board);
        must(self.read_log(switch))
    }

    /// The folder of `capture.pcap`. A failure keeps it, and adds `report.txt`.
    pub fn folder(&self) -> &Path {
        self.evidence.folder()
    }

    #[track_caller]
    fn pair(&self, from: u32, to: u32) -> (HostId, HostId) {
        let (from, to, hosts) = (HostId(from), HostId(to), self.hosts);
        assert!(
            from != to && from.max(to).index() < hosts,
            "nothing goes from host {from} to host {to}: choose two of the {hosts} hosts"
        );
        (from, to)
    }

    #[track_caller]
    fn switch(&mut self, name: &str) -> SwitchId {
        must(self.topology().switch_named(name))
    }

    fn board(&mut self, switch: SwitchId) -> &mut Board {
        let board = self.live.board(switch);
        board.expect("every switch of a rig is a board")
    }

    fn read_log(&mut self, switch: SwitchId) -> Result<Vec<String>, Box<dyn Error>> {
        if let Some(lines) = self.board(switch).log()? {
            return Ok(lines);
        }
        let reader = LogReader::new(&Image::open(&Image::find()?)?)?;
        let name = self.topology().node(switch).name().to_owned();
        let mut board = RemoteBoard::find(&mut self.live, &name)?;
        let start_id = board.status()?.start_id;
        let frames = board.log(start_id, &mut LogPosition::default())?;
        Ok(reader.decode(&frames.unwrap_or_default()))
    }

    fn report(&mut self) -> Vec<String> {
        let mut lines: Vec<String> = self.traffic.summary().collect();
        for switch in self.topology().switch_ids() {
            let name = self.topology().node(switch).name();
            lines.push(format!("--- the log of {name}"));
            lines.extend(self.old_logs.remove(&switch).unwrap_or_default());
            let log = self.read_log(switch);
            lines.extend(log.unwrap_or_else(|error| vec![format!("({error})")]));
        }
        let capture = self.live.flush_capture();
        lines.extend(capture.err().map(|error| error.to_string()));
        lines
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            let report = self.report().join("\n");
            self.evidence.keep(&report);
        }
    }
}
