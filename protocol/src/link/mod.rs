//! The link layer: tokens, frames and datagrams over a stream of bytes that may lose or damage some.
//!
//! Each thing that one end of a [`Link`] takes reaches the other once and in order, or both ends see
//! the link go down. It has no I/O, clock or heap, and serves switch and NIC alike.
//!
//! ```
//! use pioneer_protocol::link::{Config, Event, Link};
//! use pioneer_protocol::token::Role;
//! use pioneer_protocol::Instant;
//!
//! let config = Config::new(Role::Nic, 4, 512);
//! let [mut near, mut far] = [1, 2].map(|seed| Link::new(config, vec![0; config.memory()], seed));
//! let now = Instant::ZERO;
//! while !(near.is_up() && far.is_up()) {
//!     let mut bytes = near.output(now);
//!     let len = bytes.len();
//!     while !bytes.is_empty() {
//!         if let Some(Event::Up(terms)) = far.receive(now, &mut bytes) {
//!             assert_eq!((terms.lanes, terms.payload), (4, 512));
//!         }
//!     }
//!     near.consume_output(len);
//!     std::mem::swap(&mut near, &mut far);
//! }
//! ```

mod config;
mod credit;
mod packet;
mod queue;
mod receive;
mod sound;
mod stuffing;
mod timer;
mod transmit;

use core::hash::{Hash, Hasher};
use core::ops::{DerefMut, Range};

pub use config::{Config, MIN_PAYLOAD};
use credit::Credits;
use packet::Kind;
use queue::Queue;
use stuffing::Unstuffer;
use timer::RetransmitTimer;

use crate::frame::Header;
use crate::management::LinkCounters;
use crate::token::Role;
use crate::{Datagram, Frame, Instant, LaneId, Token, Uncompared};

/// What the two ends agreed when the link came up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Terms {
    /// What is at the far end.
    pub peer: Role,
    /// The lanes in each direction.
    pub lanes: u8,
    /// The largest frame payload.
    pub payload: u16,
    /// How many frames the far end holds for each lane.
    pub buffers: u8,
}

/// What a link has to tell its owner. `Up` and `Down` alternate, and the rest come between them.
///
/// An owner must act on every kind, so a new kind means a new protocol version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// The link has come up.
    Up(Terms),
    /// The link has gone down. What was under way is lost, and so is every channel on it.
    Down,
    /// A token has arrived.
    Token(Token),
    /// A frame has arrived, for which the owner calls [`Link::free_buffer`] in time. The link's CRC
    /// has covered it; its own is for the receiving NIC to check, with [`Frame::parse`].
    Frame(LaneId, &'a [u8]),
    /// A datagram has arrived.
    Datagram(Datagram),
}

/// Why a link did not take something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SendError {
    /// The link is down.
    #[error("the link is down")]
    Down,
    /// There is no room or no credit now.
    #[error("the link has no room or no credit")]
    Full,
    /// The frame is longer than the ends agreed, or too short to be one.
    #[error("the frame's length does not suit the link")]
    Length,
}

/// One end of a byte link.
///
/// `M` is its memory: a `Vec<u8>` on a host, a `&'static mut [u8]` on a chip. After any call there
/// may be new [`Link::output`] and a new [`Link::next_timeout`]. Comparisons and hashes look only at
/// what bears on its behaviour.
#[derive(Clone, Debug)]
pub struct Link<M> {
    state: State,
    memory: M,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    config: Config,
    nonce: u32,
    /// The last nonce heard from the peer, or 0.
    echo: u32,
    hello_due: bool,
    timer: RetransmitTimer,
    session: Option<Session>,
    /// The packet that is arriving; `None` while one that is too long goes by.
    inbox: Option<Unstuffer>,
    /// What is left of the packet that is going out.
    outbox: Range<usize>,
    counters: Uncompared<LinkCounters>,
}

/// All that starts afresh when the link comes up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Session {
    terms: Terms,
    queue: Queue,
    round: bool,
    /// The number of the next packet to accept.
    expected: u16,
    /// The peer's round in which that packet was found missing.
    gap: Option<bool>,
    ack_due: bool,
    poll_due: bool,
    credit_due: bool,
    /// A token had no room, so the session cannot keep its promise and must end.
    is_broken: bool,
    next_check: Option<Instant>,
    /// Checks, not time, so that an end that was itself stopped does not blame its peer.
    silent_checks: u8,
}

/// A link's memory, in its parts.
struct Parts<'a> {
    inbox: &'a mut [u8],
    outbox: &'a mut [u8],
    credits: &'a mut [u8],
    queue: &'a mut [u8],
}

impl<M: DerefMut<Target = [u8]>> Link<M> {
    /// An end that is down and greets its peer. `seed` should differ between ends and between boots.
    ///
    /// # Panics
    ///
    /// If `config` is outside its stated limits, or `memory` is shorter than [`Config::memory`].
    pub fn new(config: Config, memory: M, seed: u32) -> Self {
        assert!(
            config.is_valid(),
            "the link's configuration is out of range"
        );
        assert!(
            memory.len() >= config.memory(),
            "the link's memory is too small"
        );
        let state = State {
            config,
            nonce: next_nonce(seed),
            echo: 0,
            hello_due: true,
            timer: RetransmitTimer::default(),
            session: None,
            inbox: Some(Unstuffer::default()),
            outbox: 0..0,
            counters: Uncompared::default(),
        };
        Self { state, memory }
    }

    fn split(&mut self) -> (&mut State, Parts<'_>) {
        let config = &self.state.config;
        let (inbox, rest) = self.memory.split_at_mut(config.inbox().len());
        let (outbox, rest) = rest.split_at_mut(config.outbox().len());
        let (credits, queue) = rest.split_at_mut(config.credits().len());
        let parts = Parts {
            inbox,
            outbox,
            credits,
            queue,
        };
        (&mut self.state, parts)
    }

    /// Takes bytes off the front of `bytes`, up to the end of one packet. Call it until none are left.
    pub fn receive(&mut self, now: Instant, bytes: &mut &[u8]) -> Option<Event<'_>> {
        self.receive_checked(now, bytes, &mut None)
    }

    /// As [`Link::receive`]. It sets `sound` to the frame of an [`Event::Frame`] where the link's
    /// CRC has shown that [`Frame::parse`] would pass.
    #[doc(hidden)]
    pub fn receive_checked<'a>(
        &'a mut self,
        now: Instant,
        bytes: &mut &[u8],
        sound: &mut Option<Frame<'a>>,
    ) -> Option<Event<'a>> {
        let (state, parts) = self.split();
        state.receive(parts, now, bytes, sound)
    }

    /// The bytes to put on the wire next: one packet, or what is left of it. Empty if there are none.
    pub fn output(&mut self, now: Instant) -> &[u8] {
        let (state, parts) = self.split();
        state.output(parts, now)
    }

    /// About how many bytes of [`Link::output`] wait, for an owner that gathers them in one buffer.
    #[doc(hidden)]
    pub fn output_hint(&self) -> usize {
        let session = self.state.session.as_ref();
        let (records, bytes) = session.map_or((0, 0), |session| session.queue.unsent());
        match records {
            0 => 0,
            // One more packet may repay credit.
            _ => packet::max_encoded_len(bytes) + (records + 1) * packet::max_encoded_len(0),
        }
    }

    /// The wire has taken `count` bytes of [`Link::output`].
    pub fn consume_output(&mut self, count: usize) {
        let outbox = &mut self.state.outbox;
        let count = count.min(outbox.len());
        outbox.start += count;
        if outbox.start == outbox.end {
            *outbox = 0..0;
        }
        self.state.counters.bytes_sent += count as u64;
    }

    /// Queues a token, behind every frame queued so far. A link that is down drops it.
    ///
    /// There is always room for the tokens that the protocol allows. If an end provokes more, the
    /// link goes down at the next [`Link::handle_timeout`], which is then due.
    pub fn send_token(&mut self, token: &Token) {
        let (state, parts) = self.split();
        state.send_token(parts, token);
    }

    /// Queues a datagram, if there is room among the datagrams.
    ///
    /// # Errors
    ///
    /// If the link is down, or the datagrams' share of its queue is full.
    pub fn send_datagram(&mut self, datagram: &Datagram) -> Result<(), SendError> {
        let (state, parts) = self.split();
        state.send_datagram(parts, datagram)
    }

    /// Whether `lane` has credit, and the window has room for a full frame.
    pub fn can_send_frame(&self, lane: LaneId) -> bool {
        let credits = &self.memory[self.state.config.credits()];
        self.state.can_send_frame(credits, lane)
    }

    /// Queues a whole FC frame on `lane`.
    ///
    /// # Errors
    ///
    /// If the link is down, the frame's length is not one that the ends agreed, or
    /// [`Link::can_send_frame`] is false.
    pub fn send_frame(&mut self, lane: LaneId, frame: &[u8]) -> Result<(), SendError> {
        let (state, parts) = self.split();
        let room = state.push_frame(parts, lane, frame.len(), false)?;
        room.copy_from_slice(frame);
        Ok(())
    }

    /// As [`Link::send_frame`], but faster, since the frame has been checked.
    ///
    /// # Errors
    ///
    /// As [`Link::send_frame`].
    #[doc(hidden)]
    pub fn send_checked(&mut self, lane: LaneId, frame: Frame<'_>) -> Result<(), SendError> {
        let (state, parts) = self.split();
        let room = state.push_frame(parts, lane, frame.as_bytes().len(), frame.has_our_end())?;
        room.copy_from_slice(frame.as_bytes());
        Ok(())
    }

    /// As [`Frame::write`] and then [`Link::send_frame`], without the copy between them.
    ///
    /// # Errors
    ///
    /// As [`Link::send_frame`]. [`SendError::Length`] also stands for what [`Frame::write`] refuses.
    #[doc(hidden)]
    pub fn write_frame(
        &mut self,
        lane: LaneId,
        header: Header,
        payload: &[u8],
    ) -> Result<(), SendError> {
        let len = Frame::checked_len(header, payload).map_err(|_| SendError::Length)?;
        let (state, parts) = self.split();
        Frame::fill_in(state.push_frame(parts, lane, len, true)?, header, payload);
        Ok(())
    }

    /// The owner is done with one [`Event::Frame`] of `lane`, so the peer may send another.
    pub fn free_buffer(&mut self, lane: LaneId) {
        let (state, parts) = self.split();
        if let Some(session) = &mut state.session {
            let freed = Credits::new(parts.credits, session.terms.lanes).free(lane);
            session.credit_due |= freed.is_some();
        }
    }

    /// When [`Link::handle_timeout`] next has work.
    pub fn next_timeout(&self) -> Option<Instant> {
        let check = self.state.session.as_ref().and_then(|session| {
            let broken = session.is_broken.then_some(Instant::ZERO);
            broken.or(session.next_check)
        });
        [check, self.state.timer.deadline]
            .into_iter()
            .flatten()
            .min()
    }

    /// Acts on the timers that have run out. The only event that it gives is [`Event::Down`].
    pub fn handle_timeout(&mut self, now: Instant) -> Option<Event<'static>> {
        self.state.handle_timeout(now)
    }

    /// Ends the session at once, as when the carrier is lost, and starts to greet again. It gives
    /// [`Event::Down`] if the link was up.
    pub fn restart(&mut self) -> Option<Event<'static>> {
        self.state.restart()
    }

    /// Whether the link is up.
    pub fn is_up(&self) -> bool {
        self.state.session.is_some()
    }

    /// What the ends agreed, while the link is up.
    pub fn terms(&self) -> Option<Terms> {
        self.state.session.as_ref().map(|session| session.terms)
    }

    /// What it has done so far.
    pub fn counters(&self) -> &LinkCounters {
        &self.state.counters
    }

    /// The state, and the parts of the memory that are in use.
    fn compared_parts(&self) -> (&State, [&[u8]; 4]) {
        let (state, config) = (&self.state, &self.state.config);
        let inbox = &self.memory[..state.inbox.map_or(0, |packet| packet.len())];
        let outbox = &self.memory[config.outbox()][state.outbox.clone()];
        let (credits, queue) = state
            .session
            .as_ref()
            .map_or_else(Default::default, |session| {
                let queue = &self.memory[config.queue().start..];
                (&self.memory[config.credits()], session.queue.records(queue))
            });
        (state, [inbox, outbox, credits, queue])
    }
}

impl<M: DerefMut<Target = [u8]>> PartialEq for Link<M> {
    fn eq(&self, other: &Self) -> bool {
        self.compared_parts() == other.compared_parts()
    }
}

impl<M: DerefMut<Target = [u8]>> Eq for Link<M> {}

impl<M: DerefMut<Target = [u8]>> Hash for Link<M> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.compared_parts().hash(hasher);
    }
}

impl State {
    fn handle_timeout(&mut self, now: Instant) -> Option<Event<'static>> {
        let is_overdue = self.timer.expire(now);
        let Some(session) = &mut self.session else {
            self.hello_due |= is_overdue;
            return None;
        };
        session.poll_due |= is_overdue;
        if session.is_broken {
            return self.violated();
        }
        if session.next_check.is_some_and(|at| at <= now) {
            if session.silent_checks >= self.config.max_silence {
                return self.restart();
            }
            session.poll_due |= session.silent_checks > 0;
            session.silent_checks += 1;
            session.next_check = next_check(now, &self.config);
        }
        None
    }

    fn restart(&mut self) -> Option<Event<'static>> {
        self.session.take()?;
        self.counters.downs += 1;
        (self.nonce, self.echo) = (next_nonce(self.nonce), 0);
        self.hello_due = true;
        self.timer = RetransmitTimer::default();
        Some(Event::Down)
    }

    fn violated(&mut self) -> Option<Event<'static>> {
        self.counters.violations += 1;
        self.restart()
    }

    fn can_send_frame(&self, credits: &[u8], lane: LaneId) -> bool {
        self.session.as_ref().is_some_and(|session| {
            let (terms, quota) = (&session.terms, self.config.quota(Kind::Frame));
            lane.0 < terms.lanes
                && Credits::outstanding(credits, lane) < terms.buffers
                && session
                    .queue
                    .has_room(Kind::Frame, 1 + terms.frame_len(), quota)
                && !session.is_broken
        })
    }
}

impl Terms {
    fn frame_len(&self) -> usize {
        Frame::len_for(self.payload.into())
    }

    fn suits(&self, frame_len: usize) -> bool {
        (Frame::MIN_LEN..=self.frame_len()).contains(&frame_len)
    }
}

fn next_check(now: Instant, config: &Config) -> Option<Instant> {
    Some(now + config.keep_alive).filter(|at| at.as_nanos() < u64::MAX)
}

/// A full-period generator, whose low half also takes every value before it repeats one.
fn next_nonce(last: u32) -> u32 {
    let step = |n: u32| n.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    match step(last) {
        0 => step(0),
        nonce => nonce,
    }
}
