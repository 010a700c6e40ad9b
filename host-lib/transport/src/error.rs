//! What can go wrong.

use std::io;
use std::path::PathBuf;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::Loss;
use pioneer_protocol::pci::Fault;

/// Why an endpoint could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The process was not started by `pioneer run`.
    #[error("PIONEER_FABRIC is not set: start the program with `pioneer run -n N -- PROGRAM`")]
    NoFabric,
    /// The variable that gives the process its rank holds something else.
    #[error("{variable} is {value:?}, which is not a rank")]
    #[non_exhaustive]
    BadRank {
        /// The variable.
        variable: &'static str,
        /// What it holds.
        value: String,
    },
    /// The fabric could not be reached, or refused.
    #[error("host {host} cannot attach to the fabric at {}: {cause}", socket.display())]
    #[non_exhaustive]
    Attach {
        /// The host that was asked for.
        host: HostId,
        /// Where the fabric listens.
        socket: PathBuf,
        /// What happened.
        cause: io::Error,
    },
    /// The PCI function that `PIONEER_PCI` gives this rank cannot be used.
    #[error("host {host} cannot use the PCI function {function:?}: {cause}")]
    #[non_exhaustive]
    Pci {
        /// The host that was asked for.
        host: HostId,
        /// The function's address.
        function: String,
        /// What happened.
        cause: io::Error,
    },
}

/// Why a call did not start its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The queue of injected messages is full.
    #[error("the send queue is full: poll, then try again")]
    Busy,
    /// The fabric has no such host.
    #[error("the fabric has no host {0}")]
    NoSuchHost(HostId),
    /// An injected message is longer than [`INJECT_LIMIT`](crate::INJECT_LIMIT).
    #[error("a message of {0} bytes is too long to inject: send it")]
    TooLong(usize),
    /// The destination of an injected message is lost.
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// Why an operation ended badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The buffer holds the start of a message that was longer.
    #[error("the message is longer than the receive buffer")]
    Truncated,
    /// The receive was cancelled.
    #[error("the receive was cancelled")]
    Cancelled,
    /// The peer's process has ended.
    #[error("the process on host {0} has ended")]
    PeerExited(HostId),
    /// No route has led to the peer for too long.
    #[error("host {0} is unreachable")]
    Unreachable(HostId),
    /// A frame to or from the peer landed at the wrong host.
    #[error("a frame to or from host {0} was misdelivered")]
    Misdelivered(HostId),
    /// The fabric's process has ended.
    #[error("the fabric's process has ended")]
    FabricGone,
    /// The NIC could not address a buffer, and has stopped. The soft NIC of a job never does this.
    #[doc(hidden)]
    #[error(
        "the NIC has stopped, as it cannot address so much memory at once: send less at a time"
    )]
    Unmappable,
    /// The PCI function no longer answers, or something else has reset it.
    #[doc(hidden)]
    #[error("the NIC has vanished from the PCI bus, or has been reset")]
    DeviceGone,
    /// The PCI function has set its fault status.
    #[doc(hidden)]
    #[error("the NIC has stopped with a fault: {0}")]
    DeviceFault(Fault),
    /// A queue or a buffer could not be pinned for a PCI function, because of the process's limit.
    #[doc(hidden)]
    #[error("the NIC has stopped, as this process may lock no more memory: raise `ulimit -l`")]
    LockedMemory,
    /// A buffer could not be pinned for a PCI function, for any other reason.
    #[doc(hidden)]
    #[error("the NIC has stopped, as a message's buffer is not memory that it can be given")]
    Unpinnable,
}

impl Failure {
    pub(crate) fn from_loss(peer: HostId, loss: Loss) -> Self {
        match loss {
            Loss::Exited => Self::PeerExited(peer),
            Loss::Unreachable => Self::Unreachable(peer),
            Loss::Misdelivered => Self::Misdelivered(peer),
        }
    }
}
