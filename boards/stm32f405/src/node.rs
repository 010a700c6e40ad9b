//! The switch, joined to its ports and their LEDs. No chip is named here.

use embedded_hal::digital::OutputPin;
use embedded_io::{Read, ReadReady, Write, WriteReady};
use pioneer_firmware::router::{Action, Slot};
use pioneer_firmware::switch::{Config, Switch};
use pioneer_protocol::link::Link;
use pioneer_protocol::management::Name;
use pioneer_protocol::{BoardConfig, Instant, PortId};

use crate::chip::{PORTS, SWITCH_RAM};

const LANES: u8 = 4;
/// Switches do not split frames, so every board of a fabric needs the same.
const PAYLOAD: u16 = 512;
const LARGEST: Config = Config::new(PORTS as u8, LANES, PAYLOAD);
const SLOTS: usize = LARGEST.router.slots();
const MEMORY: usize = LARGEST.memory();
/// The most bytes taken from a port in one turn, so that a babbling one starves no other.
const READ_SIZE: usize = 128;

type Memory = &'static mut [u8];
type BoardSwitch = Switch<heapless::Vec<Slot, SLOTS>, heapless::Vec<Link<Memory>, PORTS>, Memory>;

const _: () = assert!(
    MEMORY + size_of::<BoardSwitch>() <= SWITCH_RAM,
    "the switch outgrows its RAM: lower PAYLOAD or LANES"
);

struct Port<U, L> {
    id: PortId,
    uart: U,
    /// Lit while the link is up.
    led: L,
    is_up: bool,
    /// The switch has bytes for which the UART had no room.
    is_behind: bool,
}

pub(crate) struct Node<U, L> {
    switch: BoardSwitch,
    ports: heapless::Vec<Port<U, L>, PORTS>,
    next_timeout: Option<Instant>,
}

impl<U: Read + ReadReady + Write + WriteReady, L: OutputPin> Node<U, L> {
    /// There is memory for one.
    pub(crate) fn new(
        board: &BoardConfig,
        entropy: u32,
        uarts: [U; PORTS],
        leds: [L; PORTS],
    ) -> Self {
        let memory = cortex_m::singleton!(: [u8; MEMORY] = [0; MEMORY]);
        let mut memory: Memory = defmt::unwrap!(memory);
        let lanes = board.lanes().map_or(LANES, |lanes| lanes.min(LANES));
        let config = Config::new(PORTS as u8, lanes, PAYLOAD);
        let name = Name::new(board.name());
        let seed = board.seed() as u32 ^ entropy;
        let switch = Switch::new(config, name, seed, |len| {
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

    /// Does what can be done now, and never waits.
    pub(crate) fn turn(&mut self, now: Instant) {
        let mut may_have_output = false;
        for port in &mut self.ports {
            may_have_output |= port.receive(&mut self.switch, now);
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
    }

    /// Whether another turn would move a byte.
    pub(crate) fn has_work(&mut self) -> bool {
        self.ports
            .iter_mut()
            .any(|port| port.can_read() || (port.is_behind && port.can_write()))
    }
}

/// A UART's errors only lose bytes, which the link layer makes good.
impl<U: Read + ReadReady + Write + WriteReady, L: OutputPin> Port<U, L> {
    fn can_read(&mut self) -> bool {
        self.uart.read_ready().unwrap_or(false)
    }

    fn can_write(&mut self) -> bool {
        self.uart.write_ready().unwrap_or(false)
    }

    fn receive(&mut self, switch: &mut BoardSwitch, now: Instant) -> bool {
        if !self.can_read() {
            return false;
        }
        let mut bytes = [0; READ_SIZE];
        let count = self.uart.read(&mut bytes).unwrap_or(0);
        switch.receive(now, self.id, &bytes[..count], &mut trace);
        true
    }

    fn transmit(&mut self, switch: &mut BoardSwitch, now: Instant) {
        loop {
            let bytes = switch.output(now, self.id);
            self.is_behind = !bytes.is_empty();
            if !self.is_behind || !self.can_write() {
                return;
            }
            let count = self.uart.write(bytes).unwrap_or(bytes.len());
            switch.consume_output(self.id, count);
        }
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
