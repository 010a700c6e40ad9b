//! What an end does with the bytes that arrive.
//!
//! A link keeps order, so any packet that shows a later sequence number proves a loss. The receiver
//! reports the gap, and only that makes the sender go back. A time-out merely asks, so on a link that
//! is slow but sound nothing is ever sent twice.

use super::config::is_valid_offer;
use super::credit::Credits;
use super::packet::{self, DELIMITER, Header, Hello, Kind, Packet};
use super::queue::{HALF_RANGE, Queue};
use super::stuffing::Unstuffer;
use super::{Event, Parts, Session, State, Terms, next_check};
use crate::{Datagram, Frame, Instant, LaneId, Token};

impl State {
    pub(super) fn receive<'a>(
        &mut self,
        parts: Parts<'a>,
        now: Instant,
        bytes: &mut &[u8],
        sound: &mut Option<Frame<'a>>,
    ) -> Option<Event<'a>> {
        let len = self.collect(parts.inbox, bytes)?;
        let plain = &parts.inbox[..len];
        match packet::decode(plain) {
            Ok(Packet::Hello(hello)) => self.greeted(parts.credits, now, hello),
            Ok(Packet::WrongVersion) => {
                self.counters.wrong_version += 1;
                self.restart()
            }
            Ok(Packet::Session(header, body)) => {
                let kind = self.sequence(parts.queue, now, header)?;
                *sound = packet::sound_frame(plain);
                self.deliver(parts.credits, kind, body)
            }
            Err(_) => {
                self.damaged();
                None
            }
        }
    }

    /// Unstuffs bytes up to the next delimiter, and gives the length of the packet that it ends.
    fn collect(&mut self, inbox: &mut [u8], bytes: &mut &[u8]) -> Option<usize> {
        let delimiter = memchr::memchr(DELIMITER, bytes);
        let piece = &bytes[..delimiter.unwrap_or(bytes.len())];
        let taken = piece.len() + usize::from(delimiter.is_some());
        *bytes = &bytes[taken..];
        self.counters.bytes_received += taken as u64;

        self.inbox = self.inbox.and_then(|packet| packet.feed(piece, inbox));
        delimiter?;
        match self.inbox.replace(Unstuffer::default()) {
            Some(packet) if packet.is_whole() => packet.has_begun().then_some(packet.len()),
            _ => {
                self.damaged();
                None
            }
        }
    }

    /// The answer to a poll shows at once whether the damaged packet mattered.
    fn damaged(&mut self) {
        self.counters.damaged += 1;
        if let Some(session) = &mut self.session {
            session.poll_due = true;
        }
    }

    fn greeted(
        &mut self,
        credits: &mut [u8],
        now: Instant,
        hello: Hello,
    ) -> Option<Event<'static>> {
        if !is_valid_offer(hello.lanes, hello.payload, hello.buffers) {
            self.counters.violations += 1;
            return None;
        }
        let knows_us = hello.echo == self.nonce;
        self.hello_due |= !hello.is_up;

        if self.session.is_some() {
            // A peer that has forgotten our nonce has restarted, even if it drew its old one again.
            if knows_us && hello.nonce == self.echo {
                return None;
            }
            let down = self.restart();
            self.echo = hello.nonce;
            return down;
        }
        self.echo = hello.nonce;
        if !knows_us {
            return None;
        }

        let terms = Terms {
            peer: hello.role,
            lanes: hello.lanes.min(self.config.lanes),
            payload: hello.payload.min(self.config.payload),
            buffers: hello.buffers,
        };
        credits.fill(0);
        self.timer.answered();
        self.session = Some(Session {
            terms,
            queue: Queue::default(),
            round: false,
            expected: 0,
            gap: None,
            ack_due: false,
            poll_due: false,
            credit_due: false,
            is_broken: false,
            next_check: next_check(now, &self.config),
            silent_checks: 0,
        });
        Some(Event::Up(terms))
    }

    /// Acts on a header, and gives the packet's kind if it is the next in the sequence.
    fn sequence(&mut self, queue: &[u8], now: Instant, header: Header) -> Option<Kind> {
        let is_ours = header.session == self.nonce as u16;
        let Some(session) = self.session.as_mut().filter(|_| is_ours) else {
            self.counters.ignored += 1;
            return None;
        };
        session.silent_checks = 0;
        session.ack_due |= header.poll || header.kind.is_some();

        if let Some(count) = session.queue.acknowledge(queue, header.ack) {
            if count > 0 {
                self.timer.acknowledged(now, header.ack, count);
            }
            // A report from the round before is about a loss that is being repaired already.
            if header.gap == Some(session.round) {
                session.queue.go_back();
                session.round = !session.round;
                self.timer.went_back();
            }
            if session.queue.awaits_ack() {
                self.timer.start(now, &self.config);
            }
        }

        match header.sequence.wrapping_sub(session.expected) {
            0 => {
                session.gap = None;
                session.expected = session.expected.wrapping_add(header.kind.is_some().into());
                return header.kind;
            }
            1..HALF_RANGE => (session.gap, session.ack_due) = (Some(header.round), true),
            HALF_RANGE.. => {}
        }
        self.counters.ignored += u64::from(header.kind.is_some());
        None
    }

    fn deliver<'a>(&mut self, credits: &mut [u8], kind: Kind, body: &'a [u8]) -> Option<Event<'a>> {
        let terms = self.session.as_ref()?.terms;
        let mut credits = Credits::new(credits, terms.lanes);
        let lawful = match (kind, body) {
            (Kind::Token, _) => Token::decode(body)
                .ok()
                .map(|token| Some(Event::Token(token))),
            (Kind::Credit, _) => credits.repay(body).map(|()| None),
            (Kind::Frame, &[lane, ref frame @ ..]) if terms.suits(frame.len()) => {
                let lane = LaneId(lane);
                credits.receive(lane, self.config.buffers).map(|()| {
                    self.counters.frames_received += 1;
                    Some(Event::Frame(lane, frame))
                })
            }
            (Kind::Frame, _) => None,
            // A later release may have messages that this one does not know, and any may be dropped.
            (Kind::Datagram, _) => {
                let datagram = Datagram::decode(body).ok();
                self.counters.ignored += u64::from(datagram.is_none());
                Some(datagram.map(Event::Datagram))
            }
        };
        lawful.unwrap_or_else(|| self.violated())
    }
}
