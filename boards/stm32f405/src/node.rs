//! The switch, joined to its ports and their LEDs. No chip is named here.

use embedded_hal::digital::OutputPin;
use embedded_io::{BufRead, ReadReady, Write, WriteReady};
use pioneer_firmware::relay::Service;
use pioneer_firmware::router::{Action, Slot};
use pioneer_firmware::switch::{Config, Switch};
use pioneer_protocol::link::Link;
use pioneer_protocol::management::Name;
use pioneer_protocol::{BoardConfig, Instant, PortId};

use crate::chip::{PORTS, SWITCH_RAM};

const LANES: u8 = 4;
/// Switches do not split frames, so every board of a fabric needs the same.
const PAYLOAD: u16 = 512;
/// With fewer, a port would fall idle while an ack waits behind the neighbour's frames.
const BUFFERS: u8 = 3;
const WINDOW: u8 = 4;
const LARGEST: Config = config(LANES);
const SLOTS: usize = LARGEST.router.slots();
const MEMORY: usize = LARGEST.memory();

type Memory = &'static mut [u8];
type BoardSwitch = Switch<heapless::Vec<Slot, SLOTS>, heapless::Vec<Link<Memory>, PORTS>, Memory>;

const _: () = assert!(
    MEMORY <= SWITCH_RAM,
    "the switch outgrows its RAM: lower PAYLOAD or LANES"
);

const fn config(lanes: u8) -> Config {
    let mut config = Config::new(PORTS as u8, lanes, PAYLOAD);
    (config.link.buffers, config.link.window) = (BUFFERS, WINDOW);
    config
}

struct Port<U, L> {
    id: PortId,
    uart: U,
    /// Lit while the link is up.
    led: L,
    is_up: bool,
    /// The UART had no room, so the switch may have more for it.
    is_behind: bool,
}

pub(crate) struct Node<U, L> {
    switch: BoardSwitch,
    ports: heapless::Vec<Port<U, L>, PORTS>,
    next_timeout: Option<Instant>,
}

impl<U: BufRead + ReadReady + Write + WriteReady, L: OutputPin> Node<U, L> {
    /// There is memory for one.
    pub(crate) fn new(board: &BoardConfig, seed: u32, uarts: [U; PORTS], leds: [L; PORTS]) -> Self {
        let memory = cortex_m::singleton!(: [u8; MEMORY] = [0; MEMORY]);
        let mut memory: Memory = defmt::unwrap!(memory);
        let lanes = board.lanes().map_or(LANES, |lanes| lanes.min(LANES));
        let name = Name::new(board.name());
        let switch = Switch::new(config(lanes), name, seed, |len| {
            defmt::unwrap!(memory.split_off_mut(..len))
        });
        let ports = (0..).zip(uarts).zip(leds).map(|((id, uart), led)| Port {
            id: PortId(id),
            uart,
            led,
            is_up: false,
            is_behind: false,
        });
        Self {
            switch,
            ports: ports.collect(),
            next_timeout: Some(Instant::ZERO),
        }
    }

    /// Does what can be done now, and never waits. Says whether bytes are streaming in or out, so that
    /// the next turn should come soon.
    pub(crate) fn turn(&mut self, now: Instant, board: Service<'_>) -> bool {
        let mut may_have_output = false;
        for port in &mut self.ports {
            may_have_output |= port.receive(&mut self.switch, now, board);
        }
        if self.next_timeout.is_some_and(|at| at <= now) {
            self.switch.handle_timeout(now, &mut trace);
            may_have_output = true;
        }
        for port in &mut self.ports {
            if may_have_output || port.is_behind {
                port.transmit(&mut self.switch, now);
                port.show(self.switch.link(port.id).is_up());
            }
        }
        self.next_timeout = self.switch.next_timeout();
        may_have_output || self.ports.iter().any(|port| port.is_behind)
    }
}

/// A UART's errors only lose bytes, which the link layer makes good.
impl<U: BufRead + ReadReady + Write + WriteReady, L: OutputPin> Port<U, L> {
    fn can_read(&mut self) -> bool {
        self.uart.read_ready().unwrap_or(false)
    }

    fn can_write(&mut self) -> bool {
        self.uart.write_ready().unwrap_or(false)
    }

    /// Takes only what is there now, so that a babbling port starves no other.
    fn receive(&mut self, switch: &mut BoardSwitch, now: Instant, board: Service<'_>) -> bool {
        if !self.can_read() {
            return false;
        }
        let bytes = self.uart.fill_buf().unwrap_or_default();
        let count = bytes.len();
        switch.receive_on_board(now, self.id, bytes, board, &mut trace);
        self.uart.consume(count);
        true
    }

    fn transmit(&mut self, switch: &mut BoardSwitch, now: Instant) {
        // The switch makes a packet when it is asked for one, so it is asked as late as can be.
        while self.can_write() {
            let bytes = switch.output(now, self.id);
            if bytes.is_empty() {
                self.is_behind = false;
                return;
            }
            let count = self.uart.write(bytes).unwrap_or(bytes.len());
            switch.consume_output(self.id, count);
        }
        self.is_behind = true;
    }

    fn show(&mut self, is_up: bool) {
        if self.is_up != is_up {
            self.is_up = is_up;
            // A switch works as well with a dark LED.
            let _ = self.led.set_state(is_up.into());
            let state = if is_up { "up" } else { "down" };
            defmt::info!("port {=u8} is {=str}", self.id.0, state);
        }
    }
}

/// Compiled in with `DEFMT_LOG=debug`.
fn trace(action: &Action) {
    defmt::debug!("{}", action);
}
