//! Telling the user what a job is waiting for.

use std::time::Duration;

use pioneer_fabric::managed::name_numbers;
use pioneer_protocol::Instant;

/// Says when a wait is worth a line: after 5 s, and then every 20 s.
pub struct Reminder {
    due_after: Duration,
}

impl Default for Reminder {
    fn default() -> Self {
        Self {
            due_after: Duration::from_secs(5),
        }
    }
}

impl Reminder {
    /// Whether to speak now, having `waited` this long in all.
    pub fn is_due(&mut self, waited: Duration) -> bool {
        let is_due = waited >= self.due_after;
        if is_due {
            self.due_after = waited + Duration::from_secs(20);
        }
        is_due
    }
}

/// `rank 3`, or `ranks 0-2, 5`.
pub fn name_ranks(ranks: &[usize]) -> String {
    name_numbers("rank", ranks)
}

/// Watches for ranks that do not open their NICs while others have.
#[derive(Default)]
pub(crate) struct AbsentRanks {
    count: usize,
    warn_at: Option<Instant>,
}

impl AbsentRanks {
    /// The time without a newcomer after which the rest are named.
    const WARN_AFTER: Duration = Duration::from_secs(10);

    /// A warning about `absent`, once. A job may do without them, so it is no failure.
    pub(crate) fn watch(&mut self, now: Instant, absent: &[usize]) -> Option<String> {
        if std::mem::replace(&mut self.count, absent.len()) != absent.len() {
            self.warn_at = (!absent.is_empty()).then_some(now + Self::WARN_AFTER);
        }
        self.warn_at.take_if(|at| *at <= now)?;
        Some(format!(
            "waiting for {} to attach to the fabric, {} s after the others",
            name_ranks(absent),
            Self::WARN_AFTER.as_secs()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_ranks_are_named_once_when_no_more_arrive() {
        let mut absent = AbsentRanks::default();
        let mut watch =
            |seconds, ranks| absent.watch(Instant::ZERO + Duration::from_secs(seconds), ranks);
        assert_eq!(watch(0, &[1, 2, 3, 4, 6]), None);
        assert_eq!(watch(9, &[2, 3, 4, 6]), None);
        assert_eq!(watch(18, &[2, 3, 4, 6]), None);
        assert!(watch(19, &[2, 3, 4, 6]).unwrap().contains("ranks 2-4, 6"));
        assert_eq!(watch(99, &[2, 3, 4, 6]), None);
    }
}
