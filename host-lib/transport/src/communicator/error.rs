//! What can go wrong in a communicator.

use super::Rank;
use crate::{Failure, OpenError};

/// Why an operation failed. The communicator can still be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process could not join its job.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// The variable that gives the job's size holds something else.
    #[error("{variable} is {value:?}, which is not a number of ranks")]
    #[non_exhaustive]
    BadSize {
        /// The variable.
        variable: &'static str,
        /// What it holds.
        value: String,
    },
    /// The job does not fit its fabric.
    #[error(
        "the job has {size} ranks, but its fabric only {hosts} hosts; give a larger --topology"
    )]
    #[non_exhaustive]
    TooFewHosts {
        /// How many ranks the job has.
        size: usize,
        /// How many hosts the fabric has.
        hosts: usize,
    },
    /// The launcher gave this process a rank, but not the job's size.
    #[error("this is rank {rank} of a job of size {size}; set PIONEER_SIZE to the number of ranks")]
    #[non_exhaustive]
    OutsideJob {
        /// This process's rank.
        rank: Rank,
        /// How many ranks the job seems to have.
        size: usize,
    },
    /// A rank is out of range.
    #[error("there is no rank {rank} in a communicator of size {size}")]
    #[non_exhaustive]
    NoSuchRank {
        /// The rank that was named.
        rank: Rank,
        /// How many there are.
        size: usize,
    },
    /// A message was longer than its buffer. The buffer holds its start, and the rest is gone.
    #[error("rank {rank} sent {bytes} bytes, but the receive buffer holds only {room}")]
    #[non_exhaustive]
    Truncated {
        /// The sender.
        rank: Rank,
        /// The message's length.
        bytes: usize,
        /// The buffer's length in bytes.
        room: usize,
    },
    /// A message was sent as one type and received as another. It is gone.
    #[error(
        "rank {rank} sent {bytes} bytes as elements of size {sent}, \
         but the receive takes elements of size {expected}"
    )]
    #[non_exhaustive]
    ElementSize {
        /// The sender.
        rank: Rank,
        /// The message's length.
        bytes: usize,
        /// The size of the sender's type.
        sent: usize,
        /// The size of the receiver's type.
        expected: usize,
    },
    /// A message had no element, and the receive wanted one.
    #[error("rank {rank} sent an empty message, but the receive takes one value")]
    #[non_exhaustive]
    Empty {
        /// The sender.
        rank: Rank,
    },
    /// A receive or a probe would wait for ever.
    #[error("no such message has come, and no other rank that could send it is left")]
    NoSender,
    /// A rank that the operation needs cannot be reached.
    #[error("rank {rank} is lost: {cause}")]
    #[non_exhaustive]
    Lost {
        /// The rank.
        rank: Rank,
        /// Why.
        cause: Failure,
    },
    /// This rank's two buffers of a collective do not fit each other.
    #[error("a buffer of the collective has {length} elements, but needs {expected}")]
    #[non_exhaustive]
    BufferLength {
        /// How many elements it has.
        length: usize,
        /// How many it needs.
        expected: usize,
    },
    /// The root called the form of a collective that is for the others, or the reverse.
    #[error("the root, rank {root}, and no other must call the collective's `_root` form")]
    #[non_exhaustive]
    WrongRoot {
        /// The root.
        root: Rank,
    },
    /// The ranks did not all make the same collective call.
    #[error(
        "the ranks disagree on a collective's kind, root, type or length, as rank {rank} found"
    )]
    #[non_exhaustive]
    Mismatch {
        /// The rank that noticed.
        rank: Rank,
    },
    /// The process has been part of 2³² communicators.
    #[error("no more communicators can be made")]
    TooManyCommunicators,
}
