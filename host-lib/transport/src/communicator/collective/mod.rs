//! Operations that every rank of a communicator calls together.
//!
//! Each is a fixed schedule of exchanges, which a rank goes through even after a failure, telling
//! its partners of it. So a lost rank or a wrong length gives errors, and leaves nobody waiting.
//! Where long data has a schedule of its own, that begins with the exchanges of the short one, so
//! ranks that disagree on the length find it out before their schedules part.

mod all_to_all;
mod reduce;
mod spread;
mod team;

use std::ops::Range;

use bytemuck::Pod;

use self::team::{Call, Team};
use super::data::{bytes_of, bytes_of_mut};
use super::{Buffer, Communicator, Error, Operation, Process, Rank};

/// From this many bytes on, moving less data is worth more messages.
const LONG_BYTES: usize = 64 << 10;

impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<(), Error> {
        let mut team = Team::new::<u8>(self, Call::Barrier, 0, 0)?;
        team.barrier();
        team.finish()
    }

    /// Gives every rank each rank's `own`, in rank order.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
    /// # fn main() { on_ranks(3, |world| {
    /// let mut squares = vec![0; world.size()];
    /// world.all_gather_into(&world.rank().pow(2), &mut squares)?;
    /// assert_eq!(squares, [0, 1, 4]);
    /// # Ok(()) }); }
    /// ```
    pub fn all_gather_into<S, R>(&self, own: &S, all: &mut R) -> Result<(), Error>
    where
        S: Buffer + ?Sized,
        R: Buffer<Item = S::Item> + ?Sized,
    {
        let count = own.items().len();
        let mut team = Team::new::<S::Item>(self, Call::AllGather, 0, count)?;
        let (own, all) = match team.check_length(all.items().len(), count * self.size()) {
            true => (bytes_of(own), bytes_of_mut(all)),
            false => Default::default(),
        };
        let blocks = Blocks::equal(own.len(), self.size());
        all[blocks.of(self.rank)].copy_from_slice(own);
        team.all_gather(all, blocks, None);
        team.finish()
    }

    /// Sends the r-th part of `outgoing` to rank r, and receives the r-th part of `incoming` from it.
    pub fn all_to_all_into<S, R>(&self, outgoing: &S, incoming: &mut R) -> Result<(), Error>
    where
        S: Buffer + ?Sized,
        R: Buffer<Item = S::Item> + ?Sized,
    {
        let count = outgoing.items().len();
        let mut team = Team::new::<S::Item>(self, Call::AllToAll, 0, count)?;
        let fits = team.check_length(count, count.next_multiple_of(self.size()))
            && team.check_length(incoming.items().len(), count);
        let (outgoing, incoming) = match fits {
            true => (bytes_of(outgoing), bytes_of_mut(incoming)),
            false => Default::default(),
        };
        team.all_to_all(outgoing, incoming, &mut self.scratch.borrow_mut());
        team.finish()
    }

    /// Combines every rank's `own`, element by element. All ranks get the same bits.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
    /// # fn main() { on_ranks(3, |world| {
    /// let mut present = 0_u8;
    /// world.all_reduce_into(&(1_u8 << world.rank()), &mut present, |a, b| a | b)?;
    /// assert_eq!(present, 0b111);
    /// # Ok(()) }); }
    /// ```
    pub fn all_reduce_into<S, R>(
        &self,
        own: &S,
        result: &mut R,
        operation: impl Operation<S::Item>,
    ) -> Result<(), Error>
    where
        S: Buffer + ?Sized,
        R: Buffer<Item = S::Item> + ?Sized,
    {
        let (own, result) = (own.items(), result.items_mut());
        let mut team = Team::new::<S::Item>(self, Call::AllReduce, 0, own.len())?;
        let (own, result) = match team.check_length(result.len(), own.len()) {
            true => (own, result),
            false => Default::default(),
        };
        team.all_reduce(own, result, &operation, &mut self.scratch.borrow_mut());
        team.finish()
    }
}

/// The collectives of which this process is the root.
impl Process<'_> {
    /// Copies the root's `buffer` into every other rank's.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
    /// # fn main() { on_ranks(3, |world| {
    /// let mut steps: u32 = if world.rank() == 0 { 1600 } else { 0 };
    /// world.process_at_rank(0).broadcast_into(&mut steps)?;
    /// assert_eq!(steps, 1600);
    /// # Ok(()) }); }
    /// ```
    pub fn broadcast_into<B: Buffer + ?Sized>(&self, buffer: &mut B) -> Result<(), Error> {
        let mut team = self.team::<B::Item>(Call::Broadcast, buffer.items().len())?;
        team.broadcast(self.rank(), bytes_of_mut(buffer));
        team.finish()
    }

    /// Gives `own` to the root's [`gather_into_root`](Self::gather_into_root).
    pub fn gather_into<S: Buffer + ?Sized>(&self, own: &S) -> Result<(), Error> {
        self.gather(own.items(), None)
    }

    /// At the root, collects each rank's `own` in rank order.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
    /// # fn main() { on_ranks(3, |world| {
    /// let root = world.process_at_rank(0);
    /// if world.rank() == 0 {
    ///     let mut ranks = vec![0; world.size()];
    ///     root.gather_into_root(&world.rank(), &mut ranks)?;
    ///     assert_eq!(ranks, [0, 1, 2]);
    /// } else {
    ///     root.gather_into(&world.rank())?;
    /// }
    /// # Ok(()) }); }
    /// ```
    pub fn gather_into_root<S, R>(&self, own: &S, all: &mut R) -> Result<(), Error>
    where
        S: Buffer + ?Sized,
        R: Buffer<Item = S::Item> + ?Sized,
    {
        self.gather(own.items(), Some(all.items_mut()))
    }

    /// Receives `own` from the root's [`scatter_into_root`](Self::scatter_into_root).
    pub fn scatter_into<R: Buffer + ?Sized>(&self, own: &mut R) -> Result<(), Error> {
        self.scatter(None, own.items_mut())
    }

    /// At the root, gives the r-th part of `all` to rank r.
    pub fn scatter_into_root<S, R>(&self, all: &S, own: &mut R) -> Result<(), Error>
    where
        S: Buffer + ?Sized,
        R: Buffer<Item = S::Item> + ?Sized,
    {
        self.scatter(Some(all.items()), own.items_mut())
    }

    /// Gives `own` to the root's [`reduce_into_root`](Self::reduce_into_root).
    pub fn reduce_into<S: Buffer + ?Sized>(
        &self,
        own: &S,
        operation: impl Operation<S::Item>,
    ) -> Result<(), Error> {
        self.reduce(own.items(), None, &operation)
    }

    /// At the root, combines every rank's `own`, element by element.
    pub fn reduce_into_root<S, R>(
        &self,
        own: &S,
        result: &mut R,
        operation: impl Operation<S::Item>,
    ) -> Result<(), Error>
    where
        S: Buffer + ?Sized,
        R: Buffer<Item = S::Item> + ?Sized,
    {
        self.reduce(own.items(), Some(result.items_mut()), &operation)
    }

    fn team<T>(&self, call: Call, count: usize) -> Result<Team<'_>, Error> {
        Team::new::<T>(self.communicator, call, self.rank(), count)
    }

    fn gather<T: Pod>(&self, own: &[T], all: Option<&mut [T]>) -> Result<(), Error> {
        let (root, size) = (self.rank(), self.communicator.size());
        let mut team = self.team::<T>(Call::Gather, own.len())?;
        let (own, all) = match team.check_root(root, all.as_deref(), own.len() * size) {
            true => (own, all.unwrap_or_default()),
            false => Default::default(),
        };
        let (own, all) = (bytemuck::cast_slice(own), bytemuck::cast_slice_mut(all));
        team.gather(root, own, all, &mut self.communicator.scratch.borrow_mut());
        team.finish()
    }

    fn scatter<T: Pod>(&self, all: Option<&[T]>, own: &mut [T]) -> Result<(), Error> {
        let (root, size) = (self.rank(), self.communicator.size());
        let mut team = self.team::<T>(Call::Scatter, own.len())?;
        let (all, own) = match team.check_root(root, all, own.len() * size) {
            true => (all.unwrap_or_default(), own),
            false => Default::default(),
        };
        let (all, own) = (bytemuck::cast_slice(all), bytemuck::cast_slice_mut(own));
        team.scatter(root, all, own, &mut self.communicator.scratch.borrow_mut());
        team.finish()
    }

    fn reduce<T: Pod>(
        &self,
        own: &[T],
        result: Option<&mut [T]>,
        operation: &impl Operation<T>,
    ) -> Result<(), Error> {
        let mut team = self.team::<T>(Call::Reduce, own.len())?;
        let (own, result) = match team.check_root(self.rank(), result.as_deref(), own.len()) {
            true => (own, result.unwrap_or_default()),
            false => Default::default(),
        };
        let scratch = &mut self.communicator.scratch.borrow_mut();
        team.reduce(self.rank(), own, result, operation, scratch);
        team.finish()
    }
}

/// A buffer's division among the ranks, as evenly as whole units allow.
#[derive(Clone, Copy)]
struct Blocks {
    units: usize,
    unit: usize,
    ranks: usize,
}

impl Blocks {
    fn equal(length: usize, ranks: usize) -> Self {
        Self::sharing(ranks, length, ranks)
    }

    fn sharing(units: usize, unit: usize, ranks: usize) -> Self {
        Self { units, unit, ranks }
    }

    fn of(self, rank: Rank) -> Range<usize> {
        self.of_all(rank..rank + 1)
    }

    fn of_all(self, ranks: Range<Rank>) -> Range<usize> {
        let start = |rank: Rank| rank * self.units / self.ranks * self.unit;
        start(ranks.start)..start(ranks.end)
    }
}

/// Working memory that is kept from one collective to the next, so that a warm one allocates none.
#[derive(Default)]
pub(super) struct Scratch(Vec<u8>);

impl Scratch {
    fn get<T: Pod>(&mut self, count: usize) -> &mut [T] {
        let bytes = count * size_of::<T>();
        if self.0.len() < bytes + align_of::<T>() {
            self.0 = vec![0; bytes + align_of::<T>()];
        }
        let padding = self.0.as_ptr().addr().wrapping_neg() % align_of::<T>();
        bytemuck::cast_slice_mut(&mut self.0[padding..][..bytes])
    }
}
