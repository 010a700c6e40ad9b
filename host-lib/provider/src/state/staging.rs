//! Operations with several buffers. The endpoint moves one, so a copy stands in for them.

use slab::Slab;

use super::State;
use super::completion::{QueueEntry, Request};
use crate::Outcome;
use crate::abi::FI_RECV;
use crate::buffer::{Buffer, Buffers};

/// In a request's flags: its context is the key of a [`Staged`]. libfabric leaves this bit to
/// providers, and no caller may pass it.
pub(super) const STAGED: u64 = 1 << 60;

/// A copy, from the start of its operation until that is reported or its endpoint closed.
pub(super) struct Staged {
    pub(super) ep: usize,
    context: usize,
    bytes: Vec<u8>,
    /// Where the bytes go in the end.
    targets: Buffers,
}

impl Request {
    pub(super) fn callers_context(self, staged: &Slab<Staged>) -> usize {
        match self.flags & STAGED {
            0 => self.context,
            _ => staged[self.context].context,
        }
    }
}

impl State {
    /// Starts an operation that reads `buffers`. `start` gets one buffer, and the context and flags
    /// to use in place of the caller's.
    pub(crate) fn gathered(
        &mut self,
        ep: usize,
        buffers: Buffers,
        context: usize,
        flags: Option<u64>,
        start: impl FnOnce(&mut Self, Buffer, usize, Option<u64>) -> Outcome,
    ) -> Outcome {
        if let Some(buffer) = buffers.single() {
            return start(self, buffer, context, flags);
        }
        let staged = Staged {
            ep,
            context,
            bytes: buffers.gather(),
            targets: Buffers::NONE,
        };
        self.stage(staged, self.eps[ep].transmit.flags(flags), start)
    }

    /// Starts an operation that fills `buffers`: a receive if `kind` is `FI_RECV`, or else a read.
    pub(crate) fn scattered(
        &mut self,
        ep: usize,
        kind: u64,
        buffers: Buffers,
        context: usize,
        flags: Option<u64>,
        start: impl FnOnce(&mut Self, Buffer, usize, Option<u64>) -> Outcome,
    ) -> Outcome {
        if let Some(buffer) = buffers.single() {
            return start(self, buffer, context, flags);
        }
        let flags = match kind {
            FI_RECV => self.eps[ep].receive.flags(flags),
            _ => self.eps[ep].transmit.flags(flags),
        };
        let staged = Staged {
            ep,
            context,
            bytes: vec![0; buffers.len()],
            targets: buffers,
        };
        self.stage(staged, flags, start)
    }

    fn stage(
        &mut self,
        staged: Staged,
        flags: u64,
        start: impl FnOnce(&mut Self, Buffer, usize, Option<u64>) -> Outcome,
    ) -> Outcome {
        // SAFETY: the bytes stay in `self.staged` for as long as the operation runs.
        let (bytes, buffer) = unsafe { Buffer::owned(staged.bytes) };
        let key = self.staged.insert(Staged { bytes, ..staged });
        let started = start(self, buffer, key, Some(flags | STAGED));
        if started.is_err() {
            self.staged.remove(key);
        }
        started
    }

    /// Gives the caller what its operation brought, and makes the entry the caller's own.
    #[cold]
    pub(super) fn unstage(&mut self, mut entry: QueueEntry) -> QueueEntry {
        let staged = self.staged.remove(entry.tagged.op_context);
        let filled = match (entry.tagged.flags & FI_RECV, entry.error) {
            (0, None) => staged.bytes.len(),
            (0, Some(_)) => 0,
            _ => entry.tagged.len.min(staged.bytes.len()),
        };
        staged.targets.scatter(&staged.bytes[..filled]);
        entry.tagged.op_context = staged.context;
        entry.tagged.flags &= !STAGED;
        entry.tagged.buf = 0;
        entry
    }
}
