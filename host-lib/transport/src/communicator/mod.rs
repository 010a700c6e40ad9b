//! Safe, typed messages and collectives among the ranks of a job, with no MPI.
//!
//! [`initialize`] gives the [`Communicator`] of all ranks. Messages go to and come from a
//! [`Process`] in it.
//!
//! ```
//! # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
//! # fn main() { on_ranks(3, |world| {
//! use pioneer::communicator::SystemOperation;
//!
//! let (rank, size) = (world.rank(), world.size());
//! world.process_at_rank((rank + 1) % size).send(&(rank as u32))?;
//! let (neighbour, status) = world.any_process().receive::<u32>()?;
//! assert_eq!(neighbour as usize, status.source_rank());
//!
//! let mut total = 0;
//! world.all_reduce_into(&neighbour, &mut total, SystemOperation::sum())?;
//! assert_eq!(total, 0 + 1 + 2);
//! # Ok(()) }); }
//! ```

mod collective;
mod data;
mod error;
#[allow(unsafe_code)]
mod lend;
mod operation;
mod progress;
mod receive;
mod request;
mod send;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

pub use self::data::{Buffer, Equivalence};
pub use self::error::Error;
pub use self::operation::{Operation, SystemOperation};
pub use self::receive::{Source, Status};
pub use self::request::{Request, wait_any};
pub use self::send::Process;

use self::collective::Scratch;
use self::progress::Progress;
use crate::{Endpoint, HostId, Waker};

/// A process's number in a communicator, from zero.
pub type Rank = usize;
/// A number that a sender gives a message, and by which a receiver may choose it.
pub type Tag = u32;

/// The endpoint's spaces.
mod space {
    pub(super) const MESSAGES: u16 = 0;
    pub(super) const COLLECTIVES: u16 = 1;
    pub(super) const MARKERS: u16 = 2;
}

/// Joins the job that `pioneer run` started, and gives the communicator of all its ranks.
///
/// A process does this once. It leaves the job when its last communicator is dropped.
///
/// Fails with [`Error::Open`] if the fabric cannot be joined, and with [`Error::BadSize`],
/// [`Error::TooFewHosts`] or [`Error::OutsideJob`] if the launcher's size is wrong for it.
pub fn initialize() -> Result<Communicator, Error> {
    let size = size_of_job()?;
    Communicator::new(Endpoint::open()?, size)
}

/// A process that no launcher started is a job of one.
fn size_of_job() -> Result<usize, Error> {
    let Some((variable, value)) = crate::endpoint::environment::size() else {
        return Ok(1);
    };
    match value.trim().parse() {
        Ok(size @ 1..) => Ok(size),
        _ => Err(Error::BadSize { variable, value }),
    }
}

/// A group of ranks, whose messages no other communicator sees.
///
/// It stays on the thread that made it. Dropping a process's last communicator waits until every
/// unfinished send has been received, or its receiver has left the job.
///
/// # Errors
///
/// A collective, such as a barrier or a split, fails with [`Error::Lost`] if a rank that it needs
/// is lost, and with [`Error::Mismatch`] if the ranks' calls disagree. A rank whose own arguments
/// are wrong gets [`Error::BufferLength`], [`Error::WrongRoot`] or [`Error::NoSuchRank`].
pub struct Communicator {
    shared: Rc<Shared>,
    /// The high half of every endpoint tag.
    context: u32,
    rank: Rank,
    /// Each rank's host.
    hosts: Box<[HostId]>,
    /// Each member host's rank.
    ranks: Box<[Rank]>,
    scratch: RefCell<Scratch>,
}

/// What the communicators of one process have in common.
struct Shared {
    progress: RefCell<Progress>,
    unused_context: Cell<u32>,
}

impl Communicator {
    /// The communicator of a job on the first `size` hosts of the endpoint's fabric.
    ///
    /// The endpoint may have been used. Its receives that have no message yet are cancelled, and
    /// its other operations run to their end unreported.
    ///
    /// Fails with [`Error::TooFewHosts`] or [`Error::OutsideJob`] if `size` does not fit.
    #[doc(hidden)]
    pub fn new(endpoint: Endpoint, size: usize) -> Result<Self, Error> {
        let (rank, hosts) = (endpoint.host().index(), endpoint.hosts());
        if size > hosts {
            return Err(Error::TooFewHosts { size, hosts });
        }
        if rank >= size {
            return Err(Error::OutsideJob { rank, size });
        }
        let shared = Rc::new(Shared {
            progress: RefCell::new(Progress::new(endpoint)),
            unused_context: Cell::new(1),
        });
        let hosts = (0..size as u32).map(HostId).collect();
        Ok(Self::on_hosts(shared, 0, hosts))
    }

    fn on_hosts(shared: Rc<Shared>, context: u32, hosts: Box<[HostId]>) -> Self {
        let progress = shared.progress.borrow();
        let mut ranks = vec![0; progress.endpoint.hosts()].into_boxed_slice();
        for (rank, host) in hosts.iter().enumerate() {
            ranks[host.index()] = rank;
        }
        let rank = ranks[progress.endpoint.host().index()];
        drop(progress);
        Self {
            shared,
            context,
            rank,
            hosts,
            ranks,
            scratch: RefCell::default(),
        }
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.hosts.len()
    }

    /// The process with this rank. If there is none, its operations fail with [`Error::NoSuchRank`].
    #[inline]
    pub fn process_at_rank(&self, rank: Rank) -> Process<'_> {
        Process::new(self, rank)
    }

    /// This process.
    pub fn this_process(&self) -> Process<'_> {
        self.process_at_rank(self.rank)
    }

    /// The wildcard: whichever process sends.
    #[inline]
    pub fn any_process(&self) -> Source<'_> {
        Source::new(self, None)
    }

    /// Divides the ranks into one communicator for each colour. They keep their order.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transport/ranks.rs"));
    /// # fn main() { on_ranks(4, |world| {
    /// let row = world.split_by_color(world.rank() / 2)?;
    /// assert_eq!((row.rank(), row.size()), (world.rank() % 2, 2));
    /// # Ok(()) }); }
    /// ```
    pub fn split_by_color(&self, color: usize) -> Result<Self, Error> {
        self.split_by_color_with_key(color, 0)
    }

    /// Like [`split_by_color`](Self::split_by_color), with ranks ordered by `key` first.
    pub fn split_by_color_with_key(&self, color: usize, key: i64) -> Result<Self, Error> {
        let unused = &self.shared.unused_context;
        let mut entries = vec![[0; 3]; self.size()];
        let own = [color as i64, key, unused.get().into()];
        self.all_gather_into(&own, entries.as_flattened_mut())?;
        // The new communicators have no member in common, so one context serves them all.
        let context = entries
            .iter()
            .fold(0, |most, entry| most.max(entry[2] as u32));
        unused.set(context.checked_add(1).ok_or(Error::TooManyCommunicators)?);

        let mut members: Vec<Rank> = (0..self.size()).collect();
        members.retain(|&rank| entries[rank][0] == color as i64);
        members.sort_by_key(|&rank| entries[rank][1]);
        let hosts = members.into_iter().map(|rank| self.hosts[rank]).collect();
        Ok(Self::on_hosts(Rc::clone(&self.shared), context, hosts))
    }

    /// A communicator of the same ranks, such as a library keeps for its own messages.
    pub fn duplicate(&self) -> Result<Self, Error> {
        self.split_by_color(0)
    }

    /// Sleeps until a probe or a test may have a new answer, a [`Waker`] is used, or `timeout`.
    ///
    /// This is for event loops. Like [`std::thread::park`] it misses nothing that has happened since
    /// it last returned, and may return early.
    pub fn park_timeout(&self, timeout: Duration) {
        let mut progress = self.progress().borrow_mut();
        progress.collect();
        progress.endpoint.sleep(timeout);
    }

    /// A handle with which another thread ends [`park_timeout`](Self::park_timeout).
    pub fn waker(&self) -> Waker {
        self.progress().borrow().endpoint.waker()
    }

    #[inline]
    fn progress(&self) -> &RefCell<Progress> {
        &self.shared.progress
    }

    #[inline]
    fn host_of(&self, rank: Rank) -> Result<HostId, Error> {
        let size = self.size();
        match self.hosts.get(rank) {
            Some(&host) => Ok(host),
            None => Err(Error::NoSuchRank { rank, size }),
        }
    }

    #[inline]
    fn endpoint_tag(&self, tag: Tag) -> u64 {
        u64::from(self.context) << Tag::BITS | u64::from(tag)
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
