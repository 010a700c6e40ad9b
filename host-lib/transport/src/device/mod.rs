//! The seam between the driver and whatever is behind a NIC's registers.

mod bounce;
pub(crate) mod boxed;
pub(crate) mod fabric_stepped;
pub(crate) mod inline;
pub(crate) mod pci;
mod ranges;

use std::panic::UnwindSafe;
use std::task::Waker;
use std::time::Duration;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Bar, Descriptor, MESSAGE_SLOTS, PeerQueues, Slot};

use crate::Failure;

/// What a NIC does with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// The NIC has no address left for a buffer.
#[derive(Debug)]
pub(crate) struct Unmappable;

/// A NIC, as its driver reaches it. `docs/registers.md` says what the queues hold.
///
/// The methods that let the NIC run are unsafe, and share one condition: every transfer in the
/// queues lies within what [`Device::map`] gave and [`Device::unmap`] has not taken back.
///
/// # Safety
/// What `bar` and `queues` give stays valid until the device is dropped, even if it is moved. The
/// NIC writes only the slots and buffers that the queues' rules give it. Dropping it stops it.
pub(crate) unsafe trait Device: Send + UnwindSafe {
    /// The host that the NIC belongs to.
    fn host(&self) -> HostId;

    /// How many hosts the fabric has. Every `peer` below is one of them.
    fn hosts(&self) -> usize;

    /// The queues' positions, the doorbell and the events.
    fn bar(&self) -> &Bar;

    /// The entries of the queues for `peer`. The driver asks only when it first needs them.
    fn queues(&self, peer: HostId) -> &PeerQueues;

    /// How many slots of each message queue the driver may use. It rewinds before the others.
    fn message_slots(&self) -> usize {
        MESSAGE_SLOTS
    }

    /// The buffers in which `peer`'s messages arrive.
    fn receive_buffers(&self, peer: HostId) -> &[Slot];

    /// How long a message to `peer` may be, if that is more than the usual. A device offers this
    /// where a round trip costs more than copying so much.
    fn long_messages(&self, _peer: HostId) -> Option<usize> {
        None
    }

    /// How long a transfer to `peer` may be that is better started unasked, if any is.
    fn unasked_transfers(&self, _peer: HostId) -> Option<usize> {
        None
    }

    /// Gives the address under which the NIC reaches `memory`, or a copy of it, in a transfer.
    ///
    /// # Safety
    /// `memory` is not empty. Until it is unmapped or the device stops, it stays valid for
    /// `access`, nothing else writes it, and if the NIC writes it nothing else reads it.
    unsafe fn map(&self, memory: *mut [u8], access: Access) -> Result<u64, Unmappable>;

    /// Ends a mapping whose transfer the NIC has given back. If that `is_complete`, what the NIC
    /// wrote is in the mapped memory afterwards.
    fn unmap(&self, address: u64, is_complete: bool);

    /// Hands the NIC a message past its queue and the doorbell, and says whether it took it. It does
    /// so only if no message to `peer` is queued. `payload` is empty if it is inline in `message`.
    fn send_unqueued(&self, _peer: HostId, _message: Descriptor, _payload: &[u8]) -> bool {
        false
    }

    /// Tells the NIC that the driver has just written the doorbell register, for `peer`.
    ///
    /// # Safety
    /// See [`Device`].
    unsafe fn ring_doorbell(&self, peer: HostId);

    /// Tells a NIC that would not notice it in a poll that there is a new receive transfer.
    ///
    /// # Safety
    /// See [`Device`].
    unsafe fn announce_receive(&self, _peer: HostId) {}

    /// Lets the NIC work, and notice freed event slots and new receive transfers. Never blocks.
    /// Says whether anything moved during the call.
    ///
    /// # Safety
    /// See [`Device`].
    unsafe fn poll(&self) -> bool;

    /// Sleeps until something moves, an event waits or a waker is used, for at most `timeout`.
    /// Says whether one of those may have happened.
    ///
    /// # Safety
    /// See [`Device`].
    unsafe fn wait(&self, timeout: Duration) -> bool;

    /// A handle with which another thread ends the current [`Device::wait`], or else the next.
    fn waker(&self) -> Waker;

    /// Whether a waiting caller should yield its core instead of spinning.
    fn should_yield(&self) -> bool {
        false
    }

    /// Whether another process of this machine carries its transfers, and needs a core for that.
    fn is_relayed(&self) -> bool {
        false
    }

    /// How many ranks the machine has for each of its cores, rounded up.
    fn ranks_per_core(&self) -> u32 {
        1
    }

    /// Whether the last wait was ended from this core, so that spinning keeps a peer from running.
    fn shares_core_with_waker(&self) -> bool {
        false
    }

    /// Whether the messages in the queues will arrive even if this process ends now.
    fn is_flushed(&self) -> bool {
        true
    }

    /// Whether the NIC and its fabric are still there. This may be a system call.
    fn is_present(&self) -> bool;

    /// Why the NIC is no longer present, or could not map a buffer, if it knows more than that.
    fn failure(&self) -> Option<Failure> {
        None
    }

    /// Ends every mapping, for good: once this returns, the NIC touches no mapped memory.
    fn stop(&self);
}

/// The methods of [`Device`] that are the same whoever steps the soft NIC in the field `nic`.
macro_rules! forward_to_soft_nic {
    () => {
        fn host(&self) -> HostId {
            self.nic.id()
        }

        fn hosts(&self) -> usize {
            self.nic.hosts()
        }

        fn bar(&self) -> &Bar {
            self.nic.bar()
        }

        fn queues(&self, peer: HostId) -> &PeerQueues {
            self.nic.queues(peer)
        }

        #[inline]
        fn receive_buffers(&self, peer: HostId) -> &[Slot] {
            self.nic.receive_buffers(peer)
        }

        fn waker(&self) -> Waker {
            self.nic.waker()
        }

        fn is_present(&self) -> bool {
            self.nic.fabric_is_alive()
        }
    };
}
use forward_to_soft_nic;
