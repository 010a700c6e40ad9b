//! Domains, and the memory registered in them.

use std::collections::btree_map::Entry;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libc::iovec;

use super::{atomic, av, cntr, cq, ep, flags, info, object, poll, status};
use crate::abi::*;
use crate::buffer::Span;
use crate::state::{Domain, Registration, Resource};
use crate::{Errno, guard};

static DOMAIN_FID: fi_ops = object::closed_by(close);

static DOMAIN_OPS: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: av::open,
    cq_open: cq::open,
    endpoint: ep::open,
    scalable_ep: unsupported,
    cntr_open: cntr::open,
    poll_open: poll::open,
    stx_ctx: unsupported,
    srx_ctx: unsupported,
    query_atomic: atomic::query,
    query_collective: unsupported,
};

static MEMORY_OPS: fi_ops_mr = fi_ops_mr {
    size: size_of::<fi_ops_mr>(),
    reg: register,
    regv: register_vector,
    regattr: register_by_attributes,
};

static REGISTRATION_FID: fi_ops = object::closed_by(deregister);

pub(super) unsafe extern "C" fn open(
    _: *mut fid_fabric,
    info: *mut fi_info,
    out: *mut *mut fid_domain,
    context: *mut c_void,
) -> c_int {
    // SAFETY: libfabric's contract.
    let threading = unsafe { info::or_zeros((*info).domain_attr) }.threading;
    let domain = fid_domain {
        fid: object::header(FI_CLASS_DOMAIN, &DOMAIN_FID, context),
        ops: &DOMAIN_OPS,
        mr: &MEMORY_OPS,
    };
    let id = guard::control(|state| {
        // SAFETY: libfabric's contract.
        unsafe { info::check(info) }?;
        Ok(state.domains.insert(Domain::new(threading)))
    });
    // SAFETY: libfabric's contract.
    status(id.map(|id| unsafe { object::publish(out, id, domain) }))
}

unsafe extern "C" fn close(domain: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { object::close::<fid_domain>(domain, Resource::Domain) }
}

unsafe extern "C" fn register(
    domain: *mut fid,
    iov_base: *mut c_void,
    iov_len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    let vector = iovec { iov_base, iov_len };
    // SAFETY: libfabric's contract, passed on.
    unsafe { register_vector(domain, &vector, 1, access, offset, key, flags, out, context) }
}

unsafe extern "C" fn register_vector(
    domain: *mut fid,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: *mut *mut fid_mr,
    context: *mut c_void,
) -> c_int {
    let attributes = fi_mr_attr {
        mr_iov,
        iov_count,
        access,
        offset,
        requested_key,
        context,
        auth_key_size: 0,
        auth_key: null_mut(),
        iface: FI_HMEM_SYSTEM,
    };
    // SAFETY: libfabric's contract, passed on.
    unsafe { register_by_attributes(domain, &attributes, flags, out) }
}

/// Nothing is pinned: a registration only gives memory a key by which peers may reach it.
unsafe extern "C" fn register_by_attributes(
    domain: *mut fid,
    attributes: *const fi_mr_attr,
    flags: u64,
    out: *mut *mut fid_mr,
) -> c_int {
    // SAFETY: libfabric's contract.
    let (domain, attributes) = unsafe { (object::id(domain), *attributes) };
    status(guard::control(|state| {
        flags::check(flags, 0)?;
        if attributes.iface != FI_HMEM_SYSTEM || attributes.auth_key_size != 0 {
            return Err(Errno(FI_ENOSYS));
        } else if attributes.iov_count != 1 || attributes.offset != 0 {
            return Err(Errno(FI_EINVAL));
        }
        // SAFETY: libfabric's contract: there is one entry, whose memory outlives its registration.
        let memory = unsafe { Span::new(*attributes.mr_iov) };
        let mut key = FI_KEY_NOTAVAIL;
        let access = attributes.access;
        if access & (FI_REMOTE_READ | FI_REMOTE_WRITE) != 0 {
            key = attributes.requested_key;
            match state.domains[domain].registrations.entry(key) {
                Entry::Vacant(place) if key != FI_KEY_NOTAVAIL => {
                    place.insert(Registration { memory, access })
                }
                _ => return Err(Errno(FI_ENOKEY)),
            };
        }
        let registration = fid_mr {
            fid: object::header(FI_CLASS_MR, &REGISTRATION_FID, attributes.context),
            mem_desc: null_mut(),
            key,
        };
        // SAFETY: libfabric's contract.
        unsafe { object::publish(out, domain, registration) };
        Ok(())
    }))
}

unsafe extern "C" fn deregister(registration: *mut fid) -> c_int {
    // SAFETY: libfabric's contract. A registration's id is its domain's.
    let domain = unsafe { object::id(registration) };
    // SAFETY: libfabric's contract.
    let key = unsafe { (*registration.cast::<fid_mr>()).key };
    // SAFETY: libfabric's contract.
    unsafe { object::free::<fid_mr>(registration) };
    status(guard::control(|state| {
        if key != FI_KEY_NOTAVAIL {
            state.domains[domain].registrations.remove(&key);
        }
        Ok(())
    }))
}
