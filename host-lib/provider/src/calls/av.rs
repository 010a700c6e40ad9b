//! Address vectors.

use std::ffi::{CString, c_char, c_int, c_void};

use super::{count, flags, object, status};
use crate::abi::*;
use crate::state::{AddressVector, Name, Resource};
use crate::{Errno, guard};

static FID: fi_ops = object::closed_by(close);

static OPS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert,
    insertsvc: unsupported,
    insertsym: unsupported,
    remove,
    lookup,
    straddr: to_text,
};

pub(super) unsafe extern "C" fn open(
    _: *mut fid_domain,
    attributes: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: *mut c_void,
) -> c_int {
    // SAFETY: libfabric's contract.
    let attributes = unsafe { *attributes };
    status(guard::control(|state| {
        // A name asks for a table shared between processes, and `FI_EVENT` for late results.
        if !attributes.name.is_null() || attributes.flags & FI_COMPLETION != 0 {
            return Err(Errno(FI_ENOSYS));
        }
        flags::check(attributes.flags, FI_SYMMETRIC)?;
        let vector = fid_av {
            fid: object::header(FI_CLASS_AV, &FID, context),
            ops: &OPS,
        };
        let id = state.vectors.insert(AddressVector::default());
        // SAFETY: libfabric's contract.
        unsafe { object::publish(out, id, vector) };
        Ok(())
    }))
}

unsafe extern "C" fn close(vector: *mut fid) -> c_int {
    // SAFETY: libfabric's contract.
    unsafe { object::close::<fid_av>(vector, Resource::Vector) }
}

/// The `index`th of the names at `names`, unless it is none of ours.
unsafe fn name_at(names: *const c_void, index: usize) -> Option<Name> {
    // SAFETY: the caller passes a list that is long enough.
    Name::from_bytes(unsafe { names.cast::<[u8; Name::SIZE]>().add(index).read() })
}

/// Returns how many of the names were good.
unsafe extern "C" fn insert(
    vector: *mut fid_av,
    names: *const c_void,
    length: usize,
    addresses: *mut u64,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(vector) };
    let insert_all = |vector: &mut AddressVector| {
        flags::check(flags, FI_MORE | FI_SYNC_ERR)?;
        let mut inserted = 0;
        for index in 0..length {
            // SAFETY: libfabric's contract: there are `length` names.
            let name = unsafe { name_at(names, index) };
            inserted += usize::from(name.is_some());
            let address = name.map_or(FI_ADDR_NOTAVAIL, |name| vector.insert(name));
            if !addresses.is_null() {
                // SAFETY: and room for as many addresses.
                unsafe { addresses.add(index).write(address) };
            }
            if flags & FI_SYNC_ERR != 0 {
                let error = name.map_or(FI_EINVAL, |_| 0);
                // SAFETY: with this flag the context is a list of as many error numbers.
                unsafe { context.cast::<c_int>().add(index).write(error) };
            }
        }
        Ok(inserted)
    };
    count(guard::control(|state| state.edit_vector(id, insert_all))) as c_int
}

unsafe extern "C" fn remove(
    vector: *mut fid_av,
    addresses: *mut u64,
    length: usize,
    flags: u64,
) -> c_int {
    // SAFETY: libfabric's contract.
    let id = unsafe { object::id(vector) };
    let remove_all = |vector: &mut AddressVector| {
        flags::check(flags, 0)?;
        // SAFETY: libfabric's contract: there are `length` addresses.
        (0..length).try_for_each(|index| vector.remove(unsafe { addresses.add(index).read() }))
    };
    status(guard::control(|state| state.edit_vector(id, remove_all)))
}

unsafe extern "C" fn lookup(
    vector: *mut fid_av,
    address: u64,
    out: *mut c_void,
    room: *mut usize,
) -> c_int {
    status(guard::control(|state| {
        // SAFETY: libfabric's contract.
        let name = state.vectors[unsafe { object::id(vector) }].get(address)?;
        // SAFETY: libfabric's contract, by which a name that is cut short is no error here.
        _ = unsafe { object::copy_out(&name.to_bytes(), out, room) };
        Ok(())
    }))
}

unsafe extern "C" fn to_text(
    _: *mut fid_av,
    name: *const c_void,
    out: *mut c_char,
    room: *mut usize,
) -> *const c_char {
    // SAFETY: libfabric's contract.
    let name = unsafe { name_at(name, 0) };
    let text = name.map_or("not a Pioneer address".to_owned(), |name| name.to_string());
    let text = CString::new(text).unwrap_or_default();
    // SAFETY: libfabric's contract.
    unsafe { object::copy_text(&text, out, room.replace(text.count_bytes() + 1)) }
}
