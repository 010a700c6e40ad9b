//! The two ends of one real [`Link`], with every order of their packets, time-outs and faults.

use std::collections::VecDeque;
use std::time::Duration;

use pioneer_protocol::link::{Config, Event, Link, MIN_PAYLOAD};
use pioneer_protocol::token::{ChannelId, Role};
use pioneer_protocol::{Frame, Generation, Instant, LaneId, Token};
use stateright::{Model, Property};

pub(super) const RESENDS: &str = "a packet is sent again";
pub(super) const RESUMES: &str = "a second session delivers";

/// Every timer is due at once, so it may fire at any step.
const NOW: Instant = Instant::ZERO;
/// The most packets under way in each direction.
const IN_FLIGHT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cargo {
    Token,
    Frame,
}

pub(super) struct LinkModel {
    /// What each end sends, over all of its sessions.
    pub(super) cargo: [&'static [Cargo]; 2],
    /// How many losses, corruptions, early time-outs, restarts and reboots there may be in all.
    pub(super) faults: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct End {
    link: Link<Vec<u8>>,
    wire: VecDeque<Vec<u8>>,
    /// Each item carries the number of its sender's session, and its place in that session.
    session: u8,
    sent_ever: usize,
    sent: u8,
    received: u8,
    peer_session: Option<u8>,
    /// The peer's sessions up to this one have had their turn.
    last_peer_session: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    ends: [End; 2],
    faults: u8,
    /// How often both ends fell silent and a time-out had to help.
    stalls: u8,
    is_out_of_order: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Send,
    Transmit,
    Deliver,
    /// Nothing else can happen, so the timers of both ends run out.
    TimeOutOfStall,
    Lose,
    Corrupt,
    TimeOutEarly,
    Restart,
    Reboot,
}

fn boot(seed: u32) -> Link<Vec<u8>> {
    let mut config = Config::new(Role::Switch, 1, MIN_PAYLOAD);
    (config.buffers, config.window, config.datagram_room) = (1, 1, 0);
    (config.min_timeout, config.keep_alive) = (Duration::ZERO, Duration::MAX);
    Link::new(config, vec![0; config.memory()], seed)
}

impl End {
    fn new(seed: u32) -> Self {
        Self {
            link: boot(seed),
            wire: VecDeque::new(),
            session: 0,
            sent_ever: 0,
            sent: 0,
            received: 0,
            peer_session: None,
            last_peer_session: 0,
        }
    }

    fn has_output(&self) -> bool {
        !self.link.clone().output(NOW).is_empty()
    }

    fn can_send(&self, cargo: &[Cargo]) -> bool {
        match cargo.get(self.sent_ever) {
            Some(Cargo::Token) => self.link.is_up(),
            Some(Cargo::Frame) => self.link.can_send_frame(LaneId(0)),
            None => false,
        }
    }

    fn send(&mut self, cargo: &[Cargo]) {
        if cargo[self.sent_ever] == Cargo::Token {
            let (lane, generation) = (LaneId(self.session), Generation(self.sent.into()));
            self.link
                .send_token(&Token::Grant(ChannelId { lane, generation }));
        } else {
            let frame = [self.session, self.sent].repeat(Frame::MIN_LEN / 2);
            self.link.send_frame(LaneId(0), &frame).unwrap();
        }
        self.sent += 1;
        self.sent_ever += 1;
    }

    /// Says whether all that arrived was in order.
    fn receive(&mut self, mut bytes: &[u8]) -> bool {
        let mut is_in_order = true;
        while !bytes.is_empty() {
            let (session, place) = match self.link.receive(NOW, &mut bytes) {
                Some(Event::Up(_)) => {
                    self.session += 1;
                    (self.sent, self.received, self.peer_session) = (0, 0, None);
                    continue;
                }
                Some(Event::Token(token)) => {
                    (token.channel().lane.0, token.channel().generation.0 as u8)
                }
                Some(Event::Frame(lane, &[session, place, ..])) => {
                    self.link.free_buffer(lane);
                    (session, place)
                }
                _ => continue,
            };
            is_in_order &= place == self.received
                && self
                    .peer_session
                    .map_or(session > self.last_peer_session, |known| known == session);
            (self.peer_session, self.last_peer_session) = (Some(session), session);
            self.received += 1;
        }
        is_in_order
    }
}

impl LinkModel {
    fn due_moves(&self, pair: &Pair) -> Vec<(usize, Move)> {
        let mut moves = Vec::new();
        for (side, end) in pair.ends.iter().enumerate() {
            let due = [
                (end.can_send(self.cargo[side]), Move::Send),
                (
                    end.wire.len() < IN_FLIGHT && end.has_output(),
                    Move::Transmit,
                ),
                (!end.wire.is_empty(), Move::Deliver),
            ];
            moves.extend(
                due.into_iter()
                    .filter_map(|(is_due, step)| is_due.then_some((side, step))),
            );
        }
        if moves.is_empty()
            && pair
                .ends
                .iter()
                .any(|end| end.link.next_timeout().is_some())
        {
            moves.push((0, Move::TimeOutOfStall));
        }
        moves
    }

    fn is_complete(&self, pair: &Pair) -> bool {
        (0..2).all(|side| {
            let (end, far) = (&pair.ends[side], &pair.ends[1 - side]);
            end.link.is_up() && end.sent_ever == self.cargo[side].len() && end.sent == far.received
        })
    }
}

impl Model for LinkModel {
    type State = Pair;
    type Action = (usize, Move);

    fn init_states(&self) -> Vec<Pair> {
        vec![Pair {
            ends: [1, 2].map(End::new),
            faults: 0,
            stalls: 0,
            is_out_of_order: false,
        }]
    }

    fn actions(&self, pair: &Pair, moves: &mut Vec<(usize, Move)>) {
        moves.extend(self.due_moves(pair));
        for (side, end) in pair
            .ends
            .iter()
            .enumerate()
            .filter(|_| pair.faults < self.faults)
        {
            let faults = [
                (!end.wire.is_empty(), Move::Lose),
                (!end.wire.is_empty(), Move::Corrupt),
                (end.link.next_timeout().is_some(), Move::TimeOutEarly),
                (end.link.is_up(), Move::Restart),
                (true, Move::Reboot),
            ];
            moves.extend(
                faults
                    .into_iter()
                    .filter_map(|(may, fault)| may.then_some((side, fault))),
            );
        }
    }

    fn next_state(&self, pair: &Pair, (side, step): (usize, Move)) -> Option<Pair> {
        let mut pair = pair.clone();
        let [end, far] = pair.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        match step {
            Move::Send => end.send(self.cargo[side]),
            Move::Transmit => {
                let packet = end.link.output(NOW).to_vec();
                end.link.consume_output(packet.len());
                end.wire.push_back(packet);
            }
            Move::Deliver => pair.is_out_of_order |= !far.receive(&end.wire.pop_front()?),
            Move::Lose => drop(end.wire.pop_front()),
            Move::Corrupt => pair.is_out_of_order |= !far.receive(&end.wire.pop_front()?[3..]),
            Move::TimeOutOfStall => drop([end, far].map(|end| end.link.handle_timeout(NOW))),
            Move::TimeOutEarly => drop(end.link.handle_timeout(NOW)),
            Move::Restart => drop(end.link.restart()),
            Move::Reboot => end.link = boot(10 + u32::from(pair.faults)),
        }
        match step {
            Move::Send | Move::Transmit | Move::Deliver => {}
            Move::TimeOutOfStall => pair.stalls += 1,
            _ => pair.faults += 1,
        }
        Some(pair)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always("once and in order", |_, pair| !pair.is_out_of_order),
            Property::<Self>::always("at rest, all has arrived", |model, pair| {
                model.is_complete(pair) || !model.due_moves(pair).is_empty()
            }),
            Property::<Self>::always("a fault costs at most two time-outs", |_, pair| {
                pair.stalls <= 2 * pair.faults
            }),
            Property::<Self>::always("no end blames the other", |_, pair| {
                pair.ends
                    .iter()
                    .all(|end| end.link.counters().violations == 0)
            }),
            Property::<Self>::sometimes(RESENDS, |_, pair| {
                pair.ends[0].link.counters().retransmits > 0
            }),
            Property::<Self>::sometimes(RESUMES, |_, pair| pair.ends[1].last_peer_session > 1),
        ]
    }
}
