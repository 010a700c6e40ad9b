//! Poll sets.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::{count, flags, info, object, status};
use crate::abi::*;
use crate::state::{PollSet, Resource};
use crate::{Errno, guard};

static FID: fi_ops = object::closed_by(close);

static OPS: fi_ops_poll = fi_ops_poll {
    size: size_of::<fi_ops_poll>(),
    poll,
    poll_add: change::<true>,
    poll_del: change::<false>,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fid_domain,
    attributes: *mut fi_poll_attr,
    out: *mut *mut fid_poll,
) -> c_int {
    status(guard::control(|state| {
        // SAFETY: libfabric's contract.
        flags::check(unsafe { info::or_zeros(attributes) }.flags, 0)?;
        let set = fid_poll {
            fid: object::header(FI_CLASS_POLL, &FID, null_mut()),
            ops: &OPS,
        };
        let id = state.poll_sets.insert(PollSet::default());
        // SAFETY: libfabric's contract.
        unsafe { object::publish(out, id, set) };
        Ok(())
    }))
}

unsafe extern "C" fn close(set: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { object::close::<fid_poll>(set, Resource::PollSet) }
}

unsafe extern "C" fn change<const ADD: bool>(
    set: *mut fid_poll,
    member: *mut fid,
    flags: u64,
) -> c_int {
    status(guard::control(|state| {
        flags::check(flags, 0)?;
        // SAFETY: libfabric's contract.
        let (set, id, member) = unsafe { (object::id(set), object::id(member), *member) };
        let resource = match member.fclass {
            FI_CLASS_CQ => Resource::Queue(id),
            FI_CLASS_CNTR => Resource::Counter(id),
            _ => return Err(Errno(FI_EINVAL)),
        };
        match ADD {
            true => state.poll_sets[set].add(resource, member.context.expose_provenance()),
            false => state.poll_sets[set].remove(resource),
        }
    }))
}

unsafe extern "C" fn poll(set: *mut fid_poll, out: *mut usize, room: c_int) -> c_int {
    count(guard::enter(|state| {
        let room = usize::try_from(room).map_err(|_| Errno(FI_EINVAL))?;
        // SAFETY: libfabric's contract.
        let contexts = state.poll(unsafe { object::id(set) }, room);
        for (index, &context) in contexts.iter().enumerate() {
            // SAFETY: libfabric's contract, and there are no more than `room`.
            unsafe { out.add(index).write(context) };
        }
        Ok(contexts.len())
    })) as c_int
}
