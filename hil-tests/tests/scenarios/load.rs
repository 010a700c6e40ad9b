//! One board in Renode with every port busy both ways, and its six hosts, all in one virtual time.

use std::io::{Read, Write};
use std::time::Duration;

use pioneer_fabric::SwitchId;
use pioneer_fabric::managed::{Boards, Config, ManagedNetwork, Output};
use pioneer_hil::topology;
use pioneer_protocol::datagram::Path;
use pioneer_protocol::management::{Query, Reply};
use pioneer_protocol::service::{BoardQuery, BoardReply};
use pioneer_protocol::{HostId, Instant, PortId};
use pioneer_rig::{Board, BoardPort, BoardSource, Control, Emulation, Emulator, PORTS};

const BOARD: SwitchId = SwitchId(0);
const HOSTS: u32 = PORTS as u32;
/// A start bit, eight data bits and a stop bit.
const BITS_PER_BYTE: f64 = 10.0;
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Load {
    /// The slowest stream's payload, as a share of the line, from the first token to the last byte.
    pub(crate) share_of_line: f64,
    /// As Renode's UARTs and the firmware count them, together.
    pub(crate) overruns: u64,
    /// For each byte of payload, which the board both receives and sends.
    pub(crate) instructions_per_byte: f64,
}

struct Bench {
    board: Board,
    ports: Vec<(PortId, BoardPort)>,
    network: ManagedNetwork,
}

impl Bench {
    fn control(&mut self) -> &mut Control {
        self.board.control().unwrap().unwrap()
    }

    /// The hosts take no time to think, but each sees what the board sent only a step later.
    fn step(&mut self) {
        let now = self.network.now();
        assert!(
            now < Instant::ZERO + TIME_LIMIT,
            "{:?}",
            self.network.stats()
        );
        self.network.advance(now);
        for (id, port) in &mut self.ports {
            let bytes = self.network.take_arrived(BOARD, *id).unwrap_or_default();
            port.write_all(&bytes).unwrap();
        }
        self.control().step().unwrap();
        self.network.set_time(now + Control::STEP);
        for (id, port) in &mut self.ports {
            let mut bytes = Vec::new();
            // The end of what is there shows as `WouldBlock`.
            let _ = port.read_to_end(&mut bytes);
            if !bytes.is_empty() {
                self.network.send_from(BOARD, *id, bytes);
            }
        }
        self.network.advance(now + Control::STEP);
    }

    fn firmware_overruns(&mut self, port: PortId) -> u64 {
        let query = Query::Board(BoardQuery::Uart(port));
        self.network.query(HostId(0), Path::default(), query);
        loop {
            self.step();
            while let Some(output) = self.network.next_output() {
                if let Output::Reply { reply, .. } = output
                    && let Reply::Board(BoardReply::Uart(counters)) = *reply
                {
                    return counters.overruns.into();
                }
            }
        }
    }
}

/// Each host sends `payload` to the next.
pub(crate) fn measure(baud: u32, payload: &[u8]) -> Load {
    let mut emulation = Emulation::of_default_image(Emulator::Renode).unwrap();
    (emulation.baud, emulation.runs_in_steps) = (baud, true);
    let mut board = BoardSource::Emulated(emulation).start("s0").unwrap();
    let mut config = Config::new(topology(format!("switch:{HOSTS}")));
    config.boards = Boards::Renode;
    let mut bench = Bench {
        ports: board.take_ports(),
        board,
        network: ManagedNetwork::new(config).unwrap(),
    };
    while !bench.network.control().all_up() {
        bench.step();
    }

    let (start, instructions) = (bench.network.now(), bench.control().instructions().unwrap());
    let pairs = (0..HOSTS).map(|host| (HostId(host), HostId((host + 1) % HOSTS)));
    for (from, to) in pairs.clone() {
        assert_eq!(bench.network.stream_write(from, to, payload), payload.len());
    }
    while (pairs.clone())
        .any(|(from, to)| bench.network.stream_peek(to, from).len() < payload.len())
    {
        bench.step();
    }
    let seconds = (bench.network.now() - start).as_secs_f64();
    let instructions = bench.control().instructions().unwrap() - instructions;
    for (from, to) in pairs {
        assert!(bench.network.stream_peek(to, from) == payload);
    }
    let counted: u64 = (0..PORTS)
        .map(|port| bench.firmware_overruns(PortId(port)))
        .sum();
    Load {
        share_of_line: payload.len() as f64 * BITS_PER_BYTE / seconds / f64::from(baud),
        overruns: counted + bench.control().overruns().unwrap(),
        instructions_per_byte: instructions as f64 / (payload.len() as f64 * f64::from(HOSTS)),
    }
}
