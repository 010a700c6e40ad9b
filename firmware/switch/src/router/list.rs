//! First-in, first-out lists threaded through the slots, so that they need no room of their own and
//! any member can leave in constant time.

use core::num::NonZero;

/// The index of a slot, kept so that an option of it takes two bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Member(NonZero<u16>);

impl Member {
    /// 255 ports of 255 lanes still count in 16 bits.
    #[inline]
    fn new(index: usize) -> Self {
        Self(NonZero::<u16>::MIN.saturating_add(index as u16))
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.0.get()) - 1
    }
}

/// A slot's place in one list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Neighbours {
    before: Option<Member>,
    after: Option<Member>,
}

impl Neighbours {
    /// The slot that joined next.
    #[inline]
    pub fn after(self) -> Option<usize> {
        self.after.map(Member::index)
    }
}

/// Picks which of a slot's [`Neighbours`] a list runs through.
pub(super) type Thread<P> = fn(&mut P, usize) -> &mut Neighbours;

/// The ends of one list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct List {
    first: Option<Member>,
    last: Option<Member>,
    len: u16,
}

impl List {
    /// The slot that has been in it longest.
    #[inline]
    pub fn first(self) -> Option<usize> {
        self.first.map(Member::index)
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn push<P>(&mut self, slots: &mut P, thread: Thread<P>, index: usize) {
        let member = Some(Member::new(index));
        thread(slots, index).before = self.last;
        match self.last {
            Some(last) => thread(slots, last.index()).after = member,
            None => self.first = member,
        }
        self.last = member;
        self.len += 1;
    }

    /// Takes out a slot, which must be a member.
    #[inline]
    pub(super) fn remove<P>(&mut self, slots: &mut P, thread: Thread<P>, index: usize) {
        let Neighbours { before, after } = core::mem::take(thread(slots, index));
        match before {
            Some(before) => thread(slots, before.index()).after = after,
            None => self.first = after,
        }
        match after {
            Some(after) => thread(slots, after.index()).before = before,
            None => self.last = before,
        }
        self.len -= 1;
    }
}
