//! Plays the ranks of a trace and their endpoints, on whatever network its owner provides.
//!
//! A short message leaves when it is sent. Of a long one only the start does, as an offer; the rest
//! is transferred once the receiver has posted its receive and accepted it. As in the real endpoint,
//! a rank sees an offer or an acceptance only while it waits or polls. A transfer that has begun
//! goes on by itself.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use pioneer_protocol::nic::{MESSAGE_SLOTS, SLOT_BYTES};
use pioneer_trace::{MessageId, Operation, Span, Trace};
use rustc_hash::FxHashMap;

use super::Replayed;

/// The payload of an acceptance.
const CONTROL_BYTES: u64 = 16;
/// A rank waits while so much of its short messages to one peer has not arrived: the NIC's queue.
const QUEUE_BYTES: u64 = (MESSAGE_SLOTS * SLOT_BYTES) as u64;

/// How the ranks send long messages.
#[derive(Clone, Copy, Debug)]
pub struct Protocol {
    /// So much of a message leaves before its receive is posted.
    pub eager_limit: u64,
    /// A long send is complete once no more than this is on its way, up to the message's end.
    pub send_buffer: u64,
}

/// The soft NIC's own sizes for a peer on another machine: its longest message, and its queue.
impl Default for Protocol {
    fn default() -> Self {
        Self {
            eager_limit: 64 << 10,
            send_buffer: QUEUE_BYTES,
        }
    }
}

/// What has happened to a message.
mod state {
    pub(super) const POSTED: u8 = 1;
    /// The receiver has its envelope.
    pub(super) const KNOWN: u8 = 2;
    pub(super) const SENT: u8 = 4;
    pub(super) const DELIVERED: u8 = 8;
}

/// Which part of a message's protocol crosses the network.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Whole,
    Offer,
    Acceptance,
    /// The part of a transfer that does not fit in the send buffer, and the rest.
    Overflow,
    Transfer,
}

const PARTS: [Part; 5] = [
    Part::Whole,
    Part::Offer,
    Part::Acceptance,
    Part::Overflow,
    Part::Transfer,
];

/// The transfers from one rank to another, as one stream of bytes.
#[derive(Default)]
struct Stream {
    started: u64,
    arrived: u64,
    /// The sends that are not complete, each with its end in the stream.
    sends: VecDeque<(MessageId, u64)>,
}

/// Something for the network to carry, after which [`Replay::arrive`] is given its `id`.
#[derive(Clone, Copy)]
pub(super) struct Transmission {
    pub(super) id: u32,
    pub(super) source: u16,
    pub(super) destination: u16,
    pub(super) bytes: u64,
    /// It is part of a long message.
    pub(super) is_long: bool,
}

#[derive(Default)]
struct Rank {
    /// The step that it computes for or waits in.
    next: usize,
    /// Since when it has been in that step's call, if it is.
    called_at: Option<u64>,
    /// What has come while it computed.
    unseen: Vec<(MessageId, Part)>,
    waited: u64,
    calls: Vec<Span>,
}

pub(super) struct Replay<'a> {
    trace: &'a Trace,
    protocol: Protocol,
    keeps_calls: bool,
    now: u64,
    ranks: Vec<Rank>,
    states: Vec<u8>,
    /// The bytes in the NIC's queue, by sender and then by receiver.
    queued: Vec<u64>,
    streams: FxHashMap<[u16; 2], Stream>,
    /// The ranks that compute, and when each makes its next call.
    computing: BinaryHeap<Reverse<(u64, u16)>>,
    outbox: VecDeque<Transmission>,
    in_flight: u64,
    first_send: Option<u64>,
    last_message: u64,
    last_return: u64,
    released: u64,
    steps_done: u64,
    steps: u64,
}

impl<'a> Replay<'a> {
    /// Every rank starts at time zero.
    pub(super) fn new(trace: &'a Trace, protocol: Protocol, keeps_calls: bool) -> Self {
        let ranks = trace.ranks.len();
        let steps = trace.ranks.iter().map(|rank| rank.steps.len() as u64);
        let mut replay = Self {
            trace,
            protocol,
            keeps_calls,
            now: 0,
            ranks: (0..ranks).map(|_| Rank::default()).collect(),
            states: vec![0; trace.messages.len()],
            queued: vec![0; ranks * ranks],
            streams: FxHashMap::default(),
            computing: BinaryHeap::new(),
            outbox: VecDeque::new(),
            in_flight: 0,
            first_send: None,
            last_message: 0,
            last_return: 0,
            released: 0,
            steps_done: 0,
            steps: steps.sum(),
        };
        (0..ranks as u16).for_each(|rank| replay.compute(rank));
        replay
    }

    pub(super) fn now(&self) -> u64 {
        self.now
    }

    /// How many transmissions have not arrived.
    pub(super) fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// The steps that are done, and all of them.
    pub(super) fn progress(&self) -> (u64, u64) {
        (self.steps_done, self.steps)
    }

    /// When a rank next makes a call.
    pub(super) fn next_due(&self) -> Option<u64> {
        self.computing.peek().map(|&Reverse((due, _))| due)
    }

    pub(super) fn next_transmission(&mut self) -> Option<Transmission> {
        self.outbox.pop_front()
    }

    /// Moves on to the next call. Says whether any rank was computing.
    pub(super) fn run_next(&mut self) -> bool {
        let Some(Reverse((due, rank))) = self.computing.pop() else {
            return false;
        };
        self.now = due;
        self.ranks[usize::from(rank)].called_at = Some(due);
        if (self.operation(rank)).is_some_and(|it| it.waits() || it == Operation::Poll) {
            self.poll(rank);
        }
        self.try_to_return(rank);
        true
    }

    /// A transmission has arrived.
    pub(super) fn arrive(&mut self, now: u64, id: u32) {
        let (id, part) = (id / PARTS.len() as u32, PARTS[id as usize % PARTS.len()]);
        let message = self.trace.messages[id as usize];
        (self.now, self.last_message) = (now, now);
        self.in_flight -= 1;
        match part {
            Part::Whole => *self.queue_of(id) -= message.bytes + SLOT_BYTES as u64,
            Part::Overflow | Part::Transfer => {
                self.stream_of(id).arrived += self.bytes(id, part);
                self.complete_sends(id);
            }
            Part::Offer => self.notify(message.destination, id, part),
            Part::Acceptance => self.notify(message.source, id, part),
        }
        if let Part::Whole | Part::Transfer = part {
            self.states[id as usize] |= state::KNOWN | state::DELIVERED;
        }
        self.try_to_return(message.destination);
        self.try_to_return(message.source);
    }

    /// For when every rank waits: lets those that wait for a receiver go on, as they may have in
    /// the recording under another eager limit. Says whether there were any.
    pub(super) fn release_senders(&mut self) -> bool {
        let before = self.released;
        for rank in 0..self.ranks.len() as u16 {
            if let Some(Operation::AwaitSend(id)) = self.operation(rank) {
                self.states[id as usize] |= state::SENT;
                self.released += 1;
                self.try_to_return(rank);
            }
        }
        self.released > before
    }

    pub(super) fn finish(mut self) -> Replayed {
        let ranks = 0..self.ranks.len();
        let stuck = ranks.filter(|&rank| self.operation(rank as u16).is_some());
        let (stuck, start): (Vec<_>, _) = (stuck.collect(), self.first_send.unwrap_or(0));
        let end = self.last_message.max(start);
        for &rank in &stuck {
            let rank = &mut self.ranks[rank];
            let called = rank.called_at.unwrap_or(end);
            rank.waited += end.saturating_sub(called.max(start));
            rank.calls.extend(self.keeps_calls.then_some(Span {
                start: called,
                end: end.max(called),
            }));
        }
        Replayed {
            span: Span { start, end },
            outside: start + self.last_return.saturating_sub(end),
            waited: self.ranks.iter().map(|rank| rank.waited).collect(),
            calls: self.ranks.into_iter().map(|rank| rank.calls).collect(),
            stuck,
            released: self.released,
        }
    }

    /// The rank's present or next call, unless it has ended.
    fn operation(&self, rank: u16) -> Option<Operation> {
        let steps = &self.trace.ranks[usize::from(rank)].steps;
        Some(steps.get(self.ranks[usize::from(rank)].next)?.operation)
    }

    /// Starts the rank's next step. One that has ended stays in the library, as for its last sends.
    fn compute(&mut self, rank: u16) {
        let own = &mut self.ranks[usize::from(rank)];
        match self.trace.ranks[usize::from(rank)].steps.get(own.next) {
            Some(step) => {
                own.called_at = None;
                (self.computing).push(Reverse((self.now + step.computed, rank)));
            }
            None => {
                own.called_at = Some(self.now);
                self.poll(rank);
            }
        }
    }

    /// Ends the rank's call, if it is in one and has what it waits for.
    fn try_to_return(&mut self, rank: u16) {
        let Some(called_at) = self.ranks[usize::from(rank)].called_at else {
            return;
        };
        let Some(operation) = self.operation(rank) else {
            return;
        };
        let has = |id: MessageId, flag: u8| self.states[id as usize] & flag != 0;
        let returns = match operation {
            Operation::Send(id) => self.try_send(id),
            Operation::AwaitSend(id) => has(id, state::SENT),
            Operation::AwaitReceive(id) => has(id, state::DELIVERED),
            Operation::AwaitEnvelope(id) => has(id, state::KNOWN),
            Operation::Post(id) => {
                self.note(id, state::POSTED);
                true
            }
            Operation::Poll | Operation::Other => true,
        };
        if !returns {
            return;
        } else if operation.waits() {
            self.last_message = self.now;
        }
        let (own, end) = (&mut self.ranks[usize::from(rank)], self.now);
        own.waited += end - called_at.max(self.first_send.unwrap_or(end));
        if self.keeps_calls {
            let start = called_at;
            own.calls.push(Span { start, end });
        }
        own.next += 1;
        self.last_return = end;
        self.steps_done += 1;
        self.compute(rank);
    }

    /// Says whether the NIC's queue had room.
    fn try_send(&mut self, id: MessageId) -> bool {
        let message = self.trace.messages[id as usize];
        self.first_send.get_or_insert(self.now);
        if message.bytes > self.protocol.eager_limit && !message.is_buffered {
            self.transmit(id, Part::Offer);
            return true;
        }
        let queued = self.queue_of(id);
        if *queued >= QUEUE_BYTES {
            return false;
        }
        *queued += message.bytes + SLOT_BYTES as u64;
        self.states[id as usize] |= state::SENT;
        self.transmit(id, Part::Whole);
        true
    }

    fn queue_of(&mut self, id: MessageId) -> &mut u64 {
        let message = self.trace.messages[id as usize];
        let [source, destination] = [message.source, message.destination].map(usize::from);
        &mut self.queued[source * self.ranks.len() + destination]
    }

    fn stream_of(&mut self, id: MessageId) -> &mut Stream {
        let message = self.trace.messages[id as usize];
        (self.streams.entry([message.source, message.destination])).or_default()
    }

    fn start_transfer(&mut self, id: MessageId) {
        let [overflow, rest] = [Part::Overflow, Part::Transfer].map(|part| self.bytes(id, part));
        if overflow > 0 {
            self.transmit(id, Part::Overflow);
        }
        self.transmit(id, Part::Transfer);
        let stream = self.stream_of(id);
        stream.started += overflow + rest;
        stream.sends.push_back((id, stream.started));
        self.complete_sends(id);
    }

    /// Completes the sends that now fit in the buffer of this message's stream.
    fn complete_sends(&mut self, id: MessageId) {
        let buffered = (self.stream_of(id).arrived).saturating_add(self.protocol.send_buffer);
        while let Some((sent, _)) = (self.stream_of(id).sends).pop_front_if(|it| it.1 <= buffered) {
            self.states[sent as usize] |= state::SENT;
        }
    }

    fn notify(&mut self, rank: u16, id: MessageId, part: Part) {
        self.ranks[usize::from(rank)].unseen.push((id, part));
        if self.ranks[usize::from(rank)].called_at.is_some() {
            self.poll(rank);
        }
    }

    /// The rank acts on the offers and acceptances that have come.
    fn poll(&mut self, rank: u16) {
        for index in 0..self.ranks[usize::from(rank)].unseen.len() {
            match self.ranks[usize::from(rank)].unseen[index] {
                (id, Part::Offer) => self.note(id, state::KNOWN),
                (id, _) => self.start_transfer(id),
            }
        }
        self.ranks[usize::from(rank)].unseen.clear();
    }

    /// An offer is accepted once it is both known and posted.
    fn note(&mut self, id: MessageId, flag: u8) {
        let state = &mut self.states[id as usize];
        *state |= flag;
        if *state & !state::SENT == state::KNOWN | state::POSTED {
            self.transmit(id, Part::Acceptance);
        }
    }

    fn transmit(&mut self, id: MessageId, part: Part) {
        let message = self.trace.messages[id as usize];
        let (source, destination) = match part {
            Part::Acceptance => (message.destination, message.source),
            _ => (message.source, message.destination),
        };
        self.in_flight += 1;
        self.outbox.push_back(Transmission {
            // A trace is too small for this to overflow.
            id: PARTS.len() as u32 * id + part as u32,
            source,
            destination,
            bytes: self.bytes(id, part),
            is_long: !matches!(part, Part::Whole | Part::Acceptance),
        });
    }

    fn bytes(&self, id: MessageId, part: Part) -> u64 {
        let whole = self.trace.messages[id as usize].bytes;
        let transfer = whole.saturating_sub(self.protocol.eager_limit);
        let overflow = match self.protocol.send_buffer {
            0 => 0,
            buffer => transfer.saturating_sub(buffer),
        };
        match part {
            Part::Whole => whole,
            Part::Offer => whole - transfer,
            Part::Acceptance => CONTROL_BYTES,
            Part::Overflow => overflow,
            Part::Transfer => transfer - overflow,
        }
    }
}
