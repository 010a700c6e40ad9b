//! Holds a device of any kind, so that the driver and the endpoint need no type parameter.

use std::hint::cold_path;
use std::ops::Deref;

use pioneer_protocol::HostId;
use pioneer_protocol::nic::{Descriptor, Slot};

use super::Device;
use super::inline::InlineNic;

/// A `Box<dyn Device>`, except that the calls made for each message reach an [`InlineNic`]
/// directly, so that its engine is compiled into the caller. Another device needs no change here.
pub(crate) struct DeviceBox(Held);

enum Held {
    Inline(InlineNic),
    Other(Box<dyn Device>),
}

/// Evaluates `$call` with `$device` bound to the device, as its own type if that is known.
macro_rules! dispatch {
    ($box:ident, |$device:ident| $call:expr) => {
        match &$box.0 {
            Held::Inline($device) => $call,
            Held::Other($device) => {
                cold_path();
                $call
            }
        }
    };
}

impl DeviceBox {
    pub(crate) fn new(device: impl Device + 'static) -> Self {
        Self(Held::Other(Box::new(device)))
    }

    pub(crate) fn inline(device: InlineNic) -> Self {
        Self(Held::Inline(device))
    }

    #[inline]
    pub(crate) fn receive_buffers(&self, peer: HostId) -> &[Slot] {
        dispatch!(self, |device| device.receive_buffers(peer))
    }

    #[inline(always)]
    pub(crate) fn send_unqueued(&self, peer: HostId, message: Descriptor, payload: &[u8]) -> bool {
        dispatch!(self, |device| device.send_unqueued(peer, message, payload))
    }

    /// # Safety
    /// See [`Device`].
    pub(crate) unsafe fn ring_doorbell(&self, peer: HostId) {
        // SAFETY: the caller's promise.
        unsafe { dispatch!(self, |device| device.ring_doorbell(peer)) }
    }

    /// # Safety
    /// See [`Device`].
    #[inline(always)]
    pub(crate) unsafe fn poll(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { dispatch!(self, |device| device.poll()) }
    }

    #[inline]
    pub(crate) fn should_yield(&self) -> bool {
        dispatch!(self, |device| device.should_yield())
    }
}

impl Deref for DeviceBox {
    type Target = dyn Device;

    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Held::Inline(device) => device,
            Held::Other(device) => device.as_ref(),
        }
    }
}
