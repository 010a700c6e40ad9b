//! Wakes a rank that sleeps on its sockets, and so cannot sleep on its interrupt's futex too.
//!
//! The rank has a datagram socket whose name lies in shared memory. The name is abstract, so no file
//! is left behind, and a stranger's datagram only ends a sleep early.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use super::layout::RelaxedU64;

pub(crate) struct WakeSocket(UnixDatagram);

impl WakeSocket {
    /// Opens a socket, and publishes its name in `name`.
    pub(crate) fn open(name: &RelaxedU64) -> io::Result<Self> {
        let number = RandomState::new().hash_one(()) | 1;
        let socket = UnixDatagram::bind_addr(&address(number)?)?;
        socket.set_nonblocking(true)?;
        name.set(number);
        Ok(Self(socket))
    }

    /// Takes the wake-ups that have come.
    pub(crate) fn drain(&self) {
        while self.0.recv(&mut []).is_ok() {}
    }
}

impl AsFd for WakeSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Ends the sleep of the rank whose socket has this `name`, if it has one.
pub(crate) fn send_wakeup(name: &RelaxedU64) {
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(&[], &address(name.get())?)
    };
    if name.is_set() {
        // After a failure the sleep ends by its time-out.
        let _: io::Result<usize> = send();
    }
}

fn address(number: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("pioneer-{number:016x}"))
}
