//! Atomic operations. Each of the three families has a call for one buffer, for a vector and for a
//! message, and all come down to [`Call::start`].

use std::ffi::c_int;
use std::ptr::null;

use super::{flags, object, status};
use crate::abi::*;
use crate::buffer::{Buffer, Buffers};
use crate::state::{Arithmetic, Family, Target};
use crate::{Errno, Outcome, guard};

pub(super) static OPS: fi_ops_atomic = fi_ops_atomic {
    size: size_of::<fi_ops_atomic>(),
    write: update,
    writev: update_vector,
    writemsg: update_message,
    inject,
    readwrite: fetch,
    readwritev: fetch_vector,
    readwritemsg: fetch_message,
    compwrite: compare,
    compwritev: compare_vector,
    compwritemsg: compare_message,
    writevalid: max_count::<0>,
    readwritevalid: max_count::<FI_FETCH_ATOMIC>,
    compwritevalid: max_count::<FI_COMPARE_ATOMIC>,
};

/// The first entry of a vector, and how many it has.
type Vector = (*const fi_ioc, usize);

/// A family's own vectors.
#[derive(Clone, Copy)]
enum Extras {
    Update,
    Fetch { results: Vector },
    Compare { comparands: Vector, results: Vector },
}

struct Call {
    target: Target,
    /// How many integers the target is said to have, if the call says.
    target_count: Option<usize>,
    datatype: c_int,
    operation: c_int,
    /// `None` for an inject.
    context: Option<usize>,
    flags: Option<u64>,
}

impl Call {
    fn new(target: Target, datatype: c_int, operation: c_int, context: Option<usize>) -> Self {
        Self {
            target,
            target_count: None,
            datatype,
            operation,
            context,
            flags: None,
        }
    }

    /// # Safety
    ///
    /// The endpoint and the vectors must be as libfabric's contract has them.
    unsafe fn start(self, ep: *mut fid_ep, operands: Vector, extras: Extras) -> isize {
        let none = (null(), 0);
        let (family, comparands, results) = match extras {
            Extras::Update => (Family::Update, none, none),
            Extras::Fetch { results } => (Family::Fetch, none, results),
            Extras::Compare {
                comparands,
                results,
            } => (Family::Compare, comparands, results),
        };
        status(guard::enter(|state| {
            let arithmetic = Arithmetic::new(family, self.datatype, self.operation)?;
            let width = arithmetic.width();
            let operands = if arithmetic.only_reads() {
                none
            } else {
                operands
            };
            // SAFETY: by this function's contract.
            let (ep, operands, comparands, results) = unsafe {
                let [a, b, c] = [operands, comparands, results].map(|it| buffers(it, width));
                (object::id(ep), a?, b?, c?)
            };
            let length = operands.len().max(results.len());
            let lengths = [
                (operands.len(), !arithmetic.only_reads()),
                (comparands.len(), matches!(family, Family::Compare)),
                (results.len(), !matches!(family, Family::Update)),
            ];
            if length > Arithmetic::MAX_COUNT * width {
                return Err(Errno(FI_EMSGSIZE));
            } else if lengths
                .iter()
                .any(|&(own, is_used)| is_used && own != length)
                || self
                    .target_count
                    .is_some_and(|count| count != length / width)
            {
                return Err(Errno(FI_EINVAL));
            }
            let work = (arithmetic, &*operands.gather(), &*comparands.gather());
            let context = self.context.unwrap_or(0);
            state.scattered(
                ep,
                FI_READ,
                results,
                context,
                self.flags,
                |state, results, context, flags| {
                    let context = self.context.and(Some(context));
                    state.atomic(ep, self.target, work, results, context, flags)
                },
            )
        }))
    }
}

/// # Safety
///
/// The vector's entries must each name that many integers of `width` bytes.
unsafe fn buffers((vector, count): Vector, width: usize) -> Outcome<Buffers> {
    // SAFETY: by this function's contract.
    Buffers::from_fn(count, |index| unsafe {
        let entry = vector.add(index).read();
        Buffer::new(entry.addr, entry.count.saturating_mul(width))
    })
}

unsafe fn start_message(
    ep: *mut fid_ep,
    given: *const fi_msg_atomic,
    extras: Extras,
    flags: u64,
) -> isize {
    // SAFETY: the caller passes what libfabric gave it.
    let given = unsafe { *given };
    if let refusal @ Err(_) = flags::check(flags, flags::TRANSMIT) {
        return status(refusal);
    } else if given.rma_iov_count != 1 {
        return -FI_EINVAL as isize;
    }
    // SAFETY: as above, and there is one entry.
    let remote = unsafe { *given.rma_iov };
    let target = Target::new(given.addr, remote.addr, remote.key).with_data(given.data, flags);
    let call = Call {
        target_count: Some(remote.count),
        flags: Some(flags),
        ..Call::new(target, given.datatype, given.op, Some(given.context))
    };
    // SAFETY: as above.
    unsafe { call.start(ep, (given.msg_iov, given.iov_count), extras) }
}

unsafe extern "C" fn inject(
    ep: *mut fid_ep,
    addr: *mut u8,
    count: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
) -> isize {
    let call = Call::new(Target::new(peer, offset, key), datatype, operation, None);
    // SAFETY: libfabric's contract, passed on.
    unsafe { call.start(ep, (&fi_ioc { addr, count }, 1), Extras::Update) }
}

unsafe extern "C" fn update(
    ep: *mut fid_ep,
    addr: *mut u8,
    count: usize,
    _descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let operands = &fi_ioc { addr, count };
    // SAFETY: libfabric's contract, passed on.
    unsafe {
        update_vector(
            ep, operands, 0, 1, peer, offset, key, datatype, operation, context,
        )
    }
}

unsafe extern "C" fn update_vector(
    ep: *mut fid_ep,
    operands: *const fi_ioc,
    _descriptors: usize,
    count: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let call = Call::new(
        Target::new(peer, offset, key),
        datatype,
        operation,
        Some(context),
    );
    // SAFETY: libfabric's contract, passed on.
    unsafe { call.start(ep, (operands, count), Extras::Update) }
}

unsafe extern "C" fn update_message(
    ep: *mut fid_ep,
    given: *const fi_msg_atomic,
    flags: u64,
) -> isize {
    // SAFETY: libfabric's contract, passed on.
    unsafe { start_message(ep, given, Extras::Update, flags) }
}

unsafe extern "C" fn fetch(
    ep: *mut fid_ep,
    operands: *mut u8,
    count: usize,
    _descriptor: usize,
    results: *mut u8,
    _results_descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let [operands, results] = &[operands, results].map(|addr| fi_ioc { addr, count });
    // SAFETY: libfabric's contract, passed on.
    unsafe {
        fetch_vector(
            ep, operands, 0, 1, results, 0, 1, peer, offset, key, datatype, operation, context,
        )
    }
}

unsafe extern "C" fn fetch_vector(
    ep: *mut fid_ep,
    operands: *const fi_ioc,
    _descriptors: usize,
    count: usize,
    results: *const fi_ioc,
    _results_descriptors: usize,
    results_count: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let call = Call::new(
        Target::new(peer, offset, key),
        datatype,
        operation,
        Some(context),
    );
    let results = (results, results_count);
    // SAFETY: libfabric's contract, passed on.
    unsafe { call.start(ep, (operands, count), Extras::Fetch { results }) }
}

unsafe extern "C" fn fetch_message(
    ep: *mut fid_ep,
    given: *const fi_msg_atomic,
    results: *const fi_ioc,
    _results_descriptors: usize,
    results_count: usize,
    flags: u64,
) -> isize {
    let results = (results, results_count);
    // SAFETY: libfabric's contract, passed on.
    unsafe { start_message(ep, given, Extras::Fetch { results }, flags) }
}

unsafe extern "C" fn compare(
    ep: *mut fid_ep,
    operands: *mut u8,
    count: usize,
    _descriptor: usize,
    comparands: *mut u8,
    _comparands_descriptor: usize,
    results: *mut u8,
    _results_descriptor: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let [operands, comparands, results] =
        &[operands, comparands, results].map(|addr| fi_ioc { addr, count });
    // SAFETY: libfabric's contract, passed on.
    unsafe {
        compare_vector(
            ep, operands, 0, 1, comparands, 0, 1, results, 0, 1, peer, offset, key, datatype,
            operation, context,
        )
    }
}

unsafe extern "C" fn compare_vector(
    ep: *mut fid_ep,
    operands: *const fi_ioc,
    _descriptors: usize,
    count: usize,
    comparands: *const fi_ioc,
    _comparands_descriptors: usize,
    comparands_count: usize,
    results: *const fi_ioc,
    _results_descriptors: usize,
    results_count: usize,
    peer: u64,
    offset: u64,
    key: u64,
    datatype: c_int,
    operation: c_int,
    context: usize,
) -> isize {
    let call = Call::new(
        Target::new(peer, offset, key),
        datatype,
        operation,
        Some(context),
    );
    let extras = Extras::Compare {
        comparands: (comparands, comparands_count),
        results: (results, results_count),
    };
    // SAFETY: libfabric's contract, passed on.
    unsafe { call.start(ep, (operands, count), extras) }
}

unsafe extern "C" fn compare_message(
    ep: *mut fid_ep,
    given: *const fi_msg_atomic,
    comparands: *const fi_ioc,
    _comparands_descriptors: usize,
    comparands_count: usize,
    results: *const fi_ioc,
    _results_descriptors: usize,
    results_count: usize,
    flags: u64,
) -> isize {
    let extras = Extras::Compare {
        comparands: (comparands, comparands_count),
        results: (results, results_count),
    };
    // SAFETY: libfabric's contract, passed on.
    unsafe { start_message(ep, given, extras, flags) }
}

const fn family(flags: u64) -> Family {
    if flags & FI_COMPARE_ATOMIC != 0 {
        Family::Compare
    } else if flags & FI_FETCH_ATOMIC != 0 {
        Family::Fetch
    } else {
        Family::Update
    }
}

unsafe extern "C" fn max_count<const FAMILY: u64>(
    _: *mut fid_ep,
    datatype: c_int,
    operation: c_int,
    out: *mut usize,
) -> c_int {
    let arithmetic = Arithmetic::new(family(FAMILY), datatype, operation);
    // SAFETY: libfabric's contract.
    status(arithmetic.map(|_| unsafe { out.write(Arithmetic::MAX_COUNT) }))
}

pub(super) unsafe extern "C" fn query(
    _: *mut fid_domain,
    datatype: c_int,
    operation: c_int,
    out: *mut fi_atomic_attr,
    flags: u64,
) -> c_int {
    let arithmetic = flags::check(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)
        .and_then(|()| Arithmetic::new(family(flags), datatype, operation));
    let limits = arithmetic.map(|arithmetic| fi_atomic_attr {
        count: Arithmetic::MAX_COUNT,
        size: arithmetic.width(),
    });
    // SAFETY: libfabric's contract.
    status(limits.map(|limits| unsafe { out.write(limits) }))
}
