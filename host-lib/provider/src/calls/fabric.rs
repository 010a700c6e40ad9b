//! The fabric object.

use std::ffi::{c_int, c_void};

use super::{domain, eq, object};
use crate::abi::*;

static FABRIC_FID: fi_ops = object::closed_by(object::close_stateless::<fid_fabric>);

static FABRIC_OPS: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: domain::open,
    passive_ep: unsupported,
    eq_open: eq::open,
    wait_open: unsupported,
    trywait: eq::may_block,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fi_fabric_attr,
    out: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    let fabric = fid_fabric {
        fid: object::header(FI_CLASS_FABRIC, &FABRIC_FID, context),
        ops: &FABRIC_OPS,
        api_version: 0,
    };
    // SAFETY: libfabric's contract.
    unsafe { object::publish(out, 0, fabric) };
    0
}
