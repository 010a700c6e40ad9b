//! The two halves of a pair's reliable byte stream.
//!
//! A byte's sequence number is its offset in the stream. It belongs to the pair, so
//! channels may come and go. Links repair their own losses, so frames vanish only with their
//! channel, and every new channel starts from the first unacknowledged byte. The receiver thus
//! never needs to hold a frame that is out of order.

use pioneer_protocol::Instant;

use crate::queue::ByteQueue;
use crate::rtt::RttEstimator;
use crate::storage::Storage;

/// Probes in a row that are answered with no progress, after which a sender resends what an earlier
/// channel should have delivered.
const ANSWERS_BEFORE_NEW_CHANNEL: u32 = 3;
/// The same for the channel that it has. Only a switch that damages a stored frame makes this
/// necessary.
const ANSWERS_BEFORE_RESEND: u32 = 16;

/// How far `to` lies beyond `from`, unless it lies before it.
fn distance(from: u64, to: u64) -> Option<usize> {
    usize::try_from(to.checked_sub(from)?).ok()
}

/// What a receiver tells its sender. Both numbers only grow, so any of these may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    /// The offset of the first byte that has not arrived.
    pub(super) received: u64,
    /// The offset of the first byte for which there is no room.
    pub(super) limit: u64,
}

/// A frame's worth of the stream.
pub(super) struct Segment<'a> {
    pub(super) offset: u64,
    pub(super) bytes: &'a [u8],
    pub(super) is_resent: bool,
}

#[derive(Debug)]
pub(super) struct Sender<S: Storage> {
    unacked: ByteQueue<S::Bytes>,
    /// The offset of the first byte of `unacked`. The four counts below start there.
    acked: u64,
    sent_on_channel: usize,
    /// Sent on a channel that has since closed cleanly. These bytes are still on their way, so the
    /// sender asks for no new channel on their account, unless probes show that they never came.
    in_flight: usize,
    sent_ever: usize,
    credit: usize,
    /// The end of one frame that was sent only once, and when: its ack times the round trip.
    timed: Option<(u64, Instant)>,
    rtt: RttEstimator,
    probe_at: Option<Instant>,
    /// Probes since the last progress, and how many of them were answered.
    probes: u32,
    answers: u32,
}

impl<S: Storage> Default for Sender<S> {
    fn default() -> Self {
        Self {
            unacked: ByteQueue::default(),
            acked: 0,
            sent_on_channel: 0,
            in_flight: 0,
            sent_ever: 0,
            credit: S::WINDOW,
            timed: None,
            rtt: RttEstimator::default(),
            probe_at: None,
            probes: 0,
            answers: 0,
        }
    }
}

impl<S: Storage> Sender<S> {
    pub(super) fn room(&self) -> usize {
        S::WINDOW - self.unacked.len()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unacked.len() == 0
    }

    pub(super) fn has_frame(&self) -> bool {
        self.sent_on_channel < self.sendable()
    }

    pub(super) fn needs_channel(&self) -> bool {
        self.in_flight < self.sendable()
    }

    pub(super) fn probe_at(&self) -> Option<Instant> {
        self.probe_at
    }

    pub(super) fn write(&mut self, now: Instant, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.room());
        self.unacked.push(&bytes[..count]);
        self.arm_timer(now);
        count
    }

    /// Takes the next frame of at most `payload` bytes.
    pub(super) fn next_segment(&mut self, now: Instant, payload: usize) -> Segment<'_> {
        let start = self.sent_on_channel;
        let end = self.sendable().min(start + payload);
        let is_resent = start < self.sent_ever;
        if !is_resent {
            self.timed.get_or_insert((self.offset(end), now));
        }
        self.sent_on_channel = end;
        self.sent_ever = self.sent_ever.max(end);
        self.arm_timer(now);
        Segment {
            offset: self.offset(start),
            bytes: &self.unacked.as_slice()[start..end],
            is_resent,
        }
    }

    /// The channel is gone, and unless it ended cleanly, so are some of its frames.
    pub(super) fn start_over(&mut self, is_clean: bool) {
        self.in_flight = if is_clean { self.sent_on_channel } else { 0 };
        self.sent_on_channel = 0;
        self.timed = None;
    }

    /// Takes in an ack, and says whether it made room for more writing.
    pub(super) fn acknowledge(&mut self, now: Instant, progress: Progress) -> bool {
        let arrived = distance(self.acked, progress.received).filter(|&n| n <= self.sent_ever);
        let Some(arrived) = arrived else { return false };
        let credit = distance(progress.received, progress.limit)
            .unwrap_or(0)
            .min(S::WINDOW);
        let old_credit = self.credit - arrived;

        self.unacked.pop(arrived);
        self.acked = progress.received;
        self.sent_on_channel = self.sent_on_channel.saturating_sub(arrived);
        self.in_flight = self.in_flight.saturating_sub(arrived);
        self.sent_ever -= arrived;
        self.credit = old_credit.max(credit);

        if let Some((_, since)) = self.timed.take_if(|(end, _)| *end <= self.acked) {
            self.rtt.update(now - since);
        }
        if arrived > 0 || credit > old_credit {
            (self.probes, self.answers, self.probe_at) = (0, 0, None);
        } else if self.answers < self.probes {
            self.answers += 1;
            if self.answers.is_multiple_of(ANSWERS_BEFORE_RESEND) {
                self.start_over(false);
            } else if self.answers >= ANSWERS_BEFORE_NEW_CHANNEL {
                self.in_flight = 0;
            }
        }
        self.arm_timer(now);
        arrived > 0
    }

    /// Says whether it is time to ask the receiver for an ack.
    pub(super) fn take_probe(&mut self, now: Instant) -> bool {
        if self.probe_at.take_if(|at| *at <= now).is_none() {
            return false;
        }
        self.probes += 1;
        self.arm_timer(now);
        true
    }

    /// The probe timer runs whenever bytes are unacknowledged or wait for credit.
    fn arm_timer(&mut self, now: Instant) {
        let awaits_ack = self.sent_ever > 0 || self.unacked.len() > self.credit;
        if awaits_ack && self.probe_at.is_none() {
            self.probe_at = Some(now + self.rtt.rto(self.probes));
        }
    }

    fn sendable(&self) -> usize {
        self.unacked.len().min(self.credit)
    }

    fn offset(&self, position: usize) -> u64 {
        self.acked + position as u64
    }
}

#[derive(Debug)]
pub(super) struct Receiver<S: Storage> {
    unread: ByteQueue<S::Bytes>,
    received: u64,
    read_since_ack: usize,
}

impl<S: Storage> Default for Receiver<S> {
    fn default() -> Self {
        Self {
            unread: ByteQueue::default(),
            received: 0,
            read_since_ack: 0,
        }
    }
}

impl<S: Storage> Receiver<S> {
    pub(super) fn peek(&self) -> &[u8] {
        self.unread.as_slice()
    }

    /// Drops bytes that were read, and says whether the sender should hear of the new room.
    pub(super) fn consume(&mut self, count: usize) -> bool {
        self.read_since_ack += self.unread.pop(count);
        self.read_since_ack >= S::WINDOW / 4
    }

    /// Keeps whatever is new in a frame, and says whether anything was.
    pub(super) fn accept(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let fresh = distance(offset, self.received).and_then(|known| bytes.get(known..));
        let fresh = fresh.unwrap_or_default();
        let fresh = &fresh[..fresh.len().min(S::WINDOW - self.unread.len())];
        self.unread.push(fresh);
        self.received += fresh.len() as u64;
        !fresh.is_empty()
    }

    pub(super) fn report(&mut self) -> Progress {
        self.read_since_ack = 0;
        let room = (S::WINDOW - self.unread.len()) as u64;
        Progress {
            received: self.received,
            limit: self.received + room,
        }
    }
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use core::time::Duration;

    use super::*;
    use crate::heap::Heap;

    type Sender = super::Sender<Heap>;
    type Receiver = super::Receiver<Heap>;

    const WINDOW: usize = Heap::WINDOW;
    const START: Instant = Instant::ZERO;

    fn deliver_all(sender: &mut Sender, receiver: &mut Receiver, payload: usize) {
        while sender.has_frame() {
            let segment = sender.next_segment(START, payload);
            receiver.accept(segment.offset, segment.bytes);
        }
    }

    #[test]
    fn bytes_resent_in_other_frame_sizes_arrive_once_across_4_gib() {
        let start = (1 << 32) - 700;
        let mut sender = Sender {
            acked: start,
            ..Sender::default()
        };
        let mut receiver = Receiver {
            received: start,
            ..Receiver::default()
        };
        let message: Vec<u8> = (0..3000_u32).map(|n| (n % 251) as u8).collect();
        sender.write(START, &message);

        let first = sender.next_segment(START, 1000);
        assert!(receiver.accept(first.offset, first.bytes));
        let _lost = sender.next_segment(START, 1000);
        let after_gap = sender.next_segment(START, 1000);
        assert!(!receiver.accept(after_gap.offset, after_gap.bytes));

        sender.start_over(false);
        deliver_all(&mut sender, &mut receiver, 512);
        assert_eq!(receiver.peek(), message);
        assert!(sender.acknowledge(START, receiver.report()));
        assert!(sender.is_idle());
        assert_eq!(sender.probe_at(), None);
    }

    #[test]
    fn a_sender_without_credit_probes_until_the_reader_makes_room() {
        let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
        assert_eq!(sender.write(START, &vec![1; 2 * WINDOW]), WINDOW);
        deliver_all(&mut sender, &mut receiver, 2112);
        sender.acknowledge(START, receiver.report());
        sender.write(START, &[2]);
        assert!(!sender.has_frame());

        assert!(receiver.consume(WINDOW));
        let _lost = receiver.report();
        let due = sender.probe_at().unwrap();
        assert!(!sender.take_probe(START));
        assert!(sender.take_probe(due));
        sender.acknowledge(due, receiver.report());
        deliver_all(&mut sender, &mut receiver, 2112);
        assert_eq!(receiver.peek(), [2]);
    }

    #[test]
    fn a_frame_that_vanishes_from_a_live_channel_is_resent_in_the_end() {
        let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
        sender.write(START, b"lost");
        sender.next_segment(START, 512);
        for _ in 0..ANSWERS_BEFORE_RESEND {
            assert!(!sender.has_frame());
            let due = sender.probe_at().unwrap();
            assert!(sender.take_probe(due));
            sender.acknowledge(due, receiver.report());
        }
        assert!(sender.next_segment(START, 512).is_resent);
    }

    #[test]
    fn probes_wait_longer_on_a_slow_link() {
        let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
        let late = START + Duration::from_millis(900);
        sender.write(START, b"slow");
        deliver_all(&mut sender, &mut receiver, 512);
        sender.acknowledge(late, receiver.report());
        sender.write(late, b"link");
        sender.next_segment(late, 512);
        assert!(sender.probe_at().unwrap() > late + (late - START));
    }

    #[test]
    fn an_ack_for_bytes_never_sent_is_ignored() {
        let mut sender = Sender::default();
        sender.write(START, b"kept");
        assert!(!sender.acknowledge(
            START,
            Progress {
                received: 4,
                limit: 100
            }
        ));
        assert_eq!(sender.next_segment(START, 512).bytes, b"kept");
    }
}
