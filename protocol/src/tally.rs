//! Counters that are no part of a state machine's state.

use core::hash::{Hash, Hasher};
use core::ops::{Deref, DerefMut};

/// Holds counters, and leaves them out of comparisons and hashes. Two state machines that differ
/// only in what they have counted behave alike, so a state-space search must see them as one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally<T>(T);

impl<T> PartialEq for Tally<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Tally<T> {}

impl<T> Hash for Tally<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<T> Deref for Tally<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Tally<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
