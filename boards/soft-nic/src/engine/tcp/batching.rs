//! Decides when a message may wait for the next, so that they share a system call.
//!
//! Nothing says that another will follow. So the first few of a burst always go at once, the rest go
//! at the sender's next poll, and the fabric writes what a sender leaves behind. A sender that does
//! leave some behind is trusted less.

use std::time::{Duration, Instant};

/// Sends that are closer than a system call takes are a burst.
const BURST_GAP: Duration = Duration::from_micros(3);
/// A rank that goes on sending holds no message for longer than this.
const LONGEST_HOLD: Duration = Duration::from_micros(50);
/// How many messages of a burst go at once to each peer, at least and at most.
const LEAST_PROMPT: u32 = 2;
const MOST_PROMPT: u32 = 2048;
/// That number is halved again after this many bursts.
const BURSTS_TO_FORGIVE: u32 = 64;

/// How many messages one peer has been sent in a burst.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    burst: u64,
    messages: u32,
}

pub(super) struct Batching {
    /// Counts the bursts. A poll or a pause ends one.
    burst: u64,
    last_send: Option<Instant>,
    holding_since: Option<Instant>,
    prompt: u32,
    bursts_since_change: u32,
    /// The fabric's count of the times that it had to write for this rank, when last seen.
    left_behind: u32,
}

impl Batching {
    pub(super) fn new() -> Self {
        Self {
            burst: 0,
            last_send: None,
            holding_since: None,
            prompt: LEAST_PROMPT,
            bursts_since_change: 0,
            left_behind: 0,
        }
    }

    /// Counts a message to the peer whose `run` this is, and says whether it may wait.
    pub(super) fn may_hold(&mut self, run: &mut Run, now: Instant, left_behind: u32) -> bool {
        if (self.last_send.replace(now)).is_none_or(|last| now - last > BURST_GAP) {
            self.burst += 1;
        }
        if run.burst != self.burst {
            (run.burst, run.messages) = (self.burst, 0);
        }
        run.messages += 1;
        if std::mem::replace(&mut self.left_behind, left_behind) != left_behind {
            (self.prompt, self.bursts_since_change) = ((4 * self.prompt).min(MOST_PROMPT), 0);
            self.holding_since = None;
        } else if run.messages == LEAST_PROMPT + 1 {
            self.bursts_since_change = (self.bursts_since_change + 1) % BURSTS_TO_FORGIVE;
            if self.bursts_since_change == 0 {
                self.prompt = (self.prompt / 2).max(LEAST_PROMPT);
            }
        }
        run.messages > self.prompt && now - *self.holding_since.get_or_insert(now) < LONGEST_HOLD
    }

    /// A send has written everything, until `now`. The time that it took is no pause.
    pub(super) fn written(&mut self, now: Instant) {
        (self.last_send, self.holding_since) = (Some(now), None);
    }

    /// A poll has written everything.
    #[inline]
    pub(super) fn polled(&mut self) {
        (self.last_send, self.holding_since) = (None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `count` messages, `gap` apart and followed by a poll, go at once.
    fn prompt(batching: &mut Batching, count: u32, gap: Duration, left_behind: u32) -> usize {
        let (start, mut run) = (Instant::now(), Run::default());
        let goes = |&index: &u32| {
            let now = start + gap * index;
            let is_held = batching.may_hold(&mut run, now, left_behind);
            if !is_held {
                batching.written(now);
            }
            !is_held
        };
        let prompt = (0..count).filter(goes).count();
        batching.polled();
        prompt
    }

    const CLOSE: Duration = Duration::from_nanos(100);

    #[test]
    fn only_the_later_messages_of_a_burst_wait_and_not_for_long() {
        let batching = &mut Batching::new();
        assert_eq!(prompt(batching, 1, CLOSE, 0), 1);
        assert_eq!(prompt(batching, 64, CLOSE, 0), 2);
        assert_eq!(prompt(batching, 64, 2 * BURST_GAP, 0), 64);
        assert_eq!(prompt(batching, 1100, CLOSE, 0), 4);
    }

    #[test]
    fn a_sender_that_leaves_messages_behind_sends_at_once_until_it_is_forgiven() {
        let batching = &mut Batching::new();
        assert_eq!(
            [0, 1, 2].map(|left| prompt(batching, 10, CLOSE, left)),
            [2, 8, 10]
        );
        let later: Vec<_> = (0..300).map(|_| prompt(batching, 10, CLOSE, 2)).collect();
        assert_eq!((later[100], later[299]), (10, 2));
    }
}
