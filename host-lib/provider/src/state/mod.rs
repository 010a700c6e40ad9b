//! Every libfabric object of the process, over its one Pioneer endpoint.
//!
//! The compiler does not check the lifetime of a [`Buffer`](crate::buffer::Buffer), so memory
//! safety rests on two rules that this module keeps. A buffer is not used once its operation has
//! been reported or its endpoint closed. The provider's own bytes stay in their operation's record
//! until the endpoint has completed it; the `unsafe` blocks here rely on that.
//!
//! The state lasts until the process ends. Its maps are B-trees, since memcheck takes a hash table,
//! which only points into its memory, for a leak.

mod address;
mod arithmetic;
mod completion;
mod ep;
mod fast_path;
mod inbox;
mod messages;
mod one_sided;
mod poll_set;
mod staging;
mod target;

use std::collections::BTreeMap;
use std::ffi::c_int;

use pioneer::Endpoint;
use slab::Slab;

pub(crate) use address::{AddressVector, Name};
pub(crate) use arithmetic::{Arithmetic, Family};
pub(crate) use completion::{Counter, Queue};
pub(crate) use ep::{Ep, Resource};
pub(crate) use messages::{Incoming, Outgoing};
pub(crate) use one_sided::Target;
pub(crate) use poll_set::PollSet;
pub(crate) use target::Registration;

use crate::abi::{FI_EBUSY, FI_THREAD_DOMAIN};
use crate::{Errno, Outcome};
use completion::{Operation, Request};
use fast_path::FastPath;
use staging::Staged;

/// The scope of memory keys, and of the program's promise about threads.
pub(crate) struct Domain {
    pub(crate) registrations: BTreeMap<u64, Registration>,
    threading: c_int,
}

impl Domain {
    pub(crate) fn new(threading: c_int) -> Self {
        Self {
            registrations: BTreeMap::new(),
            threading,
        }
    }
}

/// All that the provider keeps. A C object holds its id, which is its key in one of these tables.
pub(crate) struct State {
    endpoint: Endpoint,
    fast_path: FastPath,
    /// The operations in flight, except plain receives, by the context that the endpoint was given.
    operations: Slab<Operation>,
    /// Receives whose source has ended with no message for them. MPI lets a rank finish while
    /// another still has a receive to cancel, so they do not fail; a launcher ends a job whose rank
    /// has crashed.
    orphaned: Vec<Request>,
    /// The copies that stand in for several buffers.
    staged: Slab<Staged>,
    /// How many libfabric endpoints this process has ever opened.
    eps_opened: u16,
    pub(crate) domains: Slab<Domain>,
    pub(crate) vectors: Slab<AddressVector>,
    pub(crate) queues: Slab<Queue>,
    pub(crate) counters: Slab<Counter>,
    pub(crate) poll_sets: Slab<PollSet>,
    pub(crate) eps: Slab<Ep>,
}

impl State {
    pub(crate) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.announce_receipts();
        Self {
            endpoint,
            fast_path: FastPath::none(),
            operations: Slab::new(),
            orphaned: Vec::new(),
            staged: Slab::new(),
            eps_opened: 0,
            domains: Slab::new(),
            vectors: Slab::new(),
            queues: Slab::new(),
            counters: Slab::new(),
            poll_sets: Slab::new(),
            eps: Slab::new(),
        }
    }

    /// Whether the program has promised to make only one data call at a time in the whole process.
    pub(crate) fn is_serialized(&self) -> bool {
        let promises = |(_, domain): (_, &Domain)| domain.threading == FI_THREAD_DOMAIN;
        self.domains.len() == 1 && self.domains.iter().all(promises)
    }

    /// Changes the names in a vector.
    pub(crate) fn edit_vector<T>(
        &mut self,
        id: usize,
        edit: impl FnOnce(&mut AddressVector) -> T,
    ) -> T {
        let result = edit(&mut self.vectors[id]);
        self.refresh_fast_path();
        result
    }

    /// Closes an object. Fails with `FI_EBUSY` if another depends on it.
    pub(crate) fn close(&mut self, resource: Resource) -> Outcome {
        let is_polled = self.poll_sets.iter().any(|(_, set)| set.has(resource));
        if is_polled || self.eps.iter().any(|(_, ep)| ep.uses(resource)) {
            return Err(Errno(FI_EBUSY));
        }
        match resource {
            Resource::Domain(id) if !self.domains[id].registrations.is_empty() => {
                return Err(Errno(FI_EBUSY));
            }
            Resource::Domain(id) => drop(self.domains.remove(id)),
            Resource::Vector(id) => drop(self.vectors.remove(id)),
            Resource::Queue(id) => drop(self.queues.remove(id)),
            Resource::Counter(id) => drop(self.counters.remove(id)),
            Resource::PollSet(id) => drop(self.poll_sets.remove(id)),
        }
        Ok(())
    }
}
