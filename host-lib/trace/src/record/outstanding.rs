//! The sends, or the receives, that have not completed.

use std::collections::{BTreeSet, VecDeque};

/// So many operations are searched in a row, which is faster than a tree.
const RECENT: usize = 32;

/// Each operation is its context and its number. Callers may give several the same context.
#[derive(Default)]
pub(super) struct Outstanding {
    /// Oldest first.
    recent: VecDeque<(u64, u64)>,
    older: BTreeSet<(u64, u64)>,
    started: u64,
}

impl Outstanding {
    /// An operation with no context never ends.
    pub(super) fn start(&mut self, context: Option<u64>) {
        if let Some(context) = context {
            if self.recent.len() == RECENT {
                self.older.extend(self.recent.pop_front());
            }
            self.recent.push_back((context, self.started));
        }
        self.started += 1;
    }

    /// Ends the oldest operation with this context, and says how many have been started since.
    pub(super) fn end(&mut self, context: u64) -> Option<u64> {
        let (_, number) = self.take_older(context).or_else(|| {
            let at = self.recent.iter().position(|&(it, _)| it == context)?;
            self.recent.remove(at)
        })?;
        Some(self.started - 1 - number)
    }

    fn take_older(&mut self, context: u64) -> Option<(u64, u64)> {
        if self.older.is_empty() {
            return None;
        }
        let oldest = *(self.older.range((context, 0)..=(context, u64::MAX))).next()?;
        self.older.take(&oldest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oldest_operation_of_a_context_ends_first_however_many_there_are() {
        let mut outstanding = Outstanding::default();
        (0..100).for_each(|number| outstanding.start(Some(number % 10)));
        outstanding.start(None);
        for context in (0..10).rev() {
            let backs: Vec<_> = std::iter::from_fn(|| outstanding.end(context)).collect();
            assert_eq!(
                backs,
                Vec::from_iter((0..10).map(|n| 100 - context - 10 * n))
            );
        }
    }
}
