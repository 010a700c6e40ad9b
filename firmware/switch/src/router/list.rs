//! First-in, first-out lists threaded through the slots, so that they need no room of their own and
//! any member can leave in constant time.

use super::Slot;

/// A slot's place in one list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Neighbours {
    before: Option<u16>,
    after: Option<u16>,
}

/// Picks which of a slot's [`Neighbours`] a list runs through.
pub(super) type Thread = fn(&mut Slot) -> &mut Neighbours;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct List {
    first: Option<u16>,
    last: Option<u16>,
    len: u16,
}

impl List {
    pub(super) fn first(self) -> Option<usize> {
        self.first.map(usize::from)
    }

    pub(super) fn len(self) -> usize {
        self.len.into()
    }

    pub(super) fn push(&mut self, slots: &mut [Slot], thread: Thread, index: usize) {
        // 255 ports of 255 lanes still count in 16 bits.
        let member = Some(index as u16);
        thread(&mut slots[index]).before = self.last;
        match self.last {
            Some(last) => thread(&mut slots[usize::from(last)]).after = member,
            None => self.first = member,
        }
        self.last = member;
        self.len += 1;
    }

    /// Takes out a slot, which must be a member.
    pub(super) fn remove(&mut self, slots: &mut [Slot], thread: Thread, index: usize) {
        let Neighbours { before, after } = core::mem::take(thread(&mut slots[index]));
        match before {
            Some(before) => thread(&mut slots[usize::from(before)]).after = after,
            None => self.first = after,
        }
        match after {
            Some(after) => thread(&mut slots[usize::from(after)]).before = before,
            None => self.last = before,
        }
        self.len -= 1;
    }
}
