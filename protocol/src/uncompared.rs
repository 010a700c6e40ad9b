//! Values, such as counters, that have no bearing on what a state machine does.

use core::hash::{Hash, Hasher};
use core::ops::{Deref, DerefMut};

/// Holds a value, and leaves it out of comparisons and hashes. Two state machines that differ
/// only in what they have counted behave alike, so a state-space search must see them as one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uncompared<T>(T);

impl<T> PartialEq for Uncompared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Uncompared<T> {}

impl<T> Hash for Uncompared<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl<T> Deref for Uncompared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Uncompared<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
