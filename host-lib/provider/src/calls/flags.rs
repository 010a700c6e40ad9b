//! The flags that the provider honours. A call with any other fails, and does nothing.

use crate::abi::*;
use crate::{Errno, Outcome};

/// Callers repeat the kind of a call among its flags, which asks for nothing.
const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;
const LEVELS: u64 =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
const COMMON: u64 = KINDS | LEVELS | FI_COMPLETION | FI_MORE;

pub(super) const READ: u64 = COMMON | FI_INJECT;
/// Those of sends, writes and atomics.
pub(super) const TRANSMIT: u64 = READ | FI_REMOTE_CQ_DATA;
/// Both MPIs say that they expect completion data, which a receive reports in any case.
pub(super) const RECEIVE: u64 = COMMON | FI_REMOTE_CQ_DATA | FI_MULTI_RECV;
pub(super) const TAGGED_RECEIVE: u64 = COMMON | FI_REMOTE_CQ_DATA | FI_PEEK | FI_CLAIM | FI_DISCARD;

/// Fails with `FI_EBADFLAGS` if any of `flags` is not `honoured`.
pub(super) fn check(flags: u64, honoured: u64) -> Outcome {
    match flags & !honoured {
        0 => Ok(()),
        _ => Err(Errno(FI_EBADFLAGS)),
    }
}
