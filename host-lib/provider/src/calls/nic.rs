//! The description of the NIC and its link that hangs off an `fi_info`.

use std::ffi::{CString, c_int, c_void};
use std::ptr::null_mut;

use pioneer_protocol::frame::Frame;

use super::{info, object, status};
use crate::Errno;
use crate::abi::*;
use crate::guard::{self, Attachment};

/// libfabric neither copies nor frees the parts; it asks the object to.
#[repr(C)]
struct NicInfo {
    visible: fid_nic,
    device: fi_device_attr,
    bus: fi_bus_attr,
    link: fi_link_attr,
    address: CString,
}

static OPS: fi_ops = fi_ops {
    control,
    ..object::closed_by(close)
};

pub(super) fn describe(attachment: &Attachment) -> *mut fid_nic {
    let address = CString::new(attachment.host.to_string()).unwrap_or_default();
    let nic = Box::into_raw(Box::new(NicInfo {
        visible: fid_nic {
            fid: object::header(FI_CLASS_NIC, &OPS, null_mut()),
            device_attr: null_mut(),
            bus_attr: null_mut(),
            link_attr: null_mut(),
            prov_attr: null_mut(),
        },
        device: fi_device_attr {
            name: info::NAME.as_ptr().cast_mut(),
            device_id: null_mut(),
            device_version: null_mut(),
            vendor_id: null_mut(),
            driver: info::NAME.as_ptr().cast_mut(),
            firmware: null_mut(),
        },
        bus: fi_bus_attr {
            bus_type: 0,
            attr: [0; 3],
        },
        link: fi_link_attr {
            address: address.as_ptr().cast_mut(),
            mtu: Frame::MAX_PAYLOAD,
            speed: attachment.link_bits_per_second as usize,
            state: FI_LINK_UP,
            network_type: c"Pioneer".as_ptr().cast_mut(),
        },
        address,
    }));
    // SAFETY: `nic` was just allocated, and stays where it is until it is closed.
    unsafe {
        (*nic).visible.device_attr = &raw mut (*nic).device;
        (*nic).visible.bus_attr = &raw mut (*nic).bus;
        (*nic).visible.link_attr = &raw mut (*nic).link;
    }
    nic.cast()
}

unsafe extern "C" fn close(nic: *mut fid) -> c_int {
    // SAFETY: libfabric's contract: it is a box that `describe` made.
    drop(unsafe { Box::from_raw(nic.cast::<NicInfo>()) });
    0
}

unsafe extern "C" fn control(_: *mut fid, command: c_int, copy: *mut c_void) -> c_int {
    status(guard::catch(|| {
        let attachment = guard::attach().filter(|_| command == FI_DUP);
        let nic = describe(attachment.ok_or(Errno(FI_ENOSYS))?);
        // SAFETY: libfabric's contract: `FI_DUP` comes with a place for the copy.
        unsafe { copy.cast::<*mut fid_nic>().write(nic) };
        Ok(())
    }))
}
