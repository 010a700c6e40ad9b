//! Lends buffers to the NIC. This is the communicator's only unsafe code.
//!
//! A borrowed buffer is lent only within a call that outlasts its operation. An operation that
//! outlives its call owns a vector, so forgetting it leaks the memory and cannot free it.

use std::cell::RefCell;
use std::{mem, process};

use bytemuck::Pod;

use super::progress::{OperationId, Outcome, Progress, WaitPolicy};
use crate::{Envelope, HostId, Region, Selector};

/// A message to be sent.
pub(super) struct Outgoing<'a> {
    pub(super) to: HostId,
    pub(super) envelope: Envelope,
    pub(super) bytes: &'a [u8],
}

/// Ends the process if a panic would release a borrowed buffer that the NIC still has.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        process::abort();
    }
}

impl Progress {
    /// Starts a send, runs `meanwhile`, and waits for the send.
    #[inline]
    pub(super) fn send_while<R>(
        &mut self,
        message: Outgoing<'_>,
        policy: WaitPolicy<'_>,
        meanwhile: impl FnOnce(&mut Self) -> R,
    ) -> (Outcome, R) {
        let Outgoing {
            to,
            envelope,
            bytes,
        } = message;
        let guard = AbortOnUnwind;
        // SAFETY: a send only reads, and `bytes` is borrowed until the wait has seen it end.
        let region = unsafe { Region::from_raw(bytes.as_ptr().cast_mut(), bytes.len()) };
        let id = self.start_send(to, envelope, region, policy);
        let result = meanwhile(self);
        let outcome = self.wait(id, policy);
        mem::forget(guard);
        (outcome, result)
    }

    /// Receives into `buffer`, and waits for that.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        selector: Selector,
        buffer: &mut [u8],
        policy: WaitPolicy<'_>,
    ) -> Outcome {
        let guard = AbortOnUnwind;
        // SAFETY: `buffer` is borrowed exclusively until the wait has seen the receive end.
        let region = unsafe { Region::from_raw(buffer.as_mut_ptr(), buffer.len()) };
        let id = self.start_receive(selector, region);
        let outcome = self.wait(id, policy);
        mem::forget(guard);
        outcome
    }
}

/// An operation together with the vector that it uses.
pub(super) struct Loan<'a, T: Pod> {
    progress: &'a RefCell<Progress>,
    id: OperationId,
    /// `None` once it has been given back.
    buffer: Option<Vec<T>>,
}

impl<'a, T: Pod> Loan<'a, T> {
    /// Has `start` begin one operation on the elements of `buffer`, and give its id.
    pub(super) fn new(
        progress: &'a RefCell<Progress>,
        mut buffer: Vec<T>,
        start: impl FnOnce(&mut Progress, Region) -> OperationId,
    ) -> Self {
        let length = size_of_val(buffer.as_slice());
        let guard = AbortOnUnwind;
        // SAFETY: moving a vector leaves its elements in place, and any bytes are a valid `T`.
        // The vector is out of reach until `finish` has seen the operation end, and dropping the
        // loan hands it to `abandon`, which keeps it as long.
        let region = unsafe { Region::from_raw(buffer.as_mut_ptr().cast(), length) };
        let id = start(&mut progress.borrow_mut(), region);
        mem::forget(guard);
        Self {
            progress,
            id,
            buffer: Some(buffer),
        }
    }

    pub(super) fn id(&self) -> OperationId {
        self.id
    }

    /// Waits for the operation, and gives the vector back.
    pub(super) fn finish(mut self, policy: WaitPolicy<'_>) -> (Vec<T>, Outcome) {
        let outcome = self.progress.borrow_mut().wait(self.id, policy);
        (self.buffer.take().unwrap_or_default(), outcome)
    }
}

impl<T: Pod> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            let guard = AbortOnUnwind;
            self.progress.borrow_mut().abandon(self.id, buffer);
            mem::forget(guard);
        }
    }
}
